"""What torch keeps for each thread: its modes, and whether it records gradients. Mostly private to torch."""

import inspect
import traceback
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_COMPOSITE_KERNELS = (torch.DispatchKey.CompositeExplicitAutograd, torch.DispatchKey.CompositeImplicitAutograd)


def interruptible(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A Ctrl-C just as a `with` block begins or ends leaves the block open. This closes it."""

    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        gradients, depths = torch.is_grad_enabled(), [depth() for depth, _ in _STACKS]
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt as interruption:
            _close_blocks(interruption)
            for (depth, pop), before in zip(_STACKS, depths, strict=True):
                while depth() > before:
                    pop()
            torch.set_grad_enabled(gradients)
            raise

    return guarded


def _close_blocks(interruption: KeyboardInterrupt) -> None:
    """Left to the garbage collector, they would end at some later time, in the middle of the user's work."""
    for frame, _ in reversed(list(traceback.walk_tb(interruption.__traceback__))):
        if frame.f_code.co_name in ("__enter__", "__exit__"):
            generator = getattr(frame.f_locals.get("self"), "gen", None)
            if inspect.isgenerator(generator):
                generator.close()
    traceback.clear_frames(interruption.__traceback__)


_STACKS: list[tuple[Callable[[], int], Callable[[], Any]]] = [
    (torch._C._len_torch_function_stack, torch._C._pop_torch_function_stack),
    (torch._C._len_torch_dispatch_stack, lambda: torch._C._pop_torch_dispatch_stack(None)),
    (torch._C._functorch.get_dynamic_layer_stack_depth, torch._C._functorch.pop_dynamic_layer_stack),
]


class DispatchMode(TorchDispatchMode):
    """Switched by `set_dispatch_mode`, because a `with` block also sets flags that all threads share."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports the compiler, which takes seconds."""
        return False


def has_dispatch_mode(mode: DispatchMode) -> bool:
    return mode in _get_current_dispatch_mode_stack()


def set_dispatch_mode(mode: DispatchMode, wanted: bool) -> None:
    if wanted == has_dispatch_mode(mode):
        return
    if wanted:
        torch._C._push_on_torch_dispatch_stack(mode)
        return
    above = list(iter(lambda: torch._C._pop_torch_dispatch_stack(None), mode))
    for each in reversed(above):
        torch._C._push_on_torch_dispatch_stack(each)


@cache
def argument_names(operator: Any) -> list[str]:
    return [each.name for each in operator._schema.arguments]


def is_composite(operator: Any) -> bool:
    """Whether the operator is written in terms of others."""
    return any(map(operator.has_kernel_for_dispatch_key, _COMPOSITE_KERNELS))


def run_composite(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run it so that a dispatch mode sees its parts, and not the operator itself again."""
    return operator._op_dk(next(filter(operator.has_kernel_for_dispatch_key, _COMPOSITE_KERNELS)), *args, **kwargs)


def refuse_recomputation() -> None:
    """Gradient checkpointing repeats its draws by rewinding the global generator, which is not the one in use."""
    if torch._C._current_graph_task_id() == -1:
        return
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            raise NotImplementedError(
                "a library's gradient checkpointing repeats random draws, such as dropout's: "
                "turn the checkpointing off, or measure in eval mode"
            )
