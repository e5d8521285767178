"""Common input errors raise messages that state the cause and a valid remedy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import stepwise as sw
from stepwise._data.cohort_parsing import read_cohort

CLINICAL, GENES, Y = sw.datasets.make_cohort(200, n_genes=3, random_state=0)
RNG = np.random.default_rng(0)
EVENT_TIMES, CENSORING_TIMES = RNG.exponential(np.where(Y, 2, 10)), RNG.exponential(15, 200)
FOLLOW_UP = pd.DataFrame(
    {
        "time": np.minimum(EVENT_TIMES, CENSORING_TIMES),
        "event": 1 * (EVENT_TIMES < CENSORING_TIMES),
    },
    Y.index,
)
X, VIEWS = sw.join_views(clinical=CLINICAL, molecular=GENES)


@pytest.fixture(scope="module")
def model():
    return sw.fit(CLINICAL, GENES, FOLLOW_UP, horizon=3, random_state=0)


def make_stain_table(level):
    return pd.DataFrame({"stain": ["strong", "+", level, level] * 50}, Y.index)


@pytest.mark.parametrize("level", ["Not tested", "ND", "not done", "Unknown", "[Not Available]"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_untested_placeholder_rejected(level, dtype):
    with pytest.raises(ValueError, match=r"'P002'.* not tested") as error:
        read_cohort(CLINICAL, make_stain_table(level).astype(dtype).assign(empty=np.nan), Y)
    assert level in str(error.value)
    cohort = read_cohort(make_stain_table(level), make_stain_table(level).join(GENES), Y)
    assert level in cohort.clinical.schema.categories[0].levels


@pytest.mark.parametrize("level", ["none", "negative", "not detected", "-", "NK"])
def test_negative_result_counts_as_tested(level):
    assert read_cohort(CLINICAL, make_stain_table(level), Y).tested_masks["molecular"].all()


@pytest.mark.parametrize("transform_id", [str.lower, "{} ".format])
def test_id_case_or_whitespace_mismatch_rejected(model, transform_id):
    with pytest.raises(ValueError, match=r"'P000'.* case or whitespace"):
        model.triage(CLINICAL, GENES.rename(transform_id))
    with pytest.raises(ValueError, match="case or whitespace"):
        model.predict(CLINICAL, GENES.rename(transform_id), missing="clinical")


def test_disjoint_ids_ignored_in_triage_rejected_in_validate(model):
    assert_array_equal(model.triage(CLINICAL[:1], GENES[1:]).risk, model.triage(CLINICAL[:1]).risk)
    with pytest.raises(ValueError, match="No sample ID of molecular"):
        model.validate(CLINICAL, GENES.rename("lab-{}".format), FOLLOW_UP)


def test_validate_rejects_follow_up_in_days(model):
    with pytest.raises(ValueError, match="units may differ"):
        model.validate(CLINICAL, GENES, FOLLOW_UP.assign(time=365 * FOLLOW_UP["time"]))


def make_relapse_cohort(n_samples, seed):
    """Simulate early events and long follow-up of event-free patients, as in Wilms tumour."""
    clinical, genes, y = sw.datasets.make_cohort(n_samples, n_genes=3, random_state=seed)
    rng = np.random.default_rng(seed)
    has_relapse = rng.random(n_samples) < np.where(y, 0.3, 0.05)
    event_times = np.where(has_relapse, rng.exponential(1.5, n_samples), np.inf)
    censoring_times = rng.uniform(0, 16, n_samples)
    follow_up = {
        "time": np.minimum(event_times, censoring_times),
        "event": 1 * (event_times < censoring_times),
    }
    return clinical, genes, pd.DataFrame(follow_up, y.index)


def test_validate_rejects_follow_up_in_months():
    model = sw.fit(*make_relapse_cohort(500, 0), horizon=3, random_state=0)
    clinical, genes, years = make_relapse_cohort(500, 1)
    months = years.assign(time=12 * years["time"])
    assert (months["time"][months["event"] == 1] <= 3).mean() > 0.1
    with pytest.raises(ValueError, match="units may differ"):
        model.validate(clinical, genes, months)
    truncated = months.assign(time=months["time"].clip(upper=6))
    truncated.loc[months["time"] > 6, "event"] = 0
    assert model.validate(clinical, genes, truncated).accuracy[0] > 0.9


def test_validate_accepts_early_horizon():
    model = sw.fit(*make_relapse_cohort(4000, 0), horizon=0.05, random_state=0)
    clinical, genes, years = make_relapse_cohort(4000, 1)
    assert (years["time"][years["event"] == 1] <= 0.05).mean() < 0.05
    assert model.validate(clinical, genes, years).accuracy[0] > 0.9


def test_validate_by_accepts_column_name(model):
    clinical = CLINICAL.assign(ward=["a", "b"] * 100)
    by_name, by_vector = (
        model.validate(clinical, GENES, FOLLOW_UP, by=by).groups for by in ("ward", clinical.ward)
    )
    assert by_name["a"].at(0)["auc"] == by_vector["a"].at(0)["auc"]
    with pytest.raises(ValueError, match="by='WARD' is not a column of clinical"):
        model.validate(clinical, GENES, FOLLOW_UP, by="WARD")


@pytest.mark.parametrize(
    "estimator",
    [
        sw.ForestClassifier(30, horizon=3, random_state=0),
        sw.BlendClassifier(horizon=3, random_state=0),
        sw.StepwiseClassifier(VIEWS, horizon=3, random_state=0),
    ],
)
def test_score_applies_censoring_weights(estimator):
    assert cross_val_score(estimator, X, FOLLOW_UP, cv=2, error_score="raise").mean() > 0.5
    predicted = estimator.fit(X, FOLLOW_UP).predict(X[:4])
    # The second patient is censored, so the last two have a censoring weight of 1.5.
    y = pd.DataFrame({"time": [1, 2, 2.5, 4], "event": [1, 0, 1, 0]}, Y.index[:4])
    expected = np.average(predicted == [1, 0, 1, 0], weights=[1, 0, 1.5, 1.5])
    assert estimator.score(X[:4], y[::-1]) == pytest.approx(expected)


def test_cross_val_predict_encoded_follow_up_rejected():
    estimator = sw.StepwiseClassifier(VIEWS, horizon=3)
    with pytest.raises(ValueError, match=r"cross_val_predict .* stepwise\.evaluate"):
        cross_val_predict(estimator, X, FOLLOW_UP, method="predict_proba")


def test_missing_rows_hint_uses_id_column():
    clinical, genes = (table.rename_axis("mrn").reset_index() for table in (CLINICAL, GENES[:150]))
    with pytest.raises(ValueError, match=r"clinical\[\['mrn'\]\]\.merge\(molecular, on='mrn'"):
        read_cohort(clinical, genes, Y.to_numpy(), id_column="mrn")
    genes = clinical[["mrn"]].merge(genes, on="mrn", how="left")
    cohort = read_cohort(clinical, genes, Y.to_numpy(), id_column="mrn")
    assert cohort.tested_masks["molecular"].sum() == 150


def test_error_messages_state_cause(model):
    with pytest.raises(ValueError, match="use unique sample IDs"):
        read_cohort(CLINICAL.rename({"P001": "P000"}), GENES, Y, groups=np.arange(200) // 2)
    with pytest.raises(ValueError, match="a mapping from test names"):
        read_cohort(CLINICAL, [GENES, GENES.iloc[:, :2]], Y)
    with pytest.raises(ValueError, match=r"results must map .* unknown keys 'genes'"):
        model.triage(CLINICAL, {"genes": GENES})


def test_untested_patients_accept_zero_weight():
    tested = np.arange(200) < 150
    views, options = (CLINICAL, GENES[tested].reindex(Y.index)), {"sample_weight": 1.0 * tested}
    model = sw.fit(*views, Y, **options, random_state=0)
    assert model.triage(CLINICAL[tested]).risk.mean() == pytest.approx(Y[tested].mean(), abs=0.05)
    assert sw.evaluate(*views, Y, **options, cv=2, repeats=1, random_state=0).at(1)["auc"][0] > 0.6


def test_load_trusts_imputer_by_default(tmp_path):
    pipeline = make_pipeline(SimpleImputer(), LogisticRegression())
    model = sw.fit(CLINICAL, GENES, Y, molecular_model=pipeline, random_state=0)
    model.save(path := tmp_path / "model.stepwise")
    loaded = sw.load(path)
    assert_array_equal(loaded.predict_proba(CLINICAL, GENES), model.predict_proba(CLINICAL, GENES))


def test_error_messages_name_argument(model, tmp_path):
    with pytest.raises(ValueError, match="results must map"):
        model.explain(CLINICAL.iloc[0], results={"genes": GENES})
    with pytest.raises(ValueError, match="clinical has no patients"):
        model.reset_cutoff(CLINICAL[:0], 0.2)
    with pytest.raises(IsADirectoryError, match="is a directory"):
        model.save(tmp_path)
    with pytest.raises(TypeError, match="trusted must be a list"):
        sw.load(tmp_path / "model", trusted=True)
    with pytest.raises(ValueError, match="clinical has a string or object dtype"):
        sw.join_views(clinical=CLINICAL.to_numpy(), genes=csr_array(GENES.to_numpy()))


@pytest.mark.parametrize("costs", [{0: "1", 1: 5}, [[0, 1], [5]]])
def test_malformed_error_costs_rejected(costs):
    with pytest.raises(ValueError, match="error_costs must map"):
        sw.fit(CLINICAL, GENES, Y, error_costs=costs)


def test_categorical_features_accepts_numpy_integer():
    forest = sw.ForestClassifier(5, categorical_features=np.int64(3)).fit(CLINICAL, Y)
    assert 3 in forest.schema_.categories
