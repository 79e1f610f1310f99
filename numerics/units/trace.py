"""A forward pass as a graph of operations, and the hidden layers and the heads that the graph shows.

Functions are watched, not modules, so it does not matter how the model calls them. A hidden unit is what a
nonlinearity makes of a layer of weights, if that goes on into other weights. Where several steps act entry by entry,
as in z·sigmoid(z) or a gated product, the unit is the last of them. A maxout's unit is its maximum, and a recurrent
layer's is an entry of its state h.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from ..arguments import one_of
from ..problem.rewrites import CELLS, LAYERS
from ..problem.tensors import tensors
from .operations import Operation, Verdicts, classify, memory, nearest, reachable
from .slopes import layer_by_layer, linearised

_TAKE_ONLY_A_FORM = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
"""From any argument but the first, these take only a shape, a dtype or a device."""
_WRITING = {f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "itruediv", "ipow", "iand", "ior")}
_operands, _carriers, _has_weights = map(attrgetter, ("operands", "carriers", "has_weights"))


class Graph(NamedTuple):
    operations: list[Operation]
    """Those that the outputs depend on, each after its operands."""
    outputs: list[Operation]
    module_outputs: dict[str, list[Operation]]
    """What each module gave, for each of its calls."""
    module_inputs: dict[str, list[Operation]]
    """Likewise the first tensor that it was given."""
    functions: list[Callable[..., Any]]
    """The function of each call that the pass made, whether or not it is among the operations."""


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
    ends, graph = list(filter(None, map(recorder.origin, tensors(outputs)))), recorder.graph
    live = set(reachable(ends, _operands, lambda _: False))
    return graph._replace(operations=[each for each in graph.operations if each in live], outputs=ends)


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module, verdicts: Verdicts) -> None:
        self.graph = Graph([], [], {}, {}, [])
        self._verdicts, self._running, self._paused = verdicts, [""], False
        self._edges: dict[Any, Operation] = {}
        """By the node of autograd's graph that made the value, and the number of that node's output."""
        self._in_memory: dict[int, list[Operation]] = defaultdict(list)
        # Tensors hash by identity. The keys keep them alive, so that no address is used twice.
        self._data: dict[Tensor, Operation] = {}
        held = [*model.buffers(), *(each for part in model.modules() for each in vars(part).values())]
        self._fixed: dict[Tensor, tuple[str, ...]] = {each: () for each in held if isinstance(each, Tensor)}
        """The tensors that do not depend on the data, each with the names of the parameters that it comes from."""
        self._fixed |= {each: (name,) for name, each in model.named_parameters()}

    def enter(self, name: str, module: nn.Module, inputs: Any) -> None:
        self._running.append(name)
        self._note_first(inputs, self.graph.module_inputs)

    def leave(self, module: nn.Module, inputs: Any, outputs: Any) -> None:
        self._note_first(outputs, self.graph.module_outputs)
        self._running.pop()

    def _note_first(self, values: Any, by_module: dict[str, list[Operation]]) -> None:
        self._paused = True
        for operation in filter(None, map(self.origin, tensors(values)[:1])):
            by_module.setdefault(self._running[-1], []).append(operation)
        self._paused = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._paused:
            return func(*args, **kwargs or {})
        self.graph.functions.append(func)
        return layer_by_layer(self._run, func, args) if func in LAYERS else self._run(func, *args, **kwargs or {})

    def _run(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Make the call, and record the tensors that it makes or overwrites."""
        full_name = getattr(func, "__name__", "")
        name = full_name.strip("_").removeprefix("special_")
        in_place = full_name == f"{name}_" != "requires_grad_" or full_name in _WRITING or kwargs.get("inplace")
        written = tensors([*args, *kwargs.values()][:1] if in_place else kwargs.get("out"))
        # This comes first, because overwriting a tensor changes what autograd says of it.
        aliases = [alias for each in written for alias in self._before_writing(each)]
        result = func(*args, **kwargs)
        if not (made := written or tensors(result)):
            return result
        kwargs.pop("out", None)
        arguments = tensors(args[:1] if name in _TAKE_ONLY_A_FORM else (args, kwargs))
        if name.endswith("_like") or name.startswith("new_"):
            arguments = []
        data, fixed = [], []
        for each in arguments:
            if origin := self._data.get(each) if each in set(written) else self.origin(each):
                data.append((each, origin))
            else:
                fixed.append((each, self._fixed[each]))
        weights = tuple(dict.fromkeys(name for _, names in fixed for name in names))
        new = written or [each for each in made if each not in set(arguments)]
        call = {"func": func, "args": args, "kwargs": kwargs, "data": data, "fixed": fixed, "weights": weights}
        operands = list(dict.fromkeys(origin for _, origin in data))
        if not data:
            self._fixed |= dict.fromkeys(new, weights)
        elif func in LAYERS or func in CELLS:
            layer = self._add(new[0], name, operands, kind="recurrent", unit_axes=(-1,), **call)
            layer.multiplications = new[0][..., 0].numel() * sum(each.numel() for each, names in fixed if names)
            for state in new[1:]:
                self._add(state, "state", [layer], unit_axes=(-1,))
        else:
            for position, tensor in enumerate(new):
                self._add(tensor, name, operands, position=position, writes=bool(written), **call)
            for tensor, before in aliases:
                self._add(tensor, "write", [before, self._data[new[0]]], unit_axes=before.unit_axes)
        return result

    def _add(self, tensor: Tensor, function: str, operands: list[Operation], **details: Any) -> Operation:
        made = self._data[tensor] = Operation(function, self._running[-1], tensor, operands, operands, **details)
        if made.func and not made.has_weights:
            classify(made, self._verdicts)
        made.depth = max((each.depth for each in made.operands), default=0) + made.has_weights
        made.activated = made.kind in ("nonlinear", "maxout", "recurrent") or (
            not made.has_weights and any(each.activated for each in made.carriers)
        )
        made.number = len(self.graph.functions)
        self.graph.operations.append(made)
        self._fixed.pop(tensor, None)
        self._in_memory[memory(tensor)].append(made)
        if tensor.grad_fn:
            self._edges[tensor.grad_fn, tensor.output_nr] = made
        return made

    def _before_writing(self, tensor: Tensor) -> list[tuple[Tensor, Operation]]:
        """Save the values that are about to be overwritten, and list the tensors that will change with this one."""
        self.origin(tensor)
        affected = self._in_memory.pop(memory(tensor), [])
        aliases = [(each.value, self._data[each.value]) for each in affected if each.value is not tensor]
        for operation in affected:
            operation.value = operation.value.detach().clone()
        return aliases

    def origin(self, tensor: Tensor) -> Operation | None:
        """The operation that made the tensor, or None if it does not depend on the data."""
        traced = self._data.get(tensor)
        is_new = not traced and tensor not in self._fixed
        unexplained = tensor.grad_fn and (tensor.grad_fn, tensor.output_nr) not in self._edges
        if unexplained and (is_new or isinstance(tensor.grad_fn, BackwardCFunction)):
            return self._adopt(tensor, traced)
        if is_new and isinstance(tensor, nn.Parameter):
            self._fixed[tensor] = ()
        elif is_new:
            return self._add(tensor, "input", [])
        return traced

    def _adopt(self, tensor: Tensor, traced: Operation | None) -> Operation | None:
        """Record a tensor from scripted code, or from an autograd Function whose steps may have been `traced`.

        Autograd's own graph tells what it was made from, and what its slope is.
        """
        node: Any = tensor.grad_fn
        reached = nearest(
            node.next_functions,
            lambda edge: edge[0].next_functions if edge[0] else (),
            lambda edge: edge in self._edges or hasattr(edge[0], "variable"),
        )
        edges = [edge for edge in reached if edge in self._edges]
        leaves = [edge[0].variable for edge in reached if edge not in self._edges]
        operands, name = [self._edges[edge] for edge in edges], type(node).__name__.removesuffix("Backward")
        weights = tuple(name for leaf in leaves for name in self._fixed.get(leaf, ()))
        if not traced:
            if not operands and (tensor in self._fixed or any(tensor.shape == each.shape for each in leaves)):
                self._fixed[tensor] = weights
                return None
            if any(each.ndim > 1 for each in leaves):
                return self._add(tensor, name, operands, kind="weighted", weights=weights, unit_axes=(-1,))
        keeps_units = all(each.value.shape == tensor.shape and each.unit_axes is not None for each in operands)
        has_layers = traced and all(traced.depth > each.depth for each in operands)
        if operands and keeps_units and not has_layers and (replay := linearised(tensor, edges)):
            # A gradient reversal, or a scaling, is no activation.
            is_affine = tensor.equal(operands[0].value) or (traced and traced.kind == "affine" and not traced.activated)
            kind = "affine" if is_affine else "nonlinear"
            return self._add(tensor, name, operands, kind=kind, replay=replay, unit_axes=operands[0].unit_axes)
        if not traced:
            return self._add(tensor, name, operands, unit_axes=(-1,) if tensor.ndim else None)
        self._edges[node, tensor.output_nr] = traced
        return traced


