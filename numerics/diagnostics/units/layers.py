"""A row of measurements for each hidden layer."""

import math

import torch
from torch import Tensor

from ... import quantities
from ... import quantities as spectra
from ...backend.tensors import squared_norm
from ..forward_pass import forward_pass
from ..passes import Passes
from ..ranks import spectrum_of
from ..readiness import gradient_moments
from ..table import Need
from .findings import LayerProfile, LayerRow
from .statistics import LayerStatistics

DUPLICATE_CORRELATION = 0.9999
LEAST_VARYING_ROWS = 8
"""Two units that each fire on one example, and it the same, are no duplicates."""
NEIGHBOURS = 1024


def layer_profiles(passes: Passes) -> dict[str, LayerProfile]:
    """The share of the gradient is NaN unless a diagnostic has needed the gradient."""
    gradient = gradient_moments(passes).gradient if Need.GRADIENT in passes.needs else {}
    squares = {name: squared_norm(part) for name, part in gradient.items()}
    return {name: _profile(passes, layer, squares) for name, layer in forward_pass(passes).units.layers().items()}


def _profile(passes: Passes, layer: LayerStatistics, squares: dict[str, float]) -> LayerProfile:
    model, activity, frozen, sample = passes.task.model, layer.mean_activity, layer.frozen, layer.sample
    trainable = [name for name in layer.weights if name in model.weights]
    share = quantities.ratio(sum(squares.get(name, 0) for name in trainable), sum(squares.values()))
    row = LayerRow(
        activation=layer.activation,
        units=len(activity),
        active_fraction=float(quantities.active_fraction(activity)),
        dormant_fraction=float(quantities.dormant_units(activity, passes.options.dormant_threshold).mean()),
        frozen_fraction=math.nan if frozen is None else float(frozen.mean()),
        duplicate_fraction=duplicates(sample) / len(activity) if len(sample) >= LEAST_VARYING_ROWS else math.nan,
        effective_rank=float(spectra.effective_rank_of_spectrum(spectrum_of(sample))) if len(sample) else math.nan,
        rank_rows=len(sample),
        gradient_share=float(share) if squares else math.nan,
        weight_norm=squared_norm([model.weights[name] for name in trainable]) ** 0.5,
    )
    matrices = [each for name in trainable if (each := model.weights[name]).ndim > 1]
    size = sum(each.numel() for each in matrices)
    scale = (squared_norm(matrices) / size * layer.fan_in) ** 0.5 if size and layer.fan_in else math.nan
    return LayerProfile(row, frozenset(layer.upstream), layer.fan_in, scale, _leading_share(sample))


def duplicates(sample: Tensor) -> int:
    """How many columns repeat another up to a positive factor and a shift, counting all but one of each group."""
    varying = (sample != sample.median(0).values).sum(0) >= LEAST_VARYING_ROWS // 2
    centred = sample[:, varying] - sample[:, varying].mean(0)
    # What varies only by rounding has no direction.
    centred = centred[:, centred.norm(dim=0) > 1e-5 * sample[:, varying].norm(dim=0)]
    directions = (centred / centred.norm(dim=0)).T
    # Sorted along any one direction, duplicates lie close together, so that a wide layer need not compare all pairs.
    along = torch.randn(len(sample), generator=torch.Generator().manual_seed(0)).to(directions)
    directions, count = directions[(directions @ along).argsort()], 0
    for start in range(0, len(directions), NEIGHBOURS):
        first = max(start - NEIGHBOURS, 0)
        correlations = directions[start : start + NEIGHBOURS] @ directions[first : start + NEIGHBOURS].T
        count += int((correlations.tril(start - first - 1) >= DUPLICATE_CORRELATION).any(1).sum())
    return count


def _leading_share(sample: Tensor) -> float:
    """The share of the variance along its main direction, by power iteration; 1 if nothing varies."""
    centred = sample - sample.mean(0)
    if not centred.norm() > 1e-6 * sample.norm():
        return 1.0
    centred = centred / centred.norm()
    direction = centred[centred.norm(dim=1).argmax()]
    for _ in range(5):
        direction = centred.T @ (centred @ (direction / direction.norm()))
    return float(direction.norm())
