"""A study's scores: how well each diagnostic ranks the checkpoints, and what each remedy achieves.

Pairwise ranking accuracy is the share of the pairs of checkpoints that a diagnostic orders as a target does. The
target is the gain or the outcome, and a rule says which pairs count.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trainability.numerics.arguments import one_of
from trainability.numerics.diagnostics.table import DIAGNOSTICS
from trainability.numerics.intervals import Interval, jackknife_interval, mean_of_known, t_interval
from trainability.numerics.quantities import Columns, Floats
from trainability.numerics.training.continual import last_tenth

from .settings import Settings

OUTCOMES = ("outcome_loss", "outcome_late_loss")
"""The mean online loss of learning a held-out task: over all of it, and over its last half."""
OUTCOME_COLUMNS = (*OUTCOMES, "outcome_loss_repeat", "outcome_late_loss_repeat", "truncated_training")
"""Those, the same in another order of the examples, and the probe's rival: minus the loss over the first tenth."""
MOST_PAIRS = 10**11
UNKNOWN = t_interval([])
_JACKKNIFE_GROUPS = 20
_TIMED_STRETCHES = 10

Scores = dict[str, dict[int, Interval]]
"""By diagnostic, and then by horizon."""
ByOutcome = dict[str, Interval]
Rule = Callable[[Floats, Floats], Interval]
"""From a diagnostic and a target, both higher for better, with the axes (run, task, checkpoint).

The `across` rules take a first axis of remedies too."""


@dataclass(frozen=True)
class StudyArrays:
    """Every measurement of a study."""

    settings: Settings
    cells: Columns
    """Gains, outcomes and diagnostics, with the axes (remedy, run, task, checkpoint)."""
    subsampled: dict[int, Columns]
    """The diagnostics from fewer examples, with the same axes."""
    online: Columns
    """The record of the training, with the axes (remedy, run, training task)."""
    seconds: np.ndarray | None = None
    """With the same axes. The CSV files do not hold them."""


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


class PairCounts(NamedTuple):
    """Of the pairs whose targets differ, how many a diagnostic orders rightly and how many wrongly."""

    pairs: Floats
    right: Floats
    wrong: Floats

    @np.errstate(invalid="ignore")
    def accuracy(self) -> Floats:
        """A right pair scores 1, a tie ½ and a wrong pair 0. NaN where no targets differ."""
        return (self.pairs + self.right - self.wrong) / (2 * self.pairs)


def count_pairs(values: Floats, targets: Floats) -> PairCounts:
    """Compare all pairs along the last axis.

    A pair with an unknown target is left out. A pair with an unknown value is a tie, so that a diagnostic gains
    nothing by abstaining; but a diagnostic with no value at all gets no score.

    >>> float(count_pairs(np.array([1.0, 1.0, 2.0]), np.array([0.1, 0.2, 0.3])).accuracy())
    0.8333333333333334
    """
    counts = np.zeros((3, *targets.shape[:-1]))
    if not np.isnan(values).all():
        # Always fresh, writable rows, so that one compiled version serves every caller.
        rows = [np.array(each, np.float64, order="C").reshape(-1, targets.shape[-1]) for each in (values, targets)]
        _compiled_counting()(*rows, counts.reshape(3, -1))
    return PairCounts(*counts)


def _count_pairs_in_rows(values: Floats, targets: Floats, counts: Floats) -> None:
    for row in range(len(targets)):
        value, target = values[row], targets[row]
        pairs = right = wrong = 0
        for i in range(len(target)):
            for j in range(i):
                better, worse = target[i] > target[j], target[i] < target[j]
                higher, lower = value[i] > value[j], value[i] < value[j]
                pairs += better | worse
                right += (better & higher) | (worse & lower)
                wrong += (better & lower) | (worse & higher)
        counts[0, row], counts[1, row], counts[2, row] = pairs, right, wrong


@cache
def _compiled_counting() -> Any:
    from trainability.numerics.engine.compiling import kernel  # Reading stored scores needs no numba.

    return kernel(_count_pairs_in_rows)


