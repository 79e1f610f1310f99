"""What a testbed provides: a stream of tasks, its settings and its presets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from ..perceptrons import ExampleTable
from ..settings import SeededSettings

Location = str | PathLike[str]


class TaskSettings(SeededSettings):
    train_examples: PositiveInt = Field(1000, description="Examples in a training task.")
    held_out_examples: PositiveInt = Field(10_000, description="Examples in a held-out task.")
    test_examples: NonNegativeInt = Field(0, description="Test examples of each training task, scored after it.")


@dataclass(frozen=True)
class DataSource:
    name: str
    sha256: str | None = None
    """Of the images and labels, however they were stored. None for generated data."""


class TaskData(NamedTuple):
    """A table of rows, and the examples as picks from it. SCR's 10,000 examples are only 32 rows."""

    table: ExampleTable
    picks: NDArray[np.int64]

    def shares(self, size: int | None = None) -> NDArray[np.float64]:
        """Each row's share of the first `size` examples, up to the last row that they use."""
        picks = self.picks[:size]
        return np.bincount(picks) / len(picks)


class TaskStream(Protocol):
    """Picklable. A task depends on the settings, the run and its own index alone."""

    inputs: int
    outputs: int
    loss: str
    data: DataSource
    varying_inputs: int
    """At most this many inputs change within a task."""
    held_out_rows: int
    """At most this many rows are in a held-out task's table."""

    def training_tasks(self, runs: Sequence[int]) -> Iterator[TaskData]:
        """The endless sequence of tasks, with a row of picks for each run."""

    def test_tasks(self, run: int) -> Iterator[TaskData]:
        """For each of the run's training tasks, `test_examples` examples of it."""

    def held_out_task(self, run: int, task: int) -> TaskData:
        """The examples come in random order, and use every row."""


def held_out_arrays(stream: TaskStream, run: int, task: int) -> tuple[NDArray[np.float32], NDArray[np.generic]]:
    """Inputs and labels as torch's losses take them: a column of floats for regression, or class numbers."""
    (inputs, targets), picks = stream.held_out_task(run, task)
    return inputs[picks], as_labels(stream.loss, targets[picks])


def as_labels(loss: str, targets: NDArray[np.float32]) -> NDArray[np.generic]:
    """The targets as they are for `mse`, and the class of each one-hot row for `cross_entropy`."""
    return targets if loss == "mse" else targets.argmax(axis=1)


@dataclass(frozen=True)
class Testbed:
    title: str
    settings: type[TaskSettings]
    """Its fields become options, keywords and keys of the TOML file."""
    open_stream: Callable[[Any, str, Location | None], TaskStream]
    """From those settings, the preset's name, and the user's folder of data if any."""
    presets: dict[str, dict[str, Any]]
    """For each preset, the settings that differ from their defaults."""