@dataclass
class HiddenLayer:
    calls: list[Operation]
    """The units' values, for each time that the forward pass computes them."""
    incoming: list[Operation]
    """The operations with weights that feed the units, the latest first. A residual sum has several."""
    upstream: set[str]
    """The names of all the layers that it depends on."""

    @property
    def weights(self) -> list[str]:
        """The names of its own incoming parameters."""
        latest = [each for each in self.incoming if each.depth == self.incoming[0].depth]
        return list(dict.fromkeys(name for each in latest for name in each.weights))


def hidden_layers(graph: Graph) -> dict[str, HiddenLayer]:
    """The hidden layers, from the inputs on. Without any nonlinearity, they are the heads' inputs.

    Each is named after its incoming weights, with #2 for a second set of units from the same weights.
    """
    units, labels = _units(graph) or set(head_inputs(graph).values()), _labels(graph)
    layers, uses, upstream = dict[str, HiddenLayer](), Counter[Operation](), dict[Operation, set[str]]()
    for operation in graph.operations:
        upstream[operation] = set().union(*map(upstream.__getitem__, operation.operands))
        if operation in units and (incoming := _incoming(operation, units - {operation})):
            incoming.sort(key=lambda each: (-each.depth, labels[each]))
            uses[first := incoming[0]] += 1
            name = f"{labels[first]}#{uses[first]}".removesuffix("#1")
            layer = layers.setdefault(name, HiddenLayer([], [], set()))
            layer.calls.append(operation)
            layer.incoming += incoming
            layer.upstream |= upstream[operation] - {name}
            upstream[operation].add(name)
    return layers


