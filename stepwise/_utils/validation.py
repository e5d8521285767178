"""Validation of scalar arguments, and the documented limits."""

import sys
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_CLASSES = 1_000
MAX_TESTS_IN_SEQUENCE = 200
MAX_TREES = 1_000_000
MAX_LEAF_IDS = 2**31 - 1  # training samples x trees; their indices are 32-bit
MAX_DENSE_SIZE = 2**29  # 4 GiB of float64

# A warning is attributed to the first stack frame outside these packages.
_INTERNAL_PACKAGES = frozenset(["stepwise", "sklearn", "joblib", "tqdm", "functools", "contextlib"])


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: Any, min_value: int = 1, max_value: int | None = None) -> int:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or value < min_value or (max_value is not None and value > max_value):
        bounds = (
            f"of at least {min_value}"
            if max_value is None
            else f"from {min_value} to {max_value:,}"
        )
        raise ValueError(f"{name} must be an integer {bounds}; got {value!r}.")
    return int(value)


def check_fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) <= 1:
        raise ValueError(
            f"{name} must be a fraction from 0 to 1, such as 0.3 for 30%; got {value!r}."
        )
    return float(value)


def check_dense(description: str, n_rows: int, n_columns: int, hint: str) -> None:
    if int(n_rows) * int(n_columns) > MAX_DENSE_SIZE:
        raise ValueError(
            f"{description} would have {n_rows:,} x {n_columns:,} values, which exceeds the limit "
            f"of {MAX_DENSE_SIZE:,}. {hint}"
        )


def format_items(items: Any, max_items: int = 5) -> str:
    """The first `max_items` items, for a message."""
    text = ", ".join(repr(x.item() if isinstance(x, np.generic) else x) for x in items[:max_items])
    return text + (f" and {len(items) - max_items:,} more" if len(items) > max_items else "")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, stacklevel = sys._getframe(), 1
    while (
        frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERNAL_PACKAGES
    ):
        frame, stacklevel = frame.f_back, stacklevel + 1
    warnings.warn(message, category, stacklevel=stacklevel)
