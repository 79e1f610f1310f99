"""The old form of `train`."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from ..loop import Start, train


class Run(NamedTuple):
    start: Start
    batches: Any
    seed: int


def train_copies(task: Any, rule: Any, runs: Any, judge: Any) -> Any:
    ((start, batches, seed),) = runs
    return [SimpleNamespace(online=train(task, [start._replace(seed=seed)], batches[None], rule).losses[0])]
