"""For each hidden layer, the entries of the weights that belong to each unit alone, or why no unit can be reset.

Units are followed through the graph by labels: whole numbers in the shape of an operation's value, with −1 for an
entry that comes from elsewhere. To follow them through a step that moves or pools them, that step is run on the labels.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..problem.tensors import map_tensors, tensors, with_tensors
from ..torch_compat import viewed
from .operations import Operation, by_unit
from .trace import Graph, HiddenLayer, hidden_layers

_BY_CHANNEL = "batch_norm", "instance_norm"
_NORMS = *_BY_CHANNEL, "group_norm", "layer_norm", "rms_norm"
_NEUTRAL = {"add": 0, "radd": 0, "iadd": 0, "sub": 0, "mul": 1, "rmul": 1}
"""What a parameter with an entry for each unit is reset to, by the function that it is given to."""
_ELSEWHERE, _PADDING = -1, -2
"""The labels of an entry that is no unit's, and of a constant 0."""
_MOST_EXAMPLES = 64


class Refit(NamedTuple):
    """What a reset needs in order to fit new entries to the data, so that their unit fires."""

    module: str
    run: Callable[[Tensor, Mapping[str, Tensor]], Tensor]
    """The step that uses the entries. From its input and the model's tensors, it gives a column for each row."""
    traced_input: Tensor


class Gate(NamedTuple):
    """A batch norm after the units turns a dead one into its offset, so its gain is what a reset zeroes."""

    module: str
    epsilon: float
    names: dict[str, str]
    """Of its `weight`, and of any of `bias`, `mean` and `variance`."""


class Entries(NamedTuple):
    """The entries of one parameter or buffer that belong to the units of a layer."""

    name: str
    owners: NDArray[np.int64]
    """Each entry's unit, or −1. It has length 1 along the axes where that does not change."""
    value: float = 0
    spread: float = 0
    """If not 0, a reset draws them. It is Kaiming's bound, which serves only if the model gives no scale."""
    refit: Refit | None = None
    bias: tuple[str, tuple[int, ...]] | None = None
    """For an outgoing weight, the trained bias of its product, and the weight's axes that the bias lacks."""
    gate: Gate | None = None

    def owned_by(self, owners: NDArray[np.int64]) -> "Entries":
        """For entries that are still numbered by row or by column: the same, given the unit of each number."""
        return self._replace(owners=owners[self.owners])

    @property
    def summed_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.owners.shape, -self.owners.ndim) if size == 1)


class WiredLayer(NamedTuple):
    units: int
    incoming: list[Entries]
    outgoing: list[Entries]
    is_rectified: bool
    """Whether a unit has neither a value nor a slope when its input is 0 or less."""
    offsets: list[Entries]
    """The biases among the incoming entries. The last is a unit's input when its weights are all 0."""


class Wiring(NamedTuple):
    layers: dict[str, WiredLayer]
    left_alone: dict[str, str]
    """For each of the other hidden layers, why its units cannot be reset safely."""


def find_wiring(graph: Graph, model: nn.Module, trained: Collection[str]) -> Wiring:
    """The wiring of the model, from a graph of its passes. Only the `trained` parameters may change."""
    layers, wiring = hidden_layers(graph), Wiring({}, {})
    finder = _Finder(graph, model, trained, {unit for layer in layers.values() for unit in layer.calls})
    for name, layer in layers.items():
        try:
            wiring.layers[name] = finder.wire(layer)
        except _Unsafe as reason:
            wiring.left_alone[name] = str(reason)
    return wiring


class _Unsafe(Exception):
    """These units cannot be reset."""


class _Shared(_Unsafe):
    """A reset of these units would change what the rest of the model computes."""


_Source = tuple[Tensor, list[Entries]]
"""For each entry of a value, the row of the weights that it comes from; and those weights, numbered by row."""


