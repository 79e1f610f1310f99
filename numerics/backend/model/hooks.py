"""The hooks that take part in a model's passes and in its training. torch keeps them in private attributes."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn, optim
from torch.nn.modules import module as torch_modules
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class GradientHooks(NamedTuple):
    on_gradient: list[Callable[[Tensor], Tensor | None]]
    """From `register_hook`: each may return another gradient."""
    after_accumulation: list[Callable[[Tensor], Any]]
    """From `register_post_accumulate_grad_hook`: each is given the weight, once its `.grad` is set."""


class Observer(partial[None]):
    """A forward hook that only watches one model. A copy of the model, or a saved one, is not watched."""

    def __reduce__(self) -> tuple[Any, ...]:
        # This takes any arguments and does nothing, and it loads where this package is not installed.
        return partial, (sys.audit, "trainability.unwatched")


def is_intercepted(model: nn.Module) -> bool:
    """Whether anything but the modules' own code takes part in a forward or backward pass."""
    return (
        torch.is_autocast_enabled("cpu")
        or any(getattr(torch_modules, f"_global{hooks}") for hooks in _HOOKS)
        or any(getattr(module, hooks) for module in model.modules() for hooks in _HOOKS)
        or any("forward" in vars(module) for module in model.modules())
    )


def module_hooks(model: nn.Module) -> list[Callable[..., Any]]:
    """Those that run in the model's forward and backward passes."""
    tables = [getattr(module, hooks) for module in model.modules() for hooks in _HOOKS]
    return [hook for table in tables for hook in list(table.values())]


def gradient_hooks(*weights: Tensor) -> GradientHooks:
    """Those of all these tensors, in the order that they run in."""
    return GradientHooks(
        [hook for each in weights for hook in list((each._backward_hooks or {}).values())],
        [hook for each in weights for hook in list((each._post_accumulate_grad_hooks or {}).values())],
    )


def wrap_step_hooks(optimizer: optim.Optimizer, wrap: Callable[[Any], Any]) -> bool:
    """Replace each of the optimiser's own hooks. Returns whether those are all, with no global one beside them."""
    for table in optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks:
        table.update({key: wrap(hook) for key, hook in table.items()})
    return not (_global_optimizer_pre_hooks or _global_optimizer_post_hooks)


def has_step_hooks(optimizer: optim.Optimizer) -> bool:
    own = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return bool(own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)
