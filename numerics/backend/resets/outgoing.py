"""The weights through which a layer's units, and nothing else, reach the rest of the model."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ..tracing.graph import Graph, Kind, Operation
from . import layers
from .entries import Entries, Held, Unsafe
from .labels import along, moved, numbered


class Reader(NamedTuple):
    entries: Entries
    bias: Entries | None = None
    """Its `owners` give the weight's axis along which it lies."""


class Gate(NamedTuple):
    """A batch norm after the units turns a dead one into its offset, so its gain is what a reset zeroes."""

    module: str
    gain: Entries
    offset: Entries | None
    running: list[Entries]
    epsilon: float


@dataclass
class Outgoing:
    readers: list[Reader] = field(default_factory=list)
    gates: list[Gate] = field(default_factory=list)
    operations: set[Operation] = field(default_factory=set)


def outgoing(graph: Graph, unit: Operation, held: Held) -> Outgoing:
    found, labels = Outgoing(), {unit: numbered(unit.value.shape, unit.unit_axes or ())}
    for operation in graph.operations[graph.operations.index(unit) + 1 :]:
        given = {each: labels[each] for each in operation.operands if each in labels}
        if not given:
            continue
        found.operations.add(operation)
        if operation.kind is Kind.RECURRENT:
            found.readers += _recurrent_readers(operation, given, held)
        elif operation.has_weights:
            found.readers.append(_reader(operation, *given.values(), held=held))
        elif operation.function in layers.NORMS:
            found.gates.append(gate := _gate(operation, *given.values(), held=held))
            found.readers.append(Reader(gate.gain))
        else:
            reached = (_kept if operation.is_pointwise else moved)(operation, given)
            labels |= {operation: reached} if (reached >= 0).any() else {}
    if not found.readers or any(each in labels for each in graph.outputs):
        raise Unsafe("they are among the model's outputs")
    return found


def _kept(operation: Operation, given: dict[Operation, Tensor]) -> Tensor:
    """A step entry by entry, such as a mask or a scaling, must leave a dead unit at 0."""
    labels, *others = given.values()
    if operation.replay and set(given) <= set(operation.carriers) and all(torch.equal(labels, each) for each in others):
        dead = operation.replay([each.value.detach() * (each not in given) for each in operation.carriers])
        adds = operation.kind is Kind.AFFINE and len(operation.carriers) > 1
        if dead.shape == labels.shape and not adds and not dead.cpu()[labels >= 0].any():
            return labels
    raise Unsafe("they are added to other values before any weights read them, as along a residual connection")


def _reader(operation: Operation, labels: Tensor, *_: Tensor, held: Held) -> Reader:
    layer = layers.product(operation)
    owners, count = along(labels, [layer.data_axis]).flatten(), layer.weight.shape[layer.makes]
    if layer.groups > 1:
        owners = owners.view(layer.groups, -1).repeat_interleave(count // layer.groups, 0)
        owners = owners.view(*owners.shape, *[1] * (layer.weight.ndim - 2))
    else:
        owners = layer.on_axis(layer.reads, owners)
    entries = held.entries(layer.weight, owners)
    if layer.bias is None:
        return Reader(entries)
    made = held.entries(layer.weight, layer.on_axis(layer.makes, torch.arange(count, device="cpu")))
    return Reader(entries, Entries(held.name(layer.bias), made.owners))


def _recurrent_readers(operation: Operation, given: dict[Operation, Tensor], held: Held) -> list[Reader]:
    call = operation.call
    weights = [tensor for tensor, names in call.fixed if any("weight_ih" in each for each in names)] if call else []
    if not (call and weights) or list(given) != [call.data[0][1]]:
        raise Unsafe("they are the state of a recurrent layer")
    owners = along(given[call.data[0][1]], [-1]).view(1, -1)
    return [Reader(held.entries(weight, owners)) for weight in weights]


def _gate(operation: Operation, labels: Tensor, *_: Tensor, held: Held) -> Gate:
    norm = layers.norm(operation)
    if not norm.by_channel or norm.gain is None or operation.call is None:
        raise Unsafe(f"{operation.function} comes after them, and would turn a new unit into a change of the function")
    owners = along(labels, norm.axes).flatten()
    offset = None if norm.offset is None else held.entries(norm.offset, owners)
    running = [held.entries(each, owners, value) for value, each in enumerate(norm.running)]
    return Gate(operation.module, held.entries(norm.gain, owners), offset, running, operation.call.kwargs["eps"])
