"""Stacks of multilayer perceptrons as numpy arrays: their shape, weights, passes and exact reductions.

This is what the engine computes with, and what the benchmarks train. It imports neither torch nor numba.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .activations import ACTIVATIONS, activation_derivative
from .quantities import Floats

LOSSES = ("mse", "logistic", "cross_entropy")
LANES = 8
"""The values in one of the engine's vectors, and so the number of narrow networks that it runs side by side."""
_NARROW_PARAMETERS = 2000

Array = NDArray[Any]
Layers = list[Array]
"""For each layer an array (networks, inputs + 1, outputs): the transposed weights, with the biases as a last row."""


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    """The number of inputs, each hidden layer's width, and the number of outputs."""
    activation: str
    loss: str
    bias_inputs: tuple[float, ...]
    """For each layer, the constant input that its last row multiplies: 1 for a usual bias, 0 for none."""

    @classmethod
    def with_biases(cls, sizes: tuple[int, ...], activation: str, loss: str) -> "Architecture":
        return cls(sizes, activation, loss, (1.0,) * (len(sizes) - 1))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(below + 1, above) for below, above in pairwise(self.sizes)]

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def is_narrow(self) -> bool:
        """Whether vectors are better filled with several networks than with the units of one."""
        return self.parameter_count <= _NARROW_PARAMETERS

    @property
    def learners_at_once(self) -> int:
        return LANES if self.is_narrow else 1

    @property
    def codes(self) -> tuple[int, int]:
        """The activation and the loss, as the kernels name them."""
        return list(ACTIVATIONS).index(self.activation), LOSSES.index(self.loss)

    def with_bias_input(self, values: Array, dtype: DTypeLike, depth: int = 0) -> Array:
        """What the layer at this depth multiplies: the values, and then its bias input."""
        inputs = np.empty((*values.shape[:-1], values.shape[-1] + 1), dtype)
        inputs[..., :-1], inputs[..., -1] = values, self.bias_inputs[depth]
        return inputs


Stack = tuple[Array, Architecture, Layers]
"""Some networks of one shape: their places among the given ones, that shape, and their layers."""


class ExampleTable(NamedTuple):
    inputs: NDArray[np.float32]
    targets: NDArray[np.float32]
    """One column for each output: the values for mse, ±1 for logistic, one-hot for cross-entropy."""

    @property
    def density(self) -> float:
        """About what share of the inputs is not zero."""
        sample = self.inputs[:256]
        return np.count_nonzero(sample) / max(sample.size, 1)

    def take(self, rows: Array) -> "ExampleTable":
        return ExampleTable(self.inputs[rows], self.targets[rows])


def random_layers(network: Architecture, init: str, randoms: Sequence[np.random.Generator]) -> Layers:
    """One network for each generator."""
    return [np.array([random_layer(shape, init, random) for random in randoms]) for shape in network.shapes]


def random_layer(shape: tuple[int, int], init: str, random: np.random.Generator) -> NDArray[np.float32]:
    """Uniform within √(6/inputs) with zero biases for "kaiming", and all within √(1/inputs) for "torch"."""
    bound = math.sqrt({"kaiming": 6, "torch": 1}[init] / (shape[0] - 1))
    layer = random.uniform(-bound, bound, shape).astype(np.float32)
    if init == "kaiming":
        layer[-1] = 0
    return layer


def state_views(layers: Layers) -> dict[str, Array]:
    """The networks' state dicts, stacked, under the names of an `nn.Sequential`. They are views of the layers."""
    states = {}
    for depth, layer in enumerate(layers):
        states[f"{2 * depth}.weight"], states[f"{2 * depth}.bias"] = layer[:, :-1].swapaxes(1, 2), layer[:, -1]
    return states


def as_layers(states: Mapping[str, Array], dtype: DTypeLike = np.float32) -> Layers:
    """The inverse of `state_views`, in new memory."""
    pairs = ((states[f"{index}.weight"], states[f"{index}.bias"]) for index in range(0, len(states), 2))
    return [np.hstack([weight.swapaxes(1, 2), bias[:, None]]).astype(dtype, order="C") for weight, bias in pairs]


def as_states(network: Architecture, vectors: Array) -> dict[str, Array]:
    """Stacked state dicts, as views of rows that are laid out as by `torch.nn.utils.parameters_to_vector`."""
    states = state_views([np.empty((len(vectors), *shape)) for shape in network.shapes])
    parts = np.hsplit(vectors, np.cumsum([each[0].size for each in states.values()]))
    return {name: part.reshape(each.shape) for (name, each), part in zip(states.items(), parts, strict=False)}


def example_losses(loss: str, outputs: Array, targets: Array) -> tuple[Floats, Floats]:
    """Each example's loss, and its gradient by the outputs, in float64."""
    outputs = np.ascontiguousarray(outputs, np.float64)
    if loss == "mse":
        errors = outputs - targets
        return np.square(errors).sum(axis=-1) / errors.shape[-1], errors * (2 / errors.shape[-1])
    if loss == "logistic":
        margins = outputs * targets
        gradients = -targets * activation_derivative("sigmoid", -margins) / margins.shape[-1]
        return np.logaddexp(0, -margins).mean(axis=-1), gradients
    if loss == "cross_entropy":
        # On a small batch, scipy's log_softmax spends longer on its checks than on this.
        shifted = outputs - outputs.max(axis=-1, keepdims=True)
        logarithms = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
        return -np.sum(targets * logarithms, axis=-1), np.exp(logarithms) - targets
    raise ValueError(f"the engine has no loss {loss!r}")


