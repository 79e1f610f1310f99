"""A study's figures: ranking accuracy, our versions of the paper's Figures 3 and 4, the training, and the remedies."""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from trainability.numerics.intervals import Interval, mean_of_known, t_interval
from trainability.numerics.result import figure as new_figure
from trainability.numerics.result import literal

from .claims import BASELINES, READINESS
from .scores import OUTCOMES, UNKNOWN, StudyArrays, Summary, diagnostic_columns, long_table, performance_of
from .store import Experiment
from .tables import title_of

# Okabe and Ito's colours, which stay distinct under colour blindness. Black is kept for what is not a remedy.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_LETTER_INCHES, _ROW_INCHES = 0.075, 0.22
_LEAST_POINTS, _MOST_POINTS = 20, 50
_NO_PANEL = ("age", "forecast", "plain_rollouts", "truncated_training")
"""The first is the axis, and the others estimate a target, so their panels would only repeat it."""


class Series(NamedTuple):
    label: str
    positions: Any
    intervals: Sequence[Interval]
    colour: str
    style: str

    def columns(self) -> np.ndarray:
        """The means, and the low and high ends."""
        return np.reshape([(each.mean, each.low, each.high) for each in self.intervals], (-1, 3)).T


Panels = dict[str, list[Series]]


def drawings(
    experiment: Experiment, study: Callable[[], StudyArrays], summary: Summary
) -> dict[str, Callable[[], Figure]]:
    """How to draw each figure that these results have, by name. The measurements are read only if they are needed."""
    title, settings, trained = title_of(experiment), experiment.settings, not experiment.own or study().online
    known: dict[str, tuple[object, Callable[[], Figure]]] = {
        "accuracy": (settings.held_out_tasks, lambda: _accuracies(summary, title)),
        "figure3": (settings.held_out_tasks, lambda: _over_training(study(), title)),
        "training": (trained, lambda: _online_scores(study(), title)),
        "performance": (trained and settings.remedies[1:], lambda: _performance(study(), title)),
        "figure4": (summary.subsampling, lambda: _on_fewer_examples(summary, settings.held_out_examples, title)),
    }
    return {name: draw for name, (applies, draw) in known.items() if applies}


def figure_files(experiment: Experiment, study: StudyArrays, summary: Summary) -> dict[str, bytes]:
    """The contents of each figure's PNG and PDF, by file name."""
    files = {}
    for name, draw in drawings(experiment, lambda: study, summary).items():
        figure = draw()
        for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            figure.savefig(buffer := io.BytesIO(), format=kind, dpi=110, metadata=metadata)
            files[f"{name}.{kind}"] = buffer.getvalue()
    return files


def _accuracies(summary: Summary, title: str) -> Figure:
    """A panel for the gain at the last horizon, and one for each outcome that was measured."""
    k, measured = max(summary.noise_ceiling), summary.outcome.measured
    tables = {"within runs": long_table(summary, across_remedies=False)}
    if summary.across_remedies:
        tables["across remedies"] = long_table(summary, across_remedies=True)
    leading = OUTCOMES[0] if measured else f"gain_{k}"
    means = {
        name: score.mean for (of, name), (score, _) in tables["within runs"].items() if of == leading and score.runs
    }
    names = sorted(means, key=means.__getitem__)
    panels: Panels = {}
    for target in [f"gain_{k}", *OUTCOMES * measured]:
        series = panels[f"against {target}"] = []
        for index, (label, table) in enumerate(tables.items()):
            # Against the gain, the forecast at its own horizon goes without the suffix.
            found = [table.get((target, name)) or table.get((target, name.removesuffix(f"_{k}"))) for name in names]
            rows = np.arange(len(names)) + 0.3 * ((len(tables) - 1) / 2 - index)
            series.append(Series(label, rows, [each[0] if each else UNKNOWN for each in found], _COLOURS[index], "o"))
            ceiling = table[target, "readiness"][1].mean
            series.append(_level(f"noise ceiling {label}", (-1, len(names)), ceiling, _COLOURS[index], "--"))
        series.append(_level("chance", (-1, len(names)), 0.5))
    figure = _dot_plots(title, panels, names, "pairwise ranking accuracy")
    for axes in figure.axes:
        axes.set_xlim(-0.03, 1.03)
    return figure