def accuracy_by_run(values: Floats, targets: Floats) -> Floats:
    """Each run's accuracy, averaged over its tasks."""
    return mean_of_known(count_pairs(values, targets).accuracy(), axis=1)


def accuracy_interval(accuracies: Floats) -> Interval:
    """Over the runs, which are the first axis. Any other axes are averaged first."""
    return t_interval(mean_of_known(accuracies.reshape(len(accuracies), -1), axis=1)).within(0, 1)


def within_tasks(values: Floats, targets: Floats) -> Interval:
    return accuracy_interval(count_pairs(values, targets).accuracy())


def _without_ties(values: Floats, targets: Floats) -> Interval:
    _, right, wrong = count_pairs(values, targets)
    return accuracy_interval(PairCounts(right + wrong, right, wrong).accuracy())


def _of_task_means(values: Floats, targets: Floats) -> Interval:
    return within_tasks(mean_of_known(values, axis=1), mean_of_known(targets, axis=1))


def _across_remedies(values: Floats, targets: Floats) -> Interval:
    return within_tasks(np.moveaxis(values, 0, -1), np.moveaxis(targets, 0, -1))


def _across_runs(values: Floats, targets: Floats) -> Interval:
    """Each run has held-out tasks of its own, so only means over tasks compare. Pairs share runs: hence a jackknife."""
    means = [mean_of_known(each, axis=2).T for each in (values, targets)]
    ages, runs, _ = means[0].shape

    def accuracy_without(left_out: Any) -> float:
        kept = [np.delete(each, left_out, axis=1).reshape(ages, -1) for each in means]
        return float(mean_of_known(count_pairs(*kept).accuracy()))

    groups = np.array_split(range(runs), min(runs, _JACKKNIFE_GROUPS))
    return jackknife_interval(accuracy_without([]), [*map(accuracy_without, groups)], runs).within(0, 1)


def ranking_accuracy(values: ArrayLike, targets: ArrayLike, *, ties: Literal["half", "drop"] = "half") -> Interval:
    """How often `values` orders two checkpoints as `targets` does, over the pairs whose targets differ.

    Scores are averaged over tasks and then over runs. The result has `mean`, and with several runs the 95% interval
    `low`, `high`. Chance is 0.5. With no pair to score, `mean` is NaN.

    Args:
        values: The diagnostic, higher for better. Its shape is (checkpoints), (runs, checkpoints) or
            (runs, tasks, checkpoints). A NaN ties with everything.
        targets: What it should predict, higher for better, in the same shape: a gain, or minus a loss. Pairs with a
            NaN are left out.
        ties: "half" scores ½ for a pair that the values tie, and "drop" leaves it out.

    >>> round(ranking_accuracy([1, 3, 2], [0.1, 0.2, 0.3]).mean, 3)
    0.667
    """
    rule = within_tasks if one_of("tie rule", ties, ("half", "drop")) == "half" else _without_ties
    given: Any = values, targets
    try:
        values, targets = (np.asarray(each.tolist() if hasattr(each, "detach") else each, float) for each in given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"values and targets must be numbers, with as many checkpoints in each run: {error}") from None
    if values.shape != targets.shape or not 1 <= values.ndim <= 3:
        wanted = "(checkpoints), (runs, checkpoints) or (runs, tasks, checkpoints)"
        raise ValueError(f"values and targets must share a shape, {wanted}, not {values.shape} and {targets.shape}")
    if values.shape[-1] < 2 or not values.size:
        raise ValueError(f"a pair takes two checkpoints along the last axis, and the shape is {values.shape}")
    if values.size * values.shape[-1] // 2 > MOST_PAIRS:
        raise ValueError(f"that makes more than {MOST_PAIRS:,} pairs: score fewer checkpoints")
    return rule(*np.atleast_2d(values, targets))


def sign_of(name: str) -> int:
    """1 if a higher value of this diagnostic predicts better training, as a user's metric must, and otherwise −1."""
    return DIAGNOSTICS[name].sign if name in DIAGNOSTICS else 1


