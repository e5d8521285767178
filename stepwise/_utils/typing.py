"""Names for inputs whose types come from libraries that are optional or have no annotations."""

from typing import Any

type TableLike = Any  # (samples, columns): a data frame, 2-D array, sparse matrix or AnnData
type TestTables = Any  # one TableLike, or a mapping from test names to them
type VectorLike = Any  # one value for each sample: a Series, 1-D array or sequence
type OutcomeLike = Any  # class labels as a VectorLike, or a follow-up table
type Label = Any  # one class label, category or sample ID
type ColumnName = Any  # any hashable, as pandas allows
type EstimatorLike = Any  # follows scikit-learn's interface, fitted or not; or a preset's name
type RuleLike = Any  # a referral rule's name, a function, or an object with `score`
type DataFrame = Any  # pandas or polars, as the input was
type Axes = Any  # Matplotlib's
