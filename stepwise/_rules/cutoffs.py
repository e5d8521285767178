"""Cut-offs on referral scores, and accuracy as a function of the referral fraction."""

import numpy as np

from .._data import Outcome, read_labels
from .._stats.referral import compute_referral_weights, parse_fractions
from .._utils.typing import VectorLike
from .._utils.validation import check_fraction


def cutoff(scores: VectorLike, fraction: float) -> float:
    """Find the score above which at most `fraction` of these samples are referred.

    Ties are never split, so the referral fraction is the largest attainable one up to `fraction`.

    Parameters
    ----------
    scores : array (samples,)
        Scores of new samples, or out-of-sample scores of training samples.
    fraction : float

    Returns
    -------
    float
        The midpoint between the lowest referred score and the highest other one; infinite if all
        samples or none are referred.

    See Also
    --------
    accuracy_curve : The accuracy at each referral fraction.

    Examples
    --------
    >>> import stepwise as sw
    >>> sw.cutoff([1, 2, 3, 4], 0.5), sw.cutoff([1, 3, 3, 4], 0.5)
    (2.5, 3.5)
    """
    sorted_scores = np.sort(read_scores(scores, "scores"))
    n_unreferred = len(sorted_scores) - int(
        check_fraction("fraction", fraction) * len(sorted_scores) + 1e-9
    )
    if not n_unreferred:
        return -np.inf
    max_unreferred = sorted_scores[n_unreferred - 1]
    if max_unreferred == sorted_scores[-1]:
        return np.inf
    min_referred = sorted_scores[np.searchsorted(sorted_scores, max_unreferred, side="right")]
    midpoint = max_unreferred / 2 + min_referred / 2
    return float(midpoint if midpoint < min_referred else max_unreferred)


def accuracy_curve(
    scores: VectorLike,
    first_pred: VectorLike,
    second_pred: VectorLike,
    y: VectorLike,
    *,
    fractions: VectorLike = None,
) -> np.ndarray:
    """Compute the accuracy when the highest-scoring samples receive the second prediction.

    A sample or a group of tied samples on the boundary counts proportionally, so the curve does
    not depend on the row order.

    Parameters
    ----------
    scores, first_pred, second_pred, y : arrays (samples,)
    fractions : array, optional
        The referral fractions; by default 0, 0.1, ... 1.

    Returns
    -------
    array of shape (n_fractions,)
        Accuracies from 0 to 1.

    See Also
    --------
    cutoff : The cut-off for one referral fraction.

    Examples
    --------
    >>> import stepwise as sw
    >>> sw.accuracy_curve([9, 1], ["a", "a"], ["b", "b"], ["b", "a"], fractions=[0, 0.25, 0.5, 1])
    array([0.5 , 0.75, 1.  , 0.5 ])
    """
    values = read_scores(scores, "scores")
    rows = np.arange(len(values))
    samples = Outcome(rows, rows, scores.index if hasattr(scores, "iloc") else None)
    vectors = [
        (read_labels(labels, name), name)
        for labels, name in ((y, "y"), (first_pred, "first_pred"), (second_pred, "second_pred"))
    ]
    # Align the rows to the first argument that has IDs.
    reference = next(
        (labels for labels, _ in [(samples, ""), *vectors] if labels.ids is not None), samples
    )
    samples.align_rows(reference, ("y", "scores"))
    y_true, y_first, y_second = (
        labels.align_rows(reference, ("scores", name)).values.astype(object)
        for labels, name in vectors
    )
    benefit = (y_second == y_true).astype(float) - (y_first == y_true)
    weights = compute_referral_weights(values, parse_fractions(fractions))
    return np.mean(y_first == y_true) + weights @ benefit / len(rows)


def read_scores(scores: VectorLike, name: str) -> np.ndarray:
    scores = np.asarray(scores)
    if scores.ndim != 1 or not len(scores) or scores.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a non-empty 1-D numeric array; got {scores.dtype} values of shape "
            f"{scores.shape}."
        )
    if not (is_finite := np.isfinite(scores)).all():
        raise ValueError(f"{name} must be finite; row {is_finite.argmin()} is NaN or infinite.")
    return scores.astype(np.float64)