def diagnostic_columns(columns: Mapping[str, object], steps: Sequence[int]) -> dict[str, dict[int, str]]:
    """The column that each diagnostic uses at each horizon. Columns NAME_k, one for every k, are the diagnostic NAME.

    The gains and the outcomes are targets, and so are not among them.

    >>> diagnostic_columns(dict.fromkeys(["gain_1", "gain_9", "loss", "forecast_1", "forecast_9"]), [1, 9])
    {'loss': {1: 'loss', 9: 'loss'}, 'forecast': {1: 'forecast_1', 9: 'forecast_9'}}
    """
    found, of_gains = {}, tuple(f"gain_{k}_" for k in steps)
    for column in columns:
        stem = column.rpartition("_")[0]
        by_horizon = {k: f"{stem}_{k}" for k in steps}
        if column in OUTCOME_COLUMNS[:-1] or f"{column}_".startswith(of_gains):
            continue
        if column in by_horizon.values() and set(by_horizon.values()) <= set(columns):
            found[stem] = by_horizon
        else:
            found[column] = dict.fromkeys(steps, column)
    return found


def summarise(study: StudyArrays) -> Summary:
    """Every ranking score of a study."""
    cells, steps, remedies = study.cells, study.settings.steps, study.settings.remedies
    if not study.settings.held_out_tasks:
        return Summary({}, {}, {}, {}, {}, {}, {}, {}, {}, {}, outcome_not_measured(()), {}, {})
    diagnostics = diagnostic_columns(cells, steps)
    signs = {column: sign_of(name) for name, row in diagnostics.items() for column in row.values()}

    def rankings(predictors: Callable[[Columns], dict], targets: dict, repeats: dict) -> dict[str, Any]:
        """The fields that the gain and the outcome share.

        `predictors` gives the column that each diagnostic uses for each target, and `repeats` has two independent
        measurements of each target, for the noise ceiling.
        """

        def scores(rule: Rule, remedy: Any = 0, columns: Columns = cells) -> dict:
            return {
                name: {
                    key: rule(signs.get(at, 1) * columns[at][remedy], targets[key][remedy]) for key, at in row.items()
                }
                for name, row in predictors(columns).items()
            }

        def ceiling(rule: Rule, remedy: Any) -> dict:
            return {key: rule(first[remedy], second[remedy]) for key, (first, second) in repeats.items()}

        by_remedy = {label: scores(within_tasks, index) for index, label in enumerate(remedies)}
        ceilings = {label: ceiling(within_tasks, index) for index, label in enumerate(remedies)}
        return {
            "accuracy": by_remedy[remedies[0]],
            "noise_ceiling": ceilings[remedies[0]],
            "accuracy_of_task_means": scores(_of_task_means),
            "accuracy_without_ties": scores(_without_ties),
            "subsampling": {size: scores(within_tasks, 0, columns) for size, columns in study.subsampled.items()},
            "accuracy_by_remedy": by_remedy,
            "noise_ceiling_by_remedy": ceilings,
            "across_runs": scores(_across_runs, ...),
            "across_remedies": scores(_across_remedies, ...) if remedies[1:] else {},
            "noise_ceiling_across_remedies": ceiling(_across_remedies, ...) if remedies[1:] else {},
        }

    gains = {k: cells[f"gain_{k}"] for k in steps}
    halves = {k: (cells[f"gain_{k}_half_a"], cells[f"gain_{k}_half_b"]) for k in steps}
    of_gains = rankings(lambda columns: diagnostic_columns(columns, steps), gains, halves)
    del of_gains["noise_ceiling_by_remedy"]
    readiness = {k: accuracy_by_run(cells["readiness"][0], gains[k][0]) for k in steps}
    differences = {
        name: {
            k: t_interval(accuracy_by_run(signs[column] * cells[column][0], gains[k][0]) - readiness[k]).within(-1, 1)
            for k, column in row.items()
        }
        for name, row in diagnostics.items()
    }

    scored = [*(f"gain_{k}" for k in steps), *signs]
    outcome = outcome_not_measured(scored)
    if not np.isnan(cells.get(OUTCOMES[0], np.nan)).all():
        outcomes = {name: -cells[name] for name in OUTCOMES}
        repeated = np.s_[..., : study.settings.repeated_tasks, :]
        repeats = {name: (-cells[f"{name}_repeat"][repeated], outcomes[name][repeated]) for name in OUTCOMES}
        of_outcomes = rankings(
            lambda columns: {name: dict.fromkeys(OUTCOMES, name) for name in scored if name in columns},
            outcomes,
            repeats,
        )
        outcome = OutcomeScores(**of_outcomes, diverged=int(np.isposinf(cells[OUTCOMES[0]]).sum()))
    return Summary(
        **of_gains,
        difference_from_readiness=differences,
        outcome=outcome,
        unmeasured={column: rows for column in scored if (rows := int(np.isnan(cells[column]).sum()))},
        diverged={k: rows for k in steps if (rows := int(np.isneginf(gains[k]).sum()))},
    )


