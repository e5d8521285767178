"""Integrative mixtures of experts."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._data import NumericEncoder, Outcome, Table, find_columns
from .._data.alignment import argsort_ids
from .._data.base_estimator import TableClassifier
from .._utils.parallel import limit_blas_threads
from .._utils.random import Seed, draw_seed, make_generator
from .._utils.typing import OutcomeLike, TableLike
from .._utils.validation import check_choice, check_count, check_dense, warn
from .base import drop_zero_weight_rows, select_columns, split_views
from .feature_selection import select_by_forest, select_by_sparse_pls, select_by_t_test
from .mixture import InputEncoder, Mixture, MixtureInputs, fit_mixture, has_converged

GATES = ("logit", "independence", "location")


class MixtureOfExpertsClassifier(TableClassifier):
    """A gated mixture of logistic experts (Le Cao, Meugnier and McLachlan 2010).

    ``P(y | w) = sum over h of gate_h(w) * expert_h(y | w)``, where w is the clinical columns and
    the genes that ``fit`` selects. EM is initialised by k-means, and maximises the posterior under
    weak priors, which keep every estimate finite.

    Parameters
    ----------
    gate : "logit", "independence" or "location"
        ``"logit"`` is a multinomial logit of w. The others weight each expert by its density of w.
        In ``"independence"``, categorical columns are independent and the rest jointly normal. In
        ``"location"``, the normal mean also depends on one categorical column, if there is any.
        A clinical column is categorical by its dtype, or if it has up to 12 distinct integers.
    selection : "t_test", "forest" or "spls"
        Select the genes with the highest pooled t (F for more classes), the highest forest
        importance, or a nonzero loading in the first sparse PLS component. The PLS response is the
        clinical columns, or the labels if there are none.
    n_genes, n_experts : int
    views : dict, optional
        The ``"clinical"`` and the ``"molecular"`` columns of X, as from :func:`join_views`.
        By default all are molecular.
    location : str or int, optional
        The location variable, a column of X. By default, the categorical column that explains
        most variance of the continuous ones.
    categorical_features : list, optional
        Numeric columns to treat as unordered categories.
    alpha : float
        The L2 penalty on the coefficients of standardised columns.
    n_init : int
        The number of initialisations. The fit with the highest log posterior is kept.
    max_iter : int
    tol : float
        EM stops when an iteration increases the log posterior by less than this per sample.
    random_state : int, optional
    n_threads : int, optional
        For ``selection="forest"``.

    Attributes
    ----------
    classes_ : array
    selected_genes_ : list
        Their names, or else their indices in X, best first.
    log_likelihoods_ : array
        The log likelihood plus the log prior after each EM iteration. It is non-decreasing.
    n_iter_ : int

    See Also
    --------
    PLSForestClassifier : Another classifier of clinical and molecular columns together.

    References
    ----------
    Le Cao K-A, Meugnier E, McLachlan GJ (2010). Integrative mixture of experts to combine clinical
    factors and gene markers. Bioinformatics 26, 1192-1198.

    Examples
    --------
    >>> import stepwise as sw
    >>> clinical, genes, y = sw.datasets.make_cohort(200, molecular_strength=3, random_state=0)
    >>> X, views = sw.join_views(clinical=clinical, molecular=genes)
    >>> model = sw.MixtureOfExpertsClassifier("location", views=views, random_state=0).fit(X, y)
    >>> set(model.selected_genes_) < set(genes.columns[:20])
    True
    >>> model.predict_gates(X).shape
    (200, 2)
    """

    def __init__(
        self,
        gate: str = "independence",
        *,
        selection: str = "t_test",
        n_genes: int = 5,
        n_experts: int = 2,
        views: dict | None = None,
        location: str | int | None = None,
        categorical_features: Sequence | None = None,
        alpha: float = 1.0,
        n_init: int = 3,
        max_iter: int = 2000,
        tol: float = 1e-5,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.gate = gate
        self.selection = selection
        self.n_genes = n_genes
        self.n_experts = n_experts
        self.views = views
        self.location = location
        self.categorical_features = categorical_features
        self.alpha = alpha
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_threads = n_threads

    def fit(self, X: TableLike, y: OutcomeLike) -> Self:
        """Select the genes, and run EM.

        Returns
        -------
        self
        """
        self._check_params()
        nominal = () if self.categorical_features is None else self.categorical_features
        table, outcome = drop_zero_weight_rows(*self._read_training_data(X, y, nominal))
        clinical, molecular = split_views(self.views, table.schema)
        rng = make_generator(self.random_state)
        with limit_blas_threads():
            genes = self._select_genes(table, outcome, clinical, molecular, draw_seed(rng))
            columns = np.concatenate([clinical, genes])
            order = argsort_ids(table.ids, len(table))
            sorted_table = select_columns(table, columns).take(order)
            sorted_outcome = outcome.take(order)
            encoder = InputEncoder.fit(sorted_table, len(clinical), sorted_outcome.weights)
            if self.gate == "location":
                encoder = self._set_location(encoder, table, outcome, columns)
            inputs = encoder.transform(sorted_table)
            runs = [self._run_em(inputs, sorted_outcome, rng) for _ in range(self.n_init)]
        mixture, history = max(runs, key=lambda run: run[1][-1])
        if not has_converged(history, self.tol * outcome.weights.sum()):
            warn(
                f"EM did not converge to tol={self.tol:g} in max_iter={self.max_iter} iterations. "
                "Increase max_iter or tol.",
                ConvergenceWarning,
            )
        self.clinical_columns_, self.gene_columns_, self.encoder_ = clinical, genes, encoder
        self.mixture_, self.log_likelihoods_ = mixture, history
        self._set_fitted_attributes(table, outcome)
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict class probabilities as the gate-weighted mean of the experts' probabilities.

        Returns
        -------
        array (samples, classes)
        """
        inputs = self._encode_inputs(X)
        with limit_blas_threads():
            return self.mixture_.predict_proba(inputs)

    def predict_gates(self, X: TableLike) -> np.ndarray:
        """Predict the gate's weight for each expert.

        Returns
        -------
        array (samples, experts)
        """
        inputs = self._encode_inputs(X)
        with limit_blas_threads():
            return self.mixture_.predict_gates(inputs).T

    @property
    def selected_genes_(self) -> list:
        return self.schema_.get_column_names(self.gene_columns_)

    @property
    def n_iter_(self) -> int:
        return len(self.log_likelihoods_)

    def _check_params(self) -> None:
        check_choice("gate", self.gate, GATES)
        check_choice("selection", self.selection, ("t_test", "forest", "spls"))
        for name in ("n_genes", "n_experts", "n_init", "max_iter"):
            check_count(name, getattr(self, name))
        for name, value in (("alpha", self.alpha), ("tol", self.tol)):
            if not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise ValueError(f"{name} must be a positive number; got {value!r}.")
        if self.location is not None and self.gate != "location":
            raise ValueError(
                f"location={self.location!r} requires gate='location'; got gate={self.gate!r}."
            )

    def _select_genes(
        self, table: Table, outcome: Outcome, clinical: np.ndarray, molecular: np.ndarray, seed: int
    ) -> np.ndarray:
        weights = outcome.weights
        gene_table = select_columns(table, molecular)
        encoder, genes = NumericEncoder.fit_transform(gene_table, weights=weights)
        if self.selection == "t_test":
            selected = select_by_t_test(genes, outcome, self.n_genes)
        elif self.selection == "forest":
            selected = select_by_forest(genes, outcome, self.n_genes, seed, self.n_threads)
        else:
            responses = outcome.indicators
            if len(clinical):
                clinical_table = select_columns(table, clinical)
                _, responses = NumericEncoder.fit_transform(clinical_table, weights=weights)
            selected = select_by_sparse_pls(genes, responses * weights[:, None], self.n_genes)
        # Several selected indicators may encode the same column.
        return molecular[list(dict.fromkeys(encoder.source_columns[selected].tolist()))]

    def _set_location(
        self, encoder: InputEncoder, table: Table, outcome: Outcome, columns: np.ndarray
    ) -> InputEncoder:
        if self.location is None:
            return encoder.select_location(select_columns(table, columns), outcome.weights)
        schema = table.schema
        (index,) = find_columns(schema.names, schema.n_columns, [self.location], "location")
        if index not in (categorical := columns[np.unique(encoder.indicator_columns)]):
            raise ValueError(
                "location must be one of the categorical clinical columns, "
                f"{schema.get_column_names(categorical)}; got {self.location!r}."
            )
        return replace(encoder, location=columns.tolist().index(index))

    def _run_em(
        self, inputs: MixtureInputs, outcome: Outcome, rng: np.random.Generator
    ) -> tuple[Mixture, np.ndarray]:
        n_features = inputs.design.shape[1]
        shape = self.n_experts * n_features, max(n_features, len(outcome))
        check_dense("The EM work array", *shape, "Reduce n_genes or n_experts.")
        return fit_mixture(
            inputs,
            outcome,
            _initialize_responsibilities(inputs.design, self.n_experts, rng),
            logit_gate=self.gate == "logit",
            alpha=self.alpha,
            max_iter=self.max_iter,
            tol=self.tol,
        )

    def _encode_inputs(self, X: TableLike) -> MixtureInputs:
        table = self._read_table(X)
        columns = np.concatenate([self.clinical_columns_, self.gene_columns_])
        return self.encoder_.transform(select_columns(table, columns))


def _initialize_responsibilities(
    design: np.ndarray, n_experts: int, rng: np.random.Generator
) -> np.ndarray:
    """Return k-means cluster indicators (experts, samples). A cluster may be empty."""
    from scipy.cluster.vq import kmeans, vq

    initial_rows = rng.choice(len(design), n_experts, replace=n_experts > len(design))
    centroids, _ = kmeans(design, design[initial_rows], thresh=1e-3)
    return np.eye(n_experts)[:, vq(design, centroids)[0]]
