"""Detection of patients with several rows, which leak between folds unless they are grouped."""

import re

import numpy as np

from .._utils import defaults
from .cohort import CohortData
from .encoding import NumericEncoder
from .sample_ids import is_id_name
from .table import Table

_PATIENT_NAME_PATTERN = re.compile("patient|subject|participant|mrn", re.IGNORECASE)
_MAX_DISCRETE_VALUES = 10
_MIN_COMPARED_COLUMNS, _MAX_COMPARED_SHAPE = 10, (400, 200)  # for distances between results


def reject_repeated_patients(cohort: CohortData) -> None:
    """Raise if rows appear to share a patient. Call it only if `groups` was not passed."""
    if evidence := _find_repeated_id(cohort) or _find_repeated_rows(cohort):
        raise ValueError(
            f"Patients appear to have several rows, but groups is None: {evidence}. Such rows leak "
            "between cross-validation folds, so that an uninformative test appears accurate. Pass "
            "each row's patient as groups, and not as a column. If every row is a different "
            f"patient, pass groups=range({len(cohort)})."
        )


def _find_repeated_id(cohort: CohortData) -> str | None:
    for table in (cohort.clinical, *cohort.tests.values()):
        names = table.schema.names or ()
        # The pattern is slow, and the columns of a wide table are measurements.
        scanned = names if len(names) <= _MAX_COMPARED_SHAPE[1] else ()
        id_named = {index for index, name in enumerate(scanned) if is_id_name(name)}
        for index in sorted(id_named | set(table.schema.categories)):
            keys = np.unique(table.values[:, index], return_inverse=True, equal_nan=False)[1]
            sizes = np.bincount(keys)
            is_repeated = (sizes > 1) & (sizes <= defaults.REPLICATE_MAX_ROWS)
            if len(keys) > defaults.REPLICATE_MAX_ROWS * np.count_nonzero(sizes):
                continue
            is_patient_id = index in id_named and _PATIENT_NAME_PATTERN.search(names[index])
            if np.count_nonzero(is_repeated) >= defaults.REPLICATE_MIN_PATIENTS and (
                is_patient_id or _shares_outcome(cohort, keys, is_repeated[keys], min_evidence=20)
            ):
                name = table.schema.get_column_names([index])[0]
                return f"column {name!r} appears to be an ID, and {is_repeated.sum()} values recur"
    return None


def _find_repeated_rows(cohort: CohortData) -> str | None:
    values = cohort.clinical.values[:, : _MAX_COMPARED_SHAPE[1]]
    # Each value gets a random 64-bit hash; their sum, with overflow, identifies the row.
    bits = np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float64).view(np.uint64)
    multipliers = np.random.default_rng(0).integers(2**63, size=(2, bits.shape[1]), dtype=np.uint64)
    hashes = (bits ^ (bits >> 32) ^ multipliers[0]) * (multipliers[1] | 1)
    hashes ^= hashes >> 29
    _, first_rows, keys, sizes = np.unique(hashes.sum(axis=1), True, True, True)
    min_count = max(defaults.REPLICATE_MIN_PATIENTS, defaults.REPLICATE_MIN_FRACTION * len(sizes))
    is_repeated = (sizes > 1) & (sizes <= defaults.REPLICATE_MAX_ROWS)
    if np.count_nonzero(sizes > 1) < min_count:
        return None
    matches = _estimate_chance_matches(values, hashes[first_rows], first_rows)
    is_certain = is_repeated & (matches < defaults.REPLICATE_CERTAIN_MATCHES)
    is_unlikely = is_repeated & (matches < defaults.REPLICATE_UNLIKELY_MATCHES)
    if is_certain.sum() >= min_count or (
        is_unlikely.sum() >= min_count and _shares_outcome(cohort, keys, is_unlikely[keys])
    ):
        rows = np.flatnonzero(keys == np.argmax(is_unlikely))
        return (
            f"{is_unlikely.sum()} rows of clinical recur, which chance cannot explain (such as "
            f"{cohort.clinical.format_samples(rows)})"
        )
    # Coarse clinical data are often identical by chance, but then the results are not.
    keys = keys * len(cohort.outcome.classes) + cohort.outcome.codes
    for test, table in cohort.tests.items():
        if _has_replicate_results(table, keys, np.flatnonzero(cohort.tested_masks[test])):
            return f"rows with identical clinical data and y have nearly identical {test} results"
    return None


