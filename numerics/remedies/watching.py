"""The statistics of a torch model's hidden units, gathered by hooks from the passes that the model is trained on.

Sums stay on their device until a remedy asks for them, so that a step does not wait.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ..problem.tensors import tensors
from ..torch_compat import Observer, backward_pass, lasting_node, open_transforms
from ..units.operations import Operation
from ..units.trace import Graph
from ..units.wiring import WiredLayer
from .remedy import LayerStatistics, Statistic

_TERMS = {"mean": lambda h: h, "size": Tensor.abs, "firing": lambda h: h.sign().relu_()}
_NEVER_NEGATIVE = "relu", "relu6", "sigmoid", "softplus"


class Site(NamedTuple):
    """Where a hook sees the units of a layer."""

    module: str
    is_input: bool
    """Whether they are the module's input, and not its output."""
    activation: Callable[[Tensor], Tensor] | None
    """What makes them of that output, where the model calls it as a function."""


class Watcher:
    """Watches one hidden layer. A pass counts once it is backpropagated, so evaluation never does, in any mode."""

    def __init__(
        self, layer: WiredLayer, unit: Operation, reads: Collection[Statistic], weights: Mapping[str, Tensor]
    ) -> None:
        self._count, self._axes, self._reads = layer.units, unit.unit_axes or (), reads
        self._size = "mean" if unit.function in _NEVER_NEGATIVE else "size"
        self._terms = sorted({self._size if each in ("size", "contribution") else each for each in reads})
        self._incoming = next(weights[each.name] for each in layer.incoming if each.name in weights)
        self._outgoing = [(weights[each.name], each.summed_axes) for each in layer.outgoing if "contribution" in reads]
        # A unit may own several columns of outgoing weights. In this order, each unit's are together.
        owners = np.concatenate([each.owners.ravel() for each in layer.outgoing])
        self._order = owners.argsort(kind="stable")
        self._starts = owners[self._order].searchsorted(range(layer.units))
        heights = [np.full(e.owners.size, weights[e.name].numel() / e.owners.size, np.float32) for e in layer.outgoing]
        self._fan_outs = self._by_owner(np.concatenate(heights))

        self.watching, self.keeps_inputs = True, False
        self.steps: list[list[Any]] = []
        """For each step: its examples, their positions, the sum of each term by unit, and Σ|w| by outgoing column."""
        self.current: list[Any] = []
        self.inputs: dict[str, list[Tensor]] = {}
        """The inputs of the modules that a reset looks at, in the last two passes of this step."""
        self._backward_pass = -1

    def install(self, model: nn.Module, graph: Graph, site: Site, layer: WiredLayer) -> Iterator[RemovableHandle]:
        """Hook the model where it shows the units, and where a reset needs an input. The graph is of its copy."""
        module, see = model.get_submodule(site.module), Observer(_untraced, self._see, site.activation)
        yield module.register_forward_pre_hook(see) if site.is_input else module.register_forward_hook(see)
        for name in (each.refit.module for each in layer.incoming if each.refit):
            outputs, inputs = graph.module_outputs.get(name, []), graph.module_inputs.get(name, [])
            # Only if the module is a single operation is its input that of the weights.
            if [each.operands for each in outputs] == [[each] for each in inputs] != []:
                yield model.get_submodule(name).register_forward_hook(Observer(_untraced, self._see_input, name))

    def _see(self, activation: Callable[[Tensor], Tensor] | None, _: nn.Module, *passed: Any) -> None:
        """Sum the units, from the last of what torch passes to a hook, and count them if they are backpropagated."""
        for value in tensors(passed[-1])[:1] if self.watching else ():
            if not (value.requires_grad and value.numel()):
                return
            units = activation(value.detach()) if activation else value.detach()
            others = [axis for axis in range(-units.ndim, 0) if axis not in self._axes]
            sums = [_sum(_TERMS[term](units), others) for term in self._terms]
            sizes = units.shape[others[0]] if others else 1, units.numel() // self._count
            lasting_node(value).register_prehook(partial(self._add, [*sizes, *sums]))

    def _add(self, sums: list[Any], _: Any) -> None:
        # Without a gradient, the earlier passes were discarded by zero_grad(), or were not for the weights.
        if not self.current or (backward_pass() != self._backward_pass and self._incoming.grad is None):
            self.current, self.inputs = sums, {}
        else:
            self.current = [total + more for total, more in zip(self.current, sums, strict=True)]
        self._backward_pass = backward_pass()

    def _see_input(self, name: str, _: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
        if self.keeps_inputs and inputs and output.requires_grad:
            lasting_node(output).register_prehook(partial(self._keep_input, name, [inputs[0].detach()]))

    def _keep_input(self, name: str, held: list[Tensor], _: Any) -> None:
        self.inputs[name] = self.inputs.get(name, [])[-1:] + held
        held.clear()  # The node may outlive the step.

    def end_step(self) -> None:
        if self.current:
            self.steps.append(self.current + [_sum(weight.abs(), axes) for weight, axes in self._outgoing])
            self.current = []

    def resume(self, steps: list[list[Any]]) -> None:
        """Go on from saved `steps`, whose sums may be arrays."""
        device, self.current = self._incoming.device, []
        self.steps = [step[:2] + [torch.as_tensor(each, device=device) for each in step[2:]] for step in steps]

    def statistics(self, sums: NDArray[Any]) -> LayerStatistics:
        """From all the sums of `steps`, end to end. A step whose values overflowed is left out."""
        examples, positions = np.array([step[:2] for step in self.steps]).T
        sums, width = sums.reshape(len(examples), -1), len(self._terms) * self._count
        means = sums[:, :width] / positions[:, None].astype(np.float32)
        found = dict(zip(self._terms, means.reshape(len(sums), -1, self._count).swapaxes(0, 1), strict=True))
        found |= {"size": found.get(self._size), "examples": examples}
        if self._outgoing:
            found["contribution"] = found["size"] * (self._by_owner(sums[:, width:]) / self._fan_outs)
        finite = np.isfinite(sums.sum(1))
        return {name: found[name][finite] for name in (*self._reads, "examples")}

    def _by_owner(self, columns: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(columns[..., self._order], self._starts, -1)


def gather_statistics(watchers: Mapping[str, Watcher]) -> dict[str, LayerStatistics]:
    """The statistics of the layers that have any. All their sums leave the device at once."""
    sums = {
        name: torch.cat([each for step in watcher.steps for each in step[2:]])
        for name, watcher in watchers.items()
        if watcher.steps
    }
    parts = list(sums.values())
    if not parts:
        return {}
    moved = torch.cat([each.to(parts[0].device) for each in parts]).cpu().split(list(map(len, parts)))
    found = {name: watchers[name].statistics(each.numpy()) for name, each in zip(sums, moved, strict=True)}
    return {name: each for name, each in found.items() if len(each["examples"])}


def _sum(values: Tensor, axes: list[int]) -> Tensor:
    wide = torch.promote_types(values.dtype, torch.float32)
    return (values.sum(axes, dtype=wide) if axes else values.to(wide, copy=True)).flatten()


def _untraced(function: Callable[..., None], *arguments: Any) -> None:
    """Call it outside `torch.compile`, which traces a model's hooks, and not at all within torch.func's transforms."""
    if torch.compiler.is_compiling():
        torch.compiler.disable(_untraced)(function, *arguments)
    elif not open_transforms():
        function(*arguments)


def find_site(graph: Graph, calls: list[Operation]) -> Site | None:
    """Where a hook can see these units: as a module's output, as one function of that, or as a module's input."""
    unit = calls[0]
    options: list[Any] = [(graph.module_outputs, calls, None), (graph.module_inputs, calls, None)]
    has_one_tensor = unit.args and len(tensors((unit.args, unit.kwargs))) == 1
    if unit.is_pointwise and has_one_tensor and unit.function != "rrelu":  # That one would draw again.
        func, settings, named, writes = unit.func, unit.args[1:], unit.kwargs, unit.writes
        activation = lambda z: func(z.clone() if writes else z, *settings, **named)  # noqa: E731
        options.insert(1, (graph.module_outputs, [each.operands[0] for each in calls], activation))
    for side, values, function in options:
        for module, seen in side.items():
            if set(seen) == set(values):
                return Site(module, side is graph.module_inputs, function)
    return None
