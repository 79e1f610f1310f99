"""One remedy at work on one learner: its state, and when it is next called."""

from typing import TYPE_CHECKING, Any, Protocol

from ...arguments import whole_number
from .protocol import Learner

if TYPE_CHECKING:
    from ..remedies.remedy import Remedy

_MOST_RECORDED_STEPS, _MOST_RECORDED_VALUES = 1024, 2**20


class RecordingLearner(Learner, Protocol):
    def forget_statistics(self) -> None: ...


class Treatment:
    """One remedy at work on one learner."""

    def __init__(self, remedy: "Remedy", learner: RecordingLearner) -> None:
        self.remedy, self.learner = remedy, learner
        self.state: dict[str, Any] = remedy.start(learner) or {}
        self._reads_every_step = bool(remedy.reads) and remedy.lookback is None
        self._most_steps = min(_MOST_RECORDED_STEPS, _MOST_RECORDED_VALUES // max(sum(learner.units.values()), 1)) or 1
        self.last_call = 0
        self.due = self._next_call()

    @property
    def unwatched_steps(self) -> float:
        """How many of the coming steps need no statistics."""
        if self._reads_every_step:
            return 0
        left = self.due - self.learner.steps
        return max(left - (self.remedy.lookback or 0), 0) if self.remedy.reads else left

    def advance(self, steps: int) -> None:
        """Note that the learner took so many steps, which must not pass `due`."""
        self.learner.steps += steps
        if self.learner.steps >= self.due:
            self._call()

    def end_task(self) -> None:
        if self._reads_every_step and self.learner.steps > self.last_call:
            self._call()
        self.learner.tasks += 1
        self.remedy.between_tasks(self.learner, self.state)
        if self._reads_every_step:
            self.due = self._next_call()

    def _call(self) -> None:
        self.remedy.after_step(self.learner, self.state)
        self.learner.forget_statistics()
        self.last_call, self.due = self.learner.steps, self._next_call()

    def _next_call(self) -> float:
        steps = self.remedy.steps_until_due(self.learner, self.state)
        wait = float("inf") if steps is None else whole_number("steps_until_due", steps)
        return self.learner.steps + (min(wait, self._most_steps) if self._reads_every_step else wait)
