"""Recognising a network that is still at an initialisation of its author's own, such as Kaiming's or N(0, 0.02²).

The usual schemes learn at different speeds, which is no loss of plasticity. The fair reference for such a network is
another draw from its own scheme, and shuffling each weight's entries gives one.
"""

import math

import torch
from torch import Tensor

from ..functional import Weights

_SIGMAS = 5
_SMALLEST, _ALWAYS_USUAL = 0.008, 0.11
"""Root mean squares: just under that of N(0, 0.01²), and just over that of N(0, 0.1²)."""
_LARGEST_GAIN = 1.8
"""Just over 5/3, the largest that torch recommends."""


def has_own_initialisation(weights: Weights, default: Weights) -> bool:
    """Whether all the weights look like independent draws at a usual scale, and not all at that of this `default`."""
    pairs = [(weights[name].detach(), fresh) for name, fresh in default.items() if name in weights and fresh.numel()]
    matrices = [pair for pair in pairs if pair[0].ndim > 1]
    return (
        all(_is_usual_vector(*pair) for pair in pairs if pair[0].ndim < 2)
        and (
            all(_is_usual_matrix(*pair, place, len(matrices)) for place, pair in enumerate(matrices))
            or all(_is_kaiming_by_fan_out(own) for own, _ in matrices)
        )
        and any(_differ_in_scale(*pair) for pair in pairs)
    )


def shuffled(weights: Weights, default: Weights, seed: int) -> Weights:
    """The `default` draw, with the model's own entries in a random order wherever their scale is another."""
    generator, drawn = torch.Generator().manual_seed(seed), default.copy()
    for name, fresh in default.items():
        if name in weights and fresh.numel() and _differ_in_scale(own := weights[name].detach(), fresh):
            order = torch.randperm(own.numel(), generator=generator, device="cpu")
            drawn[name] = own.flatten()[order.to(own.device)].view(own.shape)
    return drawn


def _scale(values: Tensor) -> float:
    return float(values.norm()) / math.sqrt(values.numel())


def _differ_in_scale(own: Tensor, fresh: Tensor) -> bool:
    smaller, larger = sorted((_scale(own), _scale(fresh)))
    return larger - smaller > larger * min(0.03 + _SIGMAS / math.sqrt(own.numel()), 0.999)


def _is_usual_vector(own: Tensor, fresh: Tensor) -> bool:
    """A norm's gain is left as it was, and a bias is small."""
    if fresh.any() and len(fresh.unique()) == 1 and fresh.numel() > 1:
        return float((own - fresh).abs().max()) <= _ALWAYS_USUAL
    if own.numel() < 8:
        return float(own.abs().max()) <= 1
    centred = abs(float(own.mean())) <= _SIGMAS * _scale(own) / math.sqrt(own.numel())
    return -0.01 <= float(own.min()) == float(own.max()) <= _ALWAYS_USUAL or (
        centred and _scale(own) <= max(1.5 * _scale(fresh), _ALWAYS_USUAL)
    )


def _is_usual_matrix(own: Tensor, fresh: Tensor, place: int, count: int) -> bool:
    rows, scale = own.flatten(1), _scale(own)
    fan_in, fan_out = rows.shape[1], len(own) * own[0, 0].numel()
    is_head = place > 0 and (place == count - 1 or (scale > 0 and 4 * fan_out <= fan_in))
    least = 0 if is_head else min(_SMALLEST, _scale(fresh) / 4)
    fan = min(fan_in, fan_out) if own.ndim > 2 else min(fan_in, (fan_in + fan_out) / 2)
    most = max(_LARGEST_GAIN / math.sqrt(fan), _scale(fresh), _ALWAYS_USUAL) * (1 + 2 / math.sqrt(own.numel()))
    return least <= scale <= most and (not scale or _looks_independent(rows / scale))


def _is_kaiming_by_fan_out(own: Tensor) -> bool:
    """That makes a narrow head so large that only the exact scale tells it from a fault."""
    rows = own.flatten(1) / math.sqrt(2 / (len(own) * own[0, 0].numel()))
    return abs(_scale(rows) - 1) <= _SIGMAS / math.sqrt(2 * own.numel()) and _looks_independent(rows / _scale(rows))


def _looks_independent(rows: Tensor) -> bool:
    """Of a matrix of unit scale. Training, and a dead layer, show in the sums and the lengths of its rows."""
    count, length = rows.shape
    slack = 1 + _SIGMAS * math.sqrt(2 / count) + 10 / count
    sums, squares = rows.sum(1) / math.sqrt(length), (rows.square().sum(1) - length) / math.sqrt(2 * length)
    return abs(float(sums.sum())) <= _SIGMAS * math.sqrt(count) and max(_scale(sums), _scale(squares)) ** 2 <= slack
