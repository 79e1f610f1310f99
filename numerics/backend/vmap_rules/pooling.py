"""Max pooling on a CPU, where torch's own can take longer than the convolutions. Values and gradients are the same."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...runtime.function_transforms import is_mapped, is_transformed, on_whole_batch

POOLS = (functional.max_pool2d, torch.max_pool2d)
LEAST_POOLED = 2**15
"""On fewer numbers than this, torch's one call is the faster."""


class FastPooling(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (max_pool if func in POOLS else func)(*args, **(kwargs or {}))


def max_pool(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`functional.max_pool2d`, also under vmap."""
    if is_mapped(input) and input.ndim == 4 and input.is_cpu and input.numel():
        return on_whole_batch(
            lambda whole: max_pool(whole.flatten(0, 1), *args, **kwargs).unflatten(0, whole.shape[:2]), input
        )
    return (_faster if suits(input) else functional.max_pool2d)(input, *args, **kwargs)


def suits(images: Tensor) -> bool:
    is_plain = type(images) is Tensor and images.is_cpu and not (images.is_nested or is_transformed(images))
    return is_plain and images.ndim == 4 and images.numel() >= LEAST_POOLED and images.is_contiguous()


def _faster(
    images: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    sizes, strides = _pair(kernel_size), _pair(stride or kernel_size)
    plain = (_pair(padding), _pair(dilation), ceil_mode) == ((0, 0), (1, 1), False)
    fits = all(1 < size <= min(side, 8) for size, side in zip(sizes, images.shape[2:], strict=True))
    if plain and fits and not (images.requires_grad and torch.is_grad_enabled()):
        for axis, size, step in zip((2, 3), sizes, strides, strict=True):
            images = reduce(torch.maximum, images.unfold(axis, size, step).unbind(-1))
        return images.contiguous()
    # Where maxima tie, one of them gets the gradient. torch finds which several times faster if the channels lie last.
    planes = len(images) * images.shape[1]
    side_by_side = math.gcd(planes, 64) if planes % 8 == 0 else planes
    turned = images.detach().view(-1, side_by_side, *images.shape[2:]).contiguous(memory_format=torch.channels_last)
    places = functional.max_pool2d(turned, sizes, strides, padding, dilation, ceil_mode, return_indices=True)[1]
    maxima = images.flatten(2).gather(2, places.contiguous().view(*images.shape[:2], -1))
    return maxima.view(*images.shape[:2], *places.shape[2:])


def _pair(value: Any) -> tuple[int, int]:
    return (value[0], value[-1]) if isinstance(value, tuple | list) else (value, value)
