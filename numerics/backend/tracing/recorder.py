"""Recording a forward pass. Functions are watched, not modules, so it does not matter how the model calls them."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..tensors import tensors
from ..vmap_rules.recurrent import CELLS, LAYERS
from . import opaque, recurrent
from .classification import Call, Verdicts, classify
from .graph import Graph, Kind, Operation
from .unit_axes import memory

_TAKE_ONLY_A_FORM = frozenset({"to", "type_as", "expand_as", "view_as", "reshape_as"})
"""From any argument but the first, these take only a shape, a dtype or a device."""
_WRITING = frozenset(f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "itruediv", "ipow", "iand", "ior"))


def trace(model: nn.Module, forward: Callable[[], Any], verdicts: Verdicts | None = None) -> Graph:
    """The graph behind the tensors that `forward()` gives, in which it runs the model.

    Any tensor that the model neither holds nor makes counts as data. The graph keeps every value that depends on the
    data. Passing the same dict of `verdicts` for each batch saves trying its functions again.
    """
    recorder = _Recorder(model, {} if verdicts is None else verdicts)
    with ExitStack() as undo:
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                undo.enter_context(module.register_forward_pre_hook(partial(recorder.enter, name)))
                undo.enter_context(module.register_forward_hook(recorder.leave))
        with torch.enable_grad(), recorder:
            outputs = forward()
    return recorder.graph(outputs)


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module, verdicts: Verdicts) -> None:
        super().__init__()
        self._verdicts, self._modules, self._paused = verdicts, [""], False
        self._operations: list[Operation] = []
        self._module_outputs: dict[str, list[Operation]] = defaultdict(list)
        self._module_inputs: dict[str, list[Operation | None]] = defaultdict(list)
        self._calls = [Counter[Any]()]
        self._edges: dict[opaque.Edge, Operation] = {}
        self._in_memory: dict[int, list[Operation]] = defaultdict(list)
        # By id. Each entry holds its tensor, so that no id is used twice.
        self._data: dict[int, tuple[Tensor, Operation]] = {}
        held = [*model.buffers(), *(each for part in model.modules() for each in vars(part).values())]
        self._fixed: dict[int, tuple[Tensor, tuple[str, ...]]] = {
            **{id(each): (each, ()) for each in held if isinstance(each, Tensor)},
            **{id(each): (each, (name,)) for name, each in model.named_parameters()},
        }

    def enter(self, name: str, module: nn.Module, inputs: Any) -> None:
        self._modules.append(name)
        self._calls.append(Counter())
        self._module_inputs[name].append(self._known(inputs[0]) if inputs else None)

    def leave(self, module: nn.Module, inputs: Any, outputs: Any) -> None:
        self._paused = True
        if (first := tensors(outputs)[:1]) and (operation := self._origin(first[0])):
            self._module_outputs[self._modules[-1]].append(operation)
        self._paused = False
        self._modules.pop()
        inner = self._calls.pop()
        self._calls[-1].update(inner)

    def graph(self, outputs: Any) -> Graph:
        ends = list(filter(None, map(self._origin, tensors(outputs))))
        live = set(ends)
        for operation in reversed(self._operations):
            if operation in live:
                live.update(operation.operands)
        operations = [each for each in self._operations if each in live]
        return Graph(operations, ends, dict(self._module_outputs), dict(self._module_inputs))

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {})) if self._paused else self._run(func, *args, **(kwargs or {}))

    def _run(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if func in LAYERS and recurrent.layer_count(args) > 1:
            return recurrent.layer_by_layer(self._run, func, args)
        full_name = getattr(func, "__name__", "")
        name = full_name.strip("_").removeprefix("special_")
        in_place = full_name == f"{name}_" != "requires_grad_" or full_name in _WRITING or kwargs.get("inplace")
        written = tensors(kwargs.get("out") if not in_place else args[0] if args else list(kwargs.values())[:1])
        # Asked beforehand: overwriting a tensor changes what autograd says of it.
        aliases = [alias for each in written for alias in self._before_writing(each)]
        result = func(*args, **kwargs)
        made = written or tensors(result)
        self._calls[-1][func] += bool(made)
        if not made:
            return result
        arguments = tensors(args[:1] if name in _TAKE_ONLY_A_FORM else (args, kwargs))
        if name.endswith("_like") or name.startswith("new_"):
            arguments = []
        origins = [
            (each, self._known(each) if written and each is written[0] else self._origin(each)) for each in arguments
        ]
        data = [(each, origin) for each, origin in origins if origin]
        fixed = [self._fixed[id(each)] for each, origin in origins if not origin]
        names = tuple(dict.fromkeys(name for _, own in fixed for name in own))
        call = Call(func, name, args, kwargs, bool(written), data, fixed)
        new = [each for each in made if written or not any(each is argument for argument in arguments)]
        if not data:
            self._fixed.update({id(each): (each, names) for each in new})
        elif new:
            self._record(call, new, names)
            for tensor, before in aliases:
                self._add(tensor, Kind.OTHER, "write", [before, self._data[id(new[0])][1]], unit_axes=before.unit_axes)
        return result

    def _record(self, call: Call, made: list[Tensor], weights: tuple[str, ...]) -> None:
        operands = list(dict.fromkeys(each for _, each in call.data))
        details = {"weights": weights, "call": call, "earlier_calls": self._calls[-1][call.func] - 1}
        if call.func in LAYERS or call.func in CELLS:
            work = made[0].numel() / made[0].shape[-1] * sum(each.numel() for each, names in call.fixed if names)
            layer = self._add(made[0], Kind.RECURRENT, call.name, operands, unit_axes=(-1,), **details)
            layer.multiplications = work
            for state in made[1:]:
                self._add(state, Kind.OTHER, "state", [layer], unit_axes=(-1,))
            return
        for position, tensor in enumerate(made):
            operation = Operation(Kind.OTHER, call.name, self._modules[-1], tensor, operands, operands, **details)  # type: ignore[arg-type]
            operation.position = position
            with torch.no_grad():
                classify(call, operation, self._verdicts)
            self._keep(tensor, operation)

    def _add(self, tensor: Tensor, kind: Kind, function: str, operands: list[Operation], **details: Any) -> Operation:
        return self._keep(tensor, Operation(kind, function, self._modules[-1], tensor, operands, operands, **details))

    def _keep(self, tensor: Tensor, operation: Operation) -> Operation:
        operation.depth = max((each.depth for each in operation.operands), default=0) + operation.has_weights
        operation.activated = operation.kind in (Kind.NONLINEAR, Kind.MAXOUT, Kind.RECURRENT) or (
            not operation.has_weights and any(each.activated for each in operation.carriers)
        )
        self._operations.append(operation)
        self._fixed.pop(id(tensor), None)
        self._data[id(tensor)] = tensor, operation
        self._in_memory[memory(tensor)].append(operation)
        if tensor.grad_fn is not None:
            self._edges[tensor.grad_fn, tensor.output_nr] = operation
        return operation

    def _before_writing(self, tensor: Tensor) -> list[tuple[Tensor, Operation]]:
        """Save the values that are about to be overwritten, and list the tensors that will change with this one."""
        self._origin(tensor)
        affected = self._in_memory.pop(memory(tensor), [])
        aliases = [self._data[id(each.value)] for each in affected if each.value is not tensor]
        for operation in affected:
            operation.value = operation.value.detach().clone()
        return aliases

    def _known(self, tensor: Tensor) -> Operation | None:
        return self._data[id(tensor)][1] if id(tensor) in self._data else None

    def _origin(self, tensor: Tensor) -> Operation | None:
        """The operation that made the tensor, or None if it does not depend on the data."""
        traced = self._known(tensor)
        is_new = traced is None and id(tensor) not in self._fixed
        unexplained = tensor.grad_fn is not None and (tensor.grad_fn, tensor.output_nr) not in self._edges
        if unexplained and (is_new or opaque.is_from_function(tensor)):
            return self._adopt(tensor, traced)
        if is_new and isinstance(tensor, nn.Parameter):
            self._fixed[id(tensor)] = tensor, ()
        elif is_new:
            return self._add(tensor, Kind.OTHER, "input", [])
        return traced

    def _adopt(self, tensor: Tensor, traced: Operation | None) -> Operation | None:
        """A tensor from an autograd Function, whose steps may have been `traced`, or from scripted code."""
        edges, leaves = opaque.sources(tensor, self._edges)
        operands = list(edges.values())
        names = tuple(name for leaf in leaves for name in self._fixed.get(id(leaf), (leaf, ()))[1])
        if (
            traced is None
            and not operands
            and (id(tensor) in self._fixed or any(tensor.shape == each.shape for each in leaves))
        ):
            self._fixed[id(tensor)] = tensor, names
            return None
        name = type(tensor.grad_fn).__name__.removesuffix("Backward")
        if traced is None and any(each.ndim > 1 for each in leaves):
            return self._add(tensor, Kind.WEIGHTED, name, operands, weights=names, unit_axes=(-1,))
        has_layers = traced is not None and traced.depth > max((each.depth for each in operands), default=0)
        keeps_units = all(each.value.shape == tensor.shape and each.unit_axes is not None for each in operands)
        replay = opaque.linearised(tensor, list(edges)) if operands and keeps_units and not has_layers else None
        if replay is not None:
            # A gradient reversal, or a scaling, is no activation.
            is_linear = torch.equal(tensor, operands[0].value) or (
                traced is not None and traced.kind is Kind.AFFINE and not traced.activated
            )
            kind = Kind.AFFINE if is_linear else Kind.NONLINEAR
            return self._add(tensor, kind, name, operands, replay=replay, unit_axes=operands[0].unit_axes)
        if traced is None:
            return self._add(tensor, Kind.OTHER, name, operands, unit_axes=(-1,) if tensor.ndim else None)
        self._edges[tensor.grad_fn, tensor.output_nr] = traced
        return traced
