"""Properties of fit, save, load and evaluate on generated tables and combinations of options.

Each seed defines one case. STEPWISE_PROPERTY_CASES sets the number of seeds. A case that is
rejected with a ValueError that names an argument is reported as skipped, with the message.
"""

import inspect
import os
import re
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import stepwise as sw

CASE_COUNT = int(os.environ.get("STEPWISE_PROPERTY_CASES", "16"))
EVALUATION_SEED_STEP = 4
NEW_PATIENT_COUNT = 30
NUMERIC_TYPES = ["float64", "float32", "skewed", "int64", "uint8", "Int64", "Float64"]
COLUMN_TYPES = [*NUMERIC_TYPES, "bool", "boolean", "str", "object", "category", "ordered"]

# Small cohorts cause advisory warnings. A RuntimeWarning from stepwise remains an error.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def choose_item(rng, items):
    return items[rng.integers(len(items))]


def generate_column(rng, signal, column_type, missing_rate):
    """A noisy function of `signal`, which may be constant or have rare or unused categories."""
    row_count = len(signal)
    values = choose_item(rng, [0, 0.7, 1.5]) * signal + rng.normal(size=row_count)
    if rng.random() < 0.05:
        values[:] = 1
    match column_type:
        case "float64" | "float32" | "Float64":
            column = pd.Series(values * 10.0 ** rng.integers(-4, 6), dtype=column_type)
        case "skewed":
            column = pd.Series(np.where(values > 0, np.exp(2 * values), 0))
        case "int64" | "uint8" | "Int64":
            counts = np.clip(values * choose_item(rng, [1, 10]) + 3, 0, 255).astype(int)
            column = pd.Series(counts, dtype=column_type)
        case "bool" | "boolean":
            column = pd.Series(values > choose_item(rng, [0, 2.5]), dtype=column_type)
        case _:
            levels = ["grade I", "grade II", "grade III", "rare", "unused"]
            codes = np.digitize(values, [-0.5, 0.8])
            codes[rng.integers(row_count, size=rng.integers(3))] = 3
            column = pd.Series(pd.Categorical.from_codes(codes, levels, column_type == "ordered"))
            if column_type in ("str", "object"):
                column = column.astype(column_type)
    is_missing = rng.random(row_count) < missing_rate
    if rng.random() < 0.2:  # missingness that depends on the value
        is_missing = values < np.quantile(values, missing_rate)
    return column.mask(is_missing) if is_missing.any() else column


def generate_table(rng, signal, prefix, column_types, column_count):
    missing_rates = choose_item(rng, [[0], [0, 0.1], [0, 0, 0.05, 0.4, 0.97]])
    return pd.DataFrame({
        f"{prefix}_{index}": generate_column(
            rng, signal, choose_item(rng, column_types), choose_item(rng, missing_rates)
        )
        for index in range(column_count)
    })  # fmt: skip


def generate_outcome(rng, signal):
    """Return y, the options that describe it, and its classes."""
    row_count = len(signal)
    if rng.random() < 0.4:
        event_time = rng.exponential(5 * np.exp(-0.7 * signal))
        censoring_time = rng.exponential(choose_item(rng, [8, 30, 1000]), row_count)
        y = pd.DataFrame({
            "time": np.minimum(event_time, censoring_time),
            "event": (event_time <= censoring_time).astype(int),
        })  # fmt: skip
        if rng.random() < 0.4:  # tied times
            y["time"] = np.ceil(y["time"]).astype(int)
        if rng.random() < 0.4:
            y["event"] *= rng.choice([1, 2, 3], row_count, p=[0.75, 0.2, 0.05])
        if rng.random() < 0.4:
            y["entry"] = np.minimum(y["time"], 3) * rng.uniform(-1, 0.9, row_count).clip(0)
        return y, {"horizon": choose_item(rng, [2, 3.5, 5])}, [0, 1]
    classes = choose_item(
        rng, [[0, 1], [False, True], [-1, 1], ["remission", "relapse"], ["a", "b", "c"], [1, 2, 3]]
    )
    liability = signal + rng.normal(size=row_count)
    quantiles = [rng.uniform(0.3, 0.85)] if len(classes) == 2 else [0.4, rng.uniform(0.6, 0.85)]
    y = pd.Series(np.array(classes)[np.digitize(liability, np.quantile(liability, quantiles))])
    if rng.random() < 0.25:
        y = y.astype("category")
    return y, {"pos_label": "relapse"} if "relapse" in classes else {}, classes


