"""What each remedy achieves over the last tenth of training."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trainability.numerics.intervals import Interval, mean_of_known, t_interval
from trainability.numerics.quantities import Columns, Floats
from trainability.numerics.training.continual import last_tenth

from ..storage.arrays import StudyArrays

UNKNOWN = t_interval([])
_STRETCHES = 10


@dataclass(frozen=True)
class OnlineScore(Interval):
    """The mean of an online score over the last tenth of training. Each comparison is paired by run."""

    gap: Interval
    """The score less that of a fresh network on the same tasks."""
    difference: Interval
    """The score less that without a remedy. Not measured unless `none` is among the remedies."""
    change: Interval
    """The score less its own over the first tenth of training."""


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


_UNKNOWN_SCORE = OnlineScore(**vars(UNKNOWN), gap=UNKNOWN, difference=UNKNOWN, change=UNKNOWN)


@np.errstate(all="ignore")
def performance_of(study: StudyArrays) -> dict[str, Performance]:
    labels, online = study.settings.remedies, study.online
    late = list(last_tenth(study.settings.train_tasks))
    names = [name for name in online if not name.startswith("fresh_")]
    lost = np.zeros(len(labels), int)
    if "loss" in online:
        lost = (~np.isfinite(online["loss"][..., late]).all(axis=2)).sum(axis=1)
    plain = labels.index("none") if "none" in labels else None
    found, seconds = {}, _timings(study)
    for index, label in enumerate(labels):
        tasks = _tasks_with_a_fresh_network(online, index, late)
        baseline = None if plain is None or lost[plain] else plain
        scores = {
            name: _UNKNOWN_SCORE if lost[index] else _score(online, name, index, baseline, late, tasks)
            for name in names
        }
        found[label] = Performance(
            **vars(scores.pop("loss", _UNKNOWN_SCORE)),
            others=scores,
            diverged=int(lost[index]),
            gap_tasks=tuple(tasks),
            seconds=t_interval(seconds[index]).within(0, np.inf),
            relative_cost=UNKNOWN if plain is None else t_interval(seconds[index] / seconds[plain]).within(0, np.inf),
        )
    return found


def late_loss(online: Mapping[str, Floats]) -> float:
    """Of one run; +∞ if it diverged."""
    loss = online["loss"][last_tenth(len(online["loss"]))].mean()
    return float(loss) if np.isfinite(loss) else np.inf


def _timings(study: StudyArrays) -> Floats:
    """Each remedy's seconds for a task, in each run. Where runs shared one clock, in ten stretches of training."""
    if study.seconds is None:
        return np.full((len(study.settings.remedies), 1), np.nan)
    # The first task also loads or compiles code.
    seconds = study.seconds[..., int(study.seconds.shape[-1] > 1) :]
    if not (seconds[:, 1:] == seconds[:, :-1]).all(axis=2).any():
        return seconds.mean(axis=2)
    stretches = np.array_split(seconds.mean(axis=1), min(_STRETCHES, seconds.shape[-1]), axis=1)
    return np.transpose([each.mean(axis=1) for each in stretches])


def _tasks_with_a_fresh_network(online: Columns, index: int, late: list[int]) -> list[int]:
    """Those of the last tenth, or else the latest, if that is in the last half."""
    fresh = [~np.isnan(values[index]).all(axis=0) for name, values in online.items() if name.startswith("fresh_")]
    tried = np.flatnonzero(np.any(fresh, axis=0)).tolist()
    return [task for task in tried if task >= late[0]] or [task for task in tried[-1:] if 2 * task >= late[-1]]


def _score(online: Columns, name: str, index: int, plain: int | None, late: list[int], tasks: list[int]) -> OnlineScore:
    def mean(values: Floats, chosen: list[int]) -> Floats:
        return mean_of_known(values[:, chosen], axis=1)

    own, fresh = online[name][index], online.get(f"fresh_{name}")
    level = t_interval(mean(own, late))
    return OnlineScore(
        **vars(level.within(0, 1) if name == "accuracy" and 0 <= level.mean <= 1 else level),
        gap=UNKNOWN if fresh is None else _of_every_run(mean(own - fresh[index], tasks)),
        difference=UNKNOWN if plain is None else _of_every_run(mean(own - online[name][plain], late)),
        change=_of_every_run(mean(own, late) - mean(own, list(range(len(late))))) if late[0] else UNKNOWN,
    )


def _of_every_run(values: Floats) -> Interval:
    """Leaving out the runs that diverged would flatter the rest."""
    return t_interval(values) if np.isfinite(values).all() else UNKNOWN
