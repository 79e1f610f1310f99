"""How well each diagnostic ranks the gain and the outcome, beside their noise ceilings."""

import math
from typing import TYPE_CHECKING

import numpy as np

from trainability.numerics import result as display

from ..scoring.summary import Summary
from .targets import TargetScores, by_target

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = {"within runs": "#0072B2", "across remedies": "#D55E00"}
_NAME_INCHES, _PANEL_INCHES, _ROW_INCHES, _HEAD_INCHES, _FOOT_INCHES = 1.7, 2.8, 0.22, 1.0, 0.55


def accuracies(summary: Summary, title: str) -> "Figure":
    """A panel for the gain at the last horizon, and one for each outcome that was measured."""
    k = max(summary.noise_ceiling)
    series = {"within runs": by_target(summary, across_remedies=False)}
    if summary.across_remedies:
        series["across remedies"] = by_target(summary, across_remedies=True)
    targets = [f"gain_{k}", *(summary.outcome.noise_ceiling if summary.outcome.measured else ())]
    scored = series["within runs"][targets[min(1, len(targets) - 1)]].accuracy
    names = sorted((name for name in scored if not math.isnan(scored[name].mean)), key=lambda name: scored[name].mean)

    width, height = max(8, _NAME_INCHES + _PANEL_INCHES * len(targets)), _ROW_INCHES * max(len(names), 4)
    height += _HEAD_INCHES + _FOOT_INCHES
    figure = display.figure(width, height, own_margins=True)
    figure.subplots_adjust(_NAME_INCHES / width, _FOOT_INCHES / height, 0.98, 1 - _HEAD_INCHES / height, wspace=0.12)
    for axes, target in zip(figure.subplots(1, len(targets), squeeze=False)[0], targets, strict=True):
        # Against the gain, the forecast at its own horizon goes without the suffix.
        keys = [
            name if name in series["within runs"][target].accuracy else name.removesuffix(f"_{k}") for name in names
        ]
        for index, (label, scores) in enumerate(series.items()):
            _draw(axes, label, scores[target], keys, 0.3 * ((len(series) - 1) / 2 - index))
        axes.axvline(0.5, color="grey", linewidth=0.8, linestyle=":", label="chance")
        axes.set(title=f"against {target}", xlabel="pairwise ranking accuracy", xlim=(-0.03, 1.03), yticks=[])
        axes.set_ylim(-0.7, len(names) - 0.3)
        axes.hlines(range(len(names)), 0, 1, color="#E5E5E5", linewidth=0.6, zorder=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.axes[0].set_yticks(range(len(names)), names, fontsize=9)
    figure.suptitle(f"{title} (means and 95% intervals over runs)", y=1 - 0.1 / height, fontsize=10, parse_math=False)
    handles, anchor = figure.axes[0].get_legend_handles_labels()[0], (0.5, 1 - 0.28 / height)
    figure.legend(handles=handles, loc="upper center", bbox_to_anchor=anchor, ncols=5, frameon=False, fontsize=8)
    return figure


def _draw(axes: "Axes", label: str, scores: TargetScores, names: list[str], offset: float) -> None:
    points = [(row, scores.accuracy[name]) for row, name in enumerate(names) if name in scores.accuracy]
    rows, mean, low, high = np.reshape([(row + offset, at.mean, at.low, at.high) for row, at in points], (-1, 4)).T
    axes.hlines(rows, low, high, color=_COLOURS[label], linewidth=1.2)
    axes.plot(mean, rows, "o", color=_COLOURS[label], markersize=4, label=label)
    ceiling = scores.noise_ceiling.mean
    axes.axvline(ceiling, color=_COLOURS[label], linewidth=1, linestyle="--", label=f"noise ceiling {label}")
