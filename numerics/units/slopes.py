"""The slope of a hidden unit: the derivative of its value by its pre-activation, as backpropagation takes it.

torch's recurrent kernels and autograd Functions hide their steps from the trace, so each has its own rule here.
"""

from collections.abc import Callable, Container, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge
from torch.nn import functional

from ..generators import seeded
from ..problem.rewrites import CELLS, LAYERS, Step
from ..problem.tensors import map_tensors, tensors
from ..quantities import FROZEN_SLOPE
from .operations import Operation


def slopes(unit: Operation, units: Container[Operation]) -> Tensor:
    """|∂h/∂z| for each entry of a unit that is not recurrent, and the largest where it has several z, as a gate has.

    `units` are the operations of all the hidden layers.
    """
    if not (unit.is_pointwise and unit.activated):
        return torch.ones_like(unit.value)
    pre_activations: list[Tensor] = []

    @cache
    def replayed(step: Operation) -> Tensor:
        if step is unit or (step.is_pointwise and step not in units and is_in_activation(step)):
            return step.replay(list(map(replayed, step.carriers)))
        value = step.value.detach()
        if value.is_floating_point():
            pre_activations.append(value.requires_grad_())
        return value

    with torch.enable_grad(), seeded(0):  # A step may be a dropout.
        total = replayed(unit).sum()
    largest = torch.zeros_like(unit.value)
    for part in torch.autograd.grad(total, pre_activations, materialize_grads=True) if total.requires_grad else ():
        slope = part.abs()
        for axis, size in enumerate(largest.shape):
            if slope.shape[axis] != size:  # `glu` takes both of its factors in one tensor.
                slope = slope.unflatten(axis, (-1, size)).amax(axis)
        largest = largest.maximum(slope)
    replayed.cache_clear()
    return largest


def is_in_activation(step: Operation) -> bool:
    """Whether a pointwise step is a part of the activation after it. A bias or a residual sum is not."""

    def source(each: Operation) -> Operation:
        return source(each.carriers[0]) if each.is_pointwise else each

    if step.kind == "nonlinear":
        return True
    if len(step.carriers) > 1:
        has_one_source = len(set(map(source, step.carriers))) == 1
        return has_one_source and all(each.is_pointwise for each in step.carriers if each.activated)
    return step.activated or not (step.weights or len(step.operands) > 1)


def linearised(tensor: Tensor, edges: list[Any]) -> Callable[[Sequence[Tensor]], Tensor] | None:
    """A replay with the tensor's value, and the slope by these edges of its backward pass, which may be a surrogate.

    None unless each entry of that slope comes from the same entry of the tensor.
    """
    inputs, ones = [GradientEdge(*edge) for edge in edges], torch.ones_like(tensor)
    every_other = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape) % 2 * ones
    try:
        whole, some = (torch.autograd.grad(tensor, inputs, each, retain_graph=True) for each in (ones, every_other))
    except RuntimeError:
        return None
    if not all(b.allclose(a * every_other, equal_nan=True) for a, b in zip(whole, some, strict=True)):
        return None
    value = tensor.detach().clone()
    return lambda values: sum(((z - z.detach()) * slope for z, slope in zip(values, whole, strict=True)), value)


def _split(args: Any) -> tuple[Any, Any]:
    """A recurrent kernel's tensors, among which a packed sequence has its batch sizes, and then its options."""
    count = 3 if isinstance(args[3], bool) else 4
    return args[:count], args[count:]


def layer_by_layer(run: Callable[..., Any], kernel: Any, args: Any) -> tuple[Tensor, ...]:
    """What a recurrent kernel gives, from a call of `run(function, *arguments)` for each of its layers."""
    (sequence, *sizes, initial, weights), (biased, layers, dropout, training, bidirectional, *layout) = _split(args)
    each, directions, finals = len(weights) // layers, 1 + bidirectional, []
    for layer in range(layers):
        rows = slice(layer * directions, (layer + 1) * directions)
        state = map_tensors(lambda part, rows=rows: run(Tensor.__getitem__, part, rows), initial)  # type: ignore[misc]
        own, options = weights[layer * each :][:each], (biased, 1, 0.0, training, bidirectional, *layout)
        sequence = run(functional.dropout, sequence, dropout, training and layer > 0)
        sequence, *final = run(kernel, sequence, *sizes, state, own, *options)
        finals.append(final)
    return sequence, *(run(torch.cat, parts) for parts in zip(*finals, strict=True))


def recurrent_slopes(unit: Operation) -> Tensor | None:
    """For each unit of a recurrent layer, the largest slope of its output by any gate, until none is frozen.

    None for an LSTM with a projection, whose outputs are not its cells.
    """
    args = map_tensors(Tensor.detach, unit.args)
    if unit.func in CELLS:
        return _scan(CELLS[unit.func], args[:1], tensors(args[1]), args[2:])
    (sequence, *sizes, initial, weights), (biased, _, _, _, bidirectional, *layout) = _split(args)
    each = 4 if biased else 2
    if len(weights) != each * (1 + bidirectional):
        return None
    steps = sequence.split(sizes[0].tolist()) if sizes else sequence.unbind(int(layout[0]))
    found = []
    for direction, ordered in enumerate([steps, steps[::-1]][: 1 + bidirectional]):
        state = [part[direction] for part in tensors(initial)]
        found.append(_scan(LAYERS[unit.func], ordered, state, weights[direction * each :][:each]))
    return torch.cat(found)


def _scan(step: Step, steps: Sequence[Tensor], state: list[Tensor], weights: Sequence[Tensor]) -> Tensor:
    largest = state[0].new_zeros(state[0].shape[-1])
    for inputs in steps:
        # In a packed sequence, only the first examples are still running.
        running = tuple(part[: len(inputs)] for part in state)
        gates = functional.linear(inputs, *weights[0::2]).requires_grad_()
        with torch.enable_grad():
            running = step(gates, functional.linear(running[0], *weights[1::2]), running)
            (slope,) = torch.autograd.grad(running[0].sum(), gates)
        largest = largest.maximum(slope.abs().reshape(-1, len(largest)).amax(0))
        if largest.min() >= FROZEN_SLOPE:
            break
        state = [torch.cat([new.detach(), old[len(new) :]]) for new, old in zip(running, state, strict=True)]
    return largest
