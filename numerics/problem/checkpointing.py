"""Running a model without its gradient checkpointing, which only saves memory, as our chunks do.

Checkpointing would run a block again in the backward pass, with other random draws and perhaps other weights in use.
The reentrant kind also hides the block's weights from `torch.autograd.grad`.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import product
from traceback import walk_stack, walk_tb
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

CHECKPOINTING = "gradient checkpointing"
"""What the error says by which a trial pass stops at a checkpoint."""
_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def plain_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In place of `checkpoint`."""
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _OPTIONS})


def _plain_sequence(functions: Iterable[Callable[..., Any]], segments: int, input: Any, *_: Any, **__: Any) -> Any:
    return reduce(lambda value, function: function(value), functions, input)


def _stand_in(value: Any) -> Any:
    """What a global variable is to a method that runs without checkpointing, however it spells torch's functions."""
    if isinstance(value, ModuleType) and value in (torch, torch.utils, torch.utils.checkpoint):
        view = ModuleType(value.__name__)
        vars(view)["__getattr__"] = lambda name: _stand_in(getattr(value, name))
        return view
    return plain_call if value is checkpoint else _plain_sequence if value is checkpoint_sequential else value


def skip_checkpointing(model: nn.Module, error: Exception) -> bool:
    """Make the methods that this error passed through call their blocks plainly, and say whether there were any.

    Each module of the model gets such a method as an attribute of its own, so its class stays as it is.
    """
    running, found = {frame.f_code for frame, _ in walk_tb(error.__traceback__)}, False
    for module, code in product(model.modules(), running):
        method = getattr(module, code.co_name, None)
        is_running = isinstance(method, MethodType) and getattr(method, "__code__", None) is code
        if is_running and code.co_name not in vars(module) and not method.__module__.startswith("torch."):
            names = {name: _stand_in(value) for name, value in method.__globals__.copy().items()}
            function = FunctionType(code, names, None, method.__defaults__, method.__closure__)
            function.__kwdefaults__, found = method.__kwdefaults__, True
            vars(module)[code.co_name] = MethodType(function, method.__self__)
    return found


def refuse_reentrant_checkpointing() -> None:
    """Raise an error if a reentrant checkpoint is running. It leaves no mark on the graph if its input is the data."""
    frames = () if torch.is_grad_enabled() else walk_stack(None)
    if any(frame.f_code.co_qualname == "CheckpointFunction.forward" for frame, _ in frames):
        raise ValueError(
            f"reentrant {CHECKPOINTING} can be measured only where a module's own method calls it: "
            "set use_reentrant=False, or turn it off"
        )