def outcome_not_measured(predictors: Iterable[str]) -> OutcomeScores:
    unknown = dict.fromkeys(OUTCOMES, UNKNOWN)
    return OutcomeScores(dict.fromkeys(predictors, unknown), unknown)


def long_table(summary: Summary, *, across_remedies: bool) -> dict[tuple[str, str], tuple[Interval, Interval]]:
    """The accuracy and its noise ceiling, for each target and diagnostic. A target is a column of results.csv."""
    table: dict[tuple[str, str], tuple[Interval, Interval]] = {}
    for scores, prefix in ((summary, "gain_"), (summary.outcome, "")):
        accuracy: Any = scores.across_remedies if across_remedies else scores.accuracy
        ceilings: Any = scores.noise_ceiling_across_remedies if across_remedies else scores.noise_ceiling
        for key in scores.noise_ceiling:
            table |= {
                (f"{prefix}{key}", name): (row[key], ceilings.get(key, UNKNOWN)) for name, row in accuracy.items()
            }
    return table


@dataclass(frozen=True)
class OnlineScore(Interval):
    """The mean of an online score over the last tenth of training. Each comparison is paired by run."""

    gap: Interval
    """The score less that of a fresh network on the same tasks."""
    difference: Interval
    """The score less that without a remedy. Not measured unless `none` is among the remedies."""
    change: Interval
    """The score less its own over the first tenth of training."""


_UNKNOWN_SCORE = OnlineScore(**vars(UNKNOWN), gap=UNKNOWN, difference=UNKNOWN, change=UNKNOWN)


@dataclass(frozen=True)
class Performance(OnlineScore):
    """The online loss, and all else that is known of a remedy. If any run diverged, no score is measured."""

    others: dict[str, OnlineScore]
    """The accuracy, and whatever else the user's function returned."""
    diverged: int
    """How many runs ended with a loss that is not finite."""
    gap_tasks: tuple[int, ...]
    """The training tasks behind `gap`."""
    seconds: Interval = field(default=UNKNOWN, compare=False)
    """Of one core, for one training task."""
    relative_cost: Interval = field(default=UNKNOWN, compare=False)
    """`seconds` over those without a remedy."""

    @property
    def accuracy(self) -> OnlineScore:
        """Not measured unless the tasks have classes."""
        return self.others.get("accuracy", _UNKNOWN_SCORE)

    def score(self, name: str) -> OnlineScore:
        """The score of this `name`: "loss", or one of `others`."""
        return self if name == "loss" else self.others[name]


