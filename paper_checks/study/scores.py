"""A study's scores: how well each diagnostic ranks the checkpoints, and what each remedy achieves.

Pairwise ranking accuracy is the share of the pairs of checkpoints that a diagnostic orders as a target does. The
target is the gain or the outcome, and a rule says which pairs count.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from trainability.numerics.arguments import one_of
from trainability.numerics.diagnostics.table import DIAGNOSTICS
from trainability.numerics.intervals import Interval, mean_of_known, t_interval, t_margin
from trainability.numerics.quantities import Columns, Floats
from trainability.numerics.training.continual import last_tenth

from .settings import Settings

OUTCOMES = ("outcome_loss", "outcome_late_loss")
"""The mean online loss of learning a held-out task: over all of it, and over its last half."""
OUTCOME_COLUMNS = (*OUTCOMES, "outcome_loss_repeat", "outcome_late_loss_repeat", "truncated_training")
"""Those, the same in another order of the examples, and the probe's rival: minus the loss over the first tenth."""
UNKNOWN = t_interval([])
_JACKKNIFE_GROUPS, _TIMED_STRETCHES = 20, 10

ByTarget = dict[Annotated[int | str, Field(union_mode="left_to_right")], Interval]
"""A target is a horizon of the gain, or one of the `OUTCOMES`."""
Scores = dict[str, ByTarget]
"""By diagnostic, and then by target."""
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
    seconds: Any = None
    """With the same axes. The CSV files do not hold them, nor does format 1."""


@dataclass(frozen=True)
class OnlineScore(Interval):
    """The mean of an online score over the last tenth of training. Each comparison is paired by run."""

    gap: Interval
    """The score less that of a fresh network on the same tasks."""
    difference: Interval
    """The score less that without a remedy. Not measured unless `none` is among the remedies."""
    change: Interval
    """The score less its own over the first tenth of training."""
    from_best: Interval = field(default=UNKNOWN, kw_only=True)
    """The score less the best of the other remedies', for a loss or an accuracy. Its interval allows for the choice."""


_UNKNOWN_SCORE = OnlineScore(**vars(UNKNOWN), gap=UNKNOWN, difference=UNKNOWN, change=UNKNOWN)


@dataclass(frozen=True)
class Performance(OnlineScore):
    """The online loss, and all else that is known of a remedy. If any run diverged, no score is measured."""

    others: dict[str, OnlineScore]
    """The accuracy, `test_loss` and `test_accuracy`, and whatever else the user's function returned."""
    diverged: int
    """How many runs ended with a loss that is not finite."""
    gap_tasks: tuple[int, ...]
    """The training tasks behind `gap`: those of the last tenth that a fresh network learnt, or else the latest."""
    seconds: Interval = field(default=UNKNOWN, compare=False)
    """One core's time for a training task after the first. Its interval is over ten stretches of the training."""
    relative_cost: Interval = field(default=UNKNOWN, compare=False)
    """`seconds` over those without a remedy."""

    @property
    def accuracy(self) -> OnlineScore:
        """Not measured unless the tasks have classes."""
        return self.others.get("accuracy", _UNKNOWN_SCORE)

    def score(self, name: str) -> OnlineScore:
        """The score of this `name`: "loss", or one of `others`."""
        return self if name == "loss" else self.others[name]


@dataclass(frozen=True)
class Trial:
    """One setting of a remedy, on the tuning runs."""

    settings: dict[str, Any]
    """The remedy's, and `train_lr` if the step size was tuned."""
    loss: Interval
    """The online loss over the last tenth. Not measured if any run diverged."""
    chosen: bool
    score: Interval = UNKNOWN
    """Likewise, the score named by `tune_by`."""
    edges: tuple[str, ...] = ()
    """If it was chosen, the settings in which it is the least or the most that was tried, and is not 0."""


@dataclass(frozen=True)
class MetricReport:
    """How a user's metric fared."""

    seconds_per_checkpoint: float
    """On one held-out task and one core, for all horizons together."""
    calls: int
    failures: int
    first_failure: str | None


