"""Recording each layer's inputs and output gradients, which are the factors of its weight's gradients.

A recorded layer computes with a detached weight. Whatever else the model does with that weight, such as tying it or
normalising it, still reaches the weight through autograd, so the two together are the whole gradient.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.nn import functional

from ..problem.problem import Mode
from ..problem.rewrites import MAPPED, Rewrites, embedding, on_whole_batch
from ..problem.tensors import Weights, map_tensors
from .factors import Dense, Factor, Lookup, Outer, Transposed, stacked, summed


class Use(NamedTuple):
    """One use of a weight by a batch of examples."""

    factor: Callable[[Tensor], Factor]
    """Makes the gradients from the deltas, as (b, t, c, q). Only then are a convolution's large patches cut."""
    input_bytes: int
    deltas: Sequence[Tensor]
    """For each scalar, its gradient at the layer's outputs, as (rows, q, axes of an image)."""


class Recorder:
    """The pass of a batch of examples through the model, either under vmap or as they are."""

    def __init__(self, weights: Weights, examples: int, *, mapped: bool) -> None:
        self.examples, self._mapped = examples, mapped
        # These copies require a gradient only so that a layer's outputs have a place in the graph.
        self._detached = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        self._seen: list[tuple[str, Any, Callable[[Tensor], Factor], int]] = []
        self.uses: dict[str, list[Use]] = {}

    def watching(self, weights: Weights) -> Mode:
        """The mode under which layers record, if the model uses these tensors for its weights."""
        self._names = {id(weight): name for name, weight in weights.items()}
        rules: dict[Any, Any] = {
            functional.linear: self._linear,
            functional.embedding: partial(embedding, self._look_up),
            torch.addmm: self._addmm,
            torch.autograd.grad: _refuse_derivative,
        }
        for convolve in functional.conv1d, functional.conv2d, functional.conv3d:
            rules[convolve] = partial(self._convolution, convolve)
        return Rewrites(rules, MAPPED) if self._mapped else Rewrites(rules)

    def backward(self, values: Tensor, weights: Weights) -> "Recorder":
        """Differentiate each value. The part of a gradient that reaches a weight itself is one more use of it."""
        seen = self._seen + [(name, weight, _over_positions, 0) for name, weight in weights.items()]
        self._seen, self.values = [], values.detach()
        targets = [each[1] for each in seen]
        found = [
            torch.autograd.grad(value, targets, allow_unused=True, retain_graph=number < len(values))
            for number, value in enumerate(values if values.requires_grad else (), 1)
        ]
        for (name, target, factor, input_bytes), *deltas in zip(seen, *found, strict=False):
            if deltas and deltas[0] is not None:
                if isinstance(target, Tensor):
                    deltas = [each.to_dense().reshape(self.examples, self._detached[name].numel()) for each in deltas]
                self.uses.setdefault(name, []).append(Use(factor, input_bytes, deltas))
        return self

    def pop(self, name: str) -> Factor | None:
        """The gradients of a weight, which the recorder then forgets. None if no example reached the weight."""
        uses = [use.factor(self._by_position(use.deltas)) for use in self.uses.pop(name, ())]
        return summed(uses) if uses else None

    def _by_position(self, deltas: Sequence[Tensor]) -> Tensor:
        joined = torch.stack(list(deltas), 1) if len(deltas) > 1 else deltas[0][:, None]
        c, q, *image = joined.shape[1:]
        return joined.reshape(self.examples, -1, c, q, math.prod(image)).movedim(-1, 2).flatten(1, 2)

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if weight.ndim != 2:
            return None
        return self._record(functional.linear, input, 1, weight, bias, Outer)

    def _addmm(self, input: Tensor, mat1: Tensor, mat2: Tensor, **options: Any) -> Tensor | None:
        if options or id(input) not in self._names:
            return None
        return self._record(lambda x, weight, bias: torch.addmm(bias, x, weight), mat1, 1, mat2, input, Transposed)

    def _convolution(
        self,
        convolve: Callable[..., Tensor],
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        if groups > 1:
            return None

        def factor(images: Tensor, deltas: Tensor) -> Outer:
            cut = _patches(images.flatten(0, 1), weight.shape[2:], stride, padding, dilation)
            return Outer(cut.reshape(*deltas.shape[:2], -1), deltas)

        layer = partial(convolve, stride=stride, padding=padding, dilation=dilation)
        return self._record(layer, input, weight.ndim - 1, weight, bias, factor)

    def _look_up(self, input: Tensor, weight: Tensor) -> Tensor | None:
        return self._record(functional.embedding, input, 0, weight, None, partial(Lookup, table_rows=len(weight)))

    def _record(
        self,
        layer: Callable[..., Tensor],
        inputs: Tensor,
        axes: int,
        weight: Tensor,
        bias: Tensor | None,
        factor: Callable[[Tensor, Tensor], Factor],
    ) -> Tensor | None:
        """Run a layer that reads the last `axes` axes of its inputs. The others count examples, then positions."""
        names = self._names
        # Outside vmap, autograd would sum over the examples the gradient of a bias that trains alone.
        is_watched = id(weight) in names or (id(bias) in names and not self._mapped)
        if not (is_watched and getattr(bias, "ndim", 1) == 1 and inputs.numel() and torch.is_grad_enabled()):
            return None
        parameters = [self._detached.get(names.get(id(each), ""), each) for each in (weight, bias)]

        def run(inputs: Tensor, _: Tensor) -> Tensor:
            leading = inputs.shape[: inputs.ndim - axes]
            rows = inputs.reshape(-1, *inputs.shape[len(leading) :])
            outputs = layer(rows, *parameters)
            edge, kept = get_gradient_edge(outputs), rows.detach().unflatten(0, (self.examples, -1))
            if id(weight) in names:
                self._seen.append((names[id(weight)], edge, partial(factor, kept), kept.nbytes))
            if id(bias) in names:
                self._seen.append((names[id(bias)], edge, _over_positions, 0))
            return outputs.view(*leading, *outputs.shape[1:])

        # Under vmap the examples' axis is the mapped one, so it is known whatever the model does with its own axes.
        return on_whole_batch(run, inputs, weight) if self._mapped else run(inputs, weight)


def pop_gradients(recorders: Sequence[Recorder], name: str) -> Factor | None:
    """The gradients of a weight for all the recorders' examples, with zeros for those that did not reach it."""
    parts = [each.pop(name) for each in recorders]
    if not (some := next(filter(None, parts), None)):
        return None

    def zeros(examples: int) -> Factor:
        return map_tensors(lambda each: each.new_zeros(examples, *each.shape[1:]), some)

    return stacked([part or zeros(each.examples) for part, each in zip(parts, recorders, strict=True)])


def _refuse_derivative(*args: Any, **kwargs: Any) -> None:
    raise NotImplementedError("a derivative that the model takes would use the detached weights")


def _over_positions(deltas: Tensor) -> Dense:
    return Dense(deltas.sum(1) if deltas.shape[1] > 1 else deltas[:, 0])


def _patches(images: Tensor, kernel: Sequence[int], stride: Any, padding: Any, dilation: Any) -> Tensor:
    """What a convolution multiplies its weight with, as (images, positions, channels × kernel)."""
    axes: list[tuple[int, int, int]] = []
    sides: list[int] = []
    for size, step, margin, gap in np.broadcast(kernel, stride, padding, dilation):
        span = gap * (size - 1) + 1
        sides[:0] = {"same": ((span - 1) // 2, span // 2), "valid": (0, 0)}.get(margin, (margin, margin))
        axes.append((span, step, gap))
    windows = functional.pad(images, sides)
    for axis, (span, step, gap) in enumerate(axes, 2):
        # With the positions last, copying runs along the rows of the image, which is fastest.
        windows = windows.unfold(axis, span, step)[..., ::gap].transpose(axis, -1)
    return windows.flatten(1, len(axes) + 1).flatten(2).mT
