"""Protocols: their criteria, their agreement with the model, and their use as a rule."""

import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import stepwise as sw

COHORT = sw.datasets.make_cohort(5000, n_genes=10, molecular_strength=3, random_state=0)
TRAIN = sw.datasets.Cohort(*(view[:1500] for view in COHORT))
TEST = COHORT.clinical[1500:]


@pytest.fixture(scope="module")
def model():
    return sw.fit(*TRAIN, fraction=0.3, random_state=0)


def check_estimates(protocol, model, patients=TEST):
    refer = protocol(patients)
    agreement = np.mean(refer == model.triage(patients).refer)
    assert protocol.agreement == pytest.approx(agreement, abs=0.05)
    assert protocol.fraction == pytest.approx(refer.mean(), abs=0.07)


@pytest.mark.parametrize("fraction", [0, 0.12, 0.3, 0.55, 1])
def test_protocol_estimates_hold_on_new_patients(model, fraction, tmp_path):
    model.save(tmp_path / "model")
    loaded = sw.load(tmp_path / "model").with_fraction(fraction)
    check_estimates(loaded.protocol(), loaded)
    assert loaded.protocol().fraction == pytest.approx(fraction, abs=0.12)
    assert repr(loaded.protocol()) == repr(model.with_fraction(fraction).protocol())


def test_protocol_follows_cutoff_and_prevalence_changes(model):
    reset = model.reset_cutoff(TEST, 0.6)
    check_estimates(reset.protocol(), reset)
    adjusted = model.with_prevalence(0.2).reset_cutoff(TEST, 0.3)
    with pytest.raises(ValueError, match=r"with_prevalence.*protocol\(clinical\)"):
        adjusted.protocol()
    check_estimates(adjusted.protocol(TEST[:1500]), adjusted, TEST[1500:])
    assert repr(adjusted.protocol(TEST[::-1])) == repr(adjusted.protocol(TEST))
    with pytest.raises(ValueError, match="at least 20 patients"):
        adjusted.protocol(TEST[:5])


@pytest.mark.parametrize("n_columns", [20, 60])
def test_agreement_is_not_inflated_by_overfitting(n_columns):
    rng = np.random.default_rng(0)
    clinical, y = rng.normal(size=(200, n_columns)), rng.random(200) < 0.5
    model = sw.fit(
        clinical, rng.normal(size=(200, 2)), y, rule="random", fraction=0.5, random_state=0
    )
    protocol = model.protocol()
    assert protocol.agreement < 0.6 < np.mean(protocol(clinical) == model.triage(clinical).refer)


def refer_by_age_or_size(clinical, probabilities):
    return ((clinical["age"] > 70) & (clinical["site"] == "b")) | (clinical["size"] > 3)


def test_protocol_recovers_known_rule():
    rng = np.random.default_rng(0)
    clinical = pd.DataFrame({
        "age": rng.choice([50, 60, 70, 80], 400), "site": rng.choice([*"abc"], 400),
        "size": rng.choice([1, 2, 3, 4, np.nan], 400), "noise": rng.normal(size=400),
    })  # fmt: skip
    views = clinical, rng.normal(size=(400, 2)), rng.random(400) < 0.5
    protocol = sw.fit(*views, rule=refer_by_age_or_size, random_state=0).protocol()
    assert set(protocol.lines) == {"size > 3", "age > 70 and site is b"}
    assert protocol.agreement == pytest.approx(1)
    assert "not met if one of its values is missing" in repr(protocol)
    expected, required_columns = (
        refer_by_age_or_size(clinical, None),
        clinical[["size", "site", "age"]],
    )
    for table in (
        required_columns,
        pl.DataFrame(required_columns.to_dict("list")),
        clinical.to_numpy(),
    ):
        assert_array_equal(protocol(table), expected)
    with pytest.raises(ValueError, match="site"):
        protocol(clinical.drop(columns="site"))


def test_protocol_parenthesizes_only_multiple_levels():
    rng = np.random.default_rng(0)
    grades = pd.Categorical(rng.choice([*"abcd"], 400), ordered=True)
    clinical = pd.DataFrame({"grade": grades, "ear or eye": rng.random(400) < 0.5})

    def refer_high_grade(clinical, probabilities):
        return clinical["grade"].isin(["c", "d"]) & clinical["ear or eye"]

    cohort = clinical, rng.normal(size=(400, 2)), rng.random(400) < 0.5
    protocol = sw.fit(*cohort, rule=refer_high_grade, random_state=0).protocol()
    assert protocol.lines == ("(grade is c or d) and ear or eye is true",)


def test_protocol_as_rule_saves_without_skops(model, tmp_path):
    protocol, reordered = model.protocol(), TRAIN.clinical.iloc[:, ::-1]
    sw.fit(reordered, *TRAIN[1:], rule=protocol, random_state=0).save(path := tmp_path / "model")
    with zipfile.ZipFile(path) as archive:
        assert all(name.endswith((".json", ".npy")) for name in archive.namelist())
    loaded = sw.load(path)
    assert_array_equal(loaded.triage(TEST).refer, protocol(TEST))
    assert (loaded.protocol().lines, loaded.protocol().agreement) == (protocol.lines, 1)
    polars_frame = pl.DataFrame(reordered.to_dict("list"), nan_to_null=True, strict=False)
    views = polars_frame, TRAIN.molecular.to_numpy(), TRAIN.y.to_numpy()
    assert_array_equal(
        sw.fit(*views, rule=protocol, random_state=0).triage(TEST).refer, protocol(TEST)
    )
    study = sw.evaluate(*TRAIN, rule=protocol, cv=2, repeats=1, random_state=0)
    assert list(study.curves) == ["protocol"]


def test_protocol_estimates_use_sample_weights():
    weights = np.where(TRAIN.clinical["age"] > 65, 6.0, 1.0)
    model = sw.fit(*TRAIN, fraction=0.3, sample_weight=weights, random_state=0)
    check_estimates(
        model.protocol(), model, pd.concat([TEST, *[TEST[TEST["age"] > 65]] * 5], ignore_index=True)
    )


@pytest.mark.parametrize("max_tests", [1, 2])
def test_protocol_selects_first_test(max_tests):
    rng = np.random.default_rng(0)
    clinical = pd.DataFrame({"age": rng.normal(60, 9, 2000), "smoker": rng.random(2000) < 0.5})
    tests = {"scan": rng.normal(size=(2000, 1)), "blood": rng.normal(size=(2000, 1))}
    signal = np.where(clinical["smoker"], tests["scan"][:, 0], tests["blood"][:, 0])
    y = (clinical["age"] - 60) / 4 + 3 * signal > rng.logistic(size=2000)
    model = sw.fit(clinical, tests, y, fraction=0.4, max_tests=max_tests, random_state=0)
    assert {
        "First test: scan if smoker is true, and otherwise blood.",
        "First test: blood if smoker is false, and otherwise scan.",
    } & set(repr(model.protocol()).splitlines())
