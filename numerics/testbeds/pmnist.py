"""The tasks of Permuted MNIST."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.engine.network import ExampleTable
from trainability.numerics.randomness import Stream, generator
from trainability.numerics.testbeds.interface import Images
from trainability.numerics.testbeds.settings import Settings
from trainability.numerics.testbeds.tasks import Task


class PermutedImages:
    """Each task shuffles the pixels its own way. Held-out tasks use the test images, each at most once."""

    loss = "cross_entropy"

    def __init__(self, settings: Settings, images: Images) -> None:
        if settings.held_out_examples > len(images.test_labels):
            raise ValueError(
                f"held_out_examples is {settings.held_out_examples:,}, "
                f"but the data has only {len(images.test_labels):,} test images"
            )
        self._settings, self._images = settings, images
        self.inputs = self.varying_inputs = images.train_pixels.shape[1]
        self.outputs = int(max(images.train_labels.max(), images.test_labels.max())) + 1
        self.held_out_rows = settings.held_out_examples

    def training_tasks(self, runs: Sequence[int]) -> Iterator[Task]:
        """A task longer than the training set passes through it several times, each in a new order."""
        steps, available = self._settings.train_examples, len(self._images.train_labels)
        size = min(steps, available)
        randoms = [generator(self._settings.seed, Stream.TRAINING, run) for run in runs]
        while True:
            table = self._draw(self._images.train_pixels, self._images.train_labels, size, randoms)
            epochs = [[random.permutation(size) for _ in range(0, steps, size)] for random in randoms]
            yield Task(table, np.reshape(epochs, (len(runs), -1))[:, :steps] + size * np.arange(len(runs))[:, None])

    def held_out_task(self, run: int, task: int) -> Task:
        random = generator(self._settings.seed, Stream.HELD_OUT, run, task)
        table = self._draw(self._images.test_pixels, self._images.test_labels, self.held_out_rows, [random])
        return Task(table, np.arange(self.held_out_rows))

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
