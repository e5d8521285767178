"""Columns that determine the outcome, repeated patients, and informative missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import stepwise as sw
from stepwise._data.cohort_parsing import read_cohort
from stepwise._data.missingness import impute_informative_missingness
from stepwise._data.replicates import reject_repeated_patients


def simulate_cohort(n_rows, n_genes=5, seed=0):
    """The genes are noise."""
    rng = np.random.default_rng(seed)
    clinical = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    genes = pd.DataFrame(rng.normal(size=(n_rows, n_genes))).add_prefix("g")
    return clinical, genes, (rng.logistic(size=n_rows) < clinical["a"]).astype(int)


CLINICAL, GENES, Y = simulate_cohort(300, 30)
RNG = np.random.default_rng(1)
TIME, EVENT = pd.Series(RNG.exponential(4, 300)), pd.Series(RNG.integers(2, size=300))
WEIGHT = pd.Series(RNG.normal(2900, 700, 300))
FOLLOW_UP = pd.DataFrame({"time": TIME, "event": EVENT})
LEAKS = {
    "threshold": (WEIGHT, WEIGHT < 2500),
    "two-sided threshold": (WEIGHT, WEIGHT.between(2500, 3500)),
    "three classes": (WEIGHT, np.digitize(WEIGHT, [2500, 3500])),
    "cause of death": (np.where(Y, RNG.choice(list("ace"), 300), RNG.choice(list("bd"), 300)), Y),
    "observed only in cases": (WEIGHT.where(Y == 1), Y),
    "days to death": ((365 * TIME).round().where(EVENT == 1), FOLLOW_UP),
    "days to death or zero": (365 * TIME * EVENT, FOLLOW_UP),
    "days to last contact": (365 * TIME.where(EVENT == 0), FOLLOW_UP),
    "log time": (np.log(TIME), FOLLOW_UP),
}


@pytest.mark.parametrize(("column", "y"), LEAKS.values(), ids=LEAKS)
def test_column_that_determines_outcome_warns(column, y):
    horizon = 3 if y is FOLLOW_UP else None
    with pytest.warns(UserWarning, match="clinical has a copy of y in column 'leak':"):
        read_cohort(CLINICAL.assign(leak=column), GENES, y, horizon=horizon)


def test_strong_predictor_does_not_warn():
    clinical = CLINICAL.assign(marker=4 * Y + CLINICAL["b"], sign=Y * (CLINICAL["c"] > 0))
    assert len(read_cohort(clinical, GENES, Y)) == 300


def repeat_patients(clinical, n_repeated, n_copies=1):
    rows = np.r_[:300, np.tile(np.arange(n_repeated), n_copies)]
    clinical, genes, y = (table.iloc[rows].reset_index(drop=True) for table in (clinical, GENES, Y))
    return clinical, genes + np.random.default_rng(2).normal(0, 0.3, genes.shape), y, rows


@pytest.mark.parametrize("function", [sw.fit, sw.evaluate])
@pytest.mark.parametrize("n_repeated", [30, 300])
@pytest.mark.parametrize(
    "clinical", [CLINICAL, CLINICAL[["a"]], CLINICAL > 0], ids=["precise", "one column", "coarse"]
)
def test_repeated_patients_rejected(function, n_repeated, clinical):
    clinical = clinical if n_repeated == 300 else clinical.assign(age=CLINICAL["b"].round(1))
    with pytest.raises(ValueError, match="groups is None"):
        function(*repeat_patients(clinical, n_repeated)[:3])


@pytest.mark.parametrize(("name", "format_id"), [("donor", "D{}".format), ("patient_id", int)])
def test_repeated_id_column_rejected(name, format_id):
    clinical, genes, y, rows = repeat_patients(CLINICAL, 300, 5)
    visits = clinical.assign(visit=genes["g0"], **{name: list(map(format_id, rows))})
    with pytest.raises(ValueError, match=f"groups is None: column '{name}'"):
        reject_repeated_patients(read_cohort(visits, genes, y))


def test_groups_allow_identical_rows():
    *cohort, rows = repeat_patients(CLINICAL, 30)
    for groups in (rows, range(330)):
        assert sw.fit(*cohort, groups=groups, random_state=0).classes.tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_chance_duplicates_accepted(seed):
    rng = np.random.default_rng(seed)
    severity = rng.normal(size=(600, 1))
    symptoms = pd.DataFrame(2 * severity + rng.normal(size=(600, 25)) > 1).add_prefix("s")
    genes, y = severity + 0.3 * rng.normal(size=(600, 20)), severity[:, 0] > rng.normal(0, 0.3, 600)
    sites = pd.DataFrame(
        {"site_id": rng.integers(60, size=600), "age": (10 * severity[:, 0]).round()}
    )
    for clinical in (symptoms, symptoms.iloc[:, :2], sites, sites[["age"]]):
        reject_repeated_patients(read_cohort(clinical, genes, y))


@pytest.mark.parametrize("name", ["breast", "glioma", "thyroid"])
def test_real_duplicates_accepted(real_cohort, name):
    assert real_cohort(name)[0].duplicated().sum() > 30
    reject_repeated_patients(read_cohort(*real_cohort(name)))


def simulate_missingness(n_rows, seed):
    clinical, genes, y = simulate_cohort(n_rows, seed=seed)
    is_missing = (y == 0) & (np.random.default_rng(seed + 99).random(n_rows) < 0.6)
    return clinical, genes.assign(g1=genes["g1"].mask(is_missing)), y


def test_study_does_not_credit_missingness():
    with pytest.warns(UserWarning, match="missing in column 'g1' predicts y") as records:
        study = sw.evaluate(*simulate_missingness(1000, 0), cv=5, repeats=1, random_state=0)
    assert len(records) == 1
    assert study.at(1)["auc"].value < study.at(0)["auc"].value + 0.01


@pytest.mark.parametrize("molecular_model", [None, LogisticRegression()])
def test_model_does_not_use_missingness(molecular_model):
    options = {"molecular_model": molecular_model, "fraction": 1, "random_state": 0}
    with pytest.warns(UserWarning, match="'g1'"):
        model = sw.fit(*simulate_missingness(1000, 0), **options)
    clinical, genes, y = simulate_missingness(2000, 1)
    pretest, posttest = model.triage(clinical).risk, model.predict_proba(clinical, genes)[:, 1]
    assert roc_auc_score(y, posttest) < roc_auc_score(y, pretest) + 0.02


def test_diffuse_missingness_is_imputed_in_any_row_order():
    clinical, genes, y = (table.rename("P{}".format) for table in simulate_cohort(300, 200))
    draws = np.random.default_rng(1).random(genes.shape)
    genes = genes.mask(draws < 0.01 + 0.01 * y.to_numpy()[:, None])
    genes.iloc[:20] = np.nan
    with pytest.warns(UserWarning, match="predicts y"):
        values, reversed_values = (
            impute_informative_missingness(read_cohort(table, genes, y)).tests["molecular"].values
            for table in (clinical, clinical[::-1])
        )
    assert_array_equal(np.isnan(values).sum(axis=1), 200 * (np.arange(300) < 20))
    assert_array_equal(values, reversed_values[::-1])


def test_missingness_explained_by_clinical_data_is_kept():
    clinical, genes, y = simulate_cohort(1000)
    genes = genes.assign(g1=genes["g1"].mask(clinical["a"] + clinical["b"] > 0))
    cohort = impute_informative_missingness(read_cohort(clinical, genes, y))
    assert_array_equal(cohort.tests["molecular"].values, genes)
