"""The statistics of one hidden layer's units, from the passes that the model is trained on."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainability.numerics import thread_state
from trainability.numerics.backend.resets.wiring import WiredLayer
from trainability.numerics.backend.tracing.graph import Operation
from trainability.numerics.function_transforms import open_transforms
from trainability.numerics.training.learners.protocol import LayerStatistics, Statistic
from trainability.numerics.training.learners.torch_model.taps import Tap

Sums = dict[str, Any]
"""`examples`, `positions`, and a tensor of sums by unit for each thing that is summed."""

_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid", "softplus")
_CACHED_VALUES = 2**16


class Watcher:
    """A pass counts once it is backpropagated, so evaluation never does, in whatever mode it runs.

    The sums stay on the model's device until a remedy asks for them.
    """

    def __init__(
        self,
        layer: WiredLayer,
        unit: Operation,
        tap: Tap,
        reads: Collection[Statistic],
        weights: Mapping[str, Tensor],
    ) -> None:
        self._layer, self._axes, self._activation, self._reads = layer, unit.unit_axes or (), tap.activation, reads
        self._size = "mean" if unit.function in _NEVER_NEGATIVE else "size"
        self._summed = {self._size if each in ("size", "contribution") else each for each in reads}
        self._incoming = next(weights[each.name] for each in layer.incoming if each.name in weights)
        readers = [each.entries for each in layer.readers if "contribution" in reads]
        self._outgoing = [(weights[each.name], each.summed_axes) for each in readers]
        self.watching = True
        self.steps: list[Sums] = []
        self.current: Sums | None = None
        self.inputs: dict[str, list[Tensor]] = {}
        """Of the modules that a reset looks at, in this step's last two passes."""
        self._backward_pass = -1

    def see_input(self, name: str, _: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        if inputs and output.requires_grad and not open_transforms():
            thread_state.lasting_node(output).register_prehook(partial(self._keep_input, name, [inputs[0].detach()]))

    def _keep_input(self, name: str, held: list[Tensor], _: Any) -> None:
        self.inputs[name] = self.inputs.get(name, [])[-1:] + held
        held.clear()

    def see(self, value: Tensor) -> None:
        if not (self.watching and value.requires_grad and value.numel()) or open_transforms():
            return
        node, units = thread_state.lasting_node(value), value.detach()
        if self._activation is not None:
            units = self._activation(units)
        if units.ndim == len(self._axes):
            units = units[None]
        over = [axis for axis in range(-units.ndim, 0) if axis not in self._axes]
        sums: Sums = {"examples": units.shape[over[0]], "positions": units.numel() // self._layer.count}
        for name in self._summed:
            terms = units if name == "mean" else units.abs() if name == "size" else units > 0
            sums[name] = terms.sum(over, dtype=_sum_type(units))
        node.register_prehook(partial(self._count, sums))

    def _count(self, sums: Sums, _: Any) -> None:
        backward_pass = thread_state.backward_pass()
        # Without a gradient, the earlier passes were discarded by zero_grad(), or were not for the weights.
        if self.current is None or (backward_pass != self._backward_pass and self._incoming.grad is None):
            self.current, self.inputs = sums, {}
        else:
            self.current = {name: total + sums[name] for name, total in self.current.items()}
        self._backward_pass = backward_pass

    def end_step(self) -> None:
        if self.current is not None:
            self.steps.append(self.current | {"outgoing": [_sizes(weight, axes) for weight, axes in self._outgoing]})
        self.current = None

    def statistics(self) -> LayerStatistics | None:
        """A step whose values overflowed is left out."""
        if not self.steps:
            return None
        positions, examples = (np.array([step[name] for step in self.steps]) for name in ("positions", "examples"))
        means = {name: _stacked([step[name] for step in self.steps]) / positions[:, None] for name in self._summed}
        if self._size in means:
            means["size"] = means[self._size]
        if self._outgoing:
            means["contribution"] = means["size"] * self._mean_outgoing()
        finite = np.isfinite(sum(each.sum(axis=1) for each in means.values()))
        found = {"examples": examples} | {name: means[name] for name in self._reads}
        return found if finite.all() else {name: each[finite] for name, each in found.items()} if finite.any() else None

    def _mean_outgoing(self) -> np.ndarray:
        slots, steps = self._layer.count + 1, len(self.steps)
        totals, counts = np.zeros(steps * slots), np.zeros(slots)
        for position, (reader, (weight, _)) in enumerate(zip(self._layer.readers, self._outgoing, strict=True)):
            owners, sizes = reader.entries.owners.ravel() + 1, _stacked([s["outgoing"][position] for s in self.steps])
            totals += np.bincount((owners + slots * np.arange(steps)[:, None]).ravel(), sizes.ravel(), len(totals))
            counts += np.bincount(owners, minlength=slots) * (weight.numel() / len(owners))
        return totals.reshape(steps, slots)[:, 1:] / np.maximum(counts[1:], 1)


def _sum_type(values: Tensor) -> torch.dtype:
    return torch.float64 if values.dtype == torch.float64 else torch.float32


def _sizes(weight: Tensor, axes: list[int]) -> Tensor:
    """Σ|weight| along the axes. In pieces that stay in the cache, this takes a fraction of the time."""
    if not axes:
        return weight.abs().to(_sum_type(weight))
    if weight.numel() <= 2 * _CACHED_VALUES or not weight.is_cpu:
        return weight.abs().sum(axes, dtype=_sum_type(weight))
    rows = max(_CACHED_VALUES * torch.get_num_threads() * len(weight) // weight.numel(), 1)
    parts = [each.abs().sum(axes, keepdim=True, dtype=_sum_type(weight)) for each in weight.split(rows)]
    return torch.cat(parts).sum(0) if 0 in axes else torch.cat(parts)


def _stacked(sums: list[Tensor]) -> np.ndarray:
    return torch.stack(sums).cpu().numpy().reshape(len(sums), -1)
