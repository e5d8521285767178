"""Memoized fits of classifiers and forests, each with its own random stream."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .._data import Outcome, Table
from .._forest.classifier import ForestClassifier
from .._stats.decision import Predictions
from .._utils.random import derive_generator, draw_seed
from .._utils.typing import EstimatorLike
from .adapter import Adapter
from .fitting import Views
from .held_out import fit_adapter


@dataclass(frozen=True)
class EstimatorSpec:
    """A classifier for a view."""

    estimator: EstimatorLike
    name: str = ""  # identifies it in a study that compares several
    is_default: bool = False


@dataclass(frozen=True)
class FitCache:
    seed: int
    n_threads: int | None
    cv: int = 5  # folds, for an estimator without built-in held-out predictions
    refit: bool = False  # whether to refit a classifier that is fitted but not frozen
    # Methods that are compared on one training set reuse their common fits.
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def derive_seed(self, purpose: str) -> int:
        return draw_seed(derive_generator(self.seed, purpose))

    def fit_classifier(
        self, purpose: str, spec: EstimatorSpec, table: Table, outcome: Outcome, views: Views = None
    ) -> tuple[Adapter, Predictions]:
        """The fitted classifier, and its held-out predictions of the training samples."""
        fit = partial(
            fit_adapter,
            spec.estimator,
            table,
            outcome,
            cv=self.cv,
            generator=derive_generator(self.seed, purpose),
            n_threads=self.n_threads,
            refit=self.refit,
            views=views,
        )
        return self.get_or_compute(
            (purpose, spec.name, views is None, outcome.weights.tobytes()), fit
        )

    def fit_forest(
        self, purpose: str, template: ForestClassifier, table: Table, outcome: Outcome, test: str
    ) -> ForestClassifier:
        """A forest fitted on the patients who had `test`."""
        template.set_params(random_state=self.derive_seed(purpose), n_threads=self.n_threads)
        # With marker selection, the methods of a study have different columns of one test.
        key = purpose, test, outcome.weights.tobytes(), hash(table.values.tobytes())
        return self.get_or_compute(key, partial(template.fit, table, outcome))