def _performance(study: StudyArrays, title: str) -> Figure:
    """For the first two online scores, each remedy's level and its paired difference from no remedy."""
    performance = dict(reversed(performance_of(study).items()))
    rows, panels = range(len(performance)), {}
    for name in [name for name in study.online if not name.startswith("fresh_")][:2]:
        scores = [each.score(name) for each in performance.values()]
        panels[f"online {name}, last tenth"] = [Series("", rows, scores, _COLOURS[0], "o")]
        if "none" in performance:
            differences = Series("", rows, [score.difference for score in scores], _COLOURS[0], "o")
            panels[f"{name} less none's"] = [differences, _level("", (-1, len(rows)), 0)]
    labels = [label[:48] + " (diverged)" * bool(each.diverged) for label, each in performance.items()]
    return _dot_plots(title, panels, labels, "")


def _over_training(study: StudyArrays, title: str) -> Figure:
    """The gains with their forecasts, the outcomes, then each diagnostic, against the number of tasks trained on."""
    cells, steps = study.cells, study.settings.steps

    def curves(column: str) -> list[Series]:
        return _of_remedies(study, cells["age"][0, 0, 0], mean_of_known(cells[column], axis=2))

    columns = diagnostic_columns(cells, steps)
    panels = {f"gain_{k}": curves(f"gain_{k}") for k in steps}
    for k, column in columns.get("forecast", {}).items():
        panels[f"gain_{k}"] += [each._replace(label="forecast", colour="black", style=":") for each in curves(column)]
    shown = [*OUTCOMES, *(row[steps[-1]] for name, row in columns.items() if name not in _NO_PANEL)]
    panels |= {column: curves(column) for column in shown if not np.isnan(cells.get(column, np.nan)).all()}
    return _line_plots(f"{title}: gains, outcomes and diagnostics on held-out tasks", panels, "tasks trained on", 4, 1)


def _online_scores(study: StudyArrays, title: str) -> Figure:
    """Each online score of the continual learner, and of a fresh network."""
    tasks, every = study.settings.train_tasks, study.settings.checkpoint_every
    # A fresh network is tried once after each checkpoint, so where those are many, every bin spans one.
    unit = every if tasks >= _LEAST_POINTS * every else 1
    starts = np.arange(0, tasks, unit * math.ceil(tasks / unit / _MOST_POINTS))
    middles = starts + (np.diff(starts, append=tasks) + 1) / 2
    panels: Panels = {}
    for name, values in study.online.items():
        binned = np.stack([mean_of_known(part, axis=2) for part in np.split(values, starts[1:], axis=2)], axis=2)
        known = ~np.isnan(binned).all(axis=(0, 1))
        curves = _of_remedies(study, middles[known], binned[..., known])
        if name.startswith("fresh_"):
            curves = [curves[0]._replace(label="a fresh network", colour="black", style="--")]
        panels.setdefault(f"online {name.removeprefix('fresh_')}", []).extend(curves)
    return _line_plots(f"{title}: continual training", panels, "training task", 2, 1.6)


def _on_fewer_examples(summary: Summary, examples: int, title: str) -> Figure:
    """Accuracy against the share of the held-out examples that the diagnostics saw."""
    by_size = dict(sorted(({examples: summary.accuracy} | summary.subsampling).items()))
    shares = [100 * size / examples for size in by_size]
    colours = dict(zip((READINESS, *BASELINES, "loss"), (*_COLOURS, "black"), strict=True))
    panels = {
        f"ranking accuracy, k = {k}": [
            Series(name, shares, [scores[name][k] for scores in by_size.values()], colour, "o-")
            for name, colour in colours.items()
            if all(name in scores for scores in by_size.values())
        ]
        + [_level("chance", (shares[0], 100), 0.5)]
        for k in summary.noise_ceiling
    }
    figure = _line_plots(f"{title}: fewer examples", panels, "share of the held-out examples", 3, 1.3)
    lowest = min(axes.get_ylim()[0] for axes in figure.axes)
    for axes in figure.axes:
        axes.set(xscale="log", ylim=(max(0, lowest), 1.01))
        axes.set_xticks(shares, [f"{share:.3g}%" for share in shares])
        axes.minorticks_off()
    return figure


