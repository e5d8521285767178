"""Top-scoring pairs: TSP and k-TSP."""

from collections.abc import Sequence
from itertools import combinations
from typing import Self

import numpy as np
from sklearn.utils import Tags

from .._core import pairs
from .._data import NumericEncoder, Outcome
from .._data.alignment import argsort_ids
from .._data.base_estimator import TableClassifier
from .._utils.parallel import iter_batches
from .._utils.random import Seed, make_generator
from .._utils.typing import OutcomeLike, TableLike
from .base import check_candidates, drop_zero_weight_rows, make_inner_folds, resample_rows

_UINT16_SIZE_LIMIT = 2**15 - 1  # with fewer genes and samples, doubled ranks and counts fit 16 bits
_COMPARISON_TIME_NS = 0.02  # for one pair in one sample
_CACHE_LINE_BYTES = 64  # a vector that spans two cache lines takes two loads
_PARTNER_BATCH_SIZE = 16  # genes whose best partners are searched together


class TopScoringPairClassifier(TableClassifier):
    """Classify by the relative order of gene pairs (Geman et al. 2004; Tan et al. 2005).

    The score of genes i and j is ``|P(X_i < X_j | class a) - P(X_i < X_j | class b)|``, where a tie
    counts as one half. Tied scores are ordered by the between-class change in the pair's mean rank
    difference, and then by index. The k best disjoint pairs each have one vote. Pairs are selected
    separately for every two classes.

    The search is exhaustive, in O(samples x genes^2) time and O(samples x genes) memory. Only the
    order of the genes within a sample matters, so they must be on a common scale. A missing value
    is imputed by the gene's training mean. The search uses integer counts, so unequal weights are
    applied by systematic resampling within each class, with up to four times the rows.

    Parameters
    ----------
    n_pairs : int or list of int
        k; by default 1, which is TSP. From a list, such as Tan's ``(1, 3, 5, 7, 9)``, the smallest
        k with the minimum cross-validated error is selected. A pair that scores 0 is never used.
    cv : int
        The number of cross-validation folds for selecting k.
    random_state : int, optional
        Seeds the fold assignment and the resampling.
    n_threads : int, optional
        By default, as many as OpenMP allows.

    Attributes
    ----------
    classes_ : array
    n_pairs_ : int
        The selected k.
    gene_pairs_ : list of tuples
        The names of each pair's genes, or their indices if the columns had no names.
    pair_classes_ : array (pairs, 2)
        Indices in ``classes_``. A pair votes for the first class if its first gene is the lower.
    pair_scores_ : array (pairs)

    See Also
    --------
    make_classifier : Has the presets ``"tsp"`` and ``"ktsp"``.

    References
    ----------
    Geman D, d'Avignon C, Naiman DQ, Winslow RL (2004). Classifying gene expression profiles from
    pairwise mRNA comparisons. Statistical Applications in Genetics and Molecular Biology 3, 19.

    Tan AC, Naiman DQ, Xu L, Winslow RL, Geman D (2005). Simple decision rules for classifying
    human diseases from gene expression profiles. Bioinformatics 21, 3896-3904.

    Examples
    --------
    >>> import stepwise as sw
    >>> _, genes, y = sw.datasets.make_cohort(200, molecular_strength=3, random_state=0)
    >>> model = sw.TopScoringPairClassifier(3).fit(genes, y)
    >>> len(model.gene_pairs_), model.gene_pairs_[0][0] in genes.columns[:20]
    (3, True)
    """

    def __init__(
        self,
        n_pairs: int | Sequence[int] = 1,
        *,
        cv: int = 5,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_pairs = n_pairs
        self.cv = cv
        self.random_state = random_state
        self.n_threads = n_threads

    def fit(self, X: TableLike, y: OutcomeLike) -> Self:
        """Search all pairs of columns.

        Returns
        -------
        self
        """
        table, outcome = drop_zero_weight_rows(*self._read_training_data(X, y))
        candidates = check_candidates("n_pairs", self.n_pairs)
        rng = make_generator(self.random_state)
        folds, offset = make_inner_folds(outcome, self.cv, rng), rng.random()
        if (n_columns := table.schema.n_columns) < 2:
            raise ValueError(f"X has {n_columns} feature(s), but a gene pair requires at least 2.")
        weights = outcome.weights
        encoder, matrix = NumericEncoder.fit_transform(table, standardize=False, weights=weights)
        ranks = _rank_genes(matrix, self.n_threads)
        class_prior = np.bincount(outcome.codes, weights) / weights.sum()

        errors = np.zeros(len(candidates))
        for train, test in folds if len(candidates) > 1 else ():
            genes, classes, _, pair_ranks = self._search_pairs(
                ranks[train], outcome.take(train), candidates[-1], offset
            )
            for index, k in enumerate(candidates):
                in_top_k = pair_ranks < k
                proba = _average_votes(ranks[test], genes[in_top_k], classes[in_top_k], class_prior)
                errors[index] += weights[test] @ (proba.argmax(axis=1) != outcome.codes[test])
        n_pairs = candidates[errors.round(9).argmin()]

        self.pairs_, self.pair_classes_, self.pair_scores_, _ = self._search_pairs(
            ranks, outcome, n_pairs, offset
        )
        self.n_pairs_, self.encoder_, self.class_prior_ = n_pairs, encoder, class_prior
        self._set_fitted_attributes(table, outcome)
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict each class's fraction of the votes, with one extra vote split by prevalence.

        Returns
        -------
        array (samples, classes)
        """
        table = self._read_table(X)
        matrix = self.encoder_.transform(table)
        return _average_votes(matrix, self.pairs_, self.pair_classes_, self.class_prior_)

    @property
    def gene_pairs_(self) -> list[tuple]:
        source_columns = self.encoder_.source_columns
        return [tuple(self.schema_.get_column_names(source_columns[pair])) for pair in self.pairs_]

    def _search_pairs(
        self, ranks: np.ndarray, outcome: Outcome, n_pairs: int, offset: float
    ) -> list[np.ndarray]:
        """Return each pair's genes, classes, score, and rank among the pairs of those classes."""
        order = argsort_ids(outcome.ids, len(outcome))
        class_rows = (order[outcome.codes[order] == code] for code in range(len(outcome.classes)))
        by_class = [ranks[r[resample_rows(outcome.weights[r], offset)]] for r in class_rows]
        results = []
        for a, b in combinations(range(len(by_class)), 2):
            genes, scores = _find_top_pairs(by_class[a], by_class[b], n_pairs, self.n_threads)
            classes = np.tile([a, b], (len(genes), 1))
            results.append((genes, classes, scores, np.arange(len(genes))))
        return [np.concatenate(arrays) for arrays in zip(*results, strict=True)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on scikit-learn's test data of two columns
        return tags


def _average_votes(
    matrix: np.ndarray, genes: np.ndarray, classes: np.ndarray, class_prior: np.ndarray
) -> np.ndarray:
    is_lower, one_hot = _compare_genes(matrix, genes), np.eye(len(class_prior))
    votes = is_lower @ one_hot[classes[:, 0]] + (1 - is_lower) @ one_hot[classes[:, 1]]
    return (votes + class_prior) / (len(genes) + 1)


def _rank_genes(matrix: np.ndarray, n_threads: int | None) -> np.ndarray:
    """Return twice the rank of each gene within its sample, so that midranks are integers."""
    dtype = np.uint16 if max(matrix.shape) < _UINT16_SIZE_LIMIT else np.uint32
    ranks = np.empty(matrix.shape, dtype)
    for rows, threads in iter_batches(len(matrix), 10 * matrix.shape[1], n_threads):
        pairs.rank_rows(matrix[rows], np.argsort(matrix[rows]), ranks[rows], threads)
    return ranks


def _find_top_pairs(
    ranks_a: np.ndarray, ranks_b: np.ndarray, n_pairs: int, n_threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `n_pairs` disjoint pairs with a positive score, best first, and their scores.

    A pair (i, j) is oriented so that gene i is below gene j more often in class a than in class b.
    """
    n_a, n_b, n_genes = len(ranks_a), len(ranks_b), ranks_a.shape[1]
    tiles = _make_tiles(np.concatenate([ranks_a, ranks_b]))
    rank_diffs = n_b * ranks_a.sum(0, np.int64) - n_a * ranks_b.sum(0, np.int64)
    gene_time_ns = _COMPARISON_TIME_NS * (n_a + n_b) * n_genes
    scores = np.zeros(len(tiles) * pairs.TILE_WIDTH, f"i{2 * tiles.itemsize}")
    for batch, threads in iter_batches(len(tiles), gene_time_ns * pairs.TILE_WIDTH / 2, n_threads):
        pairs.bound_scores(tiles, n_a, batch.start, batch.stop, scores, threads)

    # While a gene's partner is unknown (-1), its score is only an upper bound.
    scores, partners, is_used = scores[:n_genes], np.full(n_genes, -1), np.zeros(n_genes, np.uint8)
    selected: list[np.ndarray] = []
    while len(selected) < n_pairs and (max_score := scores.max()) > 0:
        top_genes = np.flatnonzero(scores == max_score)
        if partners[top_genes].min() < 0:
            min_score = max(1, np.sort(scores)[-_PARTNER_BATCH_SIZE:][0])
            genes = np.flatnonzero((scores >= min_score) & (partners < 0))
            for batch, threads in iter_batches(len(genes), gene_time_ns, n_threads):
                pairs.find_partners(
                    tiles, n_a, rank_diffs, is_used, genes[batch], scores, partners, threads
                )
            continue
        gene = top_genes[np.abs(rank_diffs[top_genes] - rank_diffs[partners[top_genes]]).argmax()]
        selected.append(pair := np.array([gene, partners[gene]]))
        is_used[pair], scores[pair] = True, 0
        partners[(partners == pair[0]) | (partners == pair[1])] = -1

    gene_pairs = np.array(selected, np.intp).reshape(-1, 2)
    proba_a, proba_b = (_compare_genes(r, gene_pairs).mean(axis=0) for r in (ranks_a, ranks_b))
    is_oriented = (proba_a > proba_b)[:, None]
    return np.where(is_oriented, gene_pairs, gene_pairs[:, ::-1]), np.abs(proba_a - proba_b)


def _compare_genes(matrix: np.ndarray, gene_pairs: np.ndarray) -> np.ndarray:
    """Return (samples, pairs): 1 where a pair's first gene is below its second, 0.5 at a tie."""
    left, right = matrix[:, gene_pairs[:, 0]], matrix[:, gene_pairs[:, 1]]
    return (left < right) + 0.5 * (left == right)


def _make_tiles(ranks: np.ndarray) -> np.ndarray:
    # Padding with copies of the last gene increases no score bound.
    padded = np.pad(ranks, [(0, 0), (0, -ranks.shape[1] % pairs.TILE_WIDTH)], "edge")
    buffer = np.empty(padded.nbytes + _CACHE_LINE_BYTES, np.uint8)
    aligned = buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES :][: padded.nbytes].view(ranks.dtype)
    tiles = aligned.reshape(-1, len(ranks), pairs.TILE_WIDTH)
    tiles[:] = padded.reshape(len(ranks), -1, pairs.TILE_WIDTH).swapaxes(0, 1)
    return tiles
