"""torch's recurrent kernels, one layer at a time, so that the lower layers of a stack can be seen too."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..tensors import map_tensors, tensors
from ..vmap_rules.recurrent import CELLS, LAYERS, State, Step
from .graph import Operation


def _first_option(args: Any) -> int:
    """A packed sequence's batch sizes come before the state, the weights and the options."""
    return next(index for index, each in enumerate(args) if isinstance(each, bool))


def layer_count(args: Any) -> int:
    return args[_first_option(args) + 1]


def layer_by_layer(run: Callable[..., Any], kernel: Any, args: Any) -> tuple[Tensor, ...]:
    """What the kernel gives, from calls of `run(function, *arguments)`."""
    at = _first_option(args)
    sequence, *sizes, initial, weights = args[:at]
    biased, layers, dropout, training, bidirectional, *layout = args[at:]
    each, directions, finals = len(weights) // layers, 1 + bidirectional, []
    for layer in range(layers):
        rows = slice(layer * directions, (layer + 1) * directions)
        state = map_tensors(lambda part, rows=rows: run(Tensor.__getitem__, part, rows), initial)  # type: ignore[misc]
        own, options = weights[layer * each : (layer + 1) * each], (biased, 1, 0.0, training, bidirectional, *layout)
        sequence = run(functional.dropout, sequence, dropout, training and layer > 0)
        sequence, *final = run(kernel, sequence, *sizes, state, own, *options)
        finals.append(final)
    return sequence, *(run(torch.cat, parts) for parts in zip(*finals, strict=True))


def largest_slopes(operation: Operation, enough: float) -> Tensor | None:
    """For each unit, the largest slope of its output by any of its gates, until all have reached `enough`.

    None for an LSTM with a projection, whose outputs are not its cells.
    """
    assert operation.call is not None
    kernel, args = operation.call.func, map_tensors(Tensor.detach, operation.call.args)
    if kernel in CELLS:
        inputs, initial, *weights = args
        return _scan(CELLS[kernel], [inputs], tuple(tensors(initial)), weights, enough)
    at = _first_option(args)
    sequence, *sizes, initial, weights = args[:at]
    biased, _, _, _, bidirectional, *layout = args[at:]
    each = 4 if biased else 2
    if len(weights) != each * (1 + bidirectional):
        return None
    steps = sequence.split(sizes[0].tolist()) if sizes else sequence.unbind(int(layout[0]))
    found = []
    for direction in range(1 + bidirectional):
        state, own = tuple(part[direction] for part in tensors(initial)), weights[direction * each :][:each]
        found.append(_scan(LAYERS[kernel], steps[::-1] if direction else steps, state, own, enough))
    return torch.cat(found)


def _scan(step: Step, steps: Any, state: State, weights: list[Tensor], enough: float) -> Tensor:
    largest = state[0].new_zeros(state[0].shape[-1])
    for inputs in steps:
        # In a packed sequence, only the first examples are still running.
        own = tuple(part[: len(inputs)] for part in state)
        gates = functional.linear(inputs, *weights[0::2]).requires_grad_()
        with torch.enable_grad():
            own = step(gates, functional.linear(own[0], *weights[1::2]), own)
            (slopes,) = torch.autograd.grad(own[0].sum(), gates)
        largest = torch.maximum(largest, slopes.abs().reshape(-1, len(largest)).amax(0))
        if largest.min() >= enough:
            break
        state = tuple(torch.cat([new.detach(), old[len(new) :]]) for new, old in zip(own, state, strict=True))
    return largest