@dataclass(frozen=True)
class Rankings:
    """The scores that the gain and the outcome share. Unless it says otherwise, each is of the first remedy."""

    accuracy: Scores
    """The share of pairs of checkpoints, within one run and one held-out task, that are put in the right order.
    It is taken without a remedy, or if `none` was not run, under the first of `settings.remedies`."""
    accuracy_of_task_means: Scores
    """Both the diagnostic and the target are averaged over tasks first."""
    accuracy_without_ties: Scores
    """The pairs that the diagnostic ties are left out."""
    noise_ceiling: ByTarget
    """How well the gains from half of the rollouts rank those from the other half. For the outcome, the task is learnt
    again in another order. Each side is noisy, so a diagnostic can score higher than this."""
    subsampling: dict[int, Scores]
    """`accuracy` by the number of examples that the diagnostics saw."""
    accuracy_by_remedy: dict[str, Scores]
    """`accuracy` under each remedy."""
    across_runs: Scores
    """Pairs of equal age from all runs and remedies, by their means over tasks. Its interval is a jackknife."""
    across_remedies: Scores
    """Pairs of equal age, run and task that differ in their remedy. Empty with a single remedy."""
    noise_ceiling_across_remedies: ByTarget
    """`noise_ceiling` for those pairs."""
    noise_ceiling_by_remedy: dict[str, ByTarget]
    """`noise_ceiling` under each remedy."""


@dataclass(frozen=True)
class OutcomeScores(Rankings):
    """The scores by a column of results.csv, and then by outcome. The gains are among the predictors, as `gain_k`."""

    diverged: int
    """How many rows have an outcome of +∞, worse than every other, because learning diverged."""

    @property
    def measured(self) -> bool:
        return bool(self.accuracy_by_remedy)


@dataclass(frozen=True)
class Summary(Rankings):
    """The scores against the gain, by diagnostic and then by horizon, and all else that a study has found."""

    difference_from_readiness: Scores
    """`accuracy` less that of exact readiness, paired by run."""
    outcome: OutcomeScores
    """The scores against the outcome."""
    unmeasured: dict[str, int]
    """For each gain or diagnostic column with gaps, how many rows have no value."""
    diverged: dict[int, int]
    """For each horizon with any, how many rows have a gain of −∞ because a rollout diverged."""
    performance: dict[str, Performance]
    """By remedy, the online loss over the last tenth of training, with the accuracy, comparisons and the cost."""
    tuning: dict[str, list[Trial]]
    """For each remedy that was tuned, the settings that it tried."""
    fresh_tuning: list[Trial]
    """The step sizes that were tried for the fresh networks behind each `gap`."""
    metrics: dict[str, MetricReport]
    """How each of your own metrics fared."""


class PairCounts(NamedTuple):
    """Of the pairs whose targets differ, how many a diagnostic orders rightly and how many wrongly."""

    pairs: Floats
    right: Floats
    wrong: Floats

    @np.errstate(invalid="ignore")
    def accuracy(self) -> Floats:
        """A right pair scores 1, a tie ½ and a wrong pair 0. NaN where no targets differ."""
        return (self.pairs + self.right - self.wrong) / (2 * self.pairs)

    def grain(self) -> float:
        """What one pair is worth in an accuracy. Averaging over tasks is not counted on, since they may all agree."""
        return float(mean_of_known(1 / self.pairs[self.pairs > 0]))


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


def accuracy_interval(counts: PairCounts) -> Interval:
    """Over the runs, which are the first axis. Any other axes are averaged first."""
    accuracies = counts.accuracy().reshape(len(counts.pairs), -1)
    return t_interval(mean_of_known(accuracies, axis=1), grain=counts.grain()).within(0, 1)


def within_tasks(values: Floats, targets: Floats) -> Interval:
    return accuracy_interval(count_pairs(values, targets))


def lead_over(rival: Floats, values: Floats, targets: Floats) -> Interval:
    """The accuracy of `values` less that of `rival`, paired by run."""
    ours, theirs = (count_pairs(each, targets) for each in (values, rival))
    leads = mean_of_known(ours.accuracy(), axis=1) - mean_of_known(theirs.accuracy(), axis=1)
    return t_interval(leads, grain=ours.grain()).within(-1, 1)


def _without_ties(values: Floats, targets: Floats) -> Interval:
    _, right, wrong = count_pairs(values, targets)
    return accuracy_interval(PairCounts(right + wrong, right, wrong))


def _of_task_means(values: Floats, targets: Floats) -> Interval:
    return within_tasks(mean_of_known(values, axis=1), mean_of_known(targets, axis=1))