def _estimate_chance_matches(
    values: np.ndarray, hashes: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For the distinct `rows`, the expected number of other patients with the same values."""
    matches, row_hashes = np.full(len(rows), float(len(rows))), hashes.sum(axis=1)
    has_neighbor = np.zeros(len(rows), bool)
    for column, column_hashes in zip(values.T, hashes.T, strict=True):
        levels, keys, counts = np.unique(column, return_inverse=True, return_counts=True)
        proba = counts[keys[rows]] / len(column)
        if len(levels) > _MAX_DISCRETE_VALUES:  # most values at this precision were not observed
            gaps = np.diff(levels[~np.isnan(levels)])
            is_unique = np.bincount(keys[rows])[keys[rows]] == 1
            proba[is_unique] *= gaps.min() / np.median(gaps)
        else:
            # Dependent columns match more often than the product suggests, but then other rows
            # differ in only one of them.
            _, others, sizes = np.unique(row_hashes - column_hashes, False, True, True)
            has_neighbor |= sizes[others] > 1
        matches *= np.where(np.isnan(column[rows]), 1, proba)
    return np.where(has_neighbor, np.inf, matches)


def _shares_outcome(
    cohort: CohortData, keys: np.ndarray, mask: np.ndarray, min_evidence: float = 3
) -> bool:
    """Whether rows with equal keys agree on y; `min_evidence` is -log P(agreement by chance)."""
    outcome = cohort.outcome
    labels = outcome.codes if outcome.times is None else outcome.times
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(mask)[np.argsort(keys[mask], kind="stable")]
    agrees = (np.diff(labels[rows]) == 0)[np.diff(keys[rows]) == 0]
    chance = np.sum((counts / len(labels)) ** 2)
    is_concordant = agrees.mean() >= chance + defaults.REPLICATE_MIN_AGREEMENT * (1 - chance)
    return bool(is_concordant and -np.log(chance) * agrees.sum() >= min_evidence)


def _has_replicate_results(table: Table, keys: np.ndarray, rows: np.ndarray) -> bool:
    """Whether unusually similar results belong to rows with equal `keys`."""
    (max_rows, max_columns), n_columns = _MAX_COMPARED_SHAPE, table.schema.n_columns
    if n_columns < _MIN_COMPARED_COLUMNS or len(rows) <= 2 * defaults.REPLICATE_MAX_ROWS:
        return False
    rows = rows[np.argsort(keys[rows], kind="stable")[:max_rows]]  # keeps replicates together
    sample = table.take(rows).select_columns(range(0, n_columns, -(-n_columns // max_columns)))
    matrix, keys = NumericEncoder.fit_transform(sample)[1], keys[rows]
    products = matrix @ matrix.T
    distances = np.diag(products) + np.diag(products)[:, None] - 2 * products
    np.fill_diagonal(distances, np.inf)
    # A neighbour beyond any patient's replicates shows how similar different patients are.
    control = np.argpartition(distances, defaults.REPLICATE_MAX_ROWS)[
        :, defaults.REPLICATE_MAX_ROWS
    ]
    nearest, indices = distances.argmin(axis=1), np.arange(len(rows))
    is_close = distances[indices, nearest] < distances[indices, control] / 2
    n_matched, n_controls = ((keys[other] == keys)[is_close].sum() for other in (nearest, control))
    return bool(
        n_matched >= max(2 * defaults.REPLICATE_MIN_PATIENTS, 2 * n_controls)
        and n_matched - n_controls
        >= defaults.REPLICATE_MIN_AGREEMENT * (is_close.sum() - n_controls)
    )
