"""Row hashing, so that the many duplicate rows of discrete data are processed once."""

import numpy as np

from .._core import code
from .parallel import count_threads


def hash_rows(array: np.ndarray, n_threads: int | None, seed: int = 0) -> np.ndarray:
    """A 64-bit hash of the bytes of each row, whose values have four or eight bytes."""
    words = np.ascontiguousarray(array).view(np.uint32)
    return code.hash_rows(words, seed, count_threads(n_threads, array.size))


def group_hashes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group of equal hashes, in row order, and the group of each row."""
    return code.group_keys(np.ascontiguousarray(hashes, np.uint64))
