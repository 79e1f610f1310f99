"""A graph's hidden layers, and the inputs of its heads.

A hidden unit is what a nonlinearity makes of a layer of weights, if that goes on into other weights. Where several
steps act entry by entry, as in z·sigmoid(z) or a gated product, the unit is the last of them.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import torch

from .graph import Graph, Kind, Operation, nearest


@dataclass
class HiddenLayer:
    name: str
    """That of the module which holds its incoming weights, with #2 for a second set of units from the same weights."""
    calls: list[Operation] = field(default_factory=list)
    """The units' values, for each time that the forward pass computes them."""
    incoming: list[Operation] = field(default_factory=list)
    """The operations with weights that feed the units, the latest first. A residual sum has several."""
    outgoing: list[Operation] = field(default_factory=list)
    """Those that read the units."""
    joins: list[str] = field(default_factory=list)
    """The layers that the units reach without passing weights, as along a residual connection."""
    upstream: set[str] = field(default_factory=set)
    """All the layers that it depends on."""

    @property
    def weights(self) -> list[str]:
        """The names of its own incoming parameters."""
        first = self.incoming[0]
        return list(dict.fromkeys(name for each in self.incoming if each.depth == first.depth for name in each.weights))


def hidden_layers(graph: Graph) -> dict[str, HiddenLayer]:
    """By name, from the inputs on. Without any nonlinearity, they are the heads' inputs."""
    consumers = defaultdict(list)
    for operation in graph.operations:
        for carrier in operation.carriers:
            consumers[carrier].append(operation)
    units = _unit_operations(graph, consumers) or list(head_inputs(graph).values())
    return _named_layers(graph, units, consumers)


def _named_layers(
    graph: Graph, units: list[Operation], consumers: dict[Operation, list[Operation]]
) -> dict[str, HiddenLayer]:
    """The layers whose units are the values of these operations."""
    labels, layers, names = _labels(graph), dict[str, HiddenLayer](), dict[Operation, str]()
    uses, ends = Counter[Operation](), set(units)
    for unit in units:
        incoming = _incoming(unit, ends, labels)
        if not incoming:
            continue
        uses[incoming[0]] += 1
        names[unit] = name = labels[incoming[0]] + (f"#{uses[incoming[0]]}" if uses[incoming[0]] > 1 else "")
        layer = layers.setdefault(name, HiddenLayer(name))
        layer.calls.append(unit)
        layer.incoming += incoming
    for unit, name in names.items():
        reached = nearest(consumers[unit], consumers.__getitem__, lambda each: each.has_weights or each in names)
        layers[name].outgoing += [each for each in reached if each.has_weights]
        layers[name].joins += [names[each] for each in reached if not each.has_weights]
    before: dict[Operation, frozenset[str]] = {}
    for operation in graph.operations:
        before[operation] = frozenset().union(*(before[each] for each in operation.operands))
        if operation in names:
            layers[names[operation]].upstream |= before[operation] - {names[operation]}
            before[operation] |= {names[operation]}
    return layers


def head_inputs(graph: Graph) -> dict[str, Operation]:
    """What the last weights on each path to the outputs read, by the head's name. A shared input counts once."""
    labels, found, calls = _labels(graph), dict[str, Operation](), Counter[str]()
    heads = set(nearest(graph.outputs, lambda each: each.operands, lambda each: each.has_weights))
    for head in sorted((each for each in graph.operations if each in heads), key=labels.__getitem__):
        source = next((each for each in head.operands if each.depth), None)
        if source is not None and not any(_same_values(source, each) for each in found.values()):
            calls[labels[head]] += 1
            found[f"{labels[head]}#{calls[labels[head]]}"] = source
    return found


def _same_values(first: Operation, second: Operation) -> bool:
    """Two heads may each flatten or pool the same layer."""
    if first is second:
        return True
    origins = [
        set(nearest([each], lambda step: step.operands, lambda step: step.has_weights)) for each in (first, second)
    ]
    return origins[0] == origins[1] and torch.equal(first.value, second.value)


def _incoming(unit: Operation, units: set[Operation], labels: dict[Operation, str]) -> list[Operation]:
    """Past another layer only if there are no nearer weights, as for a gate on the sum of two layers."""
    found = nearest(
        [unit], lambda each: each.carriers, lambda each: each.has_weights or (each in units and each is not unit)
    )
    found = [each for each in found if each.has_weights] or nearest(
        [unit], lambda each: each.carriers, lambda each: each.has_weights
    )
    return sorted((each for each in found if each in labels), key=lambda each: (-each.depth, labels[each]))


def _labels(graph: Graph) -> dict[Operation, str]:
    """A name for each operation with weights: its module's, or its weight's where one module has several layers."""
    weighted = [each for each in graph.operations if each.has_weights]
    in_module = defaultdict(set)
    for each in weighted:
        in_module[each.module].add(each.weights)

    def label(operation: Operation) -> str:
        if (operation.module and len(in_module[operation.module]) == 1) or not operation.weights:
            return operation.module or operation.function
        matrices = [name for name in operation.weights if "bias" not in name.rpartition(".")[2]]
        return (matrices or operation.weights)[0].removesuffix(".weight").replace("weight_ih_", "")

    return {each: label(each) for each in weighted}


def _unit_operations(graph: Graph, consumers: dict[Operation, list[Operation]]) -> list[Operation]:
    recombined = _recombinations(graph)
    # The operations whose values reach later weights: at all, before any further nonlinearity but a residual block's,
    # and before any at all.
    at_all, past_sums, unchanged = set[Operation](), set[Operation](), set[Operation]()
    for operation in reversed(graph.operations):
        for consumer in consumers[operation]:
            if not consumer.has_weights and (consumer not in at_all or consumer.unit_axes is None):
                continue
            at_all.add(operation)
            if consumer.kind is Kind.NONLINEAR or consumer in recombined:
                continue
            if not consumer.is_pointwise or consumer in unchanged:
                unchanged.add(operation)
            # A cell's first step multiplies a gate by a state that is still constant.
            passes_on = consumer in (unchanged if consumer.function == "mul" else past_sums)
            if not consumer.is_pointwise or passes_on or len(consumer.carriers) > 1:
                past_sums.add(operation)

    def is_unit(operation: Operation) -> bool:
        if operation.kind in (Kind.RECURRENT, Kind.MAXOUT):
            return operation in at_all
        # A product that is summed and then squashed is a part of a recurrent cell, not a layer.
        reaching = unchanged if len(operation.carriers) > 1 else past_sums
        return (operation.kind is Kind.NONLINEAR or operation in recombined) and operation in reaching

    return list(filter(is_unit, graph.operations))


def _recombinations(graph: Graph) -> set[Operation]:
    """The sums that are a part of an activation, as in z + sin²z. The terms of a residual sum have no common source."""
    sources: dict[Operation, int] = {}
    found = set()
    for index, operation in enumerate(graph.operations):
        terms = [sources[each] for each in operation.carriers] if operation.is_pointwise else []
        is_sum = operation.kind is Kind.AFFINE and len(terms) > 1
        if is_sum and operation.activated and terms[0] & terms[1]:
            found.add(operation)
        sources[operation] = 1 << index if not terms or (is_sum and operation not in found) else reduce(or_, terms)
    return found