def generate_decision_options(rng, row_count, classes):
    kinds = ["default", "error_costs"]
    if len(classes) == 2 or rng.random() < 0.1:  # invalid for three classes
        kinds += ["threshold", "cut_points", "min_sensitivity", "trial", "published_effect"]
    match choose_item(rng, kinds):
        case "error_costs":
            return {"error_costs": {label: int(rng.integers(1, 50)) for label in classes}}
        case "threshold":
            return {"threshold": rng.uniform(0.02, 0.9)}
        case "cut_points":
            return {"threshold": sorted(rng.uniform(0.02, 0.9, rng.integers(1, 4)).tolist())}
        case "min_sensitivity":
            return {"min_sensitivity": choose_item(rng, [0.5, 0.7, 0.9])}
        case "trial":
            propensities = rng.uniform(0.3, 0.7, row_count)
            return {
                "treatment": rng.random(row_count) < propensities,
                "propensity": choose_item(rng, [None, 0.5, "estimate", propensities]),
                "min_benefit": choose_item(rng, [0, 0.03, 0.2]),
            }
        case "published_effect":
            return {
                choose_item(rng, ["hazard_ratio", "relative_risk"]): rng.uniform(0.3, 0.95),
                "treatment": choose_item(rng, [None, rng.integers(2, size=row_count)]),
                "min_benefit": choose_item(rng, [0, 0.03, 0.2]),
            }
    return {}


def generate_referral_options(rng, test_names, has_error_costs):
    price = rng.uniform(0.1, 3)
    if test_names:
        price = {name: rng.uniform(0.1, 3) for name in test_names}
    options = choose_item(rng, [
        {"price": price} if has_error_costs else {},
        {"fraction": choose_item(rng, [0, 0.01, 0.5, 1])},
        {"fraction": "auto"},
        {"fraction": 0.4, "price": price},
        {"budget": choose_item(rng, [0, 0.5, 10]), "price": price},
    ])  # fmt: skip
    if rng.random() < 0.2:
        options["max_fraction"] = choose_item(rng, [0.1, 0.6])
    if rng.random() < 0.25:
        options["max_markers"] = choose_item(rng, [1, 3, 100])
    if test_names:
        options["max_tests"] = choose_item(rng, [1, 2, None])
    return options


