"""The activations' backward passes."""

from collections.abc import Callable

import torch
from torch import Tensor

_aten = torch.ops.aten
_BACKWARD: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "relu": lambda delta, z, h: _aten.threshold_backward.default(delta, z, 0),
    "leaky_relu": lambda delta, z, h: _aten.leaky_relu_backward.default(delta, z, 0.01, False),
    "tanh": lambda delta, z, h: _aten.tanh_backward.default(delta, h),
    "sigmoid": lambda delta, z, h: _aten.sigmoid_backward.default(delta, h),
    "gelu": lambda delta, z, h: _aten.gelu_backward.default(delta, z),
    "silu": lambda delta, z, h: _aten.silu_backward.default(delta, z),
}
"""From the derivative by an activation h, that by its pre-activation z."""
