"""The statistics of one hidden layer's units, from the passes that the model is trained on."""

from collections.abc import Collection, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from ....backend.resets.wiring import WiredLayer
from ....backend.tracing.graph import Operation
from ....runtime import thread_state
from ....runtime.function_transforms import open_transforms
from ..protocol import LayerStatistics, Statistic
from .hook_sites import HookSite, uncompiled
from .sums import WeightSizes, stacked, summed

Sums = list[Any]
"""Of one step: its examples, their positions, each of the sums by unit, and at its end each reader's sizes."""

_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid", "softplus")


class Watcher:
    """A pass counts once it is backpropagated, so evaluation never does, in whatever mode it runs."""

    def __init__(
        self,
        layer: WiredLayer,
        unit: Operation,
        site: HookSite,
        reads: Collection[Statistic],
        weights: Mapping[str, Tensor],
    ) -> None:
        self._layer, self._axes, self._activation, self._reads = layer, unit.unit_axes or (), site.activation, reads
        self._size = "mean" if unit.function in _NEVER_NEGATIVE else "size"
        self._summed = tuple(sorted({self._size if each in ("size", "contribution") else each for each in reads}))
        self._other_axes: dict[int, tuple[int, ...]] = {}
        self._incoming = next(weights[each.name] for each in layer.incoming if each.name in weights)
        readers = [each.entries for each in layer.readers if "contribution" in reads]
        self._outgoing = [WeightSizes(weights[each.name], each.summed_axes) for each in readers]
        self.watching = True
        self.steps: list[Sums] = []
        self.current: Sums | None = None
        self.inputs: dict[str, list[Tensor]] = {}
        """Of the modules that a reset looks at, in this step's last two passes."""
        self._backward_pass = -1

    def see_input(self, name: str, _: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        uncompiled(self._see_input)(name, inputs, output)

    def _see_input(self, name: str, inputs: tuple[Any, ...], output: Tensor) -> None:
        if inputs and output.requires_grad and not open_transforms():
            thread_state.lasting_node(output).register_prehook(partial(self._keep_input, name, [inputs[0].detach()]))

    def _keep_input(self, name: str, held: list[Tensor], _: Any) -> None:
        self.inputs[name] = self.inputs.get(name, [])[-1:] + held
        held.clear()

    def see(self, value: Tensor) -> None:
        if not (self.watching and value.requires_grad) or open_transforms():
            return
        units = value.detach() if self._activation is None else self._activation(value.detach())
        if units.ndim == len(self._axes):
            units = units[None]
        if (over := self._other_axes.get(units.ndim)) is None:
            over = self._other_axes[units.ndim] = tuple(
                a for a in range(units.ndim) if a - units.ndim not in self._axes
            )
        if positions := units.numel() // self._layer.count:
            sums = [units.shape[over[0]], positions, *[summed(units, over, term) for term in self._summed]]
            thread_state.lasting_node(value).register_prehook(partial(self._count, sums))

    def _count(self, sums: Sums, _: Any) -> None:
        backward_pass = thread_state.backward_pass()
        # Without a gradient, the earlier passes were discarded by zero_grad(), or were not for the weights.
        if self.current is None or (backward_pass != self._backward_pass and self._incoming.grad is None):
            self.current, self.inputs = sums, {}
        else:
            self.current = [total + more for total, more in zip(self.current, sums, strict=True)]
        self._backward_pass = backward_pass

    def end_step(self) -> None:
        if self.current is not None:
            self.steps.append(self.current + [sizes() for sizes in self._outgoing])
            self.current = None

    def statistics(self) -> LayerStatistics | None:
        """A step whose values overflowed is left out."""
        if not self.steps:
            return None
        examples, positions, *sums = map(list, zip(*self.steps, strict=True))
        counts = np.array(positions, np.float32)[:, None]
        means = {name: stacked(each) / counts for name, each in zip(self._summed, sums, strict=False)}
        if self._size in means:
            means["size"] = means[self._size]
        if self._outgoing:
            means["contribution"] = means["size"] * self._mean_outgoing(sums[len(self._summed) :])
        found: LayerStatistics = {name: means[name] for name in self._reads}
        finite = np.isfinite(sum(each.sum(axis=1) for each in means.values()))
        found["examples"] = np.array(examples)
        return found if finite.all() else {name: each[finite] for name, each in found.items()} if finite.any() else None

    def _mean_outgoing(self, sums: list[list[Any]]) -> np.ndarray:
        """From the sizes of each reader's columns."""
        order, starts, counts = self._columns
        sizes = np.concatenate([stacked(each) for each in sums], axis=1)[:, order]
        return (sizes if len(order) == len(starts) else np.add.reduceat(sizes, starts, axis=1)) / counts

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The readers' columns in order of unit, where each unit's start, and how many weights each unit has."""
        parts = [each.entries.owners.ravel() for each in self._layer.readers]
        heights = [sizes.weight.numel() / len(part) for sizes, part in zip(self._outgoing, parts, strict=True)]
        owners = np.concatenate(parts)
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        counts = np.bincount(owners[order], np.repeat(heights, list(map(len, parts)))[order]).astype(np.float32)
        return order, np.searchsorted(owners[order], np.arange(self._layer.count)), counts
