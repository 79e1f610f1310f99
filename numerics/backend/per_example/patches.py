"""A convolution as a linear layer on the patches of its images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional


def patches(images: Tensor, groups: int, kernel: Sequence[int], stride: Any, padding: Any, dilation: Any) -> Tensor:
    """(images, groups, positions, kernel × channels): what a convolution multiplies its weight with."""
    axes = len(kernel)
    strides, dilations = (np.broadcast_to(value, axes).tolist() for value in (stride, dilation))
    spans = [gap * (size - 1) + 1 for gap, size in zip(dilations, kernel, strict=True)]
    if padding == "same":
        margins = [((span - 1) // 2, span // 2) for span in spans]
    else:
        margins = [(each, each) for each in np.broadcast_to(0 if padding == "valid" else padding, axes).tolist()]
    sides = [side for margin in reversed(margins) for side in margin]
    windows = (functional.pad(images, sides) if any(sides) else images).unflatten(1, (groups, -1))
    for axis in range(axes):
        windows = windows.unfold(3 + axis, spans[axis], strides[axis])[..., :: dilations[axis]]
    positions, offsets = range(3, 3 + axes), range(3 + axes, 3 + 2 * axes)
    width = math.prod(kernel) * windows.shape[2]
    # Copying is fast only along a long run of neighbours: the channels, or if they are few, a row of the image.
    if windows.stride(2) == 1 and windows.shape[2] >= 8:
        return windows.permute(0, 1, *positions, *offsets, 2).reshape(len(images), groups, -1, width)
    return windows.permute(0, 1, *offsets, 2, *positions).reshape(len(images), groups, width, -1).mT
