"""Whether anything but the modules' own code takes part in a forward or backward pass."""

import torch
from torch import nn
from torch.nn.modules import module as torch_modules

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_intercepted(model: nn.Module) -> bool:
    return (
        torch.is_autocast_enabled("cpu")
        or any(getattr(torch_modules, f"_global{hooks}") for hooks in _HOOKS)
        or any(getattr(module, hooks) for module in model.modules() for hooks in _HOOKS)
        or any("forward" in vars(module) for module in model.modules())
    )
