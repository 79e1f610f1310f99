"""Forward and backward passes in numpy, for stacks of networks, keeping what the diagnostics need."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..activations import ACTIVATIONS
from ..network import Architecture, Layers
from ..reductions import living_units
from . import elementary

Array = NDArray[Any]


class Forward(NamedTuple):
    """Arrays are (networks, examples, units), in the precision of the weights."""

    inputs: list[Array]
    """What each layer multiplies: the layer beneath, then the bias input. All networks share the first."""
    pre_activations: list[Array]
    layers: Layers

    @property
    def outputs(self) -> Array:
        return self.pre_activations[-1]

    @property
    def hidden(self) -> list[Array]:
        return [inputs[..., :-1] for inputs in self.inputs[1:]]


def activation_derivative(name: str, z: Array, order: int) -> Array:
    """The activation (order 0), its slope (1) or its curvature (2)."""
    function = ACTIVATIONS[name]
    return (function.value, function.slope, function.curvature)[order](elementary, z)


def with_bias_input(values: Array, bias_input: float) -> Array:
    return np.concatenate([values, np.full((*values.shape[:-1], 1), bias_input, values.dtype)], axis=-1)


def forward(
    network: Architecture, layers: Layers, inputs: Array, *, drop_dead: bool = True, first: Array | None = None
) -> Forward:
    """`inputs` is (1, examples, inputs + 1), with the bias input in place.

    `drop_dead` leaves out a wide network's ReLUs that no example activates, as they add nothing to any gradient.
    `first` is the first layer's pre-activations, if they are known.
    """
    result = Forward([inputs], [inputs @ layers[0] if first is None else first], [layers[0]])
    for layer, bias_input in zip(layers[1:], network.bias_inputs[1:], strict=True):
        if drop_dead and network.activation == "relu" and not network.is_narrow:
            living = living_units(result.outputs.max(axis=(0, 1)))
            result.pre_activations[-1] = np.take(result.outputs, living, axis=2)
            result.layers[-1], layer = result.layers[-1][..., living], layer[:, np.append(living, -1)]
        result.inputs.append(with_bias_input(activation_derivative(network.activation, result.outputs, 0), bias_input))
        result.pre_activations.append(result.inputs[-1] @ layer)
        result.layers.append(layer)
    return result


def backward(network: Architecture, passed: Forward, output_deltas: Array) -> list[Array]:
    """The derivative by each layer's pre-activations, given that by the outputs."""
    deltas = [output_deltas]
    for layer, z in zip(passed.layers[:0:-1], passed.pre_activations[-2::-1], strict=True):
        deltas.insert(0, deltas[0] @ layer[:, :-1].swapaxes(1, 2) * activation_derivative(network.activation, z, 1))
    return deltas


def example_losses(loss: str, outputs: Array, targets: Array) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each example's loss, and its derivative by the outputs, in float64."""
    outputs = outputs.astype(np.float64, copy=False)
    if loss == "mse":
        errors = outputs - targets
        return np.mean(errors**2, axis=-1), errors * (2 / errors.shape[-1])
    if loss == "logistic":
        margins = outputs * targets
        return -special.log_expit(margins).mean(axis=-1), -targets * special.expit(-margins) / margins.shape[-1]
    if loss == "cross_entropy":
        # On a small batch, scipy's log_softmax spends longer on its checks than on this.
        shifted = outputs - outputs.max(axis=-1, keepdims=True)
        logarithms = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
        return -np.sum(targets * logarithms, axis=-1), np.exp(logarithms) - targets
    raise ValueError(f"the engine has no loss {loss!r}")