class _Finder:
    def __init__(self, graph: Graph, model: nn.Module, trained: Collection[str], units: set[Operation]) -> None:
        self._graph, self._units, parameters = graph, units, dict(model.named_parameters())
        self._names = {tensor: name for name, tensor in chain(parameters.items(), model.named_buffers())}
        self._trained, self._frozen = trained, parameters.keys() - trained
        self._users: dict[Any, set[Operation | None]] = defaultdict(set, {each: {None} for each in graph.outputs})
        """The operations that use an operation, or a parameter's name. None stands for the model's outputs."""
        for operation in graph.operations:
            for used in (*operation.operands, *operation.weights):
                self._users[used].add(operation)
        self._unused = {name: each for name, each in parameters.items() if name not in self._users and each.ndim > 1}
        self._holders = Counter(self._names[each] for _, each in model.named_parameters(remove_duplicate=False))

    def wire(self, layer: HiddenLayer) -> WiredLayer:
        first, before, after = layer.calls[0], set[Operation](), set[Operation]()
        if first.kind in ("recurrent", "maxout"):
            raise _Shared(f"they are {first.kind} units")
        by_call = [self._incoming(unit, before) for unit in layer.calls]
        outgoing = [entries for unit in layer.calls for entries in self._outgoing(unit, after)]
        incoming = self._merged(chain(*by_call), before, first.units, "incoming")
        outgoing = self._merged(outgoing, after, first.units, "outgoing")
        for entries, (name, weight) in product(outgoing, self._unused.items()):
            # A head for another task, which these inputs did not run, would keep its weights from a reset unit.
            shape = entries.owners.shape
            fits = weight.ndim == len(shape) and all(a in (1, b) for a, b in zip(shape, weight.shape, strict=True))
            # So would a critic that holds the same encoder as the actor, whatever its shape.
            if fits or self._holders[incoming[0].name] > self._holders[entries.name]:
                raise _Shared(
                    f"{name} may read them, but the inputs did not run it: "
                    "give as inputs a function that runs every head of the model"
                )
        # The sign of a unit's weights decides whether it fires only if they alone feed it, with no normalisation.
        is_alone = sum(bool(each.spread and each.refit) for each in by_call[0]) == 1
        if not is_alone or any(each.function in _NORMS for each in before):
            incoming = [each._replace(refit=None) if each.spread else each for each in incoming]
        offsets = [each for each in incoming if each.name in self._trained and not (each.spread or each.value)]
        below_zero = [torch.full_like(each.value, -0.1) for each in first.carriers]
        is_rectified = first.is_pointwise and not first.replay(below_zero).any()
        return WiredLayer(first.units, incoming, outgoing, is_rectified, offsets)

    def _merged(self, found: Iterable[Entries], steps: set[Operation], count: int, side: str) -> list[Entries]:
        """One for each tensor. Each entry must serve one unit, only in these steps, and each unit must have some."""
        merged: dict[str, Entries] = {}
        for entries in found:
            name, new = entries.name, entries.owners
            old = merged.get(name, entries).owners
            for each in self._frozen.intersection(entries.gate.names.values() if entries.gate else [name]):
                raise _Shared(f"{each} is frozen, or is not among the optimiser's parameters")
            if old.shape != new.shape or ((old != new) & (np.minimum(old, new) >= 0)).any():
                raise _Shared(f"several of them share entries of {name}, as in CReLU")
            if self._users[name] - steps:
                raise _Shared(f"{name} is also used elsewhere")
            merged[name] = entries._replace(owners=np.maximum(old, new))
        if set(range(count)).difference(*(np.unique(each.owners) for each in merged.values())):
            raise _Shared(f"some of them have no {side} weights of their own")
        return list(merged.values())

    def _incoming(self, unit: Operation, steps: set[Operation]) -> list[Entries]:
        """The entries that make these units, and nothing else. The steps on the way are added to `steps`."""
        found, units = [], _numbered(unit.value.shape, unit.unit_axes or ())
        for labels, parts in self._exclusive_sources(unit, steps):
            rows, theirs = labels[labels >= 0].numpy(), units[labels >= 0].numpy()
            owners = np.full(parts[0].owners.size, -1)
            owners[rows] = theirs
            if (owners[rows] != theirs).any():
                raise _Shared("several of them share their incoming weights, as in CReLU")
            found += [each.owned_by(owners) for each in parts]
        return found

    def _exclusive_sources(self, end: Operation, steps: set[Operation]) -> list[_Source]:
        own: set[Any] = set()
        sources = self._sources(end, own)
        if any(self._users[each] - own for each in own - {end}):
            raise _Shared("what feeds them also goes elsewhere, as along a residual connection")
        steps |= own
        return sources

    def _sources(self, step: Operation, steps: set[Operation]) -> list[_Source]:
        """Go back from this step to the nearest weights, and bring the labels of their rows forward."""
        if steps and step in self._units:
            raise _Shared("another layer's units are added into them, as along a residual connection")
        steps.add(step)
        if step.has_weights:
            return [self._product_source(step)]
        if step.function in _NORMS:
            return self._norm_sources(step, steps)
        if not step.is_pointwise:
            earlier = [(each, source) for each in step.operands if each.depth for source in self._sources(each, steps)]
            return [(_moved(step, {each: labels}), parts) for each, (labels, parts) in earlier]
        found = [source for each in step.carriers for source in self._sources(each, steps)]
        if step.function == "glu":
            return [(half, parts) for labels, parts in found for half in labels.chunk(2, (step.unit_axes or [-1])[0])]
        # A bias or a scale may be applied in a step of its own.
        for tensor, names in step.fixed:
            if names and step.function in _NEUTRAL and tensor.numel() == step.units > 1:
                labels = _numbered(tensor.shape, range(-tensor.ndim, 0)).expand_as(step.value)
                found.append((labels, [self._entries(tensor, value=_NEUTRAL[step.function])]))
        return found

    def _product_source(self, step: Operation) -> _Source:
        (axis, rows, columns, bias), source, refit = self._product(step), step.operands[0], None
        # New weights on inputs that are all positive often never fire. Grouped convolutions are spared the test.
        if columns.owners.size == source.value.shape[axis] and (source.activated or not source.depth):
            refit = self._refit(step, (axis,), _MOST_EXAMPLES if source.value.ndim > -axis else None)
        spread = math.sqrt(6 / (max(each.numel() for each, _ in step.fixed) // step.units))
        return _numbered(step.value.shape, [axis]), [rows._replace(spread=spread, refit=refit), *bias]

    def _norm_sources(self, step: Operation, steps: set[Operation]) -> list[_Source]:
        """The weights before a normalisation are a unit's own only if each channel is normalised by itself."""
        (axes, named), source, earlier = self._norm(step), step.operands[0], []
        if step.function in _BY_CHANNEL and self._users[source] == {step} and source not in self._units:
            with suppress(_Shared):
                earlier = self._exclusive_sources(source, steps)
        if not earlier and "weight" not in named:
            raise _Shared(f"{step.function} has no gain, and the weights before it also affect other units")
        parts = [each for role, each in named.items() if earlier or role in ("weight", "bias")]
        if step.function not in _BY_CHANNEL:
            parts[-1] = parts[-1]._replace(refit=self._refit(step, axes))
        return [*earlier, (_numbered(step.value.shape, axes), parts)] if parts else earlier

    def _refit(self, step: Operation, axes: tuple[int, ...], examples: int | None = None) -> Refit:
        """The result holds nothing of the graph or of the traced model, which can then be freed."""
        func, blank = step.func, map_tensors(lambda each: each.detach().new_empty(0), (step.args, step.kwargs))
        arguments = tensors((step.args, step.kwargs))
        views = [(self._names.get(viewed(each)), each.shape, each.stride()) for each in arguments]

        def run(inputs: Tensor, held: Mapping[str, Tensor]) -> Tensor:
            given = [held[name].as_strided(shape, strides) if name else inputs for name, shape, strides in views]
            args, kwargs = with_tensors(blank, given)
            return by_unit(func(*args, **kwargs), axes).flatten(0, -2)

        return Refit(step.module, run, step.operands[0].value[:examples].detach().clone())

    def _outgoing(self, unit: Operation, steps: set[Operation]) -> Iterator[Entries]:
        """The weights through which these units, and nothing else, reach the rest of the model."""
        labels = {unit: _numbered(unit.value.shape, unit.unit_axes or ())}
        for step in self._graph.operations:
            if not (given := {each: labels[each] for each in step.operands if each in labels}):
                continue
            steps.add(step)
            if step.kind == "recurrent":
                weights = [each for each, names in step.fixed if "weight_ih" in "".join(names)]
                if not weights or list(given) != step.operands[:1]:
                    raise _Shared("they are the state of a recurrent layer")
                yield from (self._entries(each, 1).owned_by(_along(given, -1)) for each in weights)
            elif step.has_weights:
                axis, rows, columns, bias = self._product(step)
                owners = _along(given, axis)
                # In a grouped convolution, each group of rows reads its own share of the channels.
                if (groups := len(owners) // columns.owners.size) > 1:
                    group = rows.owners // (step.units // groups)
                    columns = columns._replace(owners=columns.owners + group * columns.owners.size)
                trains = bias and bias[0].name in self._trained
                yield columns.owned_by(owners)._replace(bias=(bias[0].name, rows.summed_axes) if trains else None)
            elif step.function in _NORMS:
                axes, named = self._norm(step)
                if step.function not in _BY_CHANNEL or "weight" not in named:
                    raise _Shared(f"{step.function} comes after them, so a new unit would change the function")
                gate = Gate(step.module, step.kwargs["eps"], {role: each.name for role, each in named.items()})
                yield Entries(gate.names["weight"], _along(given, *axes), gate=gate)
            elif (reached := (_kept if step.is_pointwise else _moved)(step, given)).max() >= 0:
                labels[step] = reached
        if labels.keys() & self._graph.outputs:
            raise _Shared("they are among the model's outputs")

    def _product(self, step: Operation) -> tuple[int, Entries, Entries, list[Entries]]:
        """Of a linear layer or a convolution: its axis of units, its weight by row and by column, and any bias."""
        name, matrices = step.function, [each for each, _ in step.fixed if each.ndim > 1]
        if len(step.data) == len(matrices) == 1:
            weight, bias = matrices[0], [each for each, _ in step.fixed if each.ndim == 1]
            is_transposed = (name.startswith("conv_transpose") and weight.shape[1] == step.units) or (
                name in ("matmul", "mm", "addmm") and weight.ndim == 2 and weight is step.args[-1]
            )
            if is_transposed or name in ("linear", "conv1d", "conv2d", "conv3d"):
                rows, columns = self._entries(weight, is_transposed), self._entries(weight, not is_transposed)
                return 1 - weight.ndim, rows, columns, list(map(self._entries, bias))
        raise _Shared(f"the weights of {name} in {step.module or 'the model'} cannot be divided among them")

    def _norm(self, step: Operation) -> tuple[tuple[int, ...], dict[str, Entries]]:
        """Of a normalisation: the axes along which its gain lies, and its tensors by role, with their first values."""
        named = {role: step.kwargs[role] for role in ("weight", "bias") if step.kwargs.get(role) is not None}
        if len(step.data) > 1 or len(step.weights) != len(named):
            raise _Shared(f"the gain of {step.function} in {step.module or 'the model'} is no plain parameter")
        axes: tuple[int, ...] = (1 - step.value.ndim,)
        if step.function in ("layer_norm", "rms_norm") and "weight" in named:
            axes = tuple(range(-named["weight"].ndim, 0))
        named |= zip(("mean", "variance"), (each for each, names in step.fixed if not names), strict=False)
        return axes, {role: self._entries(each, value=role in ("weight", "variance")) for role, each in named.items()}

    def _entries(self, view: Tensor, axis: int | None = None, value: float = 0) -> Entries:
        """The entries of a parameter or a buffer, numbered along one axis of this view of it, or else one by one."""
        tensor = viewed(view)
        if tensor not in self._names or _long_axes(tensor) != _long_axes(view):
            raise _Unsafe("their weight is computed from others, as under weight norm, or is reshaped or sliced")
        # An axis is known by its size and its stride, however the view has moved it.
        shape = [
            size if axis is None or (size, stride) == (view.shape[axis], view.stride()[axis]) else 1
            for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        ]
        return Entries(self._names[tensor], np.arange(math.prod(shape)).reshape(shape), value)


def _long_axes(tensor: Tensor) -> set[tuple[int, int]]:
    return set(zip(tensor.squeeze().shape, tensor.squeeze().stride(), strict=True))


def _numbered(shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    """Labels of this shape that count along these axes."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape, -len(shape))]
    return torch.arange(math.prod(sizes), device="cpu").view(sizes).expand(shape)


def _along(given: dict[Operation, Tensor], axis: int) -> NDArray[np.int64]:
    """The label at each place along this axis of a step's one operand. It must not depend on the other axes."""
    columns = by_unit(next(iter(given.values())), (axis,)).flatten(0, -2)
    largest = columns.amax(0)
    if ((columns != largest) & (columns != _PADDING)).any():
        raise _Shared("the same weights also serve other values")
    return largest.clamp(min=_ELSEWHERE).numpy()


def _kept(step: Operation, given: dict[Operation, Tensor]) -> Tensor:
    """The labels after a step that acts entry by entry, such as a mask or a scaling. It must leave a dead unit at 0."""
    labels, *others = given.values()
    adds = step.kind == "affine" and len(step.carriers) > 1
    if given.keys() <= set(step.carriers) and all(map(labels.equal, others)) and not adds:
        dead = step.replay([each.value.detach() * (each not in given) for each in step.carriers])
        if dead.shape == labels.shape and not dead.cpu()[labels >= 0].any():
            return labels
    raise _Shared("they are added to other values before any weights read them, as along a residual connection")


def _moved(step: Operation, given: dict[Operation, Tensor]) -> Tensor:
    """The labels of a step's value, from those of some of its operands. No entry may mix two labels.

    The step is run on the powers 0, 1 and −1 of the codes, which are the labels counted from `_PADDING`. The last is
    convex and decreasing, so neither a mean nor a maximum of two codes commutes with it.
    """
    sources = {tensor: source for tensor, source in step.data if tensor.is_floating_point()}

    def run(power: int) -> Tensor:
        def argument(tensor: Tensor) -> Tensor:
            # Apple's GPUs lack float64, so the tensor moves before it widens.
            copy = tensor.detach().cpu().to(torch.float64 if tensor.is_floating_point() else None, copy=True)
            if tensor in sources:
                copy[...] = given.get(sources[tensor], _ELSEWHERE) - _PADDING
                return copy.sign() * copy.clamp(min=1) ** power
            return copy

        return tensors(step.rerun(argument))[step.position]

    with suppress(RuntimeError, TypeError, IndexError):  # The step cannot be run, or not on labels.
        scale, rising, falling = map(run, (0, 1, -1))
        codes = (rising / scale).nan_to_num(0, 0, 0).round()
        expected = torch.stack([scale * codes, scale / codes.clamp(min=1)])
        if torch.stack([rising, falling]).allclose(expected, 1e-12, 1e-18) and not step.weights:
            return codes.long() + _PADDING
    raise _Shared(f"{step.function} mixes them with each other or with other values")
