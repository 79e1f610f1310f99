"""Ranking accuracy against the outcome: how often a predictor prefers the checkpoint that goes on to a lower loss."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from trainability.numerics.intervals import Interval, t_interval
from trainability.numerics.measuring.outcome import OUTCOMES, REPEATS
from trainability.numerics.quantities import Columns

from ..storage.arrays import StudyArrays
from . import rules
from .ranking import diagnostic_columns, predictions

ByOutcome = dict[str, Interval]
"""Under "outcome_loss" and "outcome_late_loss"."""


@dataclass(frozen=True)
class OutcomeScores:
    """Fields mean what those against the gain do, and are keyed by a column of results.csv, then by outcome.

    The gains are among the predictors here, as `gain_k`.
    """

    accuracy: dict[str, ByOutcome]
    noise_ceiling: ByOutcome
    """How well the outcome in another order of the examples ranks the outcome."""
    accuracy_of_task_means: dict[str, ByOutcome] = field(default_factory=dict)
    accuracy_without_ties: dict[str, ByOutcome] = field(default_factory=dict)
    subsampling: dict[int, dict[str, ByOutcome]] = field(default_factory=dict)
    accuracy_by_remedy: dict[str, dict[str, ByOutcome]] = field(default_factory=dict)
    noise_ceiling_by_remedy: dict[str, ByOutcome] = field(default_factory=dict)
    across_runs: dict[str, ByOutcome] = field(default_factory=dict)
    across_remedies: dict[str, ByOutcome] = field(default_factory=dict)
    noise_ceiling_across_remedies: ByOutcome = field(default_factory=dict)
    diverged: int = 0
    """How many rows have an outcome of +∞, worse than every other, because learning diverged."""

    @property
    def measured(self) -> bool:
        return bool(self.accuracy_by_remedy)


def not_measured(predictors: Iterable[str]) -> OutcomeScores:
    unknown = dict.fromkeys(OUTCOMES, t_interval([]))
    return OutcomeScores(dict.fromkeys(predictors, unknown), unknown)


def score_outcomes(study: StudyArrays) -> OutcomeScores:
    steps, remedies = study.settings.steps, study.settings.remedies
    predictors = {f"gain_{k}": study.cells[f"gain_{k}"] for k in steps} | _signed(study.cells, steps)
    if np.isnan(study.cells.get(OUTCOMES[0], np.nan)).all():
        return not_measured(predictors)
    targets = {name: -study.cells[name] for name in OUTCOMES}
    repeats = {name: -study.cells[REPEATS[name]] for name in OUTCOMES}
    repeated = np.s_[..., : study.settings.repeated_tasks, :]

    def each(rule: rules.Rule, remedy: int | slice = 0, columns: Columns = predictors) -> dict[str, ByOutcome]:
        return {
            column: {name: rule(values[remedy], targets[name][remedy]) for name in OUTCOMES}
            for column, values in columns.items()
        }

    def ceiling(rule: rules.Rule, remedy: int | slice) -> ByOutcome:
        return {name: rule(repeats[name][remedy][repeated], targets[name][remedy][repeated]) for name in OUTCOMES}

    by_remedy = {remedy: each(rules.within_tasks, index) for index, remedy in enumerate(remedies)}
    ceilings = {remedy: ceiling(rules.within_tasks, index) for index, remedy in enumerate(remedies)}
    every, several = slice(None), len(remedies) > 1
    return OutcomeScores(
        accuracy=by_remedy[remedies[0]],
        noise_ceiling=ceilings[remedies[0]],
        accuracy_of_task_means=each(rules.of_task_means),
        accuracy_without_ties=each(rules.without_ties),
        subsampling={
            size: each(rules.within_tasks, 0, _signed(columns, steps)) for size, columns in study.subsampled.items()
        },
        accuracy_by_remedy=by_remedy,
        noise_ceiling_by_remedy=ceilings,
        across_runs=each(rules.across_runs, every),
        across_remedies=each(rules.across_remedies, every) if several else {},
        noise_ceiling_across_remedies=ceiling(rules.across_remedies, every) if several else {},
        diverged=int(np.isposinf(study.cells[OUTCOMES[0]]).sum()),
    )


def _signed(columns: Columns, steps: tuple[int, ...]) -> Columns:
    """By column. A diagnostic has one sign, whatever it is scored against."""
    names = diagnostic_columns(columns, steps)
    return {names[name][k]: values for name, k, values in predictions(columns, steps)}
