"""What each remedy achieves, beside no remedy."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from trainability.numerics import result as display
from trainability.numerics.intervals import Interval

from ..scoring.performance import Performance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LETTER_INCHES, _PANEL_INCHES, _ROW_INCHES, _HEAD_INCHES, _FOOT_INCHES = 0.075, 3.0, 0.26, 0.75, 0.5
_MOST_LETTERS = 48


def achievements(performance: Mapping[str, Performance], title: str) -> "Figure":
    """For each online score, its level and its paired difference from no remedy."""
    first = next(iter(performance.values()))
    panels: dict[str, tuple[Sequence[Interval], int | None]] = {}
    measured = [name for name in ("loss", *first.others) if any(each.score(name).runs for each in performance.values())]
    for name in measured[:2] or ["loss"]:
        scores = [each.score(name) for each in performance.values()]
        panels[f"online {name}, last tenth"] = scores, None
        if any(score.difference.runs for score in scores):
            panels[f"{name} less none's"] = [score.difference for score in scores], 0
    labels = [label[:_MOST_LETTERS] + " (diverged)" * bool(each.diverged) for label, each in performance.items()]
    left = 0.3 + _LETTER_INCHES * max(map(len, labels))
    width, height = (
        max(8, left + _PANEL_INCHES * len(panels)),
        _ROW_INCHES * max(len(labels), 4) + _HEAD_INCHES + _FOOT_INCHES,
    )
    figure = display.figure(width, height, own_margins=True)
    figure.subplots_adjust(left / width, _FOOT_INCHES / height, 0.98, 1 - _HEAD_INCHES / height, wspace=0.12)
    for axes, (name, (intervals, zero)) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for row, interval in enumerate(intervals):
            axes.plot([interval.low, interval.high], [row, row], color="#0072B2", linewidth=1.2)
            axes.plot(interval.mean, row, "o", color="#0072B2", markersize=4)
        if zero is not None:
            axes.axvline(zero, color="grey", linewidth=0.8, linestyle=":")
        axes.set(title=name, yticks=[], ylim=(len(labels) - 0.4, -0.6))
        axes.locator_params("x", nbins=5)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.axes[0].set_yticks(range(len(labels)), labels, fontsize=9, parse_math=False)
    figure.suptitle(f"{title} (means and 95% intervals over runs)", y=1 - 0.1 / height, fontsize=10, parse_math=False)
    return figure
