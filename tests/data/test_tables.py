"""Equivalent table formats give the same predictions, and ambiguous tables are rejected."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import stepwise as sw

CLINICAL, MOLECULAR, Y = sw.datasets.make_cohort(120, n_genes=6, missing=0.1, random_state=0)
ARRAYS = sw.datasets.make_cohort(120, n_genes=6, missing=0, as_frame=False, random_state=0)


def fit_and_predict(
    clinical=CLINICAL, molecular=MOLECULAR, y=Y, new_views=(CLINICAL, MOLECULAR), **options
):
    model = sw.fit(clinical, molecular, y, fraction=0.5, random_state=0, **options)
    return np.column_stack([model.triage(new_views[0]).score, model.predict_proba(*new_views)])


@pytest.fixture(scope="module")
def expected():
    return fit_and_predict()


@pytest.fixture(scope="module")
def model():
    return sw.fit(CLINICAL, MOLECULAR, Y, fraction=0.5, random_state=0)


def convert_to_polars(frame):
    columns = {name: [None if pd.isna(v) else v for v in frame[name].tolist()] for name in frame}
    enums = {"grade": pl.Enum(["low", "mid", "high"])} if "grade" in frame else {}
    return pl.DataFrame(columns, schema_overrides=enums)


def convert_to_text(column, missing_text):
    return column.map(lambda value: missing_text if pd.isna(value) else str(value)).astype(object)


EQUIVALENT_TABLES = {
    "columns reversed": lambda c: c.iloc[:, ::-1],
    "nullable dtypes": lambda c: c.convert_dtypes(),
    "objects": lambda c: c.astype({name: object for name in c if name != "grade"}),
    "categorical": lambda c: c.astype(
        {"site": pd.CategoricalDtype(["skin", "lung", "x", "liver", "colon"])}
    ),
    "padded": lambda c: c.assign(site=c["site"].where(np.arange(len(c)) % 3 > 0, c["site"] + " ")),
    "empty string for missing": lambda c: c.assign(site=convert_to_text(c["site"], "")),
    "n/a among numbers": lambda c: c.assign(marker=convert_to_text(c["marker"], "n/a")),
    "Booleans as text": lambda c: c.assign(smoker=convert_to_text(c["smoker"], "")),
    "polars": convert_to_polars,
    "polars categorical": lambda c: convert_to_polars(c).with_columns(
        pl.col("site").cast(pl.Categorical)
    ),
}


@pytest.mark.parametrize("convert", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_equivalent_tables_give_same_predictions(convert, expected):
    assert_allclose(fit_and_predict(convert(CLINICAL)), expected, atol=1e-9)
    assert_allclose(fit_and_predict(new_views=(convert(CLINICAL), MOLECULAR)), expected, atol=1e-9)


def test_polars_input_returns_polars_frame(expected):
    views = convert_to_polars(CLINICAL), convert_to_polars(MOLECULAR)
    assert_allclose(fit_and_predict(*views, pl.Series(Y.to_numpy()), views), expected, atol=1e-9)
    assert isinstance(sw.fit(*views, Y.to_numpy()).triage(views[0]).to_frame(), pl.DataFrame)


@pytest.mark.parametrize("ids", [CLINICAL.index, pd.RangeIndex(120)], ids=["text", "default"])
def test_rows_matched_by_id(expected, ids):
    views = [view.set_axis(ids) for view in (CLINICAL, MOLECULAR, Y.to_frame())]
    shuffled = [view.sample(frac=1, random_state=seed) for seed, view in enumerate(views)]
    assert_allclose(fit_and_predict(*shuffled, new_views=(views[0], shuffled[1])), expected)
    assert_allclose(fit_and_predict(views[0], *shuffled[1:]), expected)


def test_ambiguous_row_order_rejected(expected):
    assert_allclose(fit_and_predict(CLINICAL.reset_index(drop=True)), expected)
    with pytest.raises(ValueError, match="molecular and y list their samples in different orders"):
        fit_and_predict(CLINICAL.reset_index(drop=True), MOLECULAR, Y[::-1])


def test_counts_and_ranks_not_treated_as_ids():
    for genes in (MOLECULAR.rank(), MOLECULAR.assign(ID1=7 * MOLECULAR["gene_0"].rank())):
        assert np.isfinite(fit_and_predict(molecular=genes, new_views=(CLINICAL, genes))).all()


def make_read_only_memmap(array, tmp_path):
    np.save(path := tmp_path / f"{array.shape[1]}.npy", array)
    return np.load(path, mmap_mode="r")


LAYOUTS = {
    "Fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(a, 2, axis=1)[:, ::2],
    "float32": lambda a, _: a.astype(np.float32),
    "float16": lambda a, _: a.astype(np.float16),
    "int8": lambda a, _: a.astype(np.int8),
    "big-endian": lambda a, _: a.astype(">f8"),
    "objects": lambda a, _: a.astype(object),
    "text": lambda a, _: a.astype(str),
    "lists": lambda a, _: a.tolist(),
    "masked": lambda a, _: np.ma.array(a),
    "memory-mapped": make_read_only_memmap,
    "CSR": lambda a, _: sparse.csr_array(a),
    "COO": lambda a, _: sparse.coo_matrix(a),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_array_layouts_give_same_predictions(layout, tmp_path):
    views = [np.round(view) + 0 for view in ARRAYS[:2]]
    converted = [layout(view, tmp_path) for view in views]
    assert_allclose(
        fit_and_predict(*converted, ARRAYS.y, converted),
        fit_and_predict(*views, ARRAYS.y, views),
        atol=1e-9,
    )


ROW_EXTRACTORS = {
    "Series": lambda view, row: view.iloc[row],
    "dict": lambda view, row: view.iloc[row].to_dict(),
    "dict with None": lambda view, row: {
        k: None if pd.isna(v) else v for k, v in view.iloc[row].items()
    },
    "frame": lambda view, row: view.iloc[[row]],
    "single-row CSV": lambda view, row: pd.read_csv(
        io.StringIO(view.iloc[[row]].to_csv()), index_col=0
    ),
    "nullable": lambda view, row: view.convert_dtypes().iloc[[row]],
    "polars": lambda view, row: convert_to_polars(view.iloc[[row]]),
}


@pytest.mark.parametrize("extract_row", ROW_EXTRACTORS.values(), ids=ROW_EXTRACTORS)
def test_single_patient_matches_batch(model, expected, extract_row):
    for row in (0, 1, CLINICAL["site"].isna().argmax(), CLINICAL["marker"].isna().argmax()):
        clinical, molecular = extract_row(CLINICAL, row), extract_row(MOLECULAR, row)
        assert model.triage(clinical).score[0] == expected[row, 0]
        assert_allclose(model.predict_proba(clinical, molecular)[0], expected[row, 1:])


def test_prediction_ignores_category_case(model, expected):
    assert_array_equal(
        model.triage(CLINICAL.assign(site=CLINICAL["site"].str.upper())).score, expected[:, 0]
    )


def test_unseen_category_warns_and_becomes_missing(model):
    with pytest.warns(sw.UnseenCategoryWarning, match="'site' of clinical .* 'brain'"):
        unseen = model.triage(CLINICAL.assign(site="brain"))
    assert_array_equal(unseen.score, model.triage(CLINICAL.assign(site=None)).score)


def test_categorical_dtype_is_case_sensitive():
    X = pd.DataFrame({"genotype": pd.Categorical(["AA", "Aa", "aa"] * 10)})
    y = [0, 1, 0] * 10
    assert sw.ForestClassifier(20, random_state=0).fit(X, y).score(X, y) == 1


def replace_value(column, value):
    values = CLINICAL[column].astype(object)
    values.iloc[3] = value
    return CLINICAL.assign(**{column: values})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"clinical": replace_value("site", "Lung")},
            "'site' of clinical .* spellings: 'Lung', 'lung'",
        ),
        (
            {"clinical": replace_value("size", "12,5")},
            "'size' of clinical is numeric, but contains '12,5'",
        ),
        ({"clinical": replace_value("size", "<5")}, "'size' .* '<5'"),
        (
            {
                "clinical": CLINICAL.assign(
                    size=convert_to_text(CLINICAL["size"], "").str.replace(".", ",")
                )
            },
            "decimal",
        ),
        ({"new_views": (replace_value("size", "12,5"), MOLECULAR)}, "'size' .* '12,5'"),
        ({"clinical": CLINICAL.reset_index()}, "'sample_id' of clinical appears to be an ID"),
        ({"clinical": CLINICAL.assign(PatientID=np.arange(120) * 7)}, "'PatientID' .* an ID"),
        ({"molecular": MOLECULAR.assign(n=np.arange(120))}, "'n' of molecular appears to be an ID"),
        ({"clinical": CLINICAL.assign(seen=pd.Timestamp(0))}, "'seen' .* dates"),
        ({"molecular": MOLECULAR.assign(gene_0=1e300)}, "'gene_0' .* too large"),
        ({"molecular": MOLECULAR.rename({"P003": "P004"})}, "duplicate sample IDs: 'P004'"),
        (
            {"molecular": MOLECULAR.rename({"P003": "X"})},
            "Only clinical has 'P003'. Only molecular has 'X'",
        ),
        ({"molecular": MOLECULAR[1:]}, r"reindex\(clinical.index\)"),
        ({"y": Y.rename({"P003": "X"})}, "Only y has 'X'"),
        (
            {"y": Y.map({0: "no", 1: "yes"}).where(Y.index != "P003", "Yes ")},
            "y has inconsistent spellings",
        ),
        (
            {"molecular": MOLECULAR.rename(columns={"gene_1": "gene_0"})},
            "duplicate column names: 'gene_0'",
        ),
        ({"molecular": MOLECULAR.T}, "molecular .* Transpose"),
        ({"molecular": MOLECULAR.to_numpy().T}, "molecular .* Transpose"),
        ({"new_views": (CLINICAL, MOLECULAR.T)}, "molecular .* Transpose"),
        ({"molecular": MOLECULAR["gene_0"]}, r"molecular is a Series.*to_frame"),
        ({"molecular": "genes.csv"}, "must be a data frame or a 2-D array"),
        ({"molecular": sparse.csr_array((120, 10**7))}, "exceeds the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_tables_rejected(overrides, message):
    with pytest.raises(ValueError, match=message):
        fit_and_predict(**overrides)


def test_input_not_mutated():
    views = [view.copy() for view in ARRAYS]
    views[0][0, 0] = np.nan
    copies = [view.copy() for view in views]
    fit_and_predict(*views, new_views=views[:2], second_stage="joint")
    for view, copy in zip(views, copies, strict=True):
        assert_array_equal(view, copy)


def test_join_views_aligns_rows_and_prefixes_duplicates():
    X, views = sw.join_views(
        clinical=CLINICAL, molecular=MOLECULAR[::-1].rename(columns={"gene_0": "age"})
    )
    assert (views["clinical"][0], views["molecular"][0]) == ("clinical_age", "molecular_age")
    assert_array_equal(X[views["molecular"]], MOLECULAR)
    assert X.index.equals(CLINICAL.index)
    X, views = sw.join_views(clinical=convert_to_polars(CLINICAL), molecular=ARRAYS.molecular)
    assert_array_equal(X[views["molecular"]], ARRAYS.molecular)
    X, views = sw.join_views(clinical=ARRAYS.clinical, molecular=sparse.csr_array(ARRAYS.molecular))
    assert_array_equal(X[:, views["molecular"]].toarray(), ARRAYS.molecular)


@pytest.mark.parametrize("dtype", ["category", "string", "string[pyarrow]", object])
def test_text_encoding_matches_between_batch_and_rows(model, dtype):
    clinical = CLINICAL.assign(site=["moon", "n/a", *CLINICAL["site"][2:]]).astype({"site": dtype})
    assert clinical["site"].isna().any()
    with pytest.warns(sw.UnseenCategoryWarning, match="'moon'\\. "):
        batch, *rows = (
            model.triage(part).score for part in [clinical, *clinical.to_dict("records")]
        )
    assert_array_equal(batch, np.concatenate(rows))
