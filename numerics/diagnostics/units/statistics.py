"""Collecting, for each hidden unit, how active it is and whether it ever has a slope, and a sample of its values."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...backend.tensors import widen
from ...quantities import FROZEN_SLOPE
from ...units.operations import Operation, by_unit
from ...units.slopes import recurrent_slopes, slopes
from ...units.trace import HiddenLayer, hidden_layers
from .. import passes as budget
from ..passes import Passes, Traced, Unmeasurable
from ..table import Need

SAMPLE_ROWS = 2048
LEAST_SAMPLE_ROWS = 64


@dataclass
class LayerStatistics:
    activation: str
    weights: list[str]
    """The names of its incoming parameters."""
    fan_in: float
    """How many numbers each unit reads; 0 if it is not a product, as an embedding is not."""
    upstream: set[str]
    total: Tensor
    """Σ|h| for each unit."""
    largest_slope: Tensor | None
    """So far, and only until it shows that no unit is frozen. None if it cannot be measured."""
    sample: Tensor
    """The units' values at random examples and positions: those with the lowest `keys`."""
    keys: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    terms: int = 0

    @property
    def mean_activity(self) -> NDArray[np.float64]:
        return self.total.cpu().numpy() / max(self.terms, 1)

    @property
    def frozen(self) -> NDArray[np.bool_] | None:
        return None if self.largest_slope is None else (self.largest_slope < FROZEN_SLOPE).cpu().numpy()


class UnitStatistics:
    def __init__(self, passes: Passes) -> None:
        self._passes, self._random = passes, np.random.default_rng(passes.options.seed)
        self._layers: dict[str, LayerStatistics] = {}
        self._failure: str | None = None
        self._allowance = budget.allowance(passes, Need.UNITS) / max(len(self._chosen(passes.trial)[0]), 1)

    def layers(self) -> dict[str, LayerStatistics]:
        if self._failure or not self._layers:
            raise Unmeasurable(self._failure or "the model has no hidden layer that can be watched")
        self._passes.task.require_finite("a hidden unit", *(float(each.total.sum()) for each in self._layers.values()))
        return self._layers

    @torch.no_grad()
    def add(self, traced: Traced) -> None:
        layers, every_unit = self._chosen(traced)
        for name, layer in layers.items():
            if name not in self._layers:
                self._layers[name] = _empty(layer)
            for unit in layer.calls:
                if unit.units != len(self._layers[name].total):
                    self._failure = f"the number of units of layer {name} changes from batch to batch"
                elif unit.value.numel():
                    self._add(self._layers[name], unit, traced.real_positions(unit), every_unit)

    def _chosen(self, traced: Traced) -> tuple[dict[str, HiddenLayer], set[Operation]]:
        layers, chosen = hidden_layers(traced.graph), self._passes.layer
        every_unit = {unit for layer in layers.values() for unit in layer.calls}
        return chosen.select(traced.graph, layers) if chosen else layers, every_unit

    def _add(self, layer: LayerStatistics, unit: Operation, real: Tensor | None, every_unit: set[Operation]) -> None:
        def arranged(values: Tensor) -> Tensor:
            return by_unit(values.detach() if real is None else values.detach()[real], unit.unit_axes)

        values = arranged(unit.value).to(layer.sample.dtype)
        positions = tuple(range(values.ndim - 1))
        total = values.abs().sum(positions)
        layer.total, layer.terms = layer.total + widen(total), layer.terms + values[..., 0].numel()
        self._sample(layer, values)
        if layer.largest_slope is None or layer.largest_slope.min() >= FROZEN_SLOPE or not values.numel():
            return
        if unit.kind == "recurrent":
            largest = recurrent_slopes(unit)
        elif unit.function == "relu" and not unit.carriers[0].is_pointwise:
            largest = total.sign()  # The usual case needs no second pass.
        else:
            largest = arranged(slopes(unit, every_unit)).amax(positions)
        layer.largest_slope = None if largest is None else torch.maximum(layer.largest_slope, largest)

    def _sample(self, layer: LayerStatistics, values: Tensor) -> None:
        units = values.shape[-1]
        size = budget.largest_affordable(
            SAMPLE_ROWS, LEAST_SAMPLE_ROWS, lambda rows: 1.5 * budget.spectrum_work(rows, units) <= self._allowance
        )
        keys = self._random.random(values[..., 0].numel())
        highest = np.partition(np.concatenate([layer.keys, keys]), min(size, len(layer.keys) + len(keys)) - 1)[
            :size
        ].max()
        kept, new = np.flatnonzero(layer.keys <= highest), np.flatnonzero(keys <= highest)
        places = tuple(map(torch.from_numpy, map(np.ascontiguousarray, np.unravel_index(new, values.shape[:-1]))))
        layer.sample = torch.cat([layer.sample[torch.from_numpy(kept)], values[places]])
        layer.keys = np.concatenate([layer.keys[kept], keys[new]])


def _empty(layer: HiddenLayer) -> LayerStatistics:
    unit, first = layer.calls[0], next(iter(layer.incoming), None)
    zeros = unit.value.new_zeros(unit.units, dtype=torch.promote_types(unit.value.dtype, torch.float32))
    fan_in = first.multiplications / max(first.value.numel(), 1) if first else 0
    activation = unit.function if unit.activated else "none"
    weights = layer.weights if first else []
    return LayerStatistics(activation, weights, fan_in, layer.upstream, widen(zeros), zeros, zeros[None][:0])
