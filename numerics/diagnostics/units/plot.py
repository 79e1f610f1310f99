"""A picture of the hidden layers."""

from typing import TYPE_CHECKING

from ... import result as display

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_PANELS = {
    "active_fraction": "dead units",
    "dormant_fraction": "dormant units",
    "frozen_fraction": "frozen units",
    "duplicate_fraction": "duplicate units",
    "effective_rank": "effective rank",
    "gradient_share": "share of ‖g‖²",
    "weight_norm": "weight norm",
}


def plot_layers(layers: "DataFrame", standing_out: set[str]) -> "Figure":
    """Bars for the model, red where a layer stands out, and marks for the reference."""
    figure, places = display.figure(13, 1.2 + 0.25 * len(layers)), range(len(layers))
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    colours = ["tab:red" if name in standing_out else "tab:blue" for name in layers.index]
    for panel, (column, title) in zip(panels, _PANELS.items(), strict=True):
        shown = layers.filter([column, f"reference_{column}"])
        shown = 1 - shown if column == "active_fraction" else shown
        panel.barh(places, shown[column], color=colours)
        if f"reference_{column}" in shown:
            panel.plot(shown[f"reference_{column}"], places, "k|", markersize=12, label="reference", clip_on=False)
        panel.set(title=title, xlim=(0, 1 if column.endswith(("fraction", "share")) else None))
    panels[0].set_yticks(places, map(display.literal, layers.index))
    panels[0].invert_yaxis()
    if "reference_units" in layers:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower right")
    return figure
