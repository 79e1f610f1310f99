"""The tasks of Permuted MNIST."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
from numpy.typing import NDArray

from ..perceptrons import ExampleTable
from ..seeds import Purpose, generator
from .mnist import Images, identify, load_images
from .tasks import DataSource, Location, TaskData, TaskSettings, Testbed


class PermutedImages:
    """Each task shuffles the pixels its own way. Held-out tasks use the test images, each at most once."""

    loss = "cross_entropy"

    def __init__(self, settings: TaskSettings, images: Images) -> None:
        for name in "held_out_examples", "test_examples":
            if (size := getattr(settings, name)) > len(images.test_labels):
                raise ValueError(f"{name} is {size:,}, but the data has only {len(images.test_labels):,} test images")
        self._settings, self._images, self.data = settings, images, DataSource(*identify(images))
        self.inputs = self.varying_inputs = images.train_pixels.shape[1]
        self.outputs = int(max(images.train_labels.max(), images.test_labels.max())) + 1
        self.held_out_rows = settings.held_out_examples

    def training_tasks(self, runs: Sequence[int]) -> Iterator[TaskData]:
        return self._tasks([generator(self._settings.seed, Purpose.TRAINING, run) for run in runs])

    def test_tasks(self, run: int) -> Iterator[TaskData]:
        """A copy of the run's generator draws the permutation that the next training task will have."""
        randoms, size = [generator(self._settings.seed, Purpose.TRAINING, run)], self._settings.test_examples
        training = self._tasks(randoms)
        while True:
            table = self._draw(self._images.test_pixels, self._images.test_labels, size, deepcopy(randoms))
            yield TaskData(table, np.arange(size))
            next(training)

    def _tasks(self, randoms: list[np.random.Generator]) -> Iterator[TaskData]:
        """A task longer than the training set passes through it several times, each in a new order."""
        steps, available, runs = self._settings.train_examples, len(self._images.train_labels), len(randoms)
        size = min(steps, available)
        while True:
            table = self._draw(self._images.train_pixels, self._images.train_labels, size, randoms)
            epochs = [[random.permutation(size) for _ in range(0, steps, size)] for random in randoms]
            yield TaskData(table, np.reshape(epochs, (runs, -1))[:, :steps] + size * np.arange(runs)[:, None])

    def held_out_task(self, run: int, task: int) -> TaskData:
        random = generator(self._settings.seed, Purpose.HELD_OUT, run, task)
        table = self._draw(self._images.test_pixels, self._images.test_labels, self.held_out_rows, [random])
        return TaskData(table, np.arange(self.held_out_rows))

    def _draw(
        self, pixels: NDArray[np.uint8], labels: NDArray[np.uint8], size: int, randoms: list[np.random.Generator]
    ) -> ExampleTable:
        """For each generator in turn, `size` distinct images under one permutation."""
        inputs = np.empty((len(randoms), size, self.inputs), np.float32)
        classes = []
        for random, block in zip(randoms, inputs, strict=True):
            order, rows = random.permutation(self.inputs), random.choice(len(labels), size, replace=False)
            np.divide(np.take(pixels[rows], order, axis=1), np.float32(255), out=block)
            classes.append(labels[rows])
        return ExampleTable(
            inputs.reshape(-1, self.inputs), np.eye(self.outputs, dtype=np.float32)[np.concatenate(classes)]
        )


def _open_stream(settings: TaskSettings, preset: str, data_dir: Location | None) -> PermutedImages:
    return PermutedImages(settings, load_images(data_dir, sample_suffices=preset == "quick"))


_PAPER = {
    "widths": (100, 100, 100),
    # The paper leaves these two open. Of a grid, they gave the ranks' scores nearest to its Table 2.
    "train_lr": 0.001,
    "init": "kaiming",
    "train_tasks": 800,
    "train_examples": 10_000,
    "held_out_tasks": 10,
    "subsample_sizes": (100, 1000),
}
_QUICK = {"runs": 2, "train_tasks": 40, "train_examples": 2000, "held_out_tasks": 2, "held_out_examples": 1000}
_DOHARE = {
    "optimizer": "sgd",
    "train_lr": 0.003,
    "train_tasks": 115,
    "train_examples": 60_000,
    "checkpoint_every": 22,
    "runs": 5,
    "held_out_tasks": 0,
}
_PRESETS = {
    "quick": _PAPER | _QUICK | {"rollouts": 16},
    "standard": _PAPER | {"runs": 5, "checkpoint_every": 20, "held_out_tasks": 5, "rollouts": 64},
    "paper": _PAPER,
    # Dohare et al. (2024), at their smallest width. The last tenth of these tasks is centred on task 110.
    "dohare": _PAPER | _DOHARE,
}
TESTBED = Testbed("Permuted MNIST", TaskSettings, _open_stream, _PRESETS)