class Pass:
    """A forward pass of a stack of networks. Arrays are (networks, examples, units), in the weights' precision.

    `inputs` has what each layer multiplies, with the bias input in place. The first of them, which is given, may be
    one that all networks share. `drop_dead` leaves out the ReLUs that no example activates, which add nothing to any
    gradient. `first` is the first layer's pre-activations, if they are known.
    """

    def __init__(
        self,
        network: Architecture,
        layers: Layers,
        inputs: Array,
        targets: Array,
        drop_dead: bool = False,
        first: Array | None = None,
    ) -> None:
        self.activation, self.layers, self.inputs = network.activation, list(layers), [inputs]
        self.pre_activations: list[Array] = []
        """Of the hidden layers."""
        z = inputs @ layers[0] if first is None else first
        for depth in range(1, len(layers)):
            if drop_dead and self.activation == "relu":
                living = np.flatnonzero(are_living(z.max(axis=(0, 1))))
                z, self.layers[depth] = z.take(living, axis=2), layers[depth][:, np.append(living, -1)]
                self.layers[depth - 1] = self.layers[depth - 1][..., living]
            self.pre_activations.append(z)
            self.inputs.append(network.with_bias_input(activation_derivative(self.activation, z), z.dtype, depth))
            z = self.inputs[-1] @ self.layers[depth]
        self.losses, self.output_gradients = example_losses(network.loss, z, targets)

    def backward(self, output_gradients: Array) -> list[Array]:
        """The gradient by each layer's pre-activations, given that by the outputs."""
        deltas = [output_gradients.astype(self.inputs[0].dtype)]
        for layer, z in zip(self.layers[:0:-1], self.pre_activations[::-1], strict=True):
            deltas.insert(0, deltas[0] @ layer[:, :-1].swapaxes(1, 2) * activation_derivative(self.activation, z, 1))
        return deltas

    @cached_property
    def deltas(self) -> list[Array]:
        """The gradient of each example's loss by each layer's pre-activations."""
        return self.backward(self.output_gradients)

    def mean(self, rows: Array | slice, shares: Floats) -> tuple[Floats, Array]:
        """The loss on these rows, weighted by their shares, and its gradient as (networks, parameters)."""
        parts = [
            inputs[:, rows].swapaxes(1, 2) @ (deltas[:, rows] * shares[:, None].astype(deltas.dtype))
            for inputs, deltas in zip(self.inputs, self.deltas, strict=True)
        ]
        return weighted_sum(self.losses[:, rows], shares), flatten(parts)


def weighted_sum(values: Array, shares: Floats) -> Floats:
    """Along the last axis. A matrix product would round one network's sum according to how many there are."""
    return np.multiply(values, shares, order="C").sum(axis=-1)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def flatten(layers: Layers) -> Array:
    """(networks, parameters), layer after layer."""
    return np.hstack([layer.reshape(len(layer), -1) for layer in layers])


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


def are_living(peaks: Array) -> NDArray[np.bool_]:
    """The ReLUs whose largest pre-activation is positive or NaN, or else the first, as a layer cannot be empty."""
    living = ~(peaks <= 0)
    living[..., 0] |= ~living.any(axis=-1)
    return living


def in_stacks(
    network: Architecture, layers: Layers, size: int, examples: ExampleTable | None = None
) -> Iterator[Stack]:
    """The networks in stacks of one shape, of up to `size` each.

    A ReLU of the first layer that no example activates never gets a gradient. Given the `examples`, such units are
    left out. Otherwise the networks keep their order.
    """
    alike: Iterable[Stack] = [(np.arange(len(layers[0])), network, layers)]
    if examples and network.activation == "relu":
        inputs = network.with_bias_input(examples.inputs, layers[0].dtype)
        alike = without_dead_units(network, layers, are_living((inputs @ layers[0]).max(axis=1)))
    for members, shape, weights in alike:
        for first in range(0, len(members), size):
            yield members[first : first + size], shape, [layer[first : first + size] for layer in weights]


def without_dead_units(network: Architecture, layers: Layers, living: Array) -> Iterator[Stack]:
    """A stack for each number of ReLUs in the first layer that are `living`, which is (networks, units)."""
    widths = living.sum(axis=1)
    for width in np.unique(widths):
        members = np.flatnonzero(widths == width)
        first, second, *rest = (layer[members] for layer in layers)
        units = living[members].nonzero()[1].reshape(-1, width, 1)
        first = np.take_along_axis(first, units.swapaxes(1, 2), axis=2)
        second = np.hstack([np.take_along_axis(second, units, axis=1), second[:, -1:]])
        sizes = network.sizes[0], int(width), *network.sizes[2:]
        yield members, replace(network, sizes=sizes), [first, second, *rest]
