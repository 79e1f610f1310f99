"""What torch keeps for each thread: its modes, and whether it records gradients. Mostly private to torch."""

import inspect
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from .function_transforms import close_transforms, open_transforms

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_COMPOSITE_KERNELS = (torch.DispatchKey.CompositeExplicitAutograd, torch.DispatchKey.CompositeImplicitAutograd)


def interruptible(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A Ctrl-C just as a `with` block begins or ends leaves the block open. This closes it."""

    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        before = _State.now()
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            interruption = _interruption_behind(error)
            if interruption is None and _State.now().transforms > before.transforms:
                interruption = KeyboardInterrupt()
            if interruption or _State.now().has_left_open(before):
                _close_blocks(interruption or error)
                before.restore()
            if interruption is None or interruption is error:
                raise
            raise interruption from None
        if _State.now().has_left_open(before):
            before.restore()
            raise KeyboardInterrupt
        return result

    return guarded


class _State(NamedTuple):
    gradients: bool
    function_modes: list[Any]
    dispatch_modes: list[Any]
    transforms: int

    @classmethod
    def now(cls) -> "_State":
        modes = _get_current_function_mode_stack(), _get_current_dispatch_mode_stack()
        return cls(torch.is_grad_enabled(), *modes, open_transforms())

    def has_left_open(self, earlier: "_State") -> bool:
        """Only an interruption does this. It may have turned into another error on its way, and then been caught."""
        known = earlier.function_modes + earlier.dispatch_modes
        new = [type(mode).__module__ for mode in self.function_modes + self.dispatch_modes if mode not in known]
        return self.transforms > earlier.transforms or any(each.startswith("trainability.") for each in new)

    def restore(self) -> None:
        now = self.now()
        for _ in now.function_modes:
            torch._C._pop_torch_function_stack()
        for mode in self.function_modes:
            torch._C._push_on_torch_function_stack(mode)
        for mode in now.dispatch_modes + self.dispatch_modes:
            set_dispatch_mode(mode, mode in self.dispatch_modes)
        close_transforms(self.transforms)
        torch.set_grad_enabled(self.gradients)


def _interruption_behind(error: BaseException | None) -> KeyboardInterrupt | None:
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


def _close_blocks(interruption: BaseException) -> None:
    """Left to the garbage collector, they would end at some later time, in the middle of the user's work."""
    frames = [frame for frame, _ in traceback.walk_tb(interruption.__traceback__)]
    # A function that was interrupted before its first line is known only to the signal's handler.
    for frame in [*(each.f_back for each in frames[-1:]), *reversed(frames)]:
        if frame and frame.f_code.co_name in ("__enter__", "__exit__"):
            block = frame.f_locals.get("self")
            block = getattr(block, "gen", block)
            if inspect.isgenerator(block) or isinstance(block, ExitStack):
                with suppress(RuntimeError):  # Its mode may be gone already.
                    block.close()
    traceback.clear_frames(interruption.__traceback__)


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


def backward_pass() -> int:
    """A number for the backward pass that is running, or −1."""
    return torch._C._current_graph_task_id()


def viewed(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that this is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def lasting_node(tensor: torch.Tensor) -> Any:
    """A node that backpropagation through the tensor runs. A view loses its own if it is overwritten."""
    return viewed(tensor).grad_fn or tensor.grad_fn


def refuse_recomputation() -> None:
    """Gradient checkpointing repeats its draws by rewinding the global generator, which is not the one in use."""
    if backward_pass() == -1:
        return
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            raise NotImplementedError(
                "a library's gradient checkpointing repeats random draws, such as dropout's: "
                "turn the checkpointing off, or measure in eval mode"
            )