def generate_case(seed):
    """Return the arguments of fit, and the tables of new patients from the same distribution."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(60, 201))
    clinical_signal, molecular_signal = rng.normal(size=(2, row_count + NEW_PATIENT_COUNT))
    y, options, classes = generate_outcome(rng, (clinical_signal + molecular_signal)[:row_count])
    clinical = generate_table(rng, clinical_signal, "variable", COLUMN_TYPES, rng.integers(1, 8))
    test_names = choose_item(rng, [[], [], [], ["panel"], ["panel", "assay"]])
    training_tests, new_tests = {}, {}
    for name in test_names or ["marker"]:
        column_types = choose_item(rng, [["float64"], NUMERIC_TYPES, COLUMN_TYPES])
        column_count = choose_item(rng, [1, 2, 6, 25])
        table = generate_table(rng, molecular_signal, name, column_types, column_count)
        new_tests[name], table = table[row_count:], table[:row_count]
        if rng.random() < 0.35:  # partial testing, at random or by clinical risk
            priority = rng.normal(size=row_count) + rng.integers(2) * clinical_signal[:row_count]
            table = table[priority > rng.uniform(-1, 0.2)].reindex(table.index)
        training_tests[name] = table
    options |= generate_decision_options(rng, row_count, classes)
    options |= generate_referral_options(rng, test_names, "error_costs" in options)
    if rng.random() < 0.25:
        options["sample_weight"] = choose_item(
            rng, [rng.lognormal(size=row_count), rng.integers(5, size=row_count)]
        )
    if rng.random() < 0.25:
        options["groups"] = rng.integers(choose_item(rng, [6, 20, row_count]), size=row_count)
    options |= {
        "clinical": clinical[:row_count],
        "molecular": training_tests if test_names else training_tests["marker"],
        "y": y,
        "random_state": seed,
        "n_threads": 1,
    }
    new_clinical = clinical[row_count:]
    if options["clinical"].notna().any(axis=1).all():  # then prediction rejects all-missing rows
        new_clinical = new_clinical.dropna(how="all")
    new_tests = {name: table.loc[new_clinical.index] for name, table in new_tests.items()}
    return options, new_clinical, new_tests if test_names else new_tests["marker"]


@contextmanager
def skip_if_rejected(function):
    """Skip after a ValueError that stepwise raises and that names an argument of `function`."""
    try:
        yield
    except ValueError as error:
        names = "|".join(inspect.signature(function).parameters)
        if type(error).__module__ != "builtins" or not re.search(rf"\b({names})\b", str(error)):
            raise
        *_, last_frame = inspect.getinnerframes(error.__traceback__, 0)
        if not last_frame.frame.f_globals["__name__"].startswith("stepwise."):
            raise
        pytest.skip(f"{function.__name__} rejects the case: {error}")


def assert_valid_probabilities(probabilities, expected_shape):
    assert probabilities.shape == expected_shape
    assert ((probabilities >= 0) & (probabilities <= 1)).all()  # False for NaN
    assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("seed", range(CASE_COUNT))
def test_fit_gives_valid_predictions_that_save_and_load_preserve(seed, tmp_path):
    arguments, clinical, molecular = generate_case(seed)
    with skip_if_rejected(sw.fit):
        model = sw.fit(**arguments)
    triage = model.triage(clinical)
    labels = model.predict(clinical, molecular, missing="clinical")
    probabilities = model.predict_proba(clinical, molecular, missing="clinical")

    assert triage.refer.dtype == bool
    assert triage.refer.shape == labels.shape == (len(clinical),)
    assert_valid_probabilities(triage.probabilities, (len(clinical), len(model.classes)))
    assert_valid_probabilities(probabilities, (len(clinical), len(model.classes)))
    assert set(labels) <= set(model.actions)
    assert_array_equal(labels[~triage.refer], triage.label[~triage.refer])
    assert_allclose(probabilities[~triage.refer], triage.probabilities[~triage.refer])

    model.save(path := tmp_path / "model.stepwise")
    loaded = sw.load(path)
    assert_frame_equal(loaded.triage(clinical).to_frame(), triage.to_frame(), check_exact=True)
    assert_array_equal(loaded.predict(clinical, molecular, missing="clinical"), labels)
    assert_array_equal(loaded.predict_proba(clinical, molecular, missing="clinical"), probabilities)


@pytest.mark.parametrize("seed", range(0, CASE_COUNT, EVALUATION_SEED_STEP))
def test_evaluate_gives_a_printable_study(seed):
    arguments, _, _ = generate_case(seed)
    with skip_if_rejected(sw.evaluate):
        study = sw.evaluate(**arguments, cv=2, repeats=1, progress=False)
    assert not re.search(r"\bnan\b", str(study))


def test_evaluate_applies_max_markers_to_an_estimated_treatment_effect():
    clinical, molecular, y = sw.datasets.make_cohort(150, random_state=0)
    treatment = np.random.default_rng(1).integers(2, size=len(y))
    study = sw.evaluate(
        clinical, molecular, y, treatment=treatment, min_benefit=0.05, max_markers=2, cv=2,
        repeats=1, random_state=0, n_threads=1, progress=False,
    )  # fmt: skip
    assert not re.search(r"\bnan\b", str(study))
