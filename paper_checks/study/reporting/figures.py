"""Our versions of the paper's Figures 3 and 4, and the record of the training itself."""

import io
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from trainability.numerics import result as display
from trainability.numerics.intervals import mean_of_known, t_margin
from trainability.numerics.measuring.outcome import OUTCOMES, TRUNCATED

from ..scoring.paper import BASELINES, READINESS
from ..scoring.performance import performance_of
from ..scoring.ranking import diagnostic_columns
from ..scoring.summary import Summary
from ..storage.arrays import StudyArrays
from ..storage.records import Experiment
from .accuracy_figure import accuracies
from .performance_figure import achievements
from .tables import title_of

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_STYLES = ("-", "-.", ":")
_LETTER_INCHES, _LEGEND_ROW_INCHES = 0.07, 0.2
_PANEL_INCHES = (3.2, 2.3)
_HEAD_INCHES, _FOOT_INCHES, _LEFT_INCHES = 0.95, 0.55, 0.7
_LEAST_POINTS, _MOST_POINTS = 20, 50
_NO_PANEL = ("age", "forecast", "plain_rollouts", TRUNCATED)
"""The first is the axis, and the others estimate a target, so their panels would only repeat it."""


class Curve(NamedTuple):
    label: str
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    colour: str
    style: str = "-"


def drawings(
    experiment: Experiment, study: Callable[[], StudyArrays], summary: Summary
) -> dict[str, Callable[[], Figure]]:
    """How to draw each figure, by name."""
    title, settings, trained = title_of(experiment), experiment.settings, not experiment.own or bool(study().online)
    known: dict[str, tuple[object, Callable[[], Figure]]] = {
        "accuracy": (settings.held_out_tasks, lambda: accuracies(summary, title)),
        "figure3": (settings.held_out_tasks, lambda: trajectories(study(), title)),
        "training": (trained, lambda: training(study(), title)),
        "performance": (trained and len(settings.remedies) > 1, lambda: achievements(performance_of(study()), title)),
        "figure4": (summary.subsampling, lambda: subsampling(study(), summary, title)),
    }
    return {name: draw for name, (applies, draw) in known.items() if applies}


def figure_files(experiment: Experiment, study: StudyArrays, summary: Summary) -> dict[str, bytes]:
    """The contents of each figure's PNG and PDF, by file name."""
    files = {}
    for name, draw in drawings(experiment, lambda: study, summary).items():
        figure = draw()
        for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=kind, dpi=110, metadata=metadata)
            files[f"{name}.{kind}"] = buffer.getvalue()
    return files


def trajectories(study: StudyArrays, title: str) -> Figure:
    """The gains with their forecasts, the outcomes, then each diagnostic, against the number of tasks trained on."""

    def curves(column: str) -> list[Curve]:
        return [
            _over_runs(f"remedy: {remedy}", study.ages, mean_of_known(study.cells[column][index], axis=1), index)
            for index, remedy in enumerate(study.settings.remedies)
        ]

    steps = study.settings.steps
    columns = diagnostic_columns(study.cells, steps)
    panels = {f"gain_{k}": curves(f"gain_{k}") for k in steps}
    for k, column in columns.get("forecast", {}).items():
        panels[f"gain_{k}"] += [
            Curve("forecast", x, mean, mean, mean, "black", ":") for _, x, mean, *_ in curves(column)
        ]
    shown = [name for name in OUTCOMES if name in study.cells]
    shown += [row[steps[-1]] for name, row in columns.items() if name not in _NO_PANEL]
    panels |= {column: curves(column) for column in shown if not np.isnan(study.cells[column]).all()}
    return _figure(f"{title}: gains, outcomes and diagnostics on held-out tasks", panels, "tasks trained on", across=4)


def training(study: StudyArrays, title: str) -> Figure:
    """The online loss, and accuracy if any, of the continual learner beside that of a fresh network."""
    tasks, every = study.settings.train_tasks, study.settings.checkpoint_every
    # A fresh network is tried once after each checkpoint, so where those are many, every bin spans one.
    unit = every if tasks >= _LEAST_POINTS * every else 1
    starts = np.arange(0, tasks, unit * math.ceil(tasks / unit / _MOST_POINTS))
    middles = starts + (np.diff(starts, append=tasks) + 1) / 2

    def curve(label: str, values: np.ndarray, colour: int) -> Curve:
        binned = np.transpose([mean_of_known(part, axis=1) for part in np.split(values, starts[1:], axis=1)])
        known = ~np.isnan(binned).all(axis=0)
        return _over_runs(label, middles[known], binned[:, known], colour)

    panels = {}
    for name in (name for name in study.online if not name.startswith("fresh_")):
        remedies = enumerate(study.settings.remedies)
        curves = [curve(f"remedy: {remedy}", study.online[name][index], index) for index, remedy in remedies]
        fresh = curve("a fresh network", study.online.get(f"fresh_{name}", np.nan * study.online[name])[0], -1)
        panels[f"online {name}"] = [*curves, fresh._replace(style="--")]
    return _figure(f"{title}: continual training", panels, "training task", across=2, zoom=1.6)


