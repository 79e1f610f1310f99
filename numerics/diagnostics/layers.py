"""The state of the hidden units: the shares that are active, dormant and frozen, and a row of numbers for each layer.

One traced pass over the data serves these and the representation's ranks.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.jit import ScriptModule

from ..problem.tensors import squared_norm, widen
from ..quantities import FROZEN_SLOPE, Floats, dormant_units, effective_rank_of_spectrum, ratio
from ..quantities import active_fraction as share_active
from ..units.operations import Operation, by_unit
from ..units.slopes import is_in_activation, recurrent_slopes, slopes
from ..units.trace import HiddenLayer, hidden_layers
from .findings import LayerProfile
from .passes import Diagnostic, Passes, Traced, Unmeasurable, allowance, largest_affordable, shared, spectrum_work
from .ranks import FeatureCollector, spectrum_of
from .readiness import gradient_moments
from .table import Need

SAMPLE_ROWS, LEAST_SAMPLE_ROWS = 2048, 64
DUPLICATE_CORRELATION = 0.9999
LEAST_VARYING_ROWS = 8
"""Two units that each fire on one example, and it the same, are no duplicates."""


class LayerStatistics:
    """How active each unit of a layer is, whether it ever has a slope, and a sample of the units' values."""

    def __init__(self, layer: HiddenLayer, work: float) -> None:
        """`work` is what the spectrum of the sample may take."""
        unit = layer.calls[0]
        self.activation, self.weights = unit.function if unit.activated else "none", layer.weights
        self.units, self.upstream = unit.units, frozenset(layer.upstream)
        self.fan_in = sum(each.multiplications / max(each.value.numel(), 1) for each in layer.incoming[:1])
        """How many numbers each unit reads; 0 if it is not a product, as an embedding is not."""
        zeros = unit.value.new_zeros(self.units, dtype=torch.promote_types(unit.value.dtype, torch.float32))
        self.total, self.terms = widen(zeros), 0
        """Σ|h| for each unit, and the number of terms in that sum."""
        self.largest_slope: Tensor | None = zeros
        """So far, and only until it shows that no unit is frozen. None if it cannot be measured."""
        self.sample, self._keys = zeros[None][:0], np.zeros(0)
        """The values at those examples and positions that drew the lowest random keys."""
        self._rows = largest_affordable(
            SAMPLE_ROWS, LEAST_SAMPLE_ROWS, lambda rows: 1.5 * spectrum_work(rows, self.units) <= work
        )

    @property
    def activity(self) -> Floats:
        """Each unit's mean |h|."""
        return self.total.cpu().numpy() / max(self.terms, 1)

    @property
    def frozen(self) -> float:
        """How many units are frozen, or NaN if that cannot be measured."""
        return math.nan if self.largest_slope is None else int((self.largest_slope < FROZEN_SLOPE).sum())

    def add(self, unit: Operation, real: Tensor | None, units: set[Operation], random: np.random.Generator) -> None:
        """Take in one call's values at the `real` positions. `units` are the operations of all the hidden layers."""

        def arranged(values: Tensor) -> Tensor:
            return by_unit(values if real is None else values[real], unit.unit_axes)

        values = arranged(unit.value).to(self.sample.dtype)
        if not values.numel():
            return
        positions, count = tuple(range(values.ndim - 1)), values.numel() // self.units
        total = values.abs().sum(positions)
        self.total, self.terms = self.total + widen(total), self.terms + count
        keys = np.append(self._keys, random.random(count))
        kept = keys <= np.partition(keys, last := min(self._rows, len(keys)) - 1)[last]
        old, new = torch.from_numpy(kept).split([len(self._keys), count])
        self.sample, self._keys = torch.cat([self.sample[old], values[new.view(values.shape[:-1])]]), keys[kept]
        if self.largest_slope is None or not self.frozen:
            return
        if unit.kind == "recurrent":
            largest = recurrent_slopes(unit)
        elif unit.function == "relu" and not (unit.carriers[0].is_pointwise and is_in_activation(unit.carriers[0])):
            largest = total.sign()  # The usual case needs no second pass.
        else:
            largest = arranged(slopes(unit, units)).amax(positions)
        self.largest_slope = None if largest is None else self.largest_slope.maximum(largest)


class ForwardPass:
    """What a pass over the data collects. Making it refuses a `layer` that will not do, before any long work."""

    def __init__(self, passes: Passes) -> None:
        self.features, self._passes = FeatureCollector(passes), passes
        self._layers: dict[str, LayerStatistics] = {}
        self._random, self._failure = np.random.default_rng(passes.options.seed), ""
        self._work = allowance(passes, Need.UNITS) / max(len(self._chosen(passes.trial)[0]), 1)

    @cached_property
    def layers(self) -> dict[str, LayerStatistics]:
        if self._failure or not self._layers:
            raise Unmeasurable(self._failure or "the model has no hidden layer that can be watched")
        self._passes.problem.require_finite("a hidden unit", *(each.activity.sum() for each in self._layers.values()))
        return self._layers

    def _chosen(self, traced: Traced) -> tuple[dict[str, HiddenLayer], set[Operation]]:
        """The layers to measure, and the operations of all the hidden layers."""
        layers, chosen = hidden_layers(traced.graph), self._passes.layer
        units = {unit for layer in layers.values() for unit in layer.calls}
        return chosen.select(traced.graph, layers, units) if chosen else layers, units

    @torch.no_grad()
    def add_units(self, traced: Traced) -> None:
        layers, units = self._chosen(traced)
        for name, layer in layers.items():
            own = self._layers[name] = self._layers.get(name) or LayerStatistics(layer, self._work)
            for unit in layer.calls:
                if unit.units == own.units:
                    own.add(unit, traced.real_positions(unit), units, self._random)
                else:
                    self._failure = f"the number of units of layer {name} changes from batch to batch"


