"""Categories and markers of fewer than five patients are neither stored nor learned from."""

import pickle
import warnings
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import stepwise as sw
from stepwise._data import read_outcome, read_training_table
from stepwise._data.rare_values import pool_rare_values

N_PATIENTS = 120
RNG = np.random.default_rng(0)
CLINICAL = pd.DataFrame(
    {"age": RNG.normal(60, 9, N_PATIENTS), "site": np.resize(["lung", "skin", "colon"], N_PATIENTS)}
)
GENES = pd.DataFrame(RNG.normal(size=(N_PATIENTS, 3))).add_prefix("g")
Y = ((CLINICAL["age"] - 60) / 9 + 2 * GENES["g0"] + (CLINICAL["site"] == "lung") > 0).astype(int)
pytestmark = pytest.mark.filterwarnings("error::stepwise.UnseenCategoryWarning")


def make_column(first_values, other_values):
    return [*first_values, *np.resize(other_values, N_PATIENTS - len(first_values)).tolist()]


def list_secrets(count):
    return [f"secret{i}" for i in range(count)]


def fit_model(clinical=CLINICAL, genes=GENES, **options):
    return sw.fit(clinical, genes, Y, random_state=0, **options)


def read_members(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def make_encoder_pipeline(handle_unknown="error"):
    encoder = OneHotEncoder(handle_unknown=handle_unknown, sparse_output=False)
    columns = make_column_transformer((encoder, ["site"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression(max_iter=500))


RARE_COLUMNS = {
    "one patient": make_column(list_secrets(1), ["a", "b"]),
    "pool": make_column(list_secrets(9), ["a", "b"]),
    "no frequent level": [*list_secrets(3), *[None] * (N_PATIENTS - 3)],
    "unused level": pd.Categorical(make_column([], ["a", "b"]), ["a", "secret0", "b"]),
    "ordered": pd.Categorical(
        make_column(["secret0"], ["a", "b"]), ["secret0", "a", "b", "secret1"], ordered=True
    ),
    "bytes": make_column([b"secret0"], [b"a ", b"b "]),
}


@pytest.mark.parametrize("column", RARE_COLUMNS.values(), ids=RARE_COLUMNS)
def test_rare_categories_not_stored(column, tmp_path):
    clinical, genes = CLINICAL.assign(note=column), GENES.assign(variant=column)
    model = fit_model(clinical, genes)
    contents = b"".join([*read_members(model, tmp_path / "model").values(), pickle.dumps(model)])
    assert b"secret" not in contents
    assert b"secret".hex().encode() not in contents
    with warnings.catch_warnings(action="ignore", category=sw.UnseenCategoryWarning):
        probas = [m.predict_proba(clinical, genes) for m in (model, sw.load(tmp_path / "model"))]
    assert_array_equal(*probas)


@pytest.mark.parametrize("options", [{}, {"clinical_model": make_encoder_pipeline()}])
def test_small_pool_has_no_coefficient(options):
    rare = CLINICAL.assign(site=make_column(list_secrets(4), ["lung", "lung", "skin", "colon"]))
    common = rare.replace({"site": dict.fromkeys(list_secrets(4), "lung")})
    model, expected = (fit_model(table, **options) for table in (rare, common))
    with pytest.warns(sw.UnseenCategoryWarning, match="treated as 'lung'"):
        assert_allclose(model.triage(rare).risk, expected.triage(common).risk)


@pytest.mark.parametrize("clinical_model", [None, LogisticRegression(max_iter=500)])
@pytest.mark.parametrize(("common", "carriers"), [(False, [True]), (2.5, [7.25, 0.5, 9.0, 9.0])])
def test_rare_marker_leaves_no_trace(common, carriers, clinical_model, tmp_path):
    models = [
        fit_model(CLINICAL[["age"]].assign(m=c), GENES.assign(m=c), clinical_model=clinical_model)
        for c in (make_column(carriers, [common]), make_column([], [common]))
    ]
    if clinical_model is None:
        assert read_members(models[0], tmp_path / "a") == read_members(models[1], tmp_path / "b")
    new = CLINICAL[["age"]].assign(m=make_column(carriers, [common]))
    assert_allclose(*(model.triage(new).risk for model in models))


def test_risk_of_missing_value_not_learned_from_few_patients():
    complete = CLINICAL.assign(
        site=make_column(["lung"], ["colon", "lung", "skin"]), grade=make_column([2.0], [1, 2, 3])
    )
    incomplete = complete.copy()
    incomplete.loc[0, ["site", "grade"]] = np.nan
    new = complete.assign(site=None, grade=np.nan)
    with warnings.catch_warnings(action="ignore", category=sw.OutOfRangeWarning):
        probas = [
            fit_model(t, fraction=1).predict_proba(new, GENES) for t in (incomplete, complete)
        ]
    assert_allclose(*probas)


@pytest.mark.parametrize("seed", range(5))
def test_pooling_matches_naive_patient_counts(seed):
    rng = np.random.default_rng(seed)
    groups, weights = rng.integers(0, 400, 600), rng.choice([0.0, 1.0, 2.0], 600)
    X = pd.DataFrame(rng.random((600, 40)) < rng.uniform(0, 0.03, 40)).astype(float)
    X = X.mask(rng.random(X.shape) < 0.3).add_prefix("m")
    X["text"] = [f"level{code}" for code in rng.geometric(0.15, 600)]
    table = read_training_table(X, "X")
    outcome = read_outcome(groups % 2, [(table, "X")], groups=groups, sample_weight=weights)
    pooled = pool_rare_values(table, outcome)

    def is_frequent(mask):
        return len(set(groups[mask & (weights > 0)])) >= 5

    expected = [is_frequent(X[name] == 1) for name in X.columns[:40]]
    assert_array_equal((pooled.values[:, :40] == 1).any(axis=0), expected)
    levels = sorted(level for level in set(X["text"]) if is_frequent(X["text"] == level))
    assert pooled.schema.categories[40].levels == (*levels, "(other)")
    assert_array_equal(table.recode(pooled.schema).values[:, 40], pooled.values[:, 40])


def test_pooled_categories_warn_only_in_excess():
    clinical = CLINICAL.assign(site=make_column(list_secrets(12), ["lung", "skin"]))
    model = fit_model(clinical)
    patient = {"age": 60, "site": "secret0"}
    assert model.triage(patient).risk == model.triage(patient | {"site": "never seen"}).risk
    assert len(model.triage(clinical).risk) == N_PATIENTS
    with pytest.warns(sw.UnseenCategoryWarning, match="'LUAD'") as caught:
        model.triage(clinical.replace("lung", "LUAD"))
    assert len(caught) == 1


def test_rare_ordered_level_joins_nearest_level():
    grade = pd.Categorical(make_column(["IV"] * 3, ["I", "II"]), ["I", "II", "IV"], ordered=True)
    table = read_training_table(pd.DataFrame({"grade": grade}), "X")
    pooled = pool_rare_values(table, read_outcome(Y, [(table, "X")]))
    assert_array_equal(pooled.values[:5, 0], [1, 1, 1, 0, 1])
    score = sw.RiskScore("grade", "IV")  # a published score keeps its whole scale
    clinical = CLINICAL.assign(grade=grade)
    assert fit_model(clinical, clinical_model=score).triage(clinical).label.sum() == 3


@pytest.mark.parametrize("function", [sw.fit, sw.evaluate])
def test_mostly_rare_column_rejected(function):
    surnames = [f"secret{i // 2}" for i in range(N_PATIENTS)]
    with pytest.raises(ValueError, match=r"'name' of molecular .* a name, .* 120 of 120") as error:
        function(CLINICAL, GENES.assign(name=surnames), Y)
    assert "secret" not in str(error.value)
    rows = np.repeat(np.arange(30), 6)  # six rows do not make one patient's value frequent
    tables = (
        t.iloc[rows].reset_index(drop=True) for t in (CLINICAL.assign(name=surnames), GENES, Y)
    )
    with pytest.raises(ValueError, match=r"'name' of clinical .* 30 of 30 patients"):
        function(*tables, groups=rows)


def test_fold_pools_as_fit_does():
    clinical = CLINICAL.assign(site=make_column(["bone", "liver"] * 6, ["lung", "skin"]))
    train, held_out = np.arange(1, N_PATIENTS, 3), np.arange(0, N_PATIENTS, 3)
    train = np.union1d(train, train + 1)
    options = {"clinical_model": make_encoder_pipeline(), "random_state": 0}
    study = sw.evaluate(clinical, GENES, Y, cv=[(train, held_out)], **options)
    model = sw.fit(clinical.iloc[train], GENES.iloc[train], Y[train], **options)
    expected = model.validate(clinical.iloc[held_out], GENES.iloc[held_out], Y[held_out])
    assert study.at(0)["brier"].value == pytest.approx(expected.at(0)["brier"].value)


def test_indicator_limit_checked_before_allocation():
    X = pd.DataFrame({"postcode": [f"z{i % 12_000}" for i in range(60_000)]})
    with pytest.raises(ValueError, match=r"exceeds the limit .* 12,000 categories of .*'postcode'"):
        sw.BlendClassifier().fit(X, np.arange(60_000) % 2)


SITE_VARIANTS = {
    "padded": lambda table: table.assign(site=table["site"] + " "),
    "upper case": lambda table: table.assign(site=table["site"].str.upper().astype("category")),
    "bytes": lambda table: table.assign(site=table["site"].str.encode("ascii")),
    "polars": lambda table: pl.from_pandas(table.assign(site=" " + table["site"])),
}


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("convert", SITE_VARIANTS.values(), ids=SITE_VARIANTS)
def test_third_party_estimator_receives_training_spelling(convert, is_frozen):
    if is_frozen and convert is SITE_VARIANTS["bytes"]:
        is_frozen, pipeline = False, None  # scikit-learn's encoder rejects bytes objects
    else:
        pipeline = make_encoder_pipeline()
    pairs = [(CLINICAL, convert(CLINICAL)), (convert(CLINICAL), CLINICAL)]
    for training, new in pairs:
        estimator = FrozenEstimator(pipeline.fit(training, Y)) if is_frozen else pipeline
        model = fit_model(training, clinical_model=estimator)
        assert_allclose(model.triage(new).risk, model.triage(training).risk)


def test_frozen_estimator_receives_rare_categories():
    external = CLINICAL.assign(site=np.where(Y, "bone", CLINICAL["site"]))
    pipeline = make_encoder_pipeline().fit(external, Y)
    clinical = CLINICAL.assign(site=make_column(["bone"], ["lung", "skin"]))
    model = fit_model(clinical, clinical_model=FrozenEstimator(pipeline), threshold=0.5)
    with pytest.warns(sw.UnseenCategoryWarning):
        assert_allclose(model.triage(clinical).risk, pipeline.predict_proba(clinical)[:, 1])


@pytest.mark.parametrize("is_fitted", [False, True])
def test_xgboost_treats_unseen_category_as_missing(is_fitted):
    xgboost = pytest.importorskip("xgboost")
    clinical = CLINICAL.astype({"site": "category"})
    estimator = xgboost.XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True)
    model = fit_model(
        clinical, clinical_model=estimator.fit(clinical, Y) if is_fitted else estimator
    )
    for site in ("bone", pd.Categorical(["bone"] * N_PATIENTS, ["bone", "eye"])):
        with pytest.warns(sw.UnseenCategoryWarning):
            risk = model.triage(clinical.assign(site=site)).risk
        assert_array_equal(risk, model.triage(clinical.assign(site=None)).risk)


POOLED_TABLES = {
    "text": lambda table: table,
    "categorical": lambda table: table.astype({"site": "category"}),
    "integer codes": lambda table: table.assign(site=pd.Categorical(table["site"].factorize()[0])),
    "polars": pl.from_pandas,
    "polars categorical": lambda table: pl.from_pandas(table).cast({"site": pl.Categorical}),
}


@pytest.mark.parametrize("convert", POOLED_TABLES.values(), ids=POOLED_TABLES)
def test_third_party_estimator_receives_pooled_categories(convert):
    clinical = CLINICAL.assign(site=make_column(list_secrets(9), ["lung", "skin"]))
    expected = clinical.replace({"site": dict.fromkeys(list_secrets(9), "other")})
    tables = convert(clinical), expected
    models = [fit_model(table, clinical_model=make_encoder_pipeline()) for table in tables]
    assert b"secret" not in pickle.dumps(models[0])
    assert_allclose(*(m.triage(t).risk for m, t in zip(models, tables, strict=True)), atol=1e-3)


def test_third_party_estimator_receives_pooled_enum():
    site = make_column(["secret0", "secret1"], ["lung", "skin", "skin"])
    dtype = pl.Enum(["secret0", "lung", "skin", "secret1"])
    clinical = pl.from_pandas(CLINICAL.assign(site=site)).cast({"site": dtype})
    model = fit_model(clinical, clinical_model=make_encoder_pipeline())
    assert b"secret" not in pickle.dumps(model)
    with pytest.warns(sw.UnseenCategoryWarning, match="treated as 'skin'"):
        risk = model.triage(clinical[:2]).risk
    assert_allclose(risk, model.triage(clinical[:2].with_columns(site=pl.lit("skin"))).risk)