def head_inputs(graph: Graph) -> dict[str, Operation]:
    """What the last weights on each path to the outputs read, by the head's name. A shared input counts once."""
    labels, found, uses = _labels(graph), dict[str, Operation](), Counter[str]()
    for head in sorted(nearest(graph.outputs, _operands, _has_weights), key=lambda each: (labels[each], each.number)):
        for source in [each for each in head.operands if each.depth][:1]:
            if source not in found.values():
                uses[labels[head]] += 1
                found[f"{labels[head]}#{uses[labels[head]]}"] = source
    return found


def head_weights(graph: Graph) -> list[str]:
    """The last weights on each path to the outputs, and a bias or scale after them, unless they serve elsewhere too."""
    last = reachable(graph.outputs, _operands, _has_weights)
    elsewhere = {name for each in graph.operations if each not in last for name in each.weights}
    return list(dict.fromkeys(name for each in graph.operations for name in each.weights if name not in elsewhere))


def _incoming(unit: Operation, others: set[Operation]) -> list[Operation]:
    """The nearest weights behind a unit. They lie past other units only if no others do, as for a gate on a sum."""
    found = nearest([unit], _carriers, lambda each: each.has_weights or each in others)
    return list(filter(_has_weights, found)) or nearest([unit], _carriers, _has_weights)


def _labels(graph: Graph) -> dict[Operation, str]:
    """A name for each operation with weights: its module's, or its weight's where one module has several layers."""
    weighted, in_module = list(filter(_has_weights, graph.operations)), defaultdict(set)
    for each in weighted:
        in_module[each.module].add(each.weights)

    def label(operation: Operation) -> str:
        if (operation.module and len(in_module[operation.module]) == 1) or not operation.weights:
            return operation.module or operation.function
        matrix = min(operation.weights, key=lambda name: "bias" in name.rpartition(".")[2])
        return matrix.removesuffix(".weight").replace("weight_ih_", "")

    return {each: label(each) for each in weighted}