@np.errstate(all="ignore")
def performance_of(study: StudyArrays) -> dict[str, Performance]:
    """What each remedy achieves over the last tenth of training."""
    labels, online, seconds = study.settings.remedies, study.online, _timings(study)
    late = last_tenth(study.settings.train_tasks)
    diverged = [0] * len(labels)
    if "loss" in online:
        diverged = (~np.isfinite(online["loss"][..., late]).all(axis=2)).sum(axis=1).tolist()
    has_none = labels[0] == "none"

    def compared(differences: Floats, tasks: Sequence[int]) -> Interval:
        """Leaving out the runs that diverged would flatter the rest."""
        by_run = mean_of_known(differences[:, tasks], axis=1)
        return t_interval(by_run) if np.isfinite(by_run).all() else UNKNOWN

    def score(name: str, index: int, gap_tasks: list[int]) -> OnlineScore:
        own = online[name][index]
        level = t_interval(mean_of_known(own[:, late], axis=1))
        early = mean_of_known(own[:, : len(late)], axis=1)
        return OnlineScore(
            **vars(level.within(0, 1) if name == "accuracy" and 0 <= level.mean <= 1 else level),
            gap=compared(own - online[f"fresh_{name}"][index], gap_tasks) if f"fresh_{name}" in online else UNKNOWN,
            difference=compared(own - online[name][0], late) if has_none and not diverged[0] else UNKNOWN,
            change=compared(own - early[:, None], late) if late[0] else UNKNOWN,
        )

    found = {}
    for index, label in enumerate(labels):
        fresh = [~np.isnan(values[index]).all(axis=0) for name, values in online.items() if name.startswith("fresh_")]
        tried = np.flatnonzero(np.any(fresh, axis=0)).tolist()
        # Those of the last tenth, or else the latest, if that is in the last half.
        gap_tasks = [task for task in tried if task in late] or [task for task in tried[-1:] if 2 * task >= late[-1]]
        scores = {
            name: _UNKNOWN_SCORE if diverged[index] else score(name, index, gap_tasks)
            for name in online
            if not name.startswith("fresh_")
        }
        found[label] = Performance(
            **vars(scores.pop("loss", _UNKNOWN_SCORE)),
            others=scores,
            diverged=diverged[index],
            gap_tasks=tuple(gap_tasks),
            seconds=t_interval(seconds[index]).within(0, np.inf),
            relative_cost=t_interval(seconds[index] / seconds[0]).within(0, np.inf) if has_none else UNKNOWN,
        )
    return found


def _timings(study: StudyArrays) -> Floats:
    """Each remedy's seconds for a task, in each run. Where runs shared one clock, in ten stretches of training."""
    if study.seconds is None:
        return np.full((len(study.settings.remedies), 1), np.nan)
    # The first task also loads or compiles code.
    seconds = study.seconds[..., int(study.seconds.shape[-1] > 1) :]
    if not (seconds[:, 1:] == seconds[:, :-1]).all(axis=2).any():
        return seconds.mean(axis=2)
    stretches = np.array_split(seconds.mean(axis=1), min(_TIMED_STRETCHES, seconds.shape[-1]), axis=1)
    return np.transpose([each.mean(axis=1) for each in stretches])


@dataclass(frozen=True)
class Trial:
    """One setting of a remedy, on the tuning runs."""

    settings: dict[str, Any]
    loss: Interval
    """The online loss over the last tenth. Not measured if any run diverged."""
    chosen: bool


def trials_of(tried: list[dict[str, Any]], losses: Floats) -> list[Trial]:
    """From online losses with the axes (setting, run, training task). The lowest mean loss is chosen."""
    late = np.nan_to_num(losses[..., last_tenth(losses.shape[-1])].mean(axis=2), False, np.inf, np.inf, np.inf)
    best = int(late.mean(axis=1).argmin())
    return [
        Trial(settings, t_interval(by_run) if np.isfinite(by_run).all() else UNKNOWN, number == best)
        for number, (settings, by_run) in enumerate(zip(tried, late, strict=True))
    ]


@dataclass(frozen=True)
class MetricReport:
    """How a user's metric fared."""

    seconds_per_checkpoint: float
    """On one held-out task and one core, for all horizons together."""
    calls: int
    failures: int
    first_failure: str | None
