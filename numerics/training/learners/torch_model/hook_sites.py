"""Where a hook can see a layer's units during the user's own forward passes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from ....backend.model.hooks import Observer
from ....backend.tensors import map_tensors, tensors
from ....backend.tracing.graph import Graph, Operation
from ....backend.tracing.pointwise import replayer

See = Callable[[Tensor], None]


class HookSite(NamedTuple):
    module: str
    side: Literal["input", "output", "inside"]
    activation: Callable[[Tensor], Tensor] | None = None
    """What makes the units of the module's output, where the model calls that as a function."""
    call: tuple[Callable[..., Any], int] | None = None
    """Inside the module, the function that gives the units, and how many calls of it come before."""

    def install(self, model: nn.Module, see: See) -> list[RemovableHandle]:
        module = model.get_submodule(self.module)
        if self.side == "input":
            return [module.register_forward_pre_hook(Observer(partial(_pass_on, see, 1)))]
        if self.side == "output":
            return [module.register_forward_hook(Observer(partial(_pass_on, see, 2)))]
        assert self.call is not None
        mode = _NthCall(*self.call, see)
        return [
            module.register_forward_pre_hook(Observer(mode.start)),
            module.register_forward_hook(Observer(mode.stop), prepend=True, always_call=True),
        ]


def find_hook_site(graph: Graph, calls: list[Operation]) -> HookSite:
    """For the units that these operations compute. Watching a module is cheaper than watching every function."""
    for anchors in zip(*map(_anchors, calls), strict=False):
        for module, outputs in graph.module_outputs.items():
            if set(outputs) == set(anchors):
                return HookSite(module, "output", None if anchors[0] is calls[0] else _activation(calls[0], anchors[0]))
    for module, inputs in graph.module_inputs.items():
        if set(inputs) == set(calls):
            return HookSite(module, "input")
    call = calls[0].call
    return HookSite(calls[0].module, "inside", call=(call.func if call else lambda: None, calls[0].earlier_calls))


def is_one_step(graph: Graph, module: str) -> bool:
    """Whether the module is a single operation on its first argument, as torch's layers are."""
    outputs, inputs = graph.module_outputs.get(module, []), graph.module_inputs.get(module, [])
    return 0 < len(outputs) == len(inputs) and all(a.operands == [b] for a, b in zip(outputs, inputs, strict=True))


def uncompiled(function: Callable[..., None]) -> Callable[..., None]:
    """`torch.compile` traces a model's hooks, and must not follow ours into numpy."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def _pass_on(see: See, position: int, *arguments: Any) -> None:
    value = arguments[position]
    for tensor in (value,) if type(value) is Tensor else tensors(value)[:1]:
        uncompiled(see)(tensor)


def _anchors(unit: Operation) -> Iterator[Operation]:
    """The unit, and each earlier value of which it is a fixed function entry by entry."""

    def follows(operation: Operation, anchor: Operation) -> bool:
        is_fixed = operation.is_pointwise and operation.call is not None and not operation.weights
        draws = operation.function == "rrelu"
        return operation is anchor or (is_fixed and not draws and all(follows(e, anchor) for e in operation.operands))

    yield (anchor := unit)
    while anchor.is_pointwise:
        anchor = anchor.carriers[0]
        if follows(unit, anchor):
            yield anchor


def _activation(operation: Operation, anchor: Operation) -> Callable[[Tensor], Tensor]:
    """It keeps none of the trace's values, which would keep the traced copy of the model."""
    call = operation.call
    if operation is anchor or call is None:
        return lambda value: value
    if operation.function == "relu" and operation.operands == [anchor]:
        return torch.relu
    blanks = {id(tensor): torch.empty(0) for tensor, _ in call.data}
    parts = list({id(tensor): _activation(source, anchor) for tensor, source in call.data}.values())
    args, kwargs = map_tensors(lambda each: blanks.get(id(each), each.detach()), (call.args, call.kwargs))
    replay = replayer(call.func, args, kwargs, list(blanks.values()), call.writes)
    return lambda value: replay([part(value) for part in parts])


class _NthCall(TorchFunctionMode):
    def __init__(self, func: Callable[..., Any], earlier: int, see: See) -> None:
        super().__init__()
        self._func, self._earlier, self._see, self._count, self._open = func, earlier, see, 0, False

    def start(self, *_: Any) -> None:
        self._count = 0
        if not self._open and torch.is_grad_enabled():
            self._open = True
            self.__enter__()

    def stop(self, *_: Any) -> None:
        if self._open:
            self._open = False
            self.__exit__(None, None, None)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func == self._func:
            self._count += 1
            if self._count == self._earlier + 1:
                uncompiled(self._see)(result)
        return result
