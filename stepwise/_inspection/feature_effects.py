"""The effect of each of a patient's values on their risk, relative to a typical value."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._data import Outcome, Schema, Table
from .._data.original_values import SourceData, to_dense
from .._policy.pipeline import PredictionContext
from .._risk.combination import TestSubset
from .._stats.aggregation import compute_min_sample_count
from .._utils.parallel import iter_row_blocks


def compute_typical_values(table: Table, outcome: Outcome) -> np.ndarray:
    """Each column's weighted mode or median; NaN if too few patients have a value.

    For privacy, a median held by fewer than five patients is replaced by the rounded mean of the
    five central values.
    """
    min_count, weights = compute_min_sample_count(outcome), outcome.base_weights
    columns = np.array(table.values.T, np.float64, order="C")
    order = np.argsort(columns)  # NaN sorts last
    values, is_observed = np.take_along_axis(columns, order, axis=1), ~np.isnan(columns)
    counts = is_observed.sum(axis=1, keepdims=True)

    def take_ranks(ranks: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, ranks.clip(0, len(table) - 1), axis=1)

    is_below = np.cumsum(weights[order], axis=1) < (is_observed @ weights)[:, None] / 2
    median_ranks = is_below.sum(axis=1, keepdims=True)
    typical_values = take_ranks(median_ranks)
    for index in np.flatnonzero(table.schema.n_levels):
        codes = columns[index, is_observed[index]].astype(np.intp)
        typical_values[index] = np.bincount(codes, weights[is_observed[index]], 1).argmax()
    is_frequent = (values == typical_values).sum(axis=1, keepdims=True) >= min_count

    starts = np.minimum(np.maximum(median_ranks - min_count // 2, 0), counts - min_count)
    means = take_ranks(starts + np.arange(min_count)).mean(axis=1, keepdims=True)
    spreads = take_ranks(counts - 1 - counts // 10) - take_ranks(counts // 10)
    spreads = np.where(spreads > 0, spreads, take_ranks(counts - 1) - values[:, :1])
    decimals = 2 - np.floor(np.log10(np.where(spreads > 0, spreads, 1)))
    is_integer = ~(values > np.floor(values)).any(axis=1, keepdims=True)
    decimals = np.where(is_integer, np.minimum(decimals, 0), decimals)
    # Powers of 10 are exact only for non-negative exponents.
    factors, divisors = 10 ** np.maximum(decimals, 0), 10 ** np.maximum(-decimals, 0)
    means = np.rint(means * factors / divisors) * divisors / factors
    means[(counts[:, 0] < min_count) | (table.schema.n_levels > 0)] = np.nan
    return np.where(is_frequent, typical_values, means)[:, 0]


def compute_feature_effects(
    patient: Table, typical: np.ndarray, predict_risk: Callable[[Table], np.ndarray], risk: float
) -> dict[str, np.ndarray]:
    """`risk` minus the risk with one column set to its `typical` value, largest effect first."""
    (observed,), schema = patient.values, patient.schema
    columns = np.flatnonzero(~np.isnan(typical) & (observed != typical))
    effects = np.empty(len(columns))
    for block in iter_row_blocks(len(columns), len(observed)):
        effects[block] = risk - predict_risk(_perturb_columns(patient, columns[block], typical))
    order = np.argsort(-np.abs(effects), kind="stable")[: np.count_nonzero(np.abs(effects) > 1e-9)]
    indices = columns[order].tolist()
    return {
        "column": np.fromiter(schema.get_column_names(indices), object),
        "value": np.fromiter((_decode_value(schema, i, observed[i]) for i in indices), object),
        "typical": np.fromiter((_decode_value(schema, i, typical[i]) for i in indices), object),
        "effect": effects[order],
    }


def compute_marker_effects(
    context: PredictionContext,
    completed: TestSubset,
    typical_results: Mapping[str, np.ndarray],
    risk_class: int,
    risk: float,
) -> dict[str, dict[str, np.ndarray]]:
    """`compute_feature_effects` for the results of each `completed` test, given all the others."""
    pipeline, test_names = context.pipeline, list(context.pipeline.tests)
    results = {
        test_names[test]: context.fetch(test_names[test], np.arange(1))[0] for test in completed
    }

    def predict_risk(perturbed_test: str, perturbed: Table) -> np.ndarray:
        def fetch_results(test: str, rows: np.ndarray) -> tuple[Table, np.ndarray]:
            table = perturbed.take(rows) if test == perturbed_test else results[test].take(0 * rows)
            return table, np.zeros(len(rows), bool)

        patients = context.table.take(np.zeros(len(perturbed), np.intp))
        copies = PredictionContext(pipeline, patients, fetch_results, context.n_threads)
        return pipeline.decision.get_estimates(
            copies.predict_with_results(completed)[0].proba, risk_class
        )

    return {
        test: compute_feature_effects(
            table, typical_results[test], partial(predict_risk, test), risk
        )
        for test, table in results.items()
        if test in typical_results
    }


def _perturb_columns(patient: Table, columns: np.ndarray, typical: np.ndarray) -> Table:
    """One copy of the patient for each of `columns`, with that column set to its typical value."""
    schema, source = patient.schema, patient.source
    values = np.repeat(patient.values, len(columns), axis=0)
    values[np.arange(len(columns)), columns] = typical[columns]
    if source is None or set(source.find_text_columns()) <= set(schema.categories):
        return Table(values, schema)
    # A user's pipeline may require numbers that are stored as strings.
    raw_values = np.repeat(to_dense(source.to_array()).astype(object), len(columns), axis=0)
    for row, index in zip(raw_values, columns.tolist(), strict=True):
        value = _decode_value(schema, index, typical[index])
        is_numeric_string = isinstance(row[index], str) and type(value) is float
        row[index] = f"{value:.15g}" if is_numeric_string else value
    return Table(values, schema, source=SourceData.from_table(raw_values))


def _decode_value(schema: Schema, column_index: int, value: float) -> Any:
    if np.isnan(value):
        return None
    if categories := schema.categories.get(column_index):
        return categories.levels[int(value)]
    return bool(value) if column_index in schema.boolean_columns else float(value)
