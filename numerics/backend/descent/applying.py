"""Handing a gradient to the weights: as a backward pass would, or as a step of plain SGD."""

import torch
from torch import Tensor

from ...random_numbers.seeding import intercepting
from ..model.functional import Weights
from ..model.hooks import GradientHooks


@torch.no_grad()
def accumulate(weights: Weights, gradient: Weights, hooks: dict[str, GradientHooks]) -> None:
    """Set each `.grad` as a backward pass would. Hooks see the whole mini-batch's gradient, not a chunk's."""
    if not hooks:
        for name, weight in weights.items():
            weight.grad = _laid_out_like(weight, gradient[name]) if name in gradient else None
        return
    for weight in weights.values():
        weight.grad = None
    for name, weight in reversed([each for each in weights.items() if each[0] in gradient]):
        # Autograd may give two weights one tensor, and a hook may write to it.
        part, (on_gradient, after_accumulation) = gradient[name].clone(), hooks.get(name, ([], []))
        for hook in on_gradient:
            with intercepting(True):
                part = part if (changed := hook(part)) is None else changed
        weight.grad = _laid_out_like(weight, part.to(weight.dtype))
        for hook in after_accumulation:
            with intercepting(True):
                hook(weight)


def _laid_out_like(weight: Tensor, part: Tensor) -> Tensor:
    """A fused optimiser reads both as flat memory."""
    return part if part.stride() == weight.stride() else torch.empty_like(weight).copy_(part)


@torch.no_grad()
def descend(weights: Weights, gradient: Weights, lr: float) -> None:
    for name, part in gradient.items():
        weights[name].sub_(part, alpha=lr)