def _across_remedies(values: Floats, targets: Floats) -> Interval:
    return within_tasks(np.moveaxis(values, 0, -1), np.moveaxis(targets, 0, -1))


def _across_runs(values: Floats, targets: Floats) -> Interval:
    """Each run has held-out tasks of its own, so only means over tasks compare. Pairs share runs: hence a jackknife."""
    means = [mean_of_known(each, axis=2).T for each in (values, targets)]
    ages, runs, _ = means[0].shape

    def counts_without(left_out: Any) -> PairCounts:
        return count_pairs(*(np.delete(each, left_out, axis=1).reshape(ages, -1) for each in means))

    groups = np.array_split(range(runs), min(runs, _JACKKNIFE_GROUPS))
    counts = [*map(counts_without, [[], *groups])]
    whole, *left_out = (float(mean_of_known(each.accuracy())) for each in counts)
    margin = t_margin(np.sqrt((len(groups) - 1) * np.var(left_out) + counts[0].grain() ** 2 / 4), len(groups))
    return Interval(whole, whole - margin, whole + margin, runs).within(0, 1)


def ranking_accuracy(values: ArrayLike, targets: ArrayLike, *, ties: Literal["half", "drop"] = "half") -> Interval:
    """How often `values` orders two checkpoints as `targets` does, over the pairs whose targets differ.

    Scores are averaged over tasks and then over runs. The result has `mean`, and with several runs the 95% interval
    `low`, `high`. Chance is 0.5. With no pair to score, `mean` is NaN. The interval is Student's over the runs. Runs
    with few pairs can agree by chance, so half of one pair's worth is added, in quadrature, to their spread.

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
    return rule(*np.atleast_2d(values, targets))


def signed(columns: Columns, name: str) -> Floats:
    """The column, negated if lower values of that diagnostic predict better training."""
    return columns[name] * (DIAGNOSTICS[name].sign if name in DIAGNOSTICS else 1)


def diagnostic_columns(columns: Mapping[str, object], steps: Sequence[int]) -> dict[str, dict[int, str]]:
    """The column that each diagnostic uses at each horizon. Columns NAME_k, one for every k, are the diagnostic NAME.

    The gains and the outcomes are targets, and so are not among them.

    >>> diagnostic_columns(dict.fromkeys(["gain_1", "gain_9", "loss", "forecast_1", "forecast_9"]), [1, 9])
    {'loss': {1: 'loss', 9: 'loss'}, 'forecast': {1: 'forecast_1', 9: 'forecast_9'}}
    """
    found, targets = {}, [*gain_columns(steps), *OUTCOME_COLUMNS[:-1]]
    for column in (column for column in columns if column not in targets):
        stem = column.rpartition("_")[0]
        by_horizon = {k: f"{stem}_{k}" for k in steps}
        if column in by_horizon.values() and set(by_horizon.values()) <= set(columns):
            found[stem] = by_horizon
        else:
            found[column] = dict.fromkeys(steps, column)
    return found


def gain_columns(steps: Sequence[int]) -> list[str]:
    """For each horizon: the mean gain, its standard error, each half's mean, and how many rollouts diverged."""
    return [f"gain_{k}{end}" for k in steps for end in ("", "_stderr", "_half_a", "_half_b", "_diverged")]


