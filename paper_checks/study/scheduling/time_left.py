"""The share of the work that is done, from estimates of the jobs' times and what finished jobs really took."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# A job that outlasts its estimate must not count as done.
_MOST_CREDIT = 0.9


class Cost(NamedTuple):
    kind: str
    """Estimates of one kind tend to be wrong by the same factor."""
    seconds: float
    """An estimate, on one core."""


class RunningJob(NamedTuple):
    """The time that has gone into one job so far."""

    cost: Cost
    spent: float
    share: float | None = None
    """How much of the job is done, if it says."""


class TimeLeft:
    """Each kind's estimates are scaled by the time that its jobs have really taken.

    >>> train, measure = Cost("train", 10), Cost("measure", 30)
    >>> time_left = TimeLeft([train, measure, measure])
    >>> time_left.finish(train, 10)
    >>> time_left.finish(measure, 5)
    >>> time_left.share_done()
    0.75
    """

    def __init__(self, costs: Iterable[Cost]) -> None:
        self._planned: dict[str, float] = defaultdict(float)
        self._done: dict[str, float] = defaultdict(float)
        self._spent: dict[str, float] = defaultdict(float)
        for cost in costs:
            self._planned[cost.kind] += cost.seconds

    def finish(self, cost: Cost, spent: float) -> None:
        self._done[cost.kind] += cost.seconds
        self._spent[cost.kind] += spent

    def share_done(self, running: Iterable[RunningJob] = ()) -> float:
        done, spent = defaultdict(float, self._done), defaultdict(float, self._spent)
        for job in running:
            done[job.cost.kind] += job.cost.seconds * (job.share or self._likely_share(job))
            spent[job.cost.kind] += job.spent
        whole = sum(seconds * _pace(kind, done, spent) for kind, seconds in self._planned.items())
        return min(sum(spent.values()) / whole, 1)

    def _likely_share(self, job: RunningJob) -> float:
        expected = job.cost.seconds * _pace(job.cost.kind, self._done, self._spent)
        return job.spent / max(expected, job.spent / _MOST_CREDIT)


def _pace(kind: str, done: dict[str, float], spent: dict[str, float]) -> float:
    """Real seconds for each estimated one. A kind not yet begun takes the others' pace, as it shares their machine."""
    if spent.get(kind):
        return spent[kind] / done[kind]
    return sum(spent.values()) / sum(done.values()) if any(spent.values()) else 1