@shared
def collectors(passes: Passes) -> ForwardPass:
    """The pass, before it has seen any data."""
    return ForwardPass(passes)


@shared
def forward_pass(passes: Passes) -> ForwardPass:
    problem, found, done = passes.problem, collectors(passes), 0
    sample = found.features.rows if Need.REPRESENTATION in passes.needs else np.arange(0)
    rest = np.arange(problem.size if Need.UNITS in passes.needs else 0)
    on_sample = [found.features.add]
    # Where an example's units depend on its batch, all the data must stay in the batches that define the loss.
    if len(rest) and (len(sample) == problem.size or not problem.indivisible):
        rest = np.setdiff1d(rest, sample)
        on_sample.append(found.add_units)
    for rows, collect in (sample, on_sample), (rest, [found.add_units]):
        for chunk in problem.chunks(rows=rows):
            traced = passes.traced(chunk)
            for add in collect:
                add(traced)
            del traced
            passes.progress("hidden layers", done := done + len(chunk), len(sample) + len(rest))
    return found


def active_fraction(passes: Passes) -> Diagnostic:
    active = sum(np.count_nonzero(each.activity) for each in forward_pass(passes).layers.values())
    return _share(passes, active, "that are non-zero on some input")


def dormant_fraction(passes: Passes) -> Diagnostic:
    threshold = passes.options.dormant_threshold
    dormant = sum(dormant_units(each.activity, threshold).sum() for each in forward_pass(passes).layers.values())
    return _share(passes, dormant, f"whose mean |h| is at most {threshold:g} of their layer's")


def frozen_fraction(passes: Passes) -> Diagnostic:
    if math.isnan(frozen := sum(each.frozen for each in forward_pass(passes).layers.values())):
        raise Unmeasurable("a recurrent layer's outputs are projections of its cells, with no slope of their own")
    return _share(passes, frozen, f"whose slope is below {FROZEN_SLOPE:g} on every input")


def _share(passes: Passes, count: Any, which: str) -> Diagnostic:
    units = sum(each.units for each in forward_pass(passes).layers.values())
    scripted = any(isinstance(each, ScriptModule) for each in passes.problem.model.module.modules())
    where = " outside TorchScript" * scripted + f" of layer {passes.layer}" * bool(passes.layer)
    return Diagnostic(float(count / units), f"share of the {units:,} hidden units{where} {which}", passes.problem.size)


def layer_profiles(passes: Passes) -> dict[str, LayerProfile]:
    """The measurements of each hidden layer, if the diagnostics need the units and those can be measured."""
    try:
        layers = forward_pass(passes).layers if Need.UNITS in passes.needs else {}
        squares = gradient_moments(passes).squares if layers and Need.GRADIENT in passes.needs else {}
    except Unmeasurable:
        return {}
    return {name: _profile(passes, layer, squares) for name, layer in layers.items()}


def _profile(passes: Passes, layer: LayerStatistics, squares: dict[str, float]) -> LayerProfile:
    trainable, activity, sample = passes.problem.model.weights, layer.activity, layer.sample
    weights = [trainable[name] for name in layer.weights if name in trainable]
    share = ratio(sum(squares.get(name, 0) for name in layer.weights), sum(squares.values()))
    matrices = [each for each in weights if each.ndim > 1]
    size = sum(map(Tensor.numel, matrices))
    return LayerProfile(
        activation=layer.activation,
        units=layer.units,
        active_fraction=float(share_active(activity)),
        dormant_fraction=float(dormant_units(activity, passes.options.dormant_threshold).mean()),
        frozen_fraction=layer.frozen / layer.units,
        duplicate_fraction=duplicates(sample) / layer.units if len(sample) >= LEAST_VARYING_ROWS else math.nan,
        effective_rank=float(effective_rank_of_spectrum(spectrum_of(sample))) if len(sample) else math.nan,
        rank_rows=len(sample),
        gradient_share=float(share) if squares else math.nan,
        weight_norm=squared_norm(weights) ** 0.5,
        upstream=layer.upstream,
        fan_in=layer.fan_in,
        weight_scale=(squared_norm(matrices) / size * layer.fan_in) ** 0.5 if size and layer.fan_in else math.nan,
        leading_share=_leading_share(sample),
    )


def duplicates(sample: Tensor, at_once: int = 512) -> int:
    """How many columns repeat an earlier one up to a positive factor and a shift."""
    varying = sample[:, (sample != sample.median(0).values).sum(0) >= LEAST_VARYING_ROWS // 2]
    centred = varying - varying.mean(0)
    norms = centred.norm(dim=0)
    # What varies only by rounding has no direction.
    directions = (centred / norms).T[norms > 1e-5 * varying.norm(dim=0)]
    count = 0
    for start in range(0, len(directions), at_once):
        correlations = directions[start : start + at_once] @ directions[: start + at_once].T
        count += int((correlations.tril(start - 1) >= DUPLICATE_CORRELATION).any(1).sum())
    return count


def _leading_share(sample: Tensor) -> float:
    """The share of the variance along its main direction, by power iteration; 1 if nothing varies."""
    centred = sample - sample.mean(0)
    if not centred.norm() > 1e-6 * sample.norm():
        return 1.0
    centred /= centred.norm()
    direction = centred[centred.norm(dim=1).argmax()]
    for _ in range(5):
        direction = centred.T @ (centred @ (direction / direction.norm()))
    return float(direction.norm())
