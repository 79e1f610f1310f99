"""Running convolutions with their channels last, where on a CPU they and above all their pooling are much faster."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trainability.numerics.backend.tensors import tensors
from trainability.numerics.backend.vmap_rules.whole_batch import is_mapped, on_whole_batch

_USUAL_LAYOUT = (functional.group_norm, torch.group_norm, functional.conv_transpose2d)
"""With the channels last, the norm cannot be mapped, and the convolution may meet a shape that is not `_is_common`."""
_MAY_SHARE_MEMORY = {"view", "reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_READS_LAYOUT = {"as_strided", "as_strided_", "stride", "is_contiguous", "data_ptr", "untyped_storage", "resize_"}
_READS_VALUES = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy", "equal"}


class ChannelsLast(TorchFunctionMode):
    most_filters = 1.0
    """Past this many times the size of the images, converting filters and their gradient costs more than it saves."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view and not isinstance(args[-1], torch.dtype) and not kwargs:
            return args[0].reshape(*args[1:])
        if func is functional.conv2d:
            return _convolution(self.most_filters, *args, **(kwargs or {}))
        if func is functional.max_pool2d and args and args[0].ndim == 4:
            return _pooling(lambda images: func(images, *args[1:], **(kwargs or {})), args[0])
        if func is functional.batch_norm and args[0].ndim == 4 and is_mapped(args[0]):
            return _batch_norm(*args, **(kwargs or {}))
        if func in _USUAL_LAYOUT and args:
            return func(args[0].contiguous(), *args[1:], **(kwargs or {}))
        return func(*args, **(kwargs or {}))


class LayoutTrial(ChannelsLast):
    """Notices a model that may count on the usual layout, even where its values on these examples do not show it."""

    most_filters = math.inf

    def __init__(self) -> None:
        super().__init__()
        self._suspect = False
        self._versions: list[tuple[Tensor, int]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = super().__torch_function__(func, types, args, kwargs), getattr(func, "__name__", "")
        # A model that reads values may take another path on other examples.
        self._suspect |= name in _READS_LAYOUT or name in _READS_VALUES
        if name in _MAY_SHARE_MEMORY or "memory_format" in (kwargs or {}):
            self._versions += [(each, each._version) for each in tensors((args, kwargs, result))]
        return result

    @property
    def harmless(self) -> bool:
        """Not so if the model wrote to one of two tensors that share their memory in some layouts only."""
        return not self._suspect and all(each._version == version for each, version in self._versions)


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
    def convolve(images: Tensor) -> Tensor:
        filters, learns = weight, weight.requires_grad and torch.is_grad_enabled()
        worthwhile = not learns or weight.numel() <= most_filters * images.numel()
        if worthwhile and _is_common(images, weight, stride, padding, dilation):
            # The filters set the layout, as images of one channel could not.
            filters = weight.to(memory_format=torch.channels_last)
        elif images.stride(1) == 1:
            images = images.clone(memory_format=torch.contiguous_format)
        return functional.conv2d(images, filters, bias, stride, padding, dilation, groups)

    if input.ndim == 3 or any(map(is_mapped, tensors((weight, bias)))):
        return functional.conv2d(input.contiguous(), weight, bias, stride, padding, dilation, groups)
    return _on_all_images(convolve, input)


def _is_common(images: Tensor, filters: Tensor, stride: Any, padding: Any, dilation: Any) -> bool:
    """With the channels last, torch 2.13 gets some rare shapes wrong or crashes on them, so only common ones qualify.

    Two of those are a single image in groups, and a stride that skips pixels of only a few channels.
    """
    count, _, *size = images.shape
    _, channels, *kernel = filters.shape
    longest_stride = np.maximum(kernel, 2 if channels % 16 == 0 else 1)
    margins = isinstance(padding, str) or np.less(padding, kernel).all()
    steps = np.less_equal(stride, longest_stride).all() and np.equal(dilation, 1).all()
    return bool(count > 1 and np.greater_equal(size, np.maximum(kernel, 2)).all() and margins and steps)


def _batch_norm(
    input: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, **options: Any
) -> Tensor:
    """vmap's own rule would put the channels first again."""
    if options["training"] or is_mapped(mean) or is_mapped(variance):
        return functional.batch_norm(input, mean, variance, weight, bias, **options)
    outputs = _on_all_images(lambda images: functional.batch_norm(images, mean, variance, **options), input)
    outputs = outputs if weight is None else outputs * weight[:, None, None]
    return outputs if bias is None else outputs + bias[:, None, None]


def _pooling(pool: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    def run(images: Tensor) -> Tensor:
        outputs = pool(images)
        if outputs.requires_grad and not outputs.is_contiguous():
            # The backward pass takes six times as long if the gradient comes back in another layout.
            outputs.register_hook(_in_channels_last)
        return outputs

    return _on_all_images(run, input)


def _in_channels_last(images: Tensor | None) -> Tensor | None:
    return None if images is None else images.contiguous(memory_format=torch.channels_last)


def _on_all_images(layer: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    """Inside vmap, a tensor's layout can be neither read nor set."""
    if not is_mapped(input):
        return layer(input)
    return on_whole_batch(lambda whole: layer(whole.flatten(0, 1)).unflatten(0, whole.shape[:2]), input)
