"""The tasks of Slowly-Changing Regression, after Dohare et al. (2024)."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from ..perceptrons import ExampleTable
from ..seeds import Purpose, generator
from .tasks import DataSource, Location, TaskData, TaskSettings, Testbed

THRESHOLD_SHARE = 0.7


class ScrSettings(TaskSettings):
    slow_bits: PositiveInt = Field(15, le=1000, description="SCR: input bits of which one flips between tasks.")
    random_bits: PositiveInt = Field(5, le=10, description="SCR: input bits drawn afresh for each example.")
    teacher_units: PositiveInt = Field(100, le=10_000, description="SCR: linear threshold units of the teacher.")


class Teacher:
    """Linear threshold units, with every weight and bias ±1."""

    def __init__(self, inputs: int, units: int, random: np.random.Generator) -> None:
        signs = np.array([-1, 1], np.float32)
        self.hidden = random.choice(signs, (inputs + 1, units))
        self.head = random.choice(signs, (units + 1, 1))
        self._thresholds = THRESHOLD_SHARE * (inputs + 1) - (self.hidden < 0).sum(axis=0) - self.hidden[-1]

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        # Sums are whole numbers: the margin keeps rounding from deciding one that equals its threshold.
        fires = inputs @ self.hidden[:-1] > self._thresholds + 1e-6
        return fires @ self.head[:-1] + self.head[-1]


class SlowlyChangingRegression:
    """The slow bits come first in an input, then the random bits."""

    outputs = 1
    loss = "mse"
    data = DataSource("generated data")

    def __init__(self, settings: ScrSettings) -> None:
        self._settings = settings
        self.inputs = settings.slow_bits + settings.random_bits
        self.varying_inputs = settings.random_bits
        self._patterns = np.arange(2**settings.random_bits)[:, None] >> np.arange(settings.random_bits) & 1
        self.held_out_rows = min(len(self._patterns), settings.held_out_examples)

    def teacher(self, run: int) -> Teacher:
        return Teacher(self.inputs, self._settings.teacher_units, generator(self._settings.seed, Purpose.TEACHER, run))

    def training_tasks(self, runs: Sequence[int]) -> Iterator[TaskData]:
        offsets = np.arange(len(runs))[:, None] * len(self._patterns)
        for tasks in zip(*map(self._tasks_of_run, runs), strict=True):
            tables, picks = zip(*tasks, strict=True)
            yield TaskData(ExampleTable(*map(np.concatenate, zip(*tables, strict=True))), np.array(picks) + offsets)

    def test_tasks(self, run: int) -> Iterator[TaskData]:
        """The task's few inputs, in turn."""
        picks = np.arange(self._settings.test_examples) % len(self._patterns)
        return (TaskData(table, picks) for table, _ in self._tasks_of_run(run))

    def held_out_task(self, run: int, task: int) -> TaskData:
        """The run's teacher, with fresh slow bits."""
        random = generator(self._settings.seed, Purpose.HELD_OUT, run, task)
        table = self._table(self.teacher(run), random.integers(2, size=self._settings.slow_bits))
        drawn = random.integers(len(self._patterns), size=self._settings.held_out_examples)
        # In order of first appearance, so that the first few examples use only the first few rows.
        _, first, patterns = np.unique(drawn, return_index=True, return_inverse=True)
        rows = drawn[np.sort(first)]
        return TaskData(ExampleTable(table.inputs[rows], table.targets[rows]), first.argsort().argsort()[patterns])

    def _tasks_of_run(self, run: int) -> Iterator[TaskData]:
        teacher, random = self.teacher(run), generator(self._settings.seed, Purpose.TRAINING, run)
        slow = random.integers(2, size=self._settings.slow_bits)
        while True:
            picks = random.integers(len(self._patterns), size=self._settings.train_examples)
            yield TaskData(self._table(teacher, slow), picks)
            slow[random.integers(len(slow))] ^= 1

    def _table(self, teacher: Teacher, slow: NDArray[np.int64]) -> ExampleTable:
        inputs = np.empty((len(self._patterns), self.inputs), np.float32)
        inputs[:, : len(slow)], inputs[:, len(slow) :] = slow, self._patterns
        return ExampleTable(inputs, teacher(inputs))


def _open_stream(settings: ScrSettings, preset: str, data_dir: Location | None) -> SlowlyChangingRegression:
    if data_dir is not None:
        raise ValueError("scr generates its own data, so data_dir would have no effect")
    return SlowlyChangingRegression(settings)


# The paper leaves these two open. Of a grid, they gave the ranks' scores nearest to its Table 2.
_PAPER = {"train_lr": 0.01, "init": "kaiming"}
_PRESETS = {
    "quick": _PAPER | {"runs": 4, "train_tasks": 200, "held_out_tasks": 5, "rollouts": 32},
    "standard": _PAPER | {"runs": 8, "held_out_tasks": 10},
    "paper": _PAPER,
}
TESTBED = Testbed("Slowly-Changing Regression", ScrSettings, _open_stream, _PRESETS)
