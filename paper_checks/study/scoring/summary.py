"""The scores of a study."""

from dataclasses import dataclass

import numpy as np

from trainability.numerics.intervals import Interval, t_interval
from trainability.numerics.quantities import Columns

from ..storage.arrays import StudyArrays, of_remedy
from . import rules
from .outcomes import OutcomeScores, not_measured, score_outcomes
from .ranking import Scores, diagnostic_columns, predictions, run_accuracies, scores


@dataclass(frozen=True)
class Summary:
    """Unless it says otherwise, a field scores the first remedy against the gain, by diagnostic and then horizon."""

    accuracy: Scores
    """Pairs of checkpoints within one run and one held-out task."""
    accuracy_of_task_means: Scores
    """Both the diagnostic and the gain are averaged over tasks first."""
    accuracy_without_ties: Scores
    """The pairs that the diagnostic ties are left out."""
    difference_from_readiness: Scores
    """`accuracy` less that of exact readiness, paired by run."""
    noise_ceiling: dict[int, Interval]
    """How well one half of the rollouts ranks the other half's gains, by horizon."""
    subsampling: dict[int, Scores]
    """`accuracy` by the number of examples that the diagnostics saw."""
    accuracy_by_remedy: dict[str, Scores]
    across_runs: Scores
    """Pairs of equal age from all runs and remedies, by their means over tasks."""
    across_remedies: Scores
    """Pairs of equal age, run and task that differ in their remedy. Empty with a single remedy."""
    noise_ceiling_across_remedies: dict[int, Interval]
    """`noise_ceiling` for those pairs."""
    outcome: OutcomeScores
    """The scores against the outcome."""
    unmeasured: dict[str, int]
    """For each gain or diagnostic column with gaps, how many rows have no value."""
    diverged: dict[int, int]
    """For each horizon with any, how many rows have a gain of −∞ because a rollout diverged."""


def summarise(study: StudyArrays) -> Summary:
    steps, remedies = study.settings.steps, study.settings.remedies
    if not study.settings.held_out_tasks:
        return Summary({}, {}, {}, {}, {}, {}, {}, {}, {}, {}, not_measured(()), {}, {})
    by_remedy = [of_remedy(study.cells, index) for index in range(len(remedies))]
    accuracies = [run_accuracies(cells, cells, steps) for cells in by_remedy]
    cells, readiness = by_remedy[0], accuracies[0]["readiness"]
    return Summary(
        accuracy=scores(accuracies[0]),
        accuracy_of_task_means=_score_each(cells, steps, rules.of_task_means),
        accuracy_without_ties=_score_each(cells, steps, rules.without_ties),
        difference_from_readiness={
            name: {k: t_interval(row[k] - readiness[k]).within(-1, 1) for k in steps}
            for name, row in accuracies[0].items()
        },
        noise_ceiling=_ceilings(cells, steps, rules.within_tasks),
        subsampling={
            size: scores(run_accuracies(of_remedy(columns), cells, steps)) for size, columns in study.subsampled.items()
        },
        accuracy_by_remedy=dict(zip(remedies, map(scores, accuracies), strict=True)),
        across_runs=_score_each(study.cells, steps, rules.across_runs),
        across_remedies=_score_each(study.cells, steps, rules.across_remedies) if len(remedies) > 1 else {},
        noise_ceiling_across_remedies=_ceilings(study.cells, steps, rules.across_remedies) if len(remedies) > 1 else {},
        outcome=score_outcomes(study),
        unmeasured=_unmeasured(study),
        diverged={k: rows for k in steps if (rows := int(np.isneginf(study.cells[f"gain_{k}"]).sum()))},
    )


def _score_each(cells: Columns, steps: tuple[int, ...], rule: rules.Rule) -> Scores:
    table: Scores = {}
    for name, k, values in predictions(cells, steps):
        table.setdefault(name, {})[k] = rule(values, cells[f"gain_{k}"])
    return table


def _ceilings(cells: Columns, steps: tuple[int, ...], rule: rules.Rule) -> dict[int, Interval]:
    return {k: rule(cells[f"gain_{k}_half_a"], cells[f"gain_{k}_half_b"]) for k in steps}


def _unmeasured(study: StudyArrays) -> dict[str, int]:
    steps = study.settings.steps
    scored = [column for row in diagnostic_columns(study.cells, steps).values() for column in row.values()]
    gaps = {column: int(np.isnan(study.cells[column]).sum()) for column in [*(f"gain_{k}" for k in steps), *scored]}
    return {column: count for column, count in gaps.items() if count}