@np.errstate(all="ignore")
def _of_remedies(study: StudyArrays, positions: np.ndarray, values: np.ndarray) -> list[Series]:
    """A curve for each remedy, from values with the axes (remedy, run, position)."""
    # A band below zero would mislead for a quantity that never is.
    least, curves = -np.inf if (values < 0).any() else 0, []
    for index, label in enumerate(study.settings.remedies):
        turn, colour = divmod(index, len(_COLOURS))
        intervals = [t_interval(by_run).within(least, np.inf) for by_run in values[index].T]
        curves.append(Series(f"remedy: {label}", positions, intervals, _COLOURS[colour], ("-", "-.", ":")[turn % 3]))
    return curves


def _level(label: str, ends: Iterable[float], value: float, colour: str = "grey", style: str = ":") -> Series:
    """A straight line at one value."""
    return Series(label, ends, [t_interval([value])] * 2, colour, style)


def _line_plots(title: str, panels: Panels, x_label: str, across: int, zoom: float) -> Figure:
    def draw(axes: Axes, curves: list[Series]) -> None:
        for curve in curves:
            axes.plot(curve.positions, curve.columns()[0], curve.style, **_look(curve))
        # The means set the scale, since the interval of two runs can be wide enough to flatten them.
        bottom, top = axes.get_ylim()
        for curve in curves:
            if curve.label != "forecast":
                axes.fill_between(curve.positions, *curve.columns()[1:], color=curve.colour, alpha=0.15, linewidth=0)
        reach = (top - bottom) / 2
        axes.set_ylim(*np.clip(axes.get_ylim(), bottom - reach, top + reach))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.locator_params("y", nbins=6)

    return _grid(title, panels, draw, x_label, across, (3.2 * zoom, 2.3 * zoom), left=0.7)


def _dot_plots(title: str, panels: Panels, rows: list[str], x_label: str) -> Figure:
    """Panels side by side, with a labelled row for each position."""

    def draw(axes: Axes, series: list[Series]) -> None:
        for each in series:
            means, *ends = each.columns()
            axes.plot(means, each.positions, each.style, **_look(each))
            axes.hlines(each.positions, *ends, color=each.colour, linewidth=1.2)
        axes.set(ylim=(-0.7, len(rows) - 0.3))
        axes.set_yticks(range(len(rows)), rows if axes is axes.figure.axes[0] else [], fontsize=9, parse_math=False)
        axes.grid(axis="y", color="#E5E5E5", linewidth=0.6)
        axes.locator_params("x", nbins=5)

    left = 0.3 + _LETTER_INCHES * max(map(len, rows), default=0)
    return _grid(title, panels, draw, x_label, len(panels), (2.9, _ROW_INCHES * max(len(rows), 4)), left)


def _look(series: Series) -> dict[str, Any]:
    return {"color": series.colour, "label": literal(series.label), "linewidth": 1.3, "markersize": 4}


def _grid(
    title: str,
    panels: Panels,
    draw: Callable[[Axes, list[Series]], None],
    x_label: str,
    across: int,
    size: tuple[float, float],
    left: float,
) -> Figure:
    """Panels of this size, `across` in a row, under the title and the first panel's legend.

    Sizes and margins are fixed in inches: matplotlib's own layout would draw everything twice more.
    """
    across = min(across, len(panels))
    down, width = math.ceil(len(panels) / across), max(8, size[0] * across) + left
    labels = {series.label for series in next(iter(panels.values()))}
    columns = max(1, int(width / (0.7 + _LETTER_INCHES * max(map(len, labels)))))
    head, foot = 0.75 + _ROW_INCHES * math.ceil(len(labels) / columns), 0.55
    height = size[1] * down + head + foot
    figure = new_figure(width, height, own_margins=True)
    figure.subplots_adjust(left / width, foot / height, 0.98, 1 - head / height, wspace=0.25, hspace=0.38)
    for index, (name, series) in enumerate(panels.items()):
        axes = figure.add_subplot(down, across, index + 1, xlabel=x_label * (index >= len(panels) - across))
        draw(axes, series)
        axes.set_title(name, fontsize=10, y=1, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{title} (means and 95% intervals over runs)", y=1 - 0.1 / height, fontsize=10, parse_math=False)
    if all(labels):
        lines, anchor = {line.get_label(): line for line in figure.axes[0].lines}, (0.5, 1 - 0.28 / height)
        figure.legend(handles=lines.values(), loc="upper center", bbox_to_anchor=anchor, ncols=columns, frameon=False)
    return figure
