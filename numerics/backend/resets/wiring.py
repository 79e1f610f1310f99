"""For each hidden layer, its units' incoming and outgoing weights, or why they cannot be reset."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from torch import nn

from ..tracing.graph import Graph, Kind, Operation, nearest
from ..tracing.hidden_layers import HiddenLayer, hidden_layers
from .entries import Entries, Held, Unsafe
from .incoming import IncomingFinder, Recentring, Revival
from .outgoing import Gate, Reader, outgoing


@dataclass(frozen=True)
class WiredLayer:
    count: int
    incoming: list[Entries]
    recentrings: list[Recentring]
    revivals: list[Revival]
    readers: list[Reader]
    gates: list[Gate]


@dataclass(frozen=True)
class Wiring:
    layers: dict[str, WiredLayer]
    left_alone: dict[str, str]
    """For each of the other hidden layers, why its units cannot be reset safely."""


def find_wiring(graph: Graph, model: nn.Module, trained: Collection[str] | None = None) -> Wiring:
    """`graph` is this model's, in eval mode. Only the `trained` weights may change: by default those with gradients."""
    finder, wiring = _Finder(graph, model, trained), Wiring({}, {})
    for name, layer in finder.layers.items():
        try:
            wiring.layers[name] = finder.wire(layer)
        except Unsafe as reason:
            wiring.left_alone[name] = str(reason)
    return wiring


def head_weights(graph: Graph) -> list[str]:
    """The last weights on each path to the outputs, and a bias or scale after them, unless they serve elsewhere too."""
    last: list[Operation] = []

    def is_head(operation: Operation) -> bool:
        last.append(operation)
        return operation.has_weights

    nearest(graph.outputs, lambda each: each.operands, is_head)
    ours = set(last)
    elsewhere = {name for each in graph.operations if each not in ours for name in each.weights}
    names = (name for each in graph.operations if each in ours for name in each.weights)
    return [name for name in dict.fromkeys(names) if name not in elsewhere]


class _Finder:
    def __init__(self, graph: Graph, model: nn.Module, trained: Collection[str] | None) -> None:
        self._graph, self._held, self.layers = graph, Held(model), hidden_layers(graph)
        parameters = self._held.parameters
        self._trained = {name for name in parameters if parameters[name].requires_grad} if trained is None else trained
        consumers: dict[Operation, list[Operation | None]] = defaultdict(list, {each: [None] for each in graph.outputs})
        self._users: dict[str, set[Operation]] = defaultdict(set)
        for operation in graph.operations:
            for operand in operation.operands:
                consumers[operand].append(operation)
            for name in operation.weights:
                self._users[name].add(operation)
        self._unused = {name: each for name, each in parameters.items() if name not in self._users and each.ndim > 1}
        units = {call for layer in self.layers.values() for call in layer.calls}
        self._incoming = IncomingFinder(self._held, consumers, units)

    def wire(self, layer: HiddenLayer) -> WiredLayer:
        first = layer.calls[0]
        if first.kind in (Kind.RECURRENT, Kind.MAXOUT):
            raise Unsafe(f"they are {first.kind.name.lower()} units")
        before = [self._incoming(call) for call in layer.calls]
        after = [outgoing(self._graph, call, self._held) for call in layer.calls]
        incoming = [entries for each in before for entries in each.entries]
        readers = [reader for each in after for reader in each.readers]
        self._check(incoming, set().union(*(each.operations for each in before)))
        self._check([each.entries for each in readers], set().union(*(each.operations for each in after)))
        self._check_unused(readers)
        for side, found in {"incoming": incoming, "outgoing": [each.entries for each in readers]}.items():
            if not np.isin(range(first.units), np.concatenate([[], *(each.owners.ravel() for each in found)])).all():
                raise Unsafe(f"some of them have no {side} weights of their own")
        return WiredLayer(
            first.units,
            list({(each.name, each.owners.tobytes()): each for each in incoming}.values()),
            before[0].recentrings,
            before[0].revivals if len(before[0].revivals) == 1 else [],
            list({each.entries.name: each for each in readers}.values()),
            list({gate.gain.name: gate for each in after for gate in each.gates}.values()),
        )

    def _check(self, found: Iterable[Entries], operations: set[Operation]) -> None:
        """Each entry must serve one unit, and only in these operations."""
        owners: dict[str, np.ndarray] = {}
        for entries in found:
            name, known = entries.name, owners.setdefault(entries.name, entries.owners)
            if name in self._held.parameters and name not in self._trained:
                raise Unsafe(f"{name} is frozen, or is not among the optimiser's parameters")
            clash = known.shape != entries.owners.shape or (
                (known != entries.owners) & (np.minimum(known, entries.owners) >= 0)
            )
            if np.any(clash):
                raise Unsafe(f"several of them share entries of {name}, as in CReLU")
            if not self._users[name] <= operations:
                raise Unsafe(f"{name} is also used elsewhere")

    def _check_unused(self, readers: list[Reader]) -> None:
        """A head for another task, which these inputs did not run, would keep its weights from a reset unit."""
        for entries, _ in readers:
            shape = self._held.parameters[entries.name].shape
            axes = [axis for axis in range(len(shape)) if axis not in entries.summed_axes]
            for name, weight in self._unused.items():
                if weight.ndim == len(shape) and all(weight.shape[axis] == shape[axis] for axis in axes):
                    raise Unsafe(
                        f"{name} may read them, but the inputs did not run it: "
                        "give as inputs a function that runs every head of the model"
                    )
