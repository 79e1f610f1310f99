"""Which hidden layers stand out, and how, in words and in a picture.

Healthy networks lose units and rank little by little with depth. So a layer is compared with the layers beneath it,
or with the same layer of a reference, and only a leap counts. The thresholds are rules of thumb.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from ..result import figure, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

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


class LayerProfile(NamedTuple):
    """The columns of `Diagnosis.layers`, and after them what only the findings need."""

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
    upstream: frozenset[str]
    fan_in: float
    weight_scale: float
    """The root mean square of the norms of its units' incoming weights; NaN if they are frozen or a table."""
    leading_share: float
    """Of the variance of its units, along one direction."""


Profiles = Mapping[str, LayerProfile]
COLUMNS = LayerProfile._fields[: LayerProfile._fields.index("upstream")]

_PANELS = [each for each in COLUMNS[2:] if each != "rank_rows"]


def findings(layers: Profiles, reference: Profiles | None = None) -> dict[str, tuple[str, ...]]:
    """For each layer that stands out, how it does."""
    found: dict[str, tuple[str, ...]] = {}
    for name, layer in layers.items():
        beneath = {other: layers[other] for other in layer.upstream & layers.keys()}
        twin = (reference or {}).get(name)
        # Above a layer that passes on next to nothing, the units' state is an effect, not a cause.
        starved = any(other in found and _passes_little(each) for other, each in beneath.items())
        of_units = () if starved or layer.rank_rows < FEW_ROWS else _of_units(layer, beneath.values(), twin)
        others = [each.weight_scale for each in layers.values() if each is not layer and each.weight_scale > 0]
        if own := (*of_units, *_of_weights(layer, others, twin)):
            found[name] = own
    return found


def _passes_little(layer: LayerProfile) -> bool:
    return layer.leading_share > 0.9 or layer.frozen_fraction >= MOST_UNITS


def _shares(layer: LayerProfile) -> dict[str, float]:
    return {
        "dead": 1 - layer.active_fraction,
        "frozen": layer.frozen_fraction,
        "dormant": layer.dormant_fraction,
        "duplicates": layer.duplicate_fraction,
    }


def _of_units(layer: LayerProfile, beneath: Collection[LayerProfile], twin: LayerProfile | None) -> Iterator[str]:
    explained = 0.0
    few_inputs = any(0 < each.fan_in <= FEW_INPUTS for each in (layer, *beneath))
    # Two standard deviations of the share of so few units, each of which is as likely to fire as not.
    chance = layer.units**-0.5
    for state, share in _shares(layer).items():
        is_idle, comparison = state != "duplicates", ""
        if twin:
            usual = _shares(twin)[state]
            stands_out, comparison = share - usual >= max(LEAP - 0.05, chance), f" ({usual:.0%} in the reference)"
        else:
            usual = max([0.3 * few_inputs, *(_shares(each)[state] for each in beneath)])
            leap = max(LEAP + 0.15 * (state == "dormant"), 1.5 * chance)
            if layer.activation == "relu" and is_idle:
                leap = max(leap, USUAL_DEAD_RELUS - usual)
            most = min(max(MOST_UNITS, 0.5 + 1.5 * chance), 1)
            stands_out = (is_idle or not few_inputs) and (share - usual >= leap or share >= most)
        # Dead units are frozen and dormant too, which is not worth saying again.
        if stands_out and (share >= explained + 0.1 or not is_idle):
            explained = share if is_idle else explained
            yield f"{share:.0%} of its {layer.units:,} units are {state}{comparison}"
    ranks = [each.effective_rank for each in beneath] or [layer.fan_in]
    expected = twin.effective_rank if twin else min(layer.units, layer.rank_rows, *ranks)
    if not explained and layer.leading_share > 0.9 and layer.effective_rank < min(expected / 4, 3 + expected / 20):
        comparison = f" ({expected:.3g} in the reference)" if twin else ""
        yield f"its effective rank is only {layer.effective_rank:.3g}{comparison}"


def _of_weights(layer: LayerProfile, others: list[float], twin: LayerProfile | None) -> Iterator[str]:
    scale, usual = layer.weight_scale, twin.weight_scale if twin else median(others or [0])
    ratio, whose = scale / usual if usual else math.nan, "the reference's" if twin else "the other layers'"
    if ratio >= 4 and (twin or scale >= LARGE_SCALE / 2):
        yield f"its weights are large: {ratio:.3g} times {whose}"
    elif scale >= LARGE_SCALE and not twin:
        yield f"its weights are large: a unit's have a norm of {scale:.3g}, where about 1 is usual"
    elif ratio <= 0.05 and (twin or scale < 0.05):
        yield f"its weights are small: {ratio:.2g} times {whose}"


def plot_layers(layers: "DataFrame", standing_out: set[str]) -> "Figure":
    """Bars for the model, red where a layer stands out, and marks for the reference."""
    picture, places = figure(13, 1.2 + 0.25 * len(layers)), range(len(layers))
    panels = picture.subplots(1, len(_PANELS), sharey=True)
    colours = ["tab:red" if name in standing_out else "tab:blue" for name in layers.index]
    for panel, column in zip(panels, _PANELS, strict=True):
        panel.barh(places, layers[column], color=colours)
        if (twin := f"reference_{column}") in layers:
            panel.plot(layers[twin], places, "k|", markersize=12, label="reference", clip_on=False)
        panel.set(title=column.replace("_", " "), xlim=(0, 1 if column.endswith(("fraction", "share")) else None))
    panels[0].set_yticks(places, map(literal, layers.index))
    panels[0].invert_yaxis()
    if "reference_units" in layers:
        picture.legend(*panels[0].get_legend_handles_labels(), loc="outside lower right")
    return picture
