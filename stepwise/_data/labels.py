"""Encoding of class labels of any type as integer codes."""

import re
from dataclasses import replace

import numpy as np

from .._utils.typing import ColumnName, Label, VectorLike
from .._utils.validation import MAX_CLASSES, format_items
from .alignment import Samples
from .follow_up import is_follow_up
from .outcome import Outcome
from .parsing import (
    check_spellings,
    get_unique_values,
    is_missing,
    map_canonical_forms,
    normalize_unicode,
    parse_number,
)
from .raw_table import RawTable, read_vector

_TEXT_PLACEHOLDER = re.compile(
    r"[-._?*\s]+|\W*(unk(nown)?|missing|n[./]?[ad]|nk|tbd|pending|no (data|information)|discrepancy"
    r"|(not|un)[ _-]?(available|applicable|assessed|determined|done|evaluated|evaluable|known"
    r"|labell?ed|recorded|reported|specified|stated|tested|performed|measured|ordered|run|taken))\W*"
    r"|no[ _-](test|result|sample)|#(value!|ref!|div/0!|name\?|null!|num!)",
    re.IGNORECASE,
)
_NUMERIC_PLACEHOLDER = re.compile(r"-9|-?(9{2,}|8{2,}|7{2,}|9{2,}[78])")


def read_labels(labels: VectorLike, name: str) -> Outcome:
    return labels if isinstance(labels, Outcome) else encode_labels(wrap_labels(labels, name))


def wrap_labels(labels: VectorLike, name: str, id_column: ColumnName = None) -> RawTable:
    if labels is None:
        raise ValueError(f"This method requires y to be passed, but the target {name} is None.")
    if is_follow_up(labels):
        raise ValueError(
            f"{name} is follow-up (time and event), which requires a prediction horizon. Pass "
            "horizon, such as horizon=5, or pass class labels if there is no such parameter."
        )
    return read_vector(labels, name, id_column)


def encode_labels(vector: RawTable) -> Outcome:
    labels, name = factorize_vector(vector), vector.name
    classes = labels.classes
    is_continuous = classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > 10
    if is_continuous or len(classes) > MAX_CLASSES:
        raise ValueError(
            f"Unknown label type: {name} has {len(classes):,} distinct values and appears to be "
            f"continuous. Pass class labels, with at most {MAX_CLASSES:,} classes."
        )
    if (is_placeholder := _find_label_placeholders(classes.tolist())).any():
        raise ValueError(
            f"{name} has the label {format_items(classes[is_placeholder])} for "
            f"{vector.format_samples(is_placeholder[labels.codes])}, which appears to be a "
            "missing-value code. Label or drop these samples. If it is a valid class, rename it."
        )
    if classes.dtype.kind in "OU":
        check_spellings(classes.tolist(), name, "Use one spelling per class.")
    return labels


def _find_label_placeholders(labels: list) -> np.ndarray:
    """Mask strings such as "unknown", and codes such as -999 that are far from other labels."""
    if "+" in labels:  # then "-" is a negative result
        labels = ["negative" if label == "-" else label for label in labels]
    numbers = [parse_number(label) for label in labels]
    magnitudes = np.abs([number or 0 for number in numbers])
    is_code = np.array(
        [n is not None and bool(_NUMERIC_PLACEHOLDER.fullmatch(f"{n:.12g}")) for n in numbers]
    )
    is_text = np.array([bool(_TEXT_PLACEHOLDER.fullmatch(str(label))) for label in labels])
    return is_text | (is_code & (magnitudes > 2 * magnitudes[~is_code].max(initial=0)))


def find_result_placeholders(levels: tuple) -> np.ndarray:
    """Mask the categories of a test that denote a missing result."""
    has_signs = any("+" in str(level) for level in levels)
    valid = ("nk", "-") if has_signs else ("nk",)  # normal karyotype; negative result
    texts = [str(level).casefold() for level in levels]
    return np.array([t not in valid and bool(_TEXT_PLACEHOLDER.fullmatch(t)) for t in texts], bool)


def recode_labels(outcome: Outcome, classes: np.ndarray, name: str) -> Outcome:
    """Return `outcome` with codes that index the `classes` of a fitted model."""
    code_by_label = {normalize_unicode(label): code for code, label in enumerate(classes.tolist())}
    labels = [normalize_unicode(label) for label in outcome.classes.tolist()]
    if unseen := [label for label in labels if label not in code_by_label]:
        raise ValueError(
            f"{name} has labels that were not in the training data: {format_items(unseen)}. Recode "
            f"them as one of the classes {format_items(classes, 10)}, or drop these samples."
        )
    codes = np.array([code_by_label[label] for label in labels])
    return replace(outcome, codes=codes[outcome.codes], classes=classes)


def find_positive_class(classes: np.ndarray, pos_label: Label) -> int | None:
    """Return the code of the positive class. It is inferred only for 0/1, -1/1 and Booleans."""
    labels = [normalize_unicode(label) for label in classes.tolist()]
    if (pos_label := normalize_unicode(pos_label)) is None:
        return 1 if labels in ([0, 1], [-1, 1]) else None
    if np.ndim(pos_label) or pos_label not in labels:
        raise ValueError(
            f"pos_label must be one of the classes {format_items(classes, 10)}; got {pos_label!r}."
        )
    return labels.index(pos_label)


def read_groups(groups: VectorLike, samples: Samples) -> np.ndarray:
    """Return the group code of each sample, in the order of `samples`."""
    encoded = factorize_vector(read_vector(groups, "groups"))
    return encoded.align_rows(samples, ("the data", "groups")).codes


def factorize_vector(vector: RawTable) -> Outcome:
    values = vector.data[:, 0]
    if values.dtype.kind in "biuf":
        classes, codes = np.unique(values, return_inverse=True)
        is_invalid = ~np.isfinite(classes)
    else:
        canonical = map_canonical_forms(get_unique_values(values.tolist(), vector.name))
        labels = sorted(dict.fromkeys(canonical.values()), key=_get_sort_key)
        code_by_label = {label: code for code, label in enumerate(labels)}
        classes = np.fromiter(labels, object).astype(values.dtype)
        codes = np.array([code_by_label[canonical[value]] for value in values.tolist()], np.intp)
        is_invalid = np.array([is_missing(label) for label in labels], bool)
    if is_invalid.any():
        raise ValueError(
            f"{vector.name} has a missing (NaN) or infinite label for "
            f"{vector.format_samples(is_invalid[codes])}. Label or drop these samples."
        )
    return Outcome(codes, classes, vector.ids)


def _get_sort_key(label: Label) -> tuple:
    is_number = isinstance(label, int | float | np.number)
    return (not is_number, label if is_number else str(label))
