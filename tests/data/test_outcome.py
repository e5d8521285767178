"""Tests of the parsing, alignment and validation of labels, follow-up, weights and groups."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import stepwise as sw
from stepwise._data.cohort_parsing import read_cohort, read_validation_cohort

CLINICAL, MOLECULAR, Y = sw.datasets.make_cohort(60, n_genes=3, random_state=0)
ROW_INDEX = pd.Series(np.arange(60), Y.index)
FOLLOW_UP = pd.DataFrame({"event": ROW_INDEX % 3, "time": ROW_INDEX % 10 / 2})


def parse_outcome(y=Y, **options):
    return read_cohort(CLINICAL, MOLECULAR, y, **options).outcome


def make_structured_array(**fields):
    return np.rec.fromarrays(list(fields.values()), names=list(fields)).view(np.ndarray)


def test_weights_and_groups_matched_by_id():
    outcome = parse_outcome(
        Y[::-1], sample_weight=ROW_INDEX[::-1], groups=(ROW_INDEX // 2).sample(frac=1)
    )
    assert_array_equal(outcome.codes, Y)
    assert_array_equal(outcome.weights, ROW_INDEX)
    assert_array_equal(outcome.groups, ROW_INDEX // 2)


def test_constant_weights_and_singleton_groups_dropped():
    outcome = parse_outcome(sample_weight=np.full(60, 2.5), groups=Y.index)
    assert (outcome.sample_weights, outcome.groups) == (None, None)


@pytest.mark.parametrize(
    ("labels", "pos_label", "positive"),
    [
        ([0, 1], None, 1),
        ([-1.0, 1.0], None, 1),
        ([False, True], None, 1),
        ([0, 1], 0, 0),
        ([1, 2], None, None),
        (["0", "1"], None, None),
        (["control", "case"], None, None),
        (["control", "case"], "case", 0),
    ],
)
def test_positive_class_inferred_only_if_unambiguous(labels, pos_label, positive):
    assert parse_outcome(np.array(labels)[Y], pos_label=pos_label).positive == positive


FOLLOW_UP_FORMATS = {
    "pandas": FOLLOW_UP[::-1],
    "polars": pl.DataFrame(FOLLOW_UP.to_dict("list")),
    "dict": FOLLOW_UP.to_dict("list"),
    "dict of Series": {"time": FOLLOW_UP["time"][::-1], "event": FOLLOW_UP["event"]},
    "nullable": FOLLOW_UP.convert_dtypes(),
    "structured": make_structured_array(time=FOLLOW_UP["time"], event=FOLLOW_UP["event"]),
    "other names": make_structured_array(status=FOLLOW_UP["event"], years=FOLLOW_UP["time"]),
}


@pytest.mark.parametrize("y", FOLLOW_UP_FORMATS.values(), ids=FOLLOW_UP_FORMATS)
def test_follow_up_container_types(y):
    outcome = parse_outcome(y, horizon=2)
    assert_array_equal(outcome.times, FOLLOW_UP["time"])
    assert_array_equal(outcome.events, FOLLOW_UP["event"])
    assert_array_equal(outcome.codes, FOLLOW_UP.eval("event == 1 and time <= 2"))
    assert (outcome.classes.tolist(), outcome.positive, outcome.horizon) == ([0, 1], 1, 2)


DELAYED = FOLLOW_UP.assign(time=FOLLOW_UP["time"] + 0.5, entry=FOLLOW_UP["time"] / 2)


@pytest.mark.parametrize(
    "y",
    [
        DELAYED[::-1],
        pl.DataFrame(DELAYED.to_dict("list")),
        dict(DELAYED.items()) | {"entry": DELAYED["entry"][::-1]},
        make_structured_array(**DELAYED),
        DELAYED.assign(patient_id=DELAYED.index),
    ],
    ids=["pandas", "polars", "dict of Series", "structured", "ID column"],
)
def test_entry_times_aligned_with_follow_up(y):
    assert_array_equal(parse_outcome(y, horizon=2).entry_times, DELAYED["entry"])


def test_id_column_allowed_in_follow_up():
    tables = (t.rename_axis("key").reset_index() for t in (CLINICAL, MOLECULAR, DELAYED[::-1]))
    outcome = read_cohort(*tables, horizon=2, id_column="key").outcome
    assert_array_equal(outcome.entry_times, DELAYED["entry"])


def test_zero_entry_times_dropped():
    assert parse_outcome(DELAYED.assign(entry=0), horizon=2).entry_times is None


def test_structured_boolean_field_read_as_event():
    dead, years = FOLLOW_UP["event"] == 1, FOLLOW_UP["time"]
    for y in (
        make_structured_array(dead=dead, years=years),
        make_structured_array(years=years, dead=dead),
    ):
        assert_array_equal(parse_outcome(y, horizon=2).events, dead)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"time": ROW_INDEX - 1}, "'time' of y is negative for samples 'P00' .got -1.0"),
        ({"time": ROW_INDEX.where(ROW_INDEX != 7)}, "'time' of y is missing .* 'P07'"),
        ({"time": pd.Timestamp("2020-01-01")}, "'time' of y contains dates"),
        ({"time": pd.to_timedelta(ROW_INDEX, "D")}, "'time' of y contains dates or durations"),
        ({"event": ROW_INDEX.where(ROW_INDEX != 7) % 2}, "'event' of y is missing"),
        ({"event": ROW_INDEX % 2 * 99}, "invalid event code 99"),
        ({"event": ROW_INDEX % 3 / 2}, "invalid event code 0.5"),
        ({"event": "dead"}, "'event' of y contains 'dead'"),
        ({"event": ROW_INDEX % 2 + 1}, "as in R.* subtract 1"),
        ({"event": ROW_INDEX % 3 + 1}, "1, 2, 3 and no 0.* subtract 1.* recode it as 3"),
        ({"event": FOLLOW_UP["time"], "time": FOLLOW_UP["event"]}, "swapped"),
        ({"time": ROW_INDEX / 29}, "Only 2 of 60 patients in y are at risk"),
        ({"time": ROW_INDEX + 10}, "no event by horizon=2. The first is at 11"),
        ({"start": 0, "note": "x"}, "unexpected column 'start', 'note'"),
        ({"entry": 0}, "'entry' of y is not before the time .* 'P00'.*entry 0, time 0"),
        ({"entry": -1}, "'entry' of y is negative"),
        ({"entry": np.nan}, "'entry' of y is missing"),
        ({"entry": 1, "time": ROW_INDEX / 10 + 1.5}, "Only 0 of 60 .* entry within .* landmark"),
    ],
)
def test_invalid_follow_up_rejected(overrides, message):
    with pytest.raises(ValueError, match=message):
        parse_outcome(FOLLOW_UP.assign(**overrides), horizon=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"y": y}, "requires a prediction horizon") for y in FOLLOW_UP_FORMATS.values()),
        ({"horizon": 2}, "y must be follow-up"),
        ({"y": FOLLOW_UP, "horizon": -1}, "horizon must be a positive number"),
        ({"y": FOLLOW_UP, "horizon": 2, "pos_label": 0}, "pos_label must be 1 .* got 0"),
        ({"pos_label": "case"}, "pos_label must be one of the classes 0, 1"),
        ({"sample_weight": ROW_INDEX - 1}, "sample_weight is negative for samples 'P00'"),
        ({"sample_weight": 0 * ROW_INDEX}, "sample_weight is zero"),
        ({"sample_weight": Y}, "Class 0 of y has only 0 sample.* positive weight"),
        ({"sample_weight": ROW_INDEX[1:]}, "Only clinical has 'P00'"),
        ({"groups": ROW_INDEX.where(ROW_INDEX != 7)}, "groups has a missing .* 'P07'"),
        ({"id_column": "mrn"}, "'mrn' is not a column of any table"),
    ],
)
def test_invalid_outcome_arguments_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        parse_outcome(**options)


def test_check_classes_excludes_censored_patients():
    outcome = parse_outcome(FOLLOW_UP, horizon=2)
    n_controls = len(FOLLOW_UP.query("time > 2 or event == 2 or (time == 2 and event == 0)"))
    resampled = outcome.take(np.r_[np.arange(60), np.repeat(1, 60)])
    resampled.check_classes("y", n_controls)
    with pytest.raises(ValueError, match=f"Class 0 of y has only {n_controls} "):
        resampled.check_classes("y", n_controls + 1)


def test_check_classes_counts_patients_or_groups():
    with pytest.raises(ValueError, match="only 2 group"):
        parse_outcome(groups=2 * Y + ROW_INDEX % 2).check_classes("y", 3)
    centres = parse_outcome(groups=ROW_INDEX % 2)
    centres.check_classes("y", 3)
    with pytest.raises(ValueError, match="only 2 group"):
        centres.check_classes("y", 3, count_groups=True)


def test_duplicate_rows_merged_within_group():
    clinical, genes, y = sw.datasets.make_cohort(30, missing=0.3, as_frame=False, random_state=0)
    counts = np.arange(30) % 3 + 1
    rows = np.repeat(np.arange(30), counts)
    merged = read_cohort(clinical[rows], genes[rows], y[rows], groups=rows).merge_duplicate_rows()
    assert_array_equal(merged.clinical.values, clinical)
    assert_array_equal(merged.outcome.weights, counts)
    assert merged.outcome.groups is None
    separate_groups = read_cohort(clinical[rows], genes[rows], y[rows], groups=np.arange(60) % 3)
    assert len(separate_groups.merge_duplicate_rows()) == 60
    noisy_genes = genes[rows] + np.arange(60)[:, None]
    assert (
        len(read_cohort(clinical[rows], noisy_genes, y[rows], groups=rows).merge_duplicate_rows())
        == 60
    )


def test_validation_cohort_allows_absent_class_test_and_rows():
    labels = Y.map({0: "no", 1: "yes"})
    training = read_cohort(CLINICAL, {"a": MOLECULAR, "b": MOLECULAR}, labels)
    cases = CLINICAL[Y == 1].iloc[:, ::-1]
    validation = read_validation_cohort(
        cases, {"a": MOLECULAR[:30][::-1]}, labels[Y == 1],
        clinical_schema=training.clinical.schema,
        test_schemas={test: table.schema for test, table in training.tests.items()},
        classes=training.outcome.classes, pos_label="yes",
    )  # fmt: skip
    assert (set(validation.outcome.codes), validation.outcome.positive) == ({1}, 1)
    assert_array_equal(validation.clinical.values, training.clinical.values[Y == 1])
    assert_array_equal(validation.tests["a"].values, MOLECULAR[:30].reindex(cases.index))
    assert not validation.tested_masks["b"].any()


@pytest.mark.parametrize("empty_table", [CLINICAL[[]], np.empty((60, 0))], ids=["frame", "array"])
def test_clinical_table_allows_zero_columns(empty_table):
    table = read_cohort(empty_table, MOLECULAR, Y).clinical
    assert (
        table.values.shape
        == table.schema.read_table(empty_table, "clinical").values.shape
        == (60, 0)
    )
    assert table.schema.read_table(CLINICAL, "clinical").values.shape == (60, 0)
