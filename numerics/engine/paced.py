"""Short learning on mini-batches, with a step size that changes from step to step."""

import numpy as np
from numpy.typing import NDArray

from ..quantities import Floats
from .in_numpy.passes import backward, example_losses, forward, with_bias_input
from .layout import LANES, Singles, aligned_zeros, round_up
from .narrow.groups import narrow_paced_losses
from .network import Architecture, ExampleTable, Layers, OptimizerSettings, Pacing
from .online import folded_for
from .reductions import keep_first_units, living_units
from .simd.adam import adam_step_on_arrays


def paced_losses(
    network: Architecture,
    layers: Layers,
    examples: ExampleTable,
    batches: NDArray[np.int64],
    optimizer: OptimizerSettings,
    pacing: Pacing,
) -> tuple[Floats, Floats]:
    """Each network's mean online loss over `batches`, (steps, batch size), and its loss on all of them afterwards."""
    if network.is_narrow:
        return narrow_paced_losses(*folded_for(optimizer, network, layers, examples), batches, optimizer, pacing)
    inputs, targets = (part[batches.ravel()] for part in examples)
    inputs = with_bias_input(inputs, network.bias_inputs[0])
    used = np.flatnonzero(inputs.any(axis=0))  # An input that is always zero moves no weight.
    table, losses = ExampleTable(inputs.take(used, axis=1), targets), []
    for first, *rest in zip(*layers, strict=True):
        alone = [first[None, used], *(layer[None] for layer in rest)]
        if network.activation == "relu":
            _, alone = keep_first_units(network, alone, living_units((table.inputs @ alone[0][0]).max(axis=0))[None])
        losses.append(_learn(network, alone, table, optimizer, pacing))
    online, final = np.transpose(losses)
    return online, final


def _learn(
    network: Architecture, start: Layers, table: ExampleTable, optimizer: OptimizerSettings, pacing: Pacing
) -> tuple[float, float]:
    """One wide network, through matrix products, on the table's rows in order."""
    ends = np.cumsum([layer.size for layer in start])

    def as_layers(flat: Singles) -> Layers:
        return [flat[end - layer.size : end].reshape(layer.shape) for layer, end in zip(start, ends, strict=True)]

    memory = aligned_zeros(4, round_up(int(ends[-1]), LANES))
    weights, gradient, moments = memory[0], memory[1], memory[2:]
    weights[: ends[-1]] = np.concatenate(start, axis=None)
    layers, parts, steps = as_layers(weights), as_layers(gradient), len(pacing.factors)
    schedule, online = optimizer.schedule(0, steps, pacing), 0.0
    for step, (inputs, targets) in enumerate(zip(*(np.split(part, steps) for part in table), strict=True)):
        passed = forward(network, layers, inputs[None], drop_dead=False)
        losses, slopes = example_losses(network.loss, passed.outputs, targets)
        online += losses.sum()
        deltas = backward(network, passed, (slopes / len(inputs)).astype(np.float32))
        for below, above, part in zip(passed.inputs, deltas, parts, strict=True):
            np.matmul(below[0].T, above[0], out=part[0])
        if optimizer.adam:
            adam_step_on_arrays(weights, gradient, moments, 1.0, schedule, step)
        else:
            weights -= np.float32(optimizer.lr * pacing.factors[step]) * gradient
    outputs = forward(network, layers, table.inputs[None], drop_dead=False).outputs
    return online / len(table.inputs), example_losses(network.loss, outputs, table.targets)[0].mean()
