"""The weights that make a layer's units, and nothing else."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..tracing.graph import Operation
from . import layers
from .entries import Entries, Held, Unsafe
from .labels import along, moved, numbered

_MOST_EXAMPLES = 64
_FRESH = {"add": 0.0, "radd": 0.0, "iadd": 0.0, "sub": 0.0, "mul": 1.0, "rmul": 1.0}
"""What a parameter with an entry for each unit is reset to, by the function that it is given to."""


class Recentring(NamedTuple):
    """Behind a normalisation over units, new incoming weights would change every other unit too.

    So only the unit's gain and offset are set anew, such that it fires for about half of the examples.
    """

    module: str
    gain: Entries
    offset: Entries | None
    means: Callable[[Tensor], Tensor]
    """From the module's input, the mean normalised value for each entry of the gain."""
    traced_means: Tensor


class Revival(NamedTuple):
    """New weights on inputs that are all positive often never fire. Those that would not are negated."""

    module: str
    weight: Entries
    peaks: Callable[[Tensor, Tensor], Tensor]
    """From the module's input and some units' weights, each one's largest value. Infinite on a single example."""
    traced_input: Tensor


@dataclass
class Incoming:
    entries: list[Entries] = field(default_factory=list)
    recentrings: list[Recentring] = field(default_factory=list)
    revivals: list[Revival] = field(default_factory=list)
    operations: set[Operation] = field(default_factory=set)


@dataclass(frozen=True)
class _Source:
    labels: Tensor
    """Which of its rows each entry of the present operation's value comes from."""
    rows: int
    add: Callable[[Incoming, Tensor], None]
    """Given the unit of each row."""


class IncomingFinder:
    def __init__(
        self, held: Held, consumers: Mapping[Operation, list[Operation | None]], units: Container[Operation]
    ) -> None:
        """A consumer of None stands for the model's outputs."""
        self._held, self._consumers, self._units = held, consumers, units

    def __call__(self, unit: Operation) -> Incoming:
        found, units = Incoming(), numbered(unit.value.shape, unit.unit_axes or ())
        for source in self._exclusive_sources(unit, found.operations):
            rows, owners = source.labels[source.labels >= 0], torch.full((source.rows,), -1, device="cpu")
            theirs = units[source.labels >= 0]
            owners[rows] = theirs
            if not torch.equal(owners[rows], theirs):
                raise Unsafe("several of them share their incoming weights, as in CReLU")
            source.add(found, owners)
        return found

    def _exclusive_sources(self, end: Operation, visited: set[Operation]) -> list[_Source]:
        own = {end}
        sources = self._sources(end, own)
        if any(consumer not in own for each in own - {end} for consumer in self._consumers[each]):
            raise Unsafe("what feeds them also goes elsewhere, as along a residual connection")
        visited |= own
        return sources

    def _before(self, operation: Operation, visited: set[Operation]) -> list[_Source]:
        if operation in self._units:
            raise Unsafe("another layer's units are added into them, as along a residual connection")
        visited.add(operation)
        return self._sources(operation, visited)

    def _sources(self, operation: Operation, visited: set[Operation]) -> list[_Source]:
        if operation.has_weights:
            return [self._product(operation)]
        if operation.function in layers.NORMS:
            return self._norm(operation, visited)
        if operation.is_pointwise:
            found = [source for each in operation.carriers for source in self._before(each, visited)]
            if operation.function == "glu":
                axis = operation.unit_axes[0] if operation.unit_axes else -1
                return [replace(each, labels=half) for each in found for half in each.labels.chunk(2, axis)]
            return found + self._elementwise(operation)
        return [
            replace(source, labels=moved(operation, {operand: source.labels}))
            for operand in operation.operands
            if operand.depth
            for source in self._before(operand, visited)
        ]

    def _product(self, operation: Operation) -> _Source:
        layer = layers.product(operation)

        def add(found: Incoming, owners: Tensor) -> None:
            spread = layers.kaiming_bound(layer.fan_in)
            found.entries.append(self._held.entries(layer.weight, layer.on_axis(layer.makes, owners), spread=spread))
            source = operation.operands[0]
            normalised = any(each.function in layers.NORMS for each in found.operations)
            if layer.groups == 1 and not normalised and (source.activated or not source.depth):
                sample = source.value.detach()
                sample = (sample[:_MOST_EXAMPLES] if sample.ndim > -layer.data_axis else sample).clone()
                found.revivals.append(Revival(operation.module, found.entries[-1], layers.peaks(operation), sample))
            found.entries += [] if layer.bias is None else [self._held.entries(layer.bias, owners)]

        return _Source(numbered(operation.value.shape, [layer.data_axis]), layer.weight.shape[layer.makes], add)

    def _elementwise(self, operation: Operation) -> list[_Source]:
        """A bias or a scale that is applied by itself."""
        call, shape = operation.call, operation.value.shape
        if call is None or operation.function not in _FRESH:
            return []

        def add(view: Tensor, found: Incoming, owners: Tensor) -> None:
            found.entries.append(self._held.entries(view, owners.view(view.shape), _FRESH[operation.function]))

        return [
            _Source(numbered(view.shape, range(view.ndim)).expand(shape), view.numel(), partial(add, view))
            for view, names in call.fixed
            if names and view.numel() == operation.units > 1
        ]

    def _norm(self, operation: Operation, visited: set[Operation]) -> list[_Source]:
        norm, earlier = layers.norm(operation), None
        if norm.by_channel:
            try:
                inner: set[Operation] = set()
                if self._consumers[operation.operands[0]] == [operation] and operation.operands[0] not in self._units:
                    earlier = self._exclusive_sources(operation.operands[0], inner)
                visited |= inner
            except Unsafe:
                pass  # Its gain and offset are then all that the units have to themselves.
        if earlier is None and norm.gain is None:
            raise Unsafe(f"{operation.function} has no gain, and the weights before it also affect other units")

        def add(found: Incoming, owners: Tensor) -> None:
            def entries(tensor: Tensor | None, value: float) -> list[Entries]:
                return [] if tensor is None else [self._held.entries(tensor, owners.view(tensor.shape), value)]

            gain, offset = entries(norm.gain, 1), entries(norm.offset, 0)
            found.entries += gain + offset
            for value, running in enumerate(norm.running if earlier is not None else ()):
                found.entries += entries(running, value)
            if not norm.by_channel:
                means = _normalised_means(operation, norm.axes)
                traced = means(operation.operands[0].value.detach())
                found.recentrings.append(Recentring(operation.module, gain[0], next(iter(offset), None), means, traced))

        labels = numbered(operation.value.shape, norm.axes)
        return [*(earlier or []), _Source(labels, along(labels, norm.axes).numel(), add)]


def _normalised_means(operation: Operation, axes: tuple[int, ...]) -> Callable[[Tensor], Tensor]:
    assert operation.call is not None
    func, rest = operation.call.func, operation.call.args[1:]
    settings = {name: value for name, value in operation.call.kwargs.items() if name not in ("weight", "bias")}

    def means(inputs: Tensor) -> Tensor:
        values = func(inputs.float(), *rest, **settings)[None]
        return values.mean([axis for axis in range(-values.ndim, 0) if axis not in axes])

    return means
