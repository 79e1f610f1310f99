"""Smaller networks that SGD moves exactly as it moves the given ones, on one set of examples."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .network import Architecture, ExampleTable, Layers


def fold_constant_inputs(
    network: Architecture, layers: Layers, examples: ExampleTable, *, adam: bool = False
) -> tuple[Architecture, Layers, ExampleTable]:
    """Merge the inputs that never change, and the bias input, into one bias input of the same length.

    This rotates the first layer, so losses, SGD, gradient norms and non-zero spectra are all unchanged.
    Adam moves all of a unit's constant weights equally far, so for `adam` the length is the sum of the inputs' sizes.
    Its steps are then unchanged, except where a gradient is as small as its ε.
    """
    varies = (examples.inputs != examples.inputs[0]).any(axis=0)
    constants = np.append(examples.inputs[0, ~varies], network.bias_inputs[0]).astype(np.float64)
    length = float(np.abs(constants).sum()) if adam else math.hypot(*constants)
    kept = np.append(varies, False)
    bias = (constants / (length or 1)) @ layers[0][:, ~kept]
    first = np.concatenate([layers[0][:, kept], bias[:, None]], axis=1, dtype=layers[0].dtype)
    folded = replace(
        network, sizes=(int(varies.sum()), *network.sizes[1:]), bias_inputs=(length, *network.bias_inputs[1:])
    )
    return folded, [first, *layers[1:]], ExampleTable(examples.inputs.compress(varies, axis=1), examples.targets)


def are_living(peaks: NDArray[np.floating]) -> NDArray[np.bool_]:
    """The ReLUs whose largest pre-activation is positive or NaN, or else the first, as a layer cannot be empty."""
    living = ~(peaks <= 0)
    living[..., 0] |= ~living.any(axis=-1)
    return living


def living_units(peaks: NDArray[np.floating]) -> NDArray[np.intp]:
    return np.flatnonzero(are_living(peaks))


def reorder_first_units(layers: Layers, units: NDArray[np.intp]) -> Layers:
    """Make `units`, of shape (networks, new width), each network's first hidden layer."""
    rows = np.column_stack([units, np.full(len(units), -1)])
    first = np.take_along_axis(layers[0], units[:, None, :], axis=2)
    return [first, np.take_along_axis(layers[1], rows[:, :, None], axis=1), *layers[2:]]


def keep_first_units(network: Architecture, layers: Layers, units: NDArray[np.intp]) -> tuple[Architecture, Layers]:
    """A ReLU of the first layer that no example activates gets no gradient, ever, so it can be left out."""
    sizes = (network.sizes[0], units.shape[1], *network.sizes[2:])
    return replace(network, sizes=sizes), reorder_first_units(layers, units)


def keep_output_biases(network: Architecture, layers: Layers) -> tuple[Architecture, Layers]:
    """If no example activates any ReLU of the last hidden layer, only the outputs' biases ever get a gradient."""
    least = replace(network, sizes=(network.sizes[0], *[1] * (len(layers) - 1), network.sizes[-1]))
    kept = [np.zeros((len(layers[0]), *shape), layers[0].dtype) for shape in least.shapes]
    kept[-1][:, -1] = layers[-1][:, -1]
    return least, kept
