"""What a testbed's data must provide."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.engine.network import ExampleTable


class Task(NamedTuple):
    """A table of rows, and the examples as picks from it. SCR's 10,000 examples are only 32 rows."""

    table: ExampleTable
    picks: NDArray[np.int64]

    def shares(self, size: int | None = None) -> NDArray[np.float64]:
        """Each row's share of the first `size` examples, up to the last row that they use."""
        picks = self.picks[:size]
        return np.bincount(picks) / len(picks)


class TaskSource(Protocol):
    inputs: int
    outputs: int
    loss: str
    varying_inputs: int
    """At most this many inputs change within a task."""
    held_out_rows: int
    """At most this many rows are in a held-out task's table."""

    def training_tasks(self, runs: Sequence[int]) -> Iterator[Task]:
        """The endless sequence of tasks, with a row of picks for each run."""

    def held_out_task(self, run: int, task: int) -> Task:
        """The examples come in random order, and use every row."""
