"""Which hidden layers stand out, and how.

Healthy networks lose units and rank little by little with depth. So a layer is compared with the layers beneath it,
or with the same layer of a reference, and only a leap counts. The thresholds are rules of thumb.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median

LEAP = 0.3
"""In the share of a layer's units."""
MOST_UNITS = 0.75
"""A share that stands out whatever lies beneath."""
USUAL_DEAD_RELUS = 0.45
"""Up to this share of a healthy layer's ReLUs may never fire."""
FEW_INPUTS = 4
"""On so few inputs, healthy units resemble each other, and many never fire."""
FEW_ROWS = 16
"""On fewer examples and positions, a healthy unit is often silent by chance."""
LARGE_SCALE = 5
"""The usual initialisations give a unit incoming weights of norm 0.6 to 1.4."""


@dataclass(frozen=True)
class LayerRow:
    """The columns of `Diagnosis.layers`."""

    activation: str
    units: int
    active_fraction: float
    dormant_fraction: float
    frozen_fraction: float
    duplicate_fraction: float
    effective_rank: float
    rank_rows: int
    gradient_share: float
    weight_norm: float


@dataclass(frozen=True)
class LayerProfile:
    row: LayerRow
    upstream: frozenset[str]
    fan_in: float
    weight_scale: float
    """The root mean square of the norms of its units' incoming weights; NaN if they are frozen or a table."""
    leading_share: float
    """Of the variance of its units, along one direction."""


Profiles = Mapping[str, LayerProfile]

_SHARES: dict[str, Callable[[LayerRow], float]] = {
    "dead": lambda row: 1 - row.active_fraction,
    "frozen": lambda row: row.frozen_fraction,
    "dormant": lambda row: row.dormant_fraction,
    "duplicates": lambda row: row.duplicate_fraction,
}


def findings(layers: Profiles, reference: Profiles | None = None) -> dict[str, tuple[str, ...]]:
    """For each layer that stands out, how it does."""
    found: dict[str, tuple[str, ...]] = {}
    for name, layer in layers.items():
        beneath = {other: layers[other] for other in layer.upstream if other in layers}
        twin = (reference or {}).get(name)
        # Above a layer that passes on next to nothing, the units' state is an effect, not a cause.
        starved = any(other in found and _passes_little(each) for other, each in beneath.items())
        own = [] if starved or layer.row.rank_rows < FEW_ROWS else [*_of_units(layer, list(beneath.values()), twin)]
        others = [each.weight_scale for each in layers.values() if each is not layer and each.weight_scale > 0]
        if own := [*own, *_of_weights(layer, others, twin)]:
            found[name] = tuple(own)
    return found


def _passes_little(layer: LayerProfile) -> bool:
    return layer.leading_share > 0.9 or layer.row.frozen_fraction >= MOST_UNITS


def _of_units(layer: LayerProfile, beneath: list[LayerProfile], twin: LayerProfile | None) -> Iterator[str]:
    row, explained = layer.row, 0.0
    few_inputs = any(0 < each.fan_in <= FEW_INPUTS for each in (layer, *beneath))
    # Two standard deviations of the share of so few units, each of which is as likely to fire as not.
    chance = 1 / math.sqrt(row.units)
    for state, share_of in _SHARES.items():
        share = share_of(row)
        if twin:
            stands_out = share - share_of(twin.row) >= max(LEAP - 0.05, chance)
        elif state == "duplicates" and few_inputs:
            stands_out = False
        else:
            usual = max([0.3 * few_inputs, *(share_of(each.row) for each in beneath)])
            leap = LEAP + 0.15 * (state == "dormant")
            if row.activation == "relu" and state != "duplicates":
                leap = max(leap, USUAL_DEAD_RELUS - usual)
            stands_out = share - usual >= max(leap, 1.5 * chance) or share >= min(
                max(MOST_UNITS, 0.5 + 1.5 * chance), 1
            )
        # Dead units are frozen and dormant too, which is not worth saying again.
        if stands_out and (state == "duplicates" or share >= explained + 0.1):
            explained = explained if state == "duplicates" else share
            beside = f" ({share_of(twin.row):.0%} in the reference)" if twin else ""
            yield f"{share:.0%} of its {row.units:,} units are {state}{beside}"
    if twin:
        expected = twin.row.effective_rank
    else:
        expected = min(row.units, row.rank_rows, *([each.row.effective_rank for each in beneath] or [layer.fan_in]))
    if not explained and layer.leading_share > 0.9 and row.effective_rank < min(expected / 4, 3 + expected / 20):
        beside = f" ({expected:.3g} in the reference)" if twin else ""
        yield f"its effective rank is only {row.effective_rank:.3g}{beside}"


def _of_weights(layer: LayerProfile, others: list[float], twin: LayerProfile | None) -> Iterator[str]:
    scale, usual = layer.weight_scale, twin.weight_scale if twin else median(others or [math.nan])
    ratio, whose = scale / usual if usual else math.nan, "the reference's" if twin else "the other layers'"
    if ratio >= 4 and (twin or scale >= LARGE_SCALE / 2):
        yield f"its weights are large: {ratio:.3g} times {whose}"
    elif scale >= LARGE_SCALE and not twin:
        yield f"its weights are large: a unit's have a norm of {scale:.3g}, where about 1 is usual"
    elif ratio <= 1 / 20 and (twin or scale < 1 / 20):
        yield f"its weights are small: {ratio:.2g} times {whose}"
