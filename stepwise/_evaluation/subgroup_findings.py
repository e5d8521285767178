"""Test-by-subgroup interactions of fitted pipelines, and their agreement across folds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._data import Schema
from .._data.cohort import DEFAULT_TEST_NAME
from .._policy.pipeline import FittedPipeline
from .._stats.subgroups import Conditions


@dataclass(frozen=True, eq=False)
class SubgroupFinding:
    """A subgroup in which a test's effect differs from that in the remaining patients."""

    test: str
    conditions: Conditions
    is_stronger: bool

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return list(zip(self.conditions.lower_bounds, self.conditions.upper_bounds, strict=True))

    @property
    def grouping_key(self) -> tuple:
        """Equal for findings that differ only in cut-offs. Finite bounds select a category."""
        sides = [
            b if np.isfinite(b).all() else "<=" if np.isinf(b[0]) else ">" for b in self.bounds
        ]
        return self.test, self.is_stronger, *zip(self.conditions.columns, sides, strict=True)

    def format_sentence(self, schema: Schema, source: str) -> str:
        subject = "The test" if self.test == DEFAULT_TEST_NAME else f"The {self.test} test"
        return (
            f"{subject} is {'more' if self.is_stronger else 'less'} informative where "
            f"{self.conditions.format_conjunction(schema)} (interaction found in {source})."
        )


def list_subgroup_findings(pipeline: FittedPipeline) -> list[SubgroupFinding]:
    findings = []
    for test, model in pipeline.tests.items():
        if (interaction := model.interaction) is not None:
            *slopes, reference_slope = interaction.slopes
            for conditions, slope in zip(interaction.partition.subgroups, slopes, strict=True):
                findings.append(SubgroupFinding(test, conditions, bool(slope > reference_slope)))
    return findings


def select_majority_findings(
    folds: Sequence[Sequence[SubgroupFinding]],
) -> list[tuple[SubgroupFinding, int]]:
    """Return each finding of over half the folds, at its modal cut-offs, and its fold count."""
    groups: dict[tuple, dict[int, SubgroupFinding]] = defaultdict(dict)
    for fold_index, findings in enumerate(folds):
        for finding in findings:
            groups[finding.grouping_key].setdefault(fold_index, finding)
    selected = []
    for group in groups.values():
        if 2 * len(group) > len(folds):
            bounds = [finding.bounds for finding in group.values()]
            selected.append((max(group.values(), key=lambda f: bounds.count(f.bounds)), len(group)))
    return selected
