"""Kernels for narrow networks: eight networks side by side in the lanes, and four examples at a time in a quad.

`weights` holds a vector for each parameter, layer after layer. `values` holds a quad for each unit: the inputs, each
layer's bias input after its units, the outputs, and then the targets. `deltas` matches `values`. It holds each
unit's slope after the forward pass, and the loss's derivative by its pre-activation after the backward pass.
`stream` is (inputs + targets, examples, lanes), with three spare examples at its end.
"""

from typing import Any

from ..activations import RELU
from ..compiling import helper, inlined, kernel
from ..layout import LANES, QUAD
from ..simd.adam import adam_step
from ..simd.instructions import (
    absolute,
    at_least,
    clamp,
    flush_denormals,
    if_positive,
    nonzero_bits,
    restore_float_mode,
    sum_examples,
)
from ..simd.nonlinear import activate, apply_loss
from ..simd.summation import add_changes
from ..simd.vectors import lanes, quads, singles
from ..supervision import CONTRIBUTION, VALUE


@helper
def _forward(sizes: Any, activation: int, weights: Any, values: Any, deltas: Any, example: Any, stride: int) -> int:
    """Run the quad of examples that starts at `example`, and return where the outputs lie in `values`."""
    depth = len(sizes) - 1
    for i in range(sizes[0]):
        values[i] = quads(example + i * stride)[0]
    start = 0
    for layer in range(depth):
        below, fan_in, width = values + start, sizes[layer] + 1, sizes[layer + 1]
        start += fan_in
        rectify = activation == RELU and layer < depth - 1
        for unit in range(width):
            total = weights[unit] * below[0]
            for i in range(1, fan_in):
                total += weights[i * width + unit] * below[i]
            values[start + unit] = at_least(total, 0.0) if rectify else total
        if activation != RELU and layer < depth - 1:
            activate(activation, values + start, deltas + start, width)
        weights += fan_in * width
    for i in range(sizes[depth]):
        values[start + sizes[depth] + i] = quads(example + (sizes[0] + i) * stride)[0]
    return start


@inlined
def _backward(sizes: Any, activation: int, weights: Any, sums: Any, values: Any, deltas: Any) -> None:
    """Add the quad's gradient to `sums`. The pointers start at the output end."""
    for layer in range(len(sizes) - 2, -1, -1):
        above, fan_in, width = deltas, sizes[layer] + 1, sizes[layer + 1]
        values -= fan_in
        deltas -= fan_in
        weights -= fan_in * width
        sums -= fan_in * width
        for i in range(fan_in):
            value, row = values[i], i * width
            if layer == 0 or i == fan_in - 1:
                for unit in range(width):
                    sums[row + unit] += sum_examples(value * above[unit])
            elif activation == RELU and nonzero_bits(value) == 0:
                deltas[i] = 0.0
            else:
                total = weights[row] * above[0]
                sums[row] += sum_examples(value * above[0])
                for unit in range(1, width):
                    delta = above[unit]
                    total += weights[row + unit] * delta
                    sums[row + unit] += sum_examples(value * delta)
                deltas[i] = if_positive(value, total, 0.0) if activation == RELU else total * deltas[i]


@helper
def _record_units(sizes: Any, weights: Any, values: Any, record: Any, hidden_units: int) -> None:
    """Of the quad's first example."""
    for layer in range(1, len(sizes) - 1):
        weights += (sizes[layer - 1] + 1) * sizes[layer]
        values += sizes[layer - 1] + 1
        width = sizes[layer + 1]
        for unit in range(sizes[layer]):
            value, total = lanes(values + unit)[0], absolute(weights[unit * width])
            for i in range(1, width):
                total += absolute(weights[unit * width + i])
            record[VALUE * hidden_units + unit] = value
            record[CONTRIBUTION * hidden_units + unit] = absolute(value) * total / width
        record += sizes[layer]


@kernel
def descend(
    sizes: Any,
    codes: tuple[int, int],
    groups: Any,
    scratch: Any,
    stream: Any,
    shares: Any,
    batch_size: int,
    keep: float,
    carry: bool,
    gradients: Any,
    moments: Any,
    schedule: Any,
    outputs: Any,
    constraints: Any,
    record: Any,
) -> None:
    """Take a step on each batch of the stream with each group of eight networks, recording the outputs before it.

    `shares` multiplies the gradient of each example of a batch, and is 0 past the batch's end. `gradients` matches
    `groups`. With an empty `schedule` the step is SGD's, and `shares` carries its −lr. With `carry`, what rounding
    leaves out of such a step stays in `gradients`, and joins the next one. `constraints` holds each weight's pull,
    bound and target, with the pull scaled as `shares` is. It and `record` are empty unless a remedy needs them.
    """
    mode = flush_denormals()
    activation, loss = codes
    count, stride, width = groups.shape[1], stream.shape[1], sizes[len(sizes) - 1]
    values, deltas = quads(scratch), quads(scratch) + scratch.shape[1]
    pulls, bounds, targets = lanes(constraints), lanes(constraints) + count, lanes(constraints) + 2 * count
    for group in range(len(groups)):
        weights, gradient = lanes(groups) + group * count, lanes(gradients) + group * count
        for step in range((stride - QUAD + 1) // batch_size):
            for quad in range(len(shares)):
                example = step * batch_size + quad * QUAD
                end = _forward(sizes, activation, weights, values, deltas, lanes(stream) + example, stride)
                apply_loss(loss, values + end, values + (end + width), deltas + end, width, deltas, False)
                for i in range(width):
                    quads(lanes(outputs) + (i * stride + example))[0] = values[end + i]
                    deltas[end + i] *= quads(shares)[quad]
                _backward(sizes, activation, weights + count, gradient + count, values + end, deltas + end)
            for i in range(count if len(constraints) > 0 else 0):
                gradient[i] += pulls[i] * (weights[i] - targets[i])
            if len(schedule) > 0:
                adam_step(weights, gradient, moments, count, keep, schedule, step)
            elif carry:
                add_changes(weights, gradient, count)
            else:
                for i in range(count):
                    weights[i] = keep * weights[i] + gradient[i]
                    gradient[i] = 0.0
            for i in range(count if len(constraints) > 0 else 0):
                weights[i] = clamp(weights[i], bounds[i])
            if len(record) > 0:
                _record_units(sizes, weights, values, lanes(record[step]), record.shape[2])
    restore_float_mode(mode)


@kernel
def add_losses(
    sizes: Any, codes: tuple[int, int], groups: Any, scratch: Any, stream: Any, shares: Any, totals: Any
) -> None:
    """Add each example's loss times its share to the float64 total of each network."""
    mode = flush_denormals()
    activation, loss = codes
    count, stride, width = groups.shape[1], stream.shape[1], sizes[len(sizes) - 1]
    values, deltas = quads(scratch), quads(scratch) + scratch.shape[1]
    for group in range(len(groups)):
        weights = lanes(groups) + group * count
        for example in range(0, len(shares), QUAD):
            end = _forward(sizes, activation, weights, values, deltas, lanes(stream) + example, stride)
            apply_loss(loss, values + end, values + (end + width), deltas + end, width, deltas, True)
            for i in range(min(QUAD, len(shares) - example)):
                for lane in range(LANES):
                    totals[group, lane] += shares[example + i] * singles(deltas)[i * LANES + lane]
    restore_float_mode(mode)
