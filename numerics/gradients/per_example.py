"""Each example's own gradient, by the fastest route that the model allows, and the Gram matrix of those gradients."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import Progress, silent
from ..problem.data import Batch
from ..problem.problem import Problem, failure_reason, mapped_outputs
from ..problem.rewrites import Branches
from ..problem.tensors import Weights, all_finite, concatenated, form, map_tensors, widen
from ..routes import FORCED, Route, allows, forced, memory_limit
from ..seeds import Rows
from .factors import MOVE_WORK, Dense, Factor, gram_work
from .recorder import Recorder, pop_gradients

Scalars = Callable[[Any, Any], Tensor]
"""From a batch's outputs and labels, the vector of quantities to differentiate, each summed over the examples."""

MOST_ROWS = 16_384
"""Of a Gram matrix."""
MOST_WEIGHT_BYTES = 2**31
SWEEP_BYTES = 2**30
FORMING_BYTES = 2**28
"""For a chunk's factors of the gradients that are formed at once."""
CALL_WORK = 1e6
"""About how many multiplications take as long as calling one torch function through the recorder."""
_PERCEPTRON, _VMAP, _LOOP, _PLAIN = range(4)
"""The routes, fastest first. The last is a loop that records no layer, and so is plain autograd."""


class PerExample:
    """Gives each example to the model alone, which is the definition. The routes differ only in speed.

    A route that fails is dropped for the next, and so is one whose gradients of `scalars`, on two examples, do not add
    up to plain autograd's. That is autograd on a batch of the two if `batched`, and otherwise on each alone.
    """

    def __init__(self, problem: Problem, scalars: Scalars, *, batched: bool = True) -> None:
        self.problem, self.scalars, self._batched, traits = problem, scalars, batched, problem.traits
        self._level, self.route = _PERCEPTRON, Route("perceptron")
        self.sizes: dict[str, tuple[float, float]] = {}
        """After a `trial`, for each weight in use, the bytes of one example's inputs and of its output gradients."""
        obstacles = (
            (not traits.perceptron, _VMAP, "the model is not a plain perceptron"),
            (not (traits.batch_first or problem.objective.custom), _LOOP, "the outputs have no row for each example"),
            (traits.stateful, _LOOP, "running the model changes its buffers"),
            (traits.loss_reads_weights, _LOOP, "the loss reads the weights or takes a derivative"),
            (traits.model_differentiates or traits.loss_differentiates, _PLAIN, "the forward pass takes a derivative"),
            (not allows("perceptron"), _VMAP, FORCED),
            (not allows("vmap"), _LOOP, FORCED),
        )
        for applies, level, reason in obstacles:
            if applies and level > self._level:
                self._fall_to(level, reason)
        self._settle()

    def chunks(
        self, scalars: Scalars, rows: Rows, names: Sequence[str], *, most: float = math.inf
    ) -> Iterator[tuple[slice, list[Recorder]]]:
        """Record the scalars' gradients for the weights of these names, a chunk of the rows at a time.

        Each chunk comes with its place among the rows. It has at `most` so many.
        """
        problem, done = self.problem, 0
        memory = memory_limit(2 * problem.chunk_bytes())
        while left := len(rows) - done:
            # The second share of the activations is for a perceptron's factors, or for the copies that vmap makes.
            example_bytes = 2 * problem.traits.example_bytes + sum(map(sum, self.sizes.values()))
            size = forced().chunk_size or max(1, min(most, memory // example_bytes))
            part = slice(done, done + math.ceil(left / math.ceil(left / size)))
            try:
                recorders = self._record(scalars, rows[part], names)
            except Exception as error:  # The model's own code may raise anything, and the route reports it.
                if self._level == _PLAIN:
                    raise
                # The cause may be a random draw on a rare branch, which only the survey watches for.
                problem.survey()
                self._fall_to(self._level + 1, failure_reason(error))
                self._settle()
            else:
                yield part, recorders
                # Freeing this chunk before the next is made lets the allocator reuse its memory.
                recorders.clear()
                done = part.stop

    def trial(self) -> list[Recorder]:
        """Record the largest example and the smallest. The first of them gives the `sizes`."""
        recorders = self._record(self.scalars, self.problem.trial_rows[[-1, 0]], list(self.problem.model.weights))
        count = recorders[0].examples
        self.sizes = {
            name: (sum(use.input_bytes for use in uses) / count, sum(use.deltas[0].nbytes for use in uses) / count)
            for name, uses in recorders[0].uses.items()
        }
        return recorders

    def _fall_to(self, level: int, reason: str) -> None:
        # Between the two loops, the reason for looping at all is the one to keep.
        if self._level < _LOOP:
            self.route = Route("vmap" if level == _VMAP else "loop", reason)
        self._level = level

    def _settle(self) -> None:
        """Drop routes until one passes the check against autograd."""
        problem, rows = self.problem, self.problem.trial_rows[[-1, 0]]

        def fast() -> tuple[Weights, float]:
            recorders, sums, squares = self.trial(), {}, 0.0
            for name, weight in problem.model.weights.items():
                if factor := pop_gradients(recorders, name):
                    sums[name] = weight.new_zeros(1, weight.numel())
                    squares += float(factor.add_moments(sums[name], weight.new_ones(1, 2)).sum())
            return sums, squares

        def plain() -> Tensor:
            batches = [problem.take(rows)] if self._batched else problem.singles(rows)
            return torch.cat([self.scalars(problem.outputs(inputs), labels) for inputs, labels in batches]).sum()

        # The trace has shown that a perceptron keeps its examples apart.
        while self._level != _PERCEPTRON and (reason := problem.check_route(fast, plain)):
            if self._level == _PLAIN:
                # This route is autograd itself, so the model or the loss is at fault. If they raise, that is the error.
                self.trial()
                if not problem.indivisible:
                    problem.learn(model_coupling="a batch's gradient is not the sum of its examples' gradients")
                return
            self._fall_to(self._level + 1, reason)

    def _record(self, scalars: Scalars, rows: Rows, names: Sequence[str]) -> list[Recorder]:
        problem, model = self.problem, self.problem.model
        weights = {name: model.weights[name] for name in names}

        def unmapped(batch: Batch, examples: int) -> Recorder:
            recorder = Recorder(weights, examples, mapped=False)
            mode = nullcontext() if self._level == _PLAIN else recorder.watching(weights)
            return recorder.backward(scalars(problem.outputs(batch.inputs, under=mode), batch.labels), weights)

        def mapped(rows: Rows, batch: Batch) -> list[Recorder]:
            recorder, count = Recorder(weights, len(rows), mapped=True), len(rows)
            # Expanding copies nothing, and a gradient with respect to the result is one for each example.
            own = {name: each.detach().expand(count, *each.shape).requires_grad_() for name, each in weights.items()}
            try:
                if problem.traits.batch_first:
                    values = scalars(mapped_outputs(problem, own, batch, count, recorder.watching), batch.labels)
                else:
                    values = mapped_outputs(problem, own, batch, count, recorder.watching, scalars).sum(0)
                    if not all_finite(values):
                        raise NotImplementedError("the loss of an example without labels cannot be mapped")
                return [recorder.backward(values, own)]
            except Branches as branches:
                parts = np.split(rows, *branches.args)
            return [each for part in parts for each in self._record(scalars, part, names)]

        with model.using({name: each.detach() for name, each in model.weights.items() if name not in weights}):
            if self._level == _PERCEPTRON:
                return [unmapped(problem.take(rows), len(rows))]
            if self._level > _VMAP:
                return [unmapped(single, 1) for single in problem.singles(rows)]
            if problem.examples.stacked:
                return mapped(rows, problem.take(rows))
            recorders = []
            # Examples that were collated alone, and came out in one form, are mapped together.
            for shared, (*singles,) in groupby(problem.singles(rows), form):
                if shared is None:
                    raise NotImplementedError("only tensors can be mapped")
                recorders += mapped(rows[: len(singles)], concatenated(singles))
                rows = rows[len(singles) :]
            return recorders


def is_safe(squares: Tensor, dtype: torch.dtype) -> bool:
    """Whether a sum of squares that were taken in this precision can have lost no term to underflow or overflow."""
    return dtype == torch.float64 or 1e-20 < float(squares) < 1e30


def widened(factor: Factor) -> Factor:
    """The same gradients in float64."""
    return map_tensors(lambda each: widen(each) if each.is_floating_point() else widen(each).long(), factor)


class Gram:
    """The matrix ⟨g_ic, g_jd⟩ of the gradients of `count` scalars for each example, and what it costs.

    It is a sum over the weights, which are taken in several sweeps over the examples if their factors do not all fit.
    """

    def __init__(self, examples: PerExample, scalars: Scalars, count: int = 1) -> None:
        self.examples, self._scalars, self.count = examples, scalars, count
        self._weights = examples.problem.model.weights
        if not examples.sizes:
            examples.trial()
        self._bytes = {name: inputs + count * deltas for name, (inputs, deltas) in examples.sizes.items()}
        self._formed = {
            name: size for name, stored in self._bytes.items() if (size := count * self._weights[name].nbytes) <= stored
        }
        """The sizes of the gradients that take no more memory than their factors, as a first convolution's do."""
        self.most_examples = min(MOST_ROWS // count, int(MOST_WEIGHT_BYTES / max(self._bytes.values(), default=1)))

    def require_fit(self, examples: int) -> None:
        if examples > self.most_examples:
            raise ValueError(
                f"a kernel of {examples:,} examples × {self.count:,} outputs does not fit for this model: "
                f"ask for kernel_examples of at most {self.most_examples:,}"
            )

    def work(self, examples: int, forward_work: float, free_bytes: int = 0) -> float:
        """About how many multiplications `matrix` takes, given those of one example's forward pass.

        The passes through the model are not counted if the examples' factors take at most `free_bytes`.
        """
        problem, route, work, numbers = self.examples.problem, self.examples.route, 0.0, 0.0
        for name, (inputs, deltas) in self.examples.sizes.items():
            weight = self._weights[name]
            outputs = deltas / weight.element_size()
            positions = max(1, outputs // len(weight)) if inputs else 1
            q = outputs / positions
            p = weight.numel() / q
            work += min(gram_work(examples, positions, self.count, p, q))
            numbers += examples * positions * (p + q)
        if numbers * problem.model.dtype.itemsize > free_bytes:
            batches = examples if route.name == "loop" and route.reason != FORCED else 1
            one_pass = examples * forward_work + batches * problem.traits.operations * CALL_WORK
            # A sweep's backward passes stop at its lowest weight.
            sweeps = len(self._sweeps(examples, SWEEP_BYTES))
            work += one_pass * (sweeps + self.count * (sweeps + 1) / 2)
        return work + MOVE_WORK * numbers

    def matrix(self, rows: Rows, progress: Progress = silent, label: str = "", *, wide: bool = False) -> Tensor:
        """In float64, with the scalars of each example side by side. Products are taken in float64 too if `wide`."""
        self.require_fit(len(rows))
        problem, size = self.examples.problem, len(rows) * self.count
        gram = torch.zeros(size, size, dtype=problem.model.dtype, device=problem.model.device)
        gram, sweeps = widen(gram) if wide else gram, self._sweeps(len(rows), memory_limit(SWEEP_BYTES))
        for done, names in enumerate(sweeps, 1):
            for factor in self._sweep(rows, names):
                (widened(factor) if wide else factor).add_gram(gram)
                del factor
            progress(label, done, len(sweeps))
        if not is_safe(gram.trace(), gram.dtype):
            return self.matrix(rows, progress, label, wide=True)
        problem.require_finite("a gradient", float(gram.trace()))
        return widen(gram.triu_() + gram.triu(1).T)

    def _sweep(self, rows: Rows, names: list[str]) -> Iterator[Factor]:
        """The gradients of these weights, from one pass over the examples. Each is freed before the next is made."""
        kept: list[Recorder] = []
        yield self._record(rows, names, kept)
        yield from filter(None, map(partial(pop_gradients, kept), names))

    def _record(self, rows: Rows, names: list[str], kept: list[Recorder]) -> Dense:
        """The gradients that are formed at once, side by side. The recorders, which hold the rest, are `kept`."""
        sizes = {name: self._weights[name].numel() for name in names if name in self._formed}
        # Made beforehand, since what outlives a chunk keeps the allocator from reusing the memory around it.
        formed = self._weights[names[0]].new_zeros(len(rows), self.count, sum(sizes.values()))
        most = memory_limit(FORMING_BYTES) // max(1, sum(map(self._bytes.__getitem__, sizes)))
        # Each sweep must see the same augmentations.
        with self.examples.problem.model.seeded(0):
            for part, recorders in self.examples.chunks(self._scalars, rows, names, most=most):
                for name, columns in zip(sizes, formed[part].split(list(sizes.values()), 2), strict=True):
                    if factor := pop_gradients(recorders, name):
                        columns.copy_(factor.dense())
                kept += recorders
        return Dense(formed)

    def _sweeps(self, examples: int, memory: int) -> list[list[str]]:
        """The weights, in runs whose gradients fit in so many bytes."""
        sweeps: list[list[str]] = []
        held = math.inf
        for name in self._weights:
            stored = self._bytes.get(name, 0)
            # Even one example's factors may be many, before they are formed.
            needed = max(examples * self._formed.get(name, stored), stored)
            if (held := held + needed) > memory:
                sweeps.append([])
                held = needed
            sweeps[-1].append(name)
        return sweeps
