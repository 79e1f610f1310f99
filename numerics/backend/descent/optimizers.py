"""Taking frameworks' wrappers off an optimiser."""

from typing import Any

from ...torch_compat import has_step_hooks

# Lightning's, Fabric's and Accelerate's. They add loss scaling and gradient accumulation, but no rule of their own.
_WRAPPERS = {"LightningOptimizer", "_FabricOptimizer", "AcceleratedOptimizer"}


def unwrapped(optimizer: Any) -> Any:
    while _WRAPPERS & {each.__name__ for each in type(optimizer).__mro__}:
        optimizer = optimizer.optimizer
    return optimizer


def _has_hooks(optimizer: Any) -> bool:
    replaced = "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched")
    return replaced or has_step_hooks(optimizer)
