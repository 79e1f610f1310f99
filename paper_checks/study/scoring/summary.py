"""The scores of a study."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trainability.numerics.quantities import Columns, Floats
from trainability.paper_checks.study.scoring.intervals import Interval, jackknife_interval, mean_of_known, t_interval
from trainability.paper_checks.study.scoring.ranking import (
    Scores,
    accuracy_interval,
    count_pairs,
    diagnostic_columns,
    predictions,
    run_accuracies,
    scores,
)
from trainability.paper_checks.study.storage.arrays import StudyArrays, of_remedy

JACKKNIFE_GROUPS = 20


@dataclass(frozen=True)
class Summary:
    """Unless it says otherwise, a field concerns the first remedy and is keyed by diagnostic, then by horizon."""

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
    unmeasured: dict[str, int]
    """For each gain or diagnostic column with gaps, how many rows have no value."""
    diverged: dict[int, int]
    """For each horizon with any, how many rows have a gain of −∞ because a rollout diverged."""


def summarise(study: StudyArrays) -> Summary:
    steps, remedies = study.settings.steps, study.settings.remedies
    by_remedy = [of_remedy(study.cells, index) for index in range(len(remedies))]
    accuracies = [run_accuracies(cells, cells, steps) for cells in by_remedy]
    cells, readiness = by_remedy[0], accuracies[0]["readiness"]
    return Summary(
        accuracy=scores(accuracies[0]),
        accuracy_of_task_means=_score_each(cells, steps, _of_task_means),
        accuracy_without_ties=_score_each(cells, steps, _without_ties),
        difference_from_readiness={
            name: {k: t_interval(row[k] - readiness[k]).within(-1, 1) for k in steps}
            for name, row in accuracies[0].items()
        },
        noise_ceiling={k: _within_tasks(cells[f"gain_{k}_half_a"], cells[f"gain_{k}_half_b"]) for k in steps},
        subsampling={
            size: scores(run_accuracies(of_remedy(columns), cells, steps)) for size, columns in study.subsampled.items()
        },
        accuracy_by_remedy=dict(zip(remedies, map(scores, accuracies), strict=True)),
        across_runs=_score_each(study.cells, steps, _across_runs),
        across_remedies=_score_each(study.cells, steps, _across_remedies) if len(remedies) > 1 else {},
        unmeasured=_unmeasured(study),
        diverged={k: rows for k in steps if (rows := int(np.isneginf(study.cells[f"gain_{k}"]).sum()))},
    )


def _score_each(cells: Columns, steps: tuple[int, ...], rule: Callable[[Floats, Floats], Interval]) -> Scores:
    table: Scores = {}
    for name, k, values in predictions(cells, steps):
        table.setdefault(name, {})[k] = rule(values, cells[f"gain_{k}"])
    return table


def _within_tasks(values: Floats, gains: Floats) -> Interval:
    return accuracy_interval(mean_of_known(count_pairs(values, gains).accuracy(), axis=1))


def _without_ties(values: Floats, gains: Floats) -> Interval:
    return accuracy_interval(mean_of_known(count_pairs(values, gains).accuracy_without_ties(), axis=1))


def _of_task_means(values: Floats, gains: Floats) -> Interval:
    return accuracy_interval(count_pairs(mean_of_known(values, axis=1), mean_of_known(gains, axis=1)).accuracy())


def _across_remedies(values: Floats, gains: Floats) -> Interval:
    accuracy = count_pairs(np.moveaxis(values, 0, -1), np.moveaxis(gains, 0, -1)).accuracy()
    return accuracy_interval(mean_of_known(accuracy, axis=(1, 2)))


def _across_runs(values: Floats, gains: Floats) -> Interval:
    """Each run has held-out tasks of its own, so only means over tasks compare. Pairs share runs: hence a jackknife."""
    values, gains = mean_of_known(values, axis=2).T, mean_of_known(gains, axis=2).T
    ages, runs, _ = gains.shape

    def accuracy(kept: np.ndarray) -> float:
        if not len(kept):
            return np.nan
        counts = count_pairs(values[:, kept].reshape(ages, -1), gains[:, kept].reshape(ages, -1))
        return float(mean_of_known(counts.accuracy()))

    everyone = np.arange(runs)
    groups = np.array_split(everyone, min(runs, JACKKNIFE_GROUPS))
    left_out = [accuracy(np.delete(everyone, group)) for group in groups]
    return jackknife_interval(accuracy(everyone), left_out, runs).within(0, 1)


def _unmeasured(study: StudyArrays) -> dict[str, int]:
    steps = study.settings.steps
    scored = [column for row in diagnostic_columns(study.cells, steps).values() for column in row.values()]
    gaps = {column: int(np.isnan(study.cells[column]).sum()) for column in [*(f"gain_{k}" for k in steps), *scored]}
    return {column: count for column, count in gaps.items() if count}
