"""Simulated cohorts."""

from typing import NamedTuple

import numpy as np

from ._utils.random import Seed, make_generator
from ._utils.typing import OutcomeLike, TableLike, VectorLike
from ._utils.validation import check_count, check_fraction

__all__ = ["Cohort", "Trial", "make_cohort"]

_SITES = np.array(["colon", "liver", "lung", "skin"], object)
_TREATMENT_RATIO = 0.4


class Cohort(NamedTuple):
    """The two views and the labels, in the order that :func:`stepwise.fit` takes them."""

    clinical: TableLike
    molecular: TableLike
    y: OutcomeLike


class Trial(NamedTuple):
    """A cohort, and each patient's randomized arm."""

    clinical: TableLike
    molecular: TableLike
    y: OutcomeLike
    treatment: VectorLike


def make_cohort(
    n_samples: int = 300,
    *,
    n_genes: int = 200,
    n_classes: int = 2,
    clinical_strength: float = 1.0,
    molecular_strength: float = 1.5,
    correlation: float = 0.3,
    missing: float = 0.02,
    subgroup: bool = False,
    follow_up: bool = False,
    competing: float = 0.0,
    trial: bool = False,
    as_frame: bool = True,
    random_state: Seed = None,
) -> Cohort | Trial:
    """Simulate patients with mixed clinical columns and gene expression.

    Each view reflects a latent normal factor whose mean depends on the class. Seven clinical
    columns (numbers, a count, an ordered grade, text and a Boolean) are noisy measurements of one
    factor, and up to 20 genes of the other. The remaining genes are noise.

    Parameters
    ----------
    n_samples, n_genes, n_classes : int
        The classes are equally likely.
    clinical_strength, molecular_strength : float
        The distance between neighbouring classes in that view's factor, in standard deviations.
    correlation : float
        Between the two factors, within a class. With this and ``molecular_strength`` at 0, the
        genes are pure noise.
    missing : float
        The fraction of missing values in the columns ``marker`` and ``site``.
    subgroup : bool
        Make the genes informative only where ``smoker`` is true.
    follow_up : bool
        Give ``y`` as ``time`` and ``event`` (0 censored, 1 the event, 2 a competing event). The
        hazard rises with the class, and about 40% have the event by time 3. Censoring is
        independent of all other variables, and uniform between times 0 and 12.
    competing : float
        With ``follow_up``, the expected fraction of events that are competing; below 1.
    trial : bool
        Randomize the patients 1:1, and also return their arms. The last gene is a predictive
        marker: where it is positive, treatment multiplies the risk of class 1, or the hazard of
        the event, by 0.4. Elsewhere it has no effect.
    as_frame : bool
        Return pandas objects with sample IDs, or else float arrays with categories as codes, and
        follow-up as a structured array.
    random_state : int, optional

    Returns
    -------
    Cohort, or Trial with ``trial=True``
        ``clinical`` of shape (n_samples, 7), ``molecular`` of shape (n_samples, n_genes), and
        ``y`` with one label or follow-up record per sample.

    See Also
    --------
    stepwise.fit, stepwise.evaluate : Take the three fields as their first arguments.

    Examples
    --------
    >>> import stepwise as sw
    >>> clinical, molecular, y = sw.datasets.make_cohort(100, random_state=0)
    >>> list(clinical), molecular.shape
    (['age', 'size', 'marker', 'nodes', 'grade', 'site', 'smoker'], (100, 200))
    """
    n_samples, n_genes = check_count("n_samples", n_samples), check_count("n_genes", n_genes)
    if not -1 <= correlation <= 1:
        raise ValueError(f"correlation must be from -1 to 1; got {correlation!r}.")
    if check_fraction("competing", competing) == 1 or (competing and not follow_up):
        raise ValueError(f"competing must be below 1, with follow_up=True; got {competing!r}.")
    if trial and n_classes != 2:
        raise ValueError(f"trial=True needs n_classes=2; got {n_classes!r}.")
    rng = make_generator(random_state)
    y = rng.permutation(np.arange(n_samples) % check_count("n_classes", n_classes, min_value=2))
    centered_class = y - (n_classes - 1) / 2
    common_noise, unique_noise = rng.standard_normal((2, n_samples))
    clinical_factor = clinical_strength * centered_class + common_noise
    molecular_factor = (
        molecular_strength * centered_class
        + correlation * common_noise
        + np.sqrt(1 - correlation**2) * unique_noise
    )

    measurements = 0.7 * clinical_factor + 0.7 * rng.standard_normal((7, n_samples))
    is_missing = rng.random((2, n_samples)) < check_fraction("missing", missing)
    sites = np.array([2, 0, 3, 1])[np.digitize(measurements[5], [-0.7, 0, 0.7])]
    columns: dict[str, VectorLike] = {
        "age": np.round(60 + 10 * measurements[0]),
        "size": np.round(20 * np.exp(0.4 * measurements[1]), 1),
        "marker": np.where(is_missing[0], np.nan, np.round(measurements[2], 2)),
        "nodes": np.maximum(2 * measurements[3] + 1, 0).astype(int),
        "grade": np.digitize(measurements[4], [-0.5, 0.5]),
        "site": np.where(is_missing[1], np.nan, sites),
        "smoker": measurements[6] > 0.5,
    }
    genes = rng.standard_normal((n_samples, n_genes))
    loadings = 0.6 * (-1) ** np.arange(min(20, n_genes))
    if subgroup:  # non-smokers' genes have the same variance, but no signal
        noise_factor = molecular_factor.std() * rng.standard_normal(n_samples)
        molecular_factor = np.where(columns["smoker"], molecular_factor, noise_factor)
    genes[:, : len(loadings)] += np.outer(molecular_factor, loadings)
    arms = rng.permutation(np.arange(n_samples) % 2) if trial else np.zeros(n_samples, int)
    ratios = np.where((arms == 1) & (genes[:, -1] > 0), _TREATMENT_RATIO, 1)
    if follow_up:
        y = _simulate_follow_up(y / (n_classes - 1), competing, ratios, rng)
    elif trial:
        y = y * (rng.random(n_samples) < ratios)
    if not as_frame:
        cohort = Cohort(np.column_stack(list(columns.values())), genes, y)
        return Trial(*cohort, arms) if trial else cohort

    import pandas as pd

    ids = pd.Index([f"P{row:0{len(str(n_samples))}}" for row in range(n_samples)], name="sample_id")
    columns["grade"] = pd.Categorical.from_codes(columns["grade"], ["low", "mid", "high"], True)
    columns["site"] = np.where(is_missing[1], np.nan, _SITES[sites])
    cohort = Cohort(
        pd.DataFrame(columns, ids),
        pd.DataFrame(genes, ids, [f"gene_{gene}" for gene in range(n_genes)]),
        pd.DataFrame({"time": y["time"], "event": y["event"].astype(int)}, ids)
        if follow_up
        else pd.Series(y, ids, name="label"),
    )
    return Trial(*cohort, pd.Series(arms, ids, name="treatment")) if trial else cohort


def _simulate_follow_up(
    severity: np.ndarray, competing: float, hazard_ratios: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw exponential times, whose hazard grows twelvefold as `severity` goes from 0 to 1."""
    hazards = 0.036 * 12.0**severity / (1 - competing)
    scales = 1 - (1 - hazard_ratios) * (1 - competing)  # treatment leaves competing hazards alone
    event_times = rng.exponential(1 / (hazards * scales))
    causes = 1 + (rng.random(len(event_times)) < competing / scales)
    censoring_times = rng.uniform(0, 12, len(event_times))
    events = np.where(event_times <= censoring_times, causes, 0)
    follow_up = np.empty(len(event_times), [("event", int if competing else bool), ("time", float)])
    follow_up["event"], follow_up["time"] = events, np.minimum(event_times, censoring_times)
    return follow_up
