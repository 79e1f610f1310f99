"""The Gram matrix of per-example gradients, a few weights at a time so that it fits in memory."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ...arguments import Progress
from ...random_numbers.batches import Rows
from ..task import Task
from ..tensors import map_tensors, widen
from . import joining
from .factors import Dense, Factor
from .gradients import PerExample
from .inner_products import FLOPS_PER_ELEMENT_MOVED, gram_work
from .recordings import SAFE_SQUARES, ExampleGradients, Recording

MOST_ROWS = 16_384
SWEEP_BYTES = 2**30
CHUNK_BYTES = 2**28
MOST_WEIGHT_BYTES = 2**31
WORK_FOR_A_CALL = 1e6
"""About how many multiplications take as long as calling one torch function through the recorder."""


class Unmeasurable(ValueError):
    """This diagnostic has no value on this model. The message says why."""


class Gram:
    """Of the gradients of `scalars` numbers for each example, which the route differentiates."""

    def __init__(self, task: Task, route: PerExample, scalars: int) -> None:
        require_own_gradients(task.traits.model_coupling)
        self._task, self._route, self.scalars = task, route, scalars
        self._inputs_bytes, self._bytes = route.stored_bytes(0), route.stored_bytes(scalars)
        sizes = {name: scalars * task.model.weights[name].nbytes for name in self._bytes}
        self._formed_bytes = {name: size for name, size in sizes.items() if size <= self._bytes[name]}
        """The weights whose gradients take no more memory than their factors, as a first convolution's do."""

    def most_examples(self) -> int:
        return min(MOST_ROWS // self.scalars, int(MOST_WEIGHT_BYTES / max(self._bytes.values(), default=1)))

    def require_fit(self, examples: int) -> None:
        if examples > (most := self.most_examples()):
            raise ValueError(
                f"a kernel of {examples:,} examples × {self.scalars:,} outputs does not fit for this model: "
                f"ask for kernel_examples of at most {most:,}"
            )

    def work(self, examples: int, forward: float) -> float:
        """About how many multiplications `matrix` takes, if one example's forward pass takes `forward`."""
        sweeps, traits = len(list(self._sweeps(examples))), self._task.traits
        batches = 1 + examples // self._task.chunk_size() if self._route.is_batched else examples
        one_pass = examples * forward + batches * traits.operations * WORK_FOR_A_CALL
        # A sweep's backward passes stop at its lowest weight.
        return one_pass * (sweeps + self.scalars * (sweeps + 1) / 2) + self.product_work(examples)

    def product_work(self, examples: int) -> float:
        """The part of that which is left once the gradients' factors are known."""
        return sum(
            gram_work(examples, self.scalars, positions, p, q)
            + FLOPS_PER_ELEMENT_MOVED * examples * positions * (p + q)
            for positions, p, q in self._shapes()
        )

    def factor_bytes(self, examples: int) -> float:
        numbers = sum(positions * (p + self.scalars * q) for positions, p, q in self._shapes())
        return examples * numbers * self._task.model.dtype.itemsize

    def _shapes(self) -> Iterator[tuple[int, int, int]]:
        """Each weight as a layer: at how many positions it acts, and its inputs and outputs there."""
        for name, recorded in self._bytes.items():
            weight, inputs = self._task.model.weights[name], self._inputs_bytes[name]
            signals = round((recorded - inputs) / self.scalars / weight.element_size())
            if inputs and signals >= len(weight):
                yield round(signals / len(weight)), weight.numel() // len(weight), len(weight)
            else:
                yield 1, 0, min(signals, weight.numel())

    def matrix(self, rows: Rows, progress: Progress, label: str) -> Tensor:
        """In float64, with the scalars of each example side by side."""
        self.require_fit(len(rows))
        upper = self._upper_triangle(rows, progress, label, wide=False)
        if self._task.model.dtype != torch.float64 and not SAFE_SQUARES[0] < upper.trace() < SAFE_SQUARES[1]:
            upper = self._upper_triangle(rows, progress, label, wide=True)
        self._task.require_finite("a gradient", float(upper.trace()))
        return widen(upper + upper.triu(1).T)

    def _upper_triangle(self, rows: Rows, progress: Progress, label: str, *, wide: bool) -> Tensor:
        model, size, done = self._task.model, len(rows) * self.scalars, 0
        upper = torch.zeros(size, size, dtype=model.dtype, device=model.device)
        upper = widen(upper) if wide else upper
        for names in self._sweeps(len(rows)):
            for factor in self._factors(rows, names):
                (factor.widened() if wide else factor).add_gram(upper)
                progress(label, done := done + 1, len(model.weights))
                del factor
        return upper.triu_()

    def _factors(self, rows: Rows, names: list[str]) -> Iterator[Factor]:
        """From one sweep over the examples, the gradients of each of these weights that any of them reaches."""
        model, done = self._task.model, 0
        recordings: list[Recording] = []
        # Made beforehand: what outlives a chunk keeps the allocator from reusing the memory around it.
        formed = {
            name: model.weights[name].new_zeros(len(rows), self.scalars, model.weights[name].numel())
            for name in names
            if name in self._formed_bytes
        }
        chunk_size = max(1, CHUNK_BYTES // max(sum(self._bytes[name] for name in self._formed_bytes), 1))
        # Each sweep must see the same augmentations.
        with model.seeded(0):
            for chunk in self._route.over(rows, names, chunk_size):
                for name in formed.keys() & chunk.names:
                    formed[name][done : done + chunk.examples] = chunk.pop(name).dense()
                recordings, done = recordings + chunk.recordings, done + chunk.examples
        yield from (Dense(formed.pop(name)) for name in list(formed))
        gradients = ExampleGradients(recordings)
        yield from map(gradients.pop, gradients.names)

    def _sweeps(self, examples: int) -> Iterator[list[str]]:
        names: list[str] = []
        held = passing = 0.0
        for name in self._task.model.weights:
            recorded = self._bytes.get(name, 0)
            needed = examples * self._formed_bytes.get(name, recorded)
            # Even one example's factors may be too many, before they are formed.
            if names and max(held + needed, passing + recorded) > SWEEP_BYTES:
                yield names
                names, held, passing = [], 0.0, 0.0
            names.append(name)
            held, passing = held + needed, passing + recorded
        yield names


class KeptGradients:
    """The gradients of one scalar for some examples, kept from a pass that was made for another purpose."""

    def __init__(self, task: Task, rows: Rows) -> None:
        self._task, self._rows = task, rows
        self._kept: dict[str, list[tuple[Rows, Factor]]] = defaultdict(list)

    def watch(self, name: str, factor: Factor, rows: Rows) -> None:
        wanted = np.isin(rows, self._rows)
        # The pass may start again.
        for seen, _ in self._kept[name]:
            wanted &= ~np.isin(rows, seen)
        if wanted.any():
            places = torch.from_numpy(np.flatnonzero(wanted))
            own = factor if wanted.all() else map_tensors(lambda each: each[places], factor)
            self._kept[name].append((rows[wanted], own))

    def matrix(self) -> Tensor | None:
        """Their Gram matrix in float64, or None if the pass was not made, or if squaring may have lost terms."""
        model, size = self._task.model, len(self._rows)
        gram = torch.zeros(size, size, dtype=model.dtype, device=model.device)
        for name in list(self._kept):
            if parts := self._kept.pop(name):
                places = torch.from_numpy(np.searchsorted(self._rows, np.concatenate([rows for rows, _ in parts])))
                upper = gram.new_zeros(len(places), len(places))
                joining.stack([factor for _, factor in parts]).add_gram(upper)
                gram[places[:, None], places] += upper.triu() + upper.triu(1).T
        return widen(gram) if SAFE_SQUARES[0] < gram.trace() < SAFE_SQUARES[1] else None


def require_own_gradients(reason: str | None) -> None:
    if reason:
        raise Unmeasurable(f"{reason}, so an example has no gradient of its own")