def ranking_scores(study: StudyArrays) -> dict[str, Any]:
    """The fields of a `Summary` that rank checkpoints."""
    cells, steps, remedies = study.cells, study.settings.steps, study.settings.remedies
    if not study.settings.held_out_tasks:
        return _empty_fields(Summary) | {"outcome": outcome_not_measured(())}

    def scores(predictors: dict, targets: dict, rule: Rule, remedy: Any = 0, columns: Columns = cells) -> Scores:
        """`predictors` has the column that each diagnostic uses for each target."""
        return {
            name: {key: rule(signed(columns, column)[remedy], targets[key][remedy]) for key, column in row.items()}
            for name, row in predictors.items()
            if name in columns or columns is cells
        }

    def rankings(scored: Callable[..., Scores], repeats: dict) -> dict[str, Any]:
        """`repeats` has two independent measurements of each target, for the noise ceiling."""

        def ceiling(rule: Rule, remedy: Any) -> ByTarget:
            return {key: rule(first[remedy], second[remedy]) for key, (first, second) in repeats.items()}

        by_remedy = {label: scored(within_tasks, index) for index, label in enumerate(remedies)}
        return {
            "accuracy": by_remedy[remedies[0]],
            "accuracy_of_task_means": scored(_of_task_means),
            "accuracy_without_ties": scored(_without_ties),
            "noise_ceiling": ceiling(within_tasks, 0),
            "subsampling": {size: scored(within_tasks, 0, columns) for size, columns in study.subsampled.items()},
            "accuracy_by_remedy": by_remedy,
            "noise_ceiling_by_remedy": {label: ceiling(within_tasks, index) for index, label in enumerate(remedies)},
            "across_runs": scored(_across_runs, ...),
            "across_remedies": scored(_across_remedies, ...) if remedies[1:] else {},
            "noise_ceiling_across_remedies": ceiling(_across_remedies, ...) if remedies[1:] else {},
        }

    diagnostics, gains = diagnostic_columns(cells, steps), {k: cells[f"gain_{k}"] for k in steps}
    against_gains = partial(scores, diagnostics, gains)
    found = rankings(against_gains, {k: (cells[f"gain_{k}_half_a"], cells[f"gain_{k}_half_b"]) for k in steps})
    names = [f"gain_{k}" for k in steps] + [column for row in diagnostics.values() for column in row.values()]
    outcome: Any = outcome_not_measured(names)
    if not np.isnan(cells.get(OUTCOMES[0], np.nan)).all():
        outcomes, repeated = {name: -cells[name] for name in OUTCOMES}, np.s_[:, :, : study.settings.repeated_tasks]
        repeats = {name: (-cells[f"{name}_repeat"][repeated], outcomes[name][repeated]) for name in OUTCOMES}
        outcome = rankings(partial(scores, {name: dict.fromkeys(OUTCOMES, name) for name in names}, outcomes), repeats)
        outcome["diverged"] = int(np.isposinf(cells[OUTCOMES[0]]).sum())
    return found | {
        "difference_from_readiness": against_gains(partial(lead_over, cells["readiness"][0])),
        "outcome": outcome,
        "unmeasured": {column: rows for column in names if (rows := int(np.isnan(cells[column]).sum()))},
        "diverged": {k: rows for k in steps if (rows := int(np.isneginf(gains[k]).sum()))},
    }


def long_table(summary: Summary, *, across_remedies: bool = False) -> dict[str, tuple[dict[str, Interval], Interval]]:
    """For each target, a column of results.csv: the accuracy of each diagnostic, and the noise ceiling."""
    table = {}
    for prefix, scores in ("gain_", summary), ("", summary.outcome):
        accuracy = scores.across_remedies if across_remedies else scores.accuracy
        ceilings = scores.noise_ceiling_across_remedies if across_remedies else scores.noise_ceiling
        for key in scores.noise_ceiling if accuracy else ():
            table[f"{prefix}{key}"] = {name: row[key] for name, row in accuracy.items()}, ceilings.get(key, UNKNOWN)
    return table


def outcome_not_measured(predictors: Iterable[str]) -> dict[str, Any]:
    unknown = dict.fromkeys(OUTCOMES, UNKNOWN)
    known = {"accuracy": dict.fromkeys(predictors, unknown), "noise_ceiling": unknown, "diverged": 0}
    return _empty_fields(OutcomeScores) | known


def _empty_fields(kind: type) -> dict[str, Any]:
    return {each.name: {} for each in fields(kind)}


def online_scores(performance: dict[str, Performance]) -> list[str]:
    """The names of those that there is something to show of."""
    names = ("loss", *next(iter(performance.values())).others)
    return [name for name in names if any(each.score(name).runs or each.diverged for each in performance.values())]


