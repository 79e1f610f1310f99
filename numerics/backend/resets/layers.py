"""The weights of the kinds of layer whose units can be reset, and of normalisations."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ..tracing.graph import Operation
from .entries import Unsafe

_BY_CHANNEL = ("batch_norm", "instance_norm")
NORMS = (*_BY_CHANNEL, "group_norm", "layer_norm", "rms_norm")


class Product(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    makes: int
    reads: int
    """The weight's axes for the units that it makes, and for those that it reads."""
    data_axis: int
    groups: int = 1

    @property
    def fan_in(self) -> int:
        return self.weight.numel() // self.weight.shape[self.makes]

    def on_axis(self, axis: int, owners: Tensor) -> Tensor:
        return owners.reshape([-1 if each == axis else 1 for each in range(self.weight.ndim)])


def product(operation: Operation) -> Product:
    call, name = operation.call, operation.function
    fixed = [tensor for tensor, _ in call.fixed] if call else []
    matrices, bias = [each for each in fixed if each.ndim > 1], next((each for each in fixed if each.ndim == 1), None)
    if call is not None and len(call.data) == len(matrices) == 1:
        weight, axis = matrices[0], 1 - matrices[0].ndim
        if name == "linear":
            return Product(weight, bias, 0, 1, -1)
        if name in ("matmul", "mm", "addmm") and weight.ndim == 2 and weight is call.args[-1]:
            return Product(weight, bias, 1, 0, -1)
        if name in ("conv1d", "conv2d", "conv3d"):
            return Product(weight, bias, 0, 1, axis, call.data[0][0].shape[axis] // weight.shape[1])
        if name.startswith("conv_transpose") and weight.shape[1] == operation.units:
            return Product(weight, bias, 1, 0, axis)
    raise Unsafe(f"the weights of {name} in {operation.module or 'the model'} cannot be divided among them")


def peaks(operation: Operation) -> Callable[[Tensor, Tensor], Tensor]:
    """See `Revival`. The weights are laid out as the parameter is, which the operation may have transposed."""
    layer, call = product(operation), operation.call
    assert call is not None
    convolution, settings, axis = call.func if layer.weight.ndim > 2 else None, call.args[3:], layer.data_axis
    options = {name: value for name, value in call.kwargs.items() if not isinstance(value, Tensor)}
    by_row = layer.weight.stride(layer.makes) > layer.weight.stride(layer.reads) or (
        layer.fan_in == 1 and not layer.makes
    )

    def largest(inputs: Tensor, weight: Tensor) -> Tensor:
        inputs = inputs.to(weight)
        if convolution is None:
            values = inputs @ (weight.T if by_row else weight)
        else:
            values = convolution(inputs, weight, None, *settings, **options)
        values = values.movedim(axis, 0).reshape(values.shape[axis], -1)
        return values.amax(1) if values.shape[1] > 1 else values[:, 0].abs() + math.inf

    return largest


class Norm(NamedTuple):
    gain: Tensor | None
    offset: Tensor | None
    running: list[Tensor]
    """Its running mean and variance, if it keeps them."""
    axes: tuple[int, ...]
    """Those of its value along which the gain lies."""
    by_channel: bool
    """Whether each channel is normalised by itself."""


def norm(operation: Operation) -> Norm:
    call = operation.call
    assert call is not None
    gain, offset = call.kwargs.get("weight"), call.kwargs.get("bias")
    fixed = [tensor for tensor, _ in call.fixed if tensor is not gain and tensor is not offset]
    if len(call.data) > 1 or len(operation.weights) != (gain is not None) + (offset is not None):
        raise Unsafe(f"the gain of {operation.function} in {operation.module or 'the model'} is no plain parameter")
    trailing = operation.function in ("layer_norm", "rms_norm")
    axes = tuple(range(-(1 if gain is None else gain.ndim), 0)) if trailing else (1 - operation.value.ndim,)
    return Norm(gain, offset, fixed, axes, operation.function in _BY_CHANNEL)


def kaiming_bound(fan_in: int) -> float:
    return math.sqrt(6 / fan_in)
