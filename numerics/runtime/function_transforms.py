"""The private side of `torch.vmap` and torch's other function transforms.

`whole_batch` reaches from inside vmap to all that it maps at once. The `vmap` rule of an autograd.Function does the
same, at fifty times the cost. If those calls ever change, the error sends the caller down a route without vmap.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_CLOSERS = {
    "Vmap": "_vmap_decrement_nesting",
    "Grad": "_grad_decrement_nesting",
    "Jvp": "_jvp_decrement_nesting",
    "Functionalize": "_func_decrement_nesting",
}
_quiet: set[object] = set()
_lock = threading.RLock()


def open_transforms() -> int:
    """How many this thread is inside."""
    return torch._C._functorch.get_dynamic_layer_stack_depth()


def close_transforms(keep: int) -> None:
    """One by one, because torch's own call for this closes two at a time in older versions."""
    functorch: Any = torch._C._functorch
    while open_transforms() > keep:
        getattr(functorch, _CLOSERS[functorch.peek_interpreter_stack().key().name])()


@contextmanager
def no_fallback_warnings() -> Iterator[None]:
    """vmap loops over an operation that it has no rule for, and asks the user, who never called it, to file an issue.

    torch has one switch for all threads, so it is on again once the last of these blocks has ended.
    """
    token, switch = object(), torch._C._functorch._set_vmap_fallback_warning_enabled  # type: ignore[attr-defined]
    try:
        with _lock:
            _quiet.add(token)
            switch(False)
        yield
    finally:
        with _lock:
            _quiet.discard(token)
            switch(not _quiet)


def is_transformed(tensor: Tensor) -> bool:
    """Whether it stands for another tensor inside a transform, and so has no memory of its own."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def is_mapped(tensor: Tensor) -> bool:
    """By the innermost transform, which may be the model's own."""
    functorch = torch._C._functorch
    return functorch.is_batchedtensor(tensor) and functorch.maybe_get_level(tensor) == functorch.maybe_current_level()


def on_whole_batch(function: Callable[..., Tensor], *operands: Tensor | None) -> Tensor:
    """Call `function` once, on the operands with the mapped axis made their first."""
    with whole_batch(*operands) as (level, unwrapped):
        result = function(*unwrapped)
    return torch._C._functorch._add_batch_dim(result, 0, level)


@contextmanager
def whole_batch(*operands: Tensor | None) -> Iterator[tuple[int, list[Any]]]:
    vmap: Any = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
    level, count = vmap.level(), vmap.batch_size()
    pairs = [None if each is None else torch._C._functorch._unwrap_batched(each, level) for each in operands]

    def mapped_first(tensor: Tensor, axis: int | None) -> Tensor:
        return tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)

    with vmap.lower():
        yield level, [pair and mapped_first(*pair) for pair in pairs]