@np.errstate(all="ignore")
def performance_of(settings: Settings, online: Columns) -> dict[str, dict[str, Any]]:
    """The fields of each remedy's `Performance`, but for its cost. `online` has the axes (remedy, run, task)."""
    labels, late = settings.remedies, last_tenth(settings.train_tasks)
    diverged = np.zeros(len(labels), int)
    if "loss" in online:
        diverged = (~np.isfinite(online["loss"][..., late]).all(axis=2)).sum(axis=1)
    fresh = [~np.isnan(values).all(axis=(0, 1)) for name, values in online.items() if name.startswith("fresh_")]
    tried = np.flatnonzero(np.any(fresh, axis=0)).tolist()
    gap_tasks = [task for task in tried if task in late] or [task for task in tried[-1:] if 2 * task >= late[-1]]

    def score(name: str, index: int) -> dict[str, Any]:
        values = np.where(diverged[:, None, None], np.nan, online[name])
        levels = mean_of_known(values[..., late], axis=2)
        level, gaps = _of_every_run(levels[index]), values - online.get(f"fresh_{name}", np.nan)
        early = mean_of_known(values[index, :, : len(late)], axis=1)
        return vars(level.within(0, 1) if better(name) > 0 and 0 <= level.mean <= 1 else level) | {
            "gap": _of_every_run(mean_of_known(gaps[index][:, gap_tasks], axis=1)),
            "difference": _of_every_run(levels[index] - levels[0]) if labels[0] == "none" else UNKNOWN,
            "change": _of_every_run(levels[index] - early) if late[0] else UNKNOWN,
            "from_best": _from_best(levels[index] - np.delete(levels, index, axis=0), better(name)),
        }

    found = {}
    for index, label in enumerate(labels):
        others = {name: score(name, index) for name in online if not name.startswith("fresh_")}
        more = {"others": others, "diverged": int(diverged[index]), "gap_tasks": gap_tasks}
        found[label] = others.pop("loss", vars(_UNKNOWN_SCORE)) | more
    return found


def _from_best(differences: Floats, sign: int) -> Interval:
    """The least of a remedy's leads, from its differences as (rival, run). Only the upper end gains by the choice."""
    leads = sign * differences[np.isfinite(differences).all(axis=1)]
    if not leads.size or not sign:
        return UNKNOWN
    alone, together = ([t_interval(each, among) for each in leads] for among in (1, len(leads)))
    low, high = sorted([sign * min(each.low for each in alone), sign * min(each.high for each in together)])
    return _unless_alike(Interval(sign * min(each.mean for each in alone), low, high, alone[0].runs))


@np.errstate(all="ignore")
def costs_of(labels: Sequence[str], seconds: Floats | None) -> dict[str, dict[str, Interval]]:
    """Each remedy's `seconds` and `relative_cost`, from times with the axes (remedy, run, task).

    Runs that train together share one clock, so the samples are stretches of the training and not runs.
    """
    if seconds is None:
        return {}
    # The first task also loads or compiles code.
    by_task = seconds.mean(axis=1).T[int(seconds.shape[-1] > 1) :]
    samples = np.transpose([each.mean(axis=0) for each in np.array_split(by_task, _TIMED_STRETCHES) if each.size])
    costs = {"seconds": samples, "relative_cost": samples / (samples[0] if labels[0] == "none" else np.nan)}
    return {
        label: {name: t_interval(values[index]).within(0, np.inf) for name, values in costs.items()}
        for index, label in enumerate(labels)
    }


def _of_every_run(values: Floats) -> Interval:
    """Leaving out the runs that diverged would flatter the rest."""
    return _unless_alike(t_interval(values)) if np.isfinite(values).all() else UNKNOWN


def _unless_alike(interval: Interval) -> Interval:
    """A few runs that agree, but for rounding, do not show that all would. So they give no interval."""
    return replace(interval, low=np.nan, high=np.nan) if math.isclose(interval.low, interval.high) else interval


def better(score: str) -> int:
    """1 if a higher score is better, −1 if a lower one is, and 0 if its name does not say."""
    return score.endswith("accuracy") - score.endswith("loss")


def trials_of(tried: list[dict[str, Any]], online_loss: Any, online_score: Any, sign: int) -> list[Trial]:
    """From arrays with the axes (setting, run, training task). The highest mean of `sign` × the score is chosen."""
    late = last_tenth(online_loss.shape[-1])
    losses, scores = ([*map(_of_every_run, each[..., late].mean(axis=2))] for each in (online_loss, online_score))
    best = int(np.argmax([sign * each.mean if each.runs else -np.inf for each in scores]))

    def is_edge(name: str, value: Any) -> bool:
        values: set[Any] = {each.get(name) for each in tried}
        has_order = len(values) > 1 and all(isinstance(each, int | float) for each in values)
        return has_order and value != 0 and value in (min(values), max(values))

    edges = tuple(name for name, value in tried[best].items() if is_edge(name, value))
    return [
        Trial(settings, losses[number], number == best, scores[number], edges * (number == best))
        for number, settings in enumerate(tried)
    ]
