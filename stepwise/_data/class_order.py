"""Whether the order of the classes is evident, so that they can be addressed by index."""

from numbers import Real

import numpy as np

from .._utils.typing import OutcomeLike


def has_evident_order(y: OutcomeLike, classes: np.ndarray) -> bool:
    """Whether the sorted `classes` are in the order of y's categories or, without any, numeric."""
    labels = classes.tolist()
    for dtype in [y.dtype] if hasattr(y, "dtype") else getattr(y, "dtypes", ()):
        declared = [label for label in getattr(dtype, "categories", ()) if label in labels]
        if declared and (declared != labels or getattr(dtype, "ordered", True)):
            return declared == labels
    return all(isinstance(label, Real) for label in labels)
