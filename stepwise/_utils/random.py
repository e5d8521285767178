"""Random generators and seeds from a `random_state`."""

from zlib import crc32

import numpy as np

from .validation import check_count

type Seed = int | np.random.Generator | np.random.RandomState | None


def make_generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        check_count("random_state", random_state, min_value=0)
    return np.random.default_rng(random_state)


def draw_seed(generator: np.random.Generator) -> int:
    """A seed that any scikit-learn estimator accepts."""
    return int(generator.integers(2**31))


def derive_generator(seed: int, purpose: str) -> np.random.Generator:
    """An independent generator for each `purpose`, so that no fit depends on which others run."""
    return np.random.default_rng([seed, crc32(purpose.encode())])
