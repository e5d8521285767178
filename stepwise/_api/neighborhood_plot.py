"""A two-dimensional embedding of a fitted model's training patients."""

import numpy as np

from .._evaluation.plots.axes import make_axes
from .._forest.proximity import proximity
from .._utils.typing import Axes
from .._utils.validation import check_choice
from .model import StepwiseModel

_MAX_PLOTTED_PATIENTS = 1_000  # limits overplotting


def plot_neighborhoods(model: StepwiseModel, ax: Axes = None, *, test: str | None = None) -> Axes:
    """Plot the local misclassification rate in the clinical space.

    Training patients are embedded by classical multidimensional scaling of their forest
    proximities. Crosses mark held-out clinical misclassifications, and colour shows the
    misclassification rate among each patient's neighbours.

    Parameters
    ----------
    model : StepwiseModel
    ax : matplotlib axes, optional
    test : str, optional
        Plot the patients who had this test; by default, the first test.

    Returns
    -------
    matplotlib axes

    See Also
    --------
    plot_proximities : Plots one sample's ranked proximities.

    References
    ----------
    Obulkasim, Meijer and van de Wiel (2011), BMC Bioinformatics 12:422, figure 1.

    Examples
    --------
    >>> import stepwise as sw
    >>> model = sw.fit(*sw.datasets.make_cohort(random_state=0), random_state=0)
    >>> sw.plot_neighborhoods(model).get_title()
    'The clinical space'
    """
    test = next(iter(model.tests)) if test is None else test
    check_choice("test", test, model.tests)
    if not (samples := model._training_summary.reference_samples.get(test)):
        raise ValueError(
            f"model stores no training patients for test={test!r}. Plot it before saving, or save "
            "it with patient_data=True."
        )
    rows = np.random.default_rng(0).permutation(len(samples.true_classes))[:_MAX_PLOTTED_PATIENTS]
    is_misclassified = (samples.true_classes != samples.clinical_predictions)[rows]
    proximities = np.asarray(proximity(samples.neighborhood.leaves[rows]))
    means = proximities.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(proximities - means - means[:, None] + means.mean())
    coordinates = eigenvectors[:, [-1, -2]] * np.sqrt(np.maximum(eigenvalues[[-1, -2]], 0))
    np.fill_diagonal(proximities, 1e-9)
    error_rates = 100 * proximities @ is_misclassified / proximities.sum(axis=1)

    ax = make_axes(ax)
    points = ax.scatter(
        *coordinates.T, c=error_rates, cmap="YlOrRd", s=45, edgecolors="0.6", linewidths=0.3
    )
    label = "misclassified by the clinical model"
    x, y = coordinates[is_misclassified].T
    ax.scatter(x, y, marker="x", color="black", s=14, linewidths=0.8, label=label)
    ax.figure.colorbar(points, ax=ax, label="Misclassification rate among neighbours (%)")
    ax.set(title="The clinical space", xlabel="First coordinate", ylabel="Second coordinate")
    ax.set(xticks=[], yticks=[])
    ax.legend(fontsize="small")
    return ax
