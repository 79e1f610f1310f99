"""Running convolutions with their channels last, where on a CPU they and above all their pooling are much faster."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from numerics.measure.mapping import is_mapped, on_whole_batch

_MAY_COPY = {"view", "reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_READS_LAYOUT = {"as_strided", "as_strided_", "stride", "is_contiguous", "data_ptr", "untyped_storage", "resize_"}


class ChannelsLast(TorchFunctionMode):
    most_filters = 1.0
    """Past this many times the size of the images, laying the filters out anew costs more than it saves."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view and not isinstance(args[-1], torch.dtype) and not kwargs:
            return args[0].reshape(*args[1:])
        if func is functional.conv2d:
            return _convolution(self.most_filters, *args, **(kwargs or {}))
        if func is functional.max_pool2d and args and args[0].ndim == 4:
            return _pooling(lambda images: func(images, *args[1:], **(kwargs or {})), args[0])
        if func in (functional.group_norm, torch.group_norm) and args:
            # With the channels last it is less accurate, and cannot be mapped.
            return func(args[0].contiguous(), *args[1:], **(kwargs or {}))
        return func(*args, **(kwargs or {}))


class LayoutTrial(ChannelsLast):
    """Notices a model that counts on the usual layout, even where its values on these examples do not show it."""

    most_filters = math.inf

    def __init__(self) -> None:
        super().__init__()
        self._reads_layout = False
        self._parted: list[tuple[Tensor, int]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = super().__torch_function__(func, types, args, kwargs), getattr(func, "__name__", "")
        self._reads_layout |= name in _READS_LAYOUT
        if name in _MAY_COPY and args and result.data_ptr() != args[0].data_ptr():
            self._parted += [(each, each._version) for each in (args[0], result)]
        return result

    @property
    def harmless(self) -> bool:
        """Not so if the model wrote to one of two tensors that would usually share their memory."""
        return not self._reads_layout and all(each._version == version for each, version in self._parted)


def _convolution(
    most_filters: float,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    def convolve(images: Tensor, filters: Tensor, biases: Tensor | None, copies: int = 1) -> Tensor:
        if filters.numel() > most_filters * images.numel() and not is_mapped(images):
            images = images.contiguous()
        else:
            # The filters set the layout, as images of one channel could not.
            filters = filters.to(memory_format=torch.channels_last)
        return functional.conv2d(images, filters, biases, stride, padding, dilation, groups * copies)

    def grouped(inputs: Tensor, filters: Tensor, biases: Tensor | None) -> Tensor:
        biases = None if biases is None else biases.flatten()
        return _as_channels(lambda images: convolve(images, filters.flatten(0, 1), biases, len(filters)), inputs)

    if not is_mapped(weight):
        return convolve(input, weight, bias)
    if input.ndim == 3:
        return on_whole_batch(grouped, input[None], weight, bias)[0]
    return on_whole_batch(grouped, input, weight, bias)


def _pooling(pool: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    def run(images: Tensor) -> Tensor:
        outputs = pool(images)
        if outputs.requires_grad and not outputs.is_contiguous():
            # The backward pass takes six times as long if the gradient comes back in another layout.
            outputs.register_hook(_in_channels_last)
        return outputs

    def without_copying(inputs: Tensor) -> Tensor:
        if inputs.stride(0) < inputs.stride(-1):
            return _as_channels(run, inputs)
        return run(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])

    return on_whole_batch(without_copying, input) if is_mapped(input) else run(input)


def _in_channels_last(images: Tensor | None) -> Tensor | None:
    """Unlike `contiguous(memory_format=...)`, this can be mapped, as an exact Hessian's backward passes are."""
    return None if images is None else images.movedim(1, -1).contiguous().movedim(-1, 1)


def _as_channels(layer: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Apply a layer to (copies, images, channels, height, width), with the copies' channels side by side."""
    return layer(inputs.transpose(0, 1).flatten(1, 2)).unflatten(1, (len(inputs), -1)).transpose(0, 1)