def subsampling(study: StudyArrays, summary: Summary, title: str) -> Figure:
    """Accuracy against the share of the held-out examples that the diagnostics saw."""
    settings = study.settings
    by_size = {settings.held_out_examples: summary.accuracy} | summary.subsampling
    sizes = sorted(by_size)
    shares = 100 * np.array(sizes) / settings.held_out_examples
    names = [name for name in (READINESS, *BASELINES, "loss") if all(name in each for each in by_size.values())]

    def curve(name: str, k: int) -> Curve:
        points = [by_size[size][name][k] for size in sizes]
        mean, low, high = np.array([(point.mean, point.low, point.high) for point in points]).T
        return Curve(name, shares, mean, low, high, _COLOURS[(READINESS, *BASELINES, "loss").index(name)], "o-")

    panels = {f"ranking accuracy, k = {k}": [curve(name, k) for name in names] for k in settings.steps}
    figure = _figure(f"{title}: fewer examples", panels, "share of the held-out examples", across=3, zoom=1.3)
    lowest = min(axes.get_ylim()[0] for axes in figure.axes)
    for axes in figure.axes:
        axes.axhline(0.5, color="grey", linewidth=0.8, linestyle=":")
        axes.set(xscale="log", ylim=(max(0, min(lowest, 0.45)), 1.01))
        axes.set_xticks(shares, [f"{share:.3g}%" for share in shares])
        axes.xaxis.set_minor_locator(NullLocator())
    return figure


def _over_runs(label: str, x: np.ndarray, by_run: np.ndarray, colour: int) -> Curve:
    with np.errstate(all="ignore"):
        known = np.where(np.isfinite(by_run), by_run, np.nan)
        mean, runs = mean_of_known(known, axis=0), np.isfinite(known).sum(axis=0)
        margin = t_margin(np.sqrt(mean_of_known((known - mean) ** 2, axis=0) / (runs - 1)), runs)
    low = mean - margin
    # A band below zero would mislead for a quantity that never is.
    low = low if (known < 0).any() else np.maximum(low, 0)
    # Black is kept for the fresh network and the forecast.
    turn, index = divmod(colour, len(_COLOURS) - 1) if colour >= 0 else (0, colour)
    return Curve(label.replace("$", r"\$"), x, mean, low, mean + margin, _COLOURS[index], _STYLES[turn % len(_STYLES)])


def _figure(title: str, panels: dict[str, list[Curve]], x_label: str, *, across: int, zoom: float = 1) -> Figure:
    """Margins are fixed in inches: matplotlib's own layout would draw everything twice more."""
    across = min(across, len(panels))
    down = math.ceil(len(panels) / across)
    width = max(8, zoom * _PANEL_INCHES[0] * across) + _LEFT_INCHES
    labels = {curve.label for curve in next(iter(panels.values()))}
    columns = max(1, int(width / (0.7 + _LETTER_INCHES * max(map(len, labels), default=0))))
    head = _HEAD_INCHES + _LEGEND_ROW_INCHES * max(math.ceil(len(labels) / columns) - 1, 0)
    height = zoom * _PANEL_INCHES[1] * down + head + _FOOT_INCHES
    figure = display.figure(width, height, own_margins=True)
    figure.subplots_adjust(
        _LEFT_INCHES / width, _FOOT_INCHES / height, 0.98, 1 - head / height, wspace=0.25, hspace=0.38
    )
    for index, (name, curves) in enumerate(panels.items()):
        axes = figure.add_subplot(down, across, index + 1)
        _draw(axes, name, curves)
        if index >= len(panels) - across:
            axes.set_xlabel(x_label)
    figure.suptitle(f"{title} (means and 95% intervals over runs)", y=1 - 0.1 / height, fontsize=10, parse_math=False)
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    anchor = (0.5, 1 - 0.28 / height)
    figure.legend(
        handles=list(lines.values()),
        loc="upper center",
        bbox_to_anchor=anchor,
        ncols=columns,
        frameon=False,
        fontsize=9,
    )
    return figure


def _draw(axes: Axes, name: str, curves: Sequence[Curve]) -> None:
    for curve in curves:
        axes.plot(curve.x, curve.mean, curve.style, color=curve.colour, label=curve.label, linewidth=1.3, markersize=4)
    # The means set the scale, since the interval of two runs can be wide enough to flatten them.
    bottom, top = axes.get_ylim()
    for curve in curves:
        axes.fill_between(curve.x, curve.low, curve.high, color=curve.colour, alpha=0.15, linewidth=0)
    reach, (lowest, highest) = (top - bottom) / 2, axes.get_ylim()
    axes.set_ylim(max(lowest, bottom - reach), min(highest, top + reach))
    axes.set_title(name, fontsize=10, y=1, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