def _units(graph: Graph) -> set[Operation]:
    """The last step of each activation whose value goes on into later weights.

    Going back from the outputs, an operation is `read` if its value reaches later weights. It is `direct` if no
    nonlinearity lies on the way. It is `summed` if one lies only after a sum with another branch, as in a ResNet.
    """
    activations = _activation_steps(graph)
    read, summed, direct, found = (set[Operation]() for _ in range(4))
    for operation in reversed(graph.operations):
        # A product that is summed and then squashed is a part of a recurrent cell, and no layer.
        if (operation.kind in ("recurrent", "maxout") and operation in read) or (
            operation in activations and operation in (direct if len(operation.carriers) > 1 else summed)
        ):
            found.add(operation)
        if operation.has_weights or (operation in read and operation.unit_axes is not None):
            read.update(operation.carriers)
            if operation in activations:
                continue
            if not operation.is_pointwise or operation in direct:
                direct.update(operation.carriers)
            # A cell's first step multiplies a gate by a state that is still constant.
            passes_on = operation in (direct if operation.function == "mul" else summed)
            if not operation.is_pointwise or passes_on or len(operation.carriers) > 1:
                summed.update(operation.carriers)
    return found


def _activation_steps(graph: Graph) -> set[Operation]:
    """The nonlinear steps, and the sums within an activation such as z + sin²z, whose terms have a common source."""
    found, sources = set(), dict[Operation, set[Operation]]()
    for operation in graph.operations:
        terms = [sources[each] for each in operation.carriers if operation.is_pointwise]
        is_sum = operation.kind == "affine" and len(terms) > 1
        if operation.kind == "nonlinear" or (is_sum and operation.activated and terms[0] & terms[1]):
            found.add(operation)
        sources[operation] = ((operation in found or not is_sum) and set().union(*terms)) or {operation}
    return found


class ChosenLayer(NamedTuple):
    """What the user's `layer=` selects."""

    module: str
    call: int
    """Which of the module's calls, from 1, or 0 for all."""

    @classmethod
    def of(cls, model: nn.Module, layer: str | nn.Module) -> "ChosenLayer":
        names = {module: name for name, module in model.named_modules()}
        modules = {name: module for name, module in model.named_modules(remove_duplicate=False) if name}
        if isinstance(layer, nn.Module):
            layer = names.get(layer, "a module of another model")
        path, _, call = str(layer).partition("#")
        module = modules[one_of("layer", path, list(modules))]
        if call and not call.isdecimal():
            raise ValueError(f"expected a call's number after the # of {layer!r}")
        return cls(names[module], int(call or 0))

    def __str__(self) -> str:
        return f"{self.module}#{self.call}".removesuffix("#0")

    def outputs(self, graph: Graph, *, one: bool = False) -> list[Operation]:
        """What the module gave in the chosen call, or else in all of them, of which there must be `one` if so asked."""
        calls = graph.module_outputs.get(self.module)
        if not calls:
            raise ValueError(f"layer {self} is never called by the model")
        chosen = calls[self.call - 1 : self.call] if self.call else calls
        if not chosen or (one and len(chosen) > 1):
            raise ValueError(f"layer {self} is called {len(calls)} times: add #1 to #{len(calls)} to its name")
        return chosen

    def select(self, graph: Graph, layers: dict[str, HiddenLayer], units: set[Operation]) -> dict[str, HiddenLayer]:
        """The layers that the module helps to make: by their weights, their activation or a step between the two.

        If there are none, the module's own outputs are the units. `units` are the operations of all the `layers`.
        """
        outputs = self.outputs(graph)

        def is_within(step: Operation) -> bool:
            return step in outputs or (not self.call and step.is_in(self.module))

        def deepest(step: Operation) -> list[Operation]:
            """A skip connection comes from an earlier layer, so it is not followed."""
            return [each for each in step.carriers if each.depth == step.depth]

        def helps(unit: Operation) -> bool:
            others = units - {unit}
            steps = nearest([unit], deepest, lambda each: is_within(each) or each.has_weights or each in others)
            return any(map(is_within, set(steps) - others))

        chosen = {
            name: HiddenLayer(calls, layer.incoming, layer.upstream)
            for name, layer in layers.items()
            if (calls := list(filter(helps, layer.calls)))
        }
        return chosen or {str(self): HiddenLayer(outputs, [], set())}
