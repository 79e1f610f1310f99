"""A study's figures: ranking accuracy, our versions of the paper's Figures 3 and 4, the training, and the remedies.

A figure is a set of panels under their titles. A panel has a dot for each of its rows, or a curve for each label.
"""

import io
import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trainability.numerics.intervals import Interval, mean_of_known, t_interval
from trainability.numerics.quantities import Floats
from trainability.numerics.result import figure as new_figure
from trainability.numerics.result import literal

from .claims import BASELINES, READINESS
from .scores import OUTCOMES, StudyArrays, Summary, diagnostic_columns, long_table, online_scores
from .store import Experiment
from .tables import score_title, title_of

Dots = Mapping[str, Interval]
Curves = dict[str, dict[float, Interval]]
# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MOST_POINTS = 50


def drawings(experiment: Experiment, study: StudyArrays, summary: Summary) -> dict[str, Callable[[], Figure]]:
    """How to draw each figure that these results have, by name."""
    of_ranking = {"xlabel": "ranking accuracy (chance is 0.5)", "xlim": (-0.03, 1.03), "xticks": (0, 0.5, 1)}
    of_ablation = {"xlabel": "examples seen", "xscale": "log", "ylim": (0, 1.03), "yticks": (0, 0.5, 1)}
    known: dict[str, tuple[dict[str, Any], Callable[..., None], dict[str, Any]]] = {
        "accuracy": (_accuracies(summary, study.settings.steps[-1]), _plot_dots, of_ranking),
        "figure3": (_over_training(study), _plot_curves, {"xlabel": "tasks trained on"}),
        "training": (_online_scores(study, summary), _plot_curves, {"xlabel": "training task"}),
        "performance": (_performance(summary), _plot_dots, {"xlabel": "mean over the last tenth"}),
        "figure4": (_on_fewer_examples(summary, study.settings.held_out_examples), _plot_curves, of_ablation),
    }
    return {name: partial(_figure, title_of(experiment), *each) for name, each in known.items() if each[0]}


def figure_files(experiment: Experiment, study: StudyArrays, summary: Summary) -> dict[str, bytes]:
    """The contents of each figure's PNG and PDF, by file name."""
    files = {}
    for name, draw in drawings(experiment, study, summary).items():
        figure = draw()
        for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            figure.savefig(buffer := io.BytesIO(), format=kind, dpi=110, metadata=metadata)
            files[f"{name}.{kind}"] = buffer.getvalue()
    return files


def _accuracies(summary: Summary, k: int) -> dict[str, Any]:
    """Against the gain at the horizon k and against each outcome, with the best diagnostic at the top."""
    panels = {}
    for pairs, across in ("within runs", False), ("across remedies", True):
        for target, (accuracy, ceiling) in long_table(summary, across_remedies=across).items():
            rows = sorted((row for row in accuracy.items() if row[1].runs), key=lambda row: -row[1].mean)
            if rows and target in (f"gain_{k}", *OUTCOMES):
                panels[f"{target}, {pairs}"] = {"(noise ceiling)": ceiling} | dict(rows)
    return panels


def _performance(summary: Summary) -> dict[str, Dots]:
    """Each remedy's online scores, and their paired differences from no remedy."""
    panels: dict[str, Dots] = {}
    performance = summary.performance
    for name in online_scores(performance) if len(performance) > 1 else ():
        scores = {label + " (diverged)" * bool(each.diverged): each.score(name) for label, each in performance.items()}
        panels[score_title(name)] = scores
        if "none" in scores:
            panels[f"{name} less none's"] = {label: score.difference for label, score in scores.items()}
    return panels


def _over_training(study: StudyArrays) -> dict[str, Curves]:
    """The gains, the outcomes and each diagnostic, against the number of tasks trained on."""
    cells, steps, panels = study.cells, study.settings.steps, {}
    diagnostics = (row[steps[-1]] for name, row in diagnostic_columns(cells, steps).items() if name != "age")
    for name in *(f"gain_{k}" for k in steps), *OUTCOMES, *diagnostics:
        if not np.isnan(cells.get(name, np.nan)).all():
            ages, learners = cells["age"][0, 0, 0], _by_remedy(study, mean_of_known(cells[name], axis=2)).items()
            panels[name] = {label: dict(zip(ages, map(t_interval, runs.T), strict=True)) for label, runs in learners}
    return panels


def _online_scores(study: StudyArrays, summary: Summary) -> dict[str, Curves]:
    """Those of the continual learner and of a fresh network, as means over stretches of the tasks that have one."""

    def curve(runs: Floats) -> dict[float, Interval]:
        tasks = np.flatnonzero(~np.isnan(runs).all(axis=0))
        stretches = (each for each in np.array_split(tasks, _MOST_POINTS) if each.size)
        return {each.mean() + 1: t_interval(mean_of_known(runs[:, each], axis=1)) for each in stretches}

    panels = {}
    for name in online_scores(summary.performance):
        learners = _by_remedy(study, study.online[name])
        if f"fresh_{name}" in study.online:
            learners["a fresh network"] = study.online[f"fresh_{name}"][0]
        panels[score_title(name)] = {label: curve(runs) for label, runs in learners.items()}
    return panels


def _on_fewer_examples(summary: Summary, examples: int) -> dict[str, Curves]:
    """Accuracy against how many of the held-out examples the diagnostics saw."""
    by_size = summary.subsampling | {examples: summary.accuracy}
    names = [name for name in (READINESS, *BASELINES, "loss") if all(name in each for each in by_size.values())]
    return {
        f"ranking accuracy, k = {k}": {name: {size: of[name][k] for size, of in by_size.items()} for name in names}
        for k in summary.noise_ceiling
        if summary.subsampling
    }


def _by_remedy(study: StudyArrays, values: Floats) -> dict[str, Floats]:
    return {f"remedy: {label}": runs for label, runs in zip(study.settings.remedies, values, strict=True)}


def _plot_curves(axes: Axes, curves: Curves) -> None:
    for (label, curve), (style, colour) in zip(curves.items(), cycle(product(("-", "--", ":"), _COLOURS))):
        means, low, high = _columns(curve)
        axes.plot([*curve], means, style, color=colour, label=literal(label), marker="." * (len(curve) < 12))
        # The means set the scale, since the interval of two runs can be wide enough to flatten them.
        limits = axes.dataLim.frozen()
        axes.fill_between([*curve], low, high, color=colour, alpha=0.3 / (len(curves) + 1), linewidth=0)
        axes.dataLim.set(limits)


def _plot_dots(axes: Axes, dots: Dots) -> None:
    (means, low, high), rows = _columns(dots), range(len(dots))
    axes.plot(means, rows, ".", color=_COLOURS[0])
    axes.hlines(rows, low, high, color=_COLOURS[0])
    axes.set_yticks(rows, dots, fontsize=9, parse_math=False)
    axes.set_ylim(len(dots), -1)


def _columns(intervals: Mapping[Any, Interval]) -> Floats:
    return np.reshape([(each.mean, each.low, each.high) for each in intervals.values()], (-1, 3)).T


def _figure(title: str, panels: dict[str, Any], plot: Callable[..., None], of_axes: dict[str, Any]) -> Figure:
    """A panel is as wide as its longest label needs, and as tall as its rows do. Sizes are in inches."""
    width = 2.4 + 0.08 * max(len(label) for panel in panels.values() for label in panel)
    height = 2 + 0.13 * max(map(len, panels.values()))
    across = min(len(panels), int(14 // width) or 1)
    down = math.ceil(len(panels) / across)
    figure: Any = new_figure(max(9, width * across), height * down + 1)
    for index, (name, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, index, ymargin=0.15)
        axes.locator_params(nbins=4)
        axes.set_title(name, fontsize=10, y=1)
        axes.grid(alpha=0.3)
        plot(axes, panel)
        axes.set(**of_axes)
        axes.minorticks_off()
    figure.suptitle(f"{title} (means and 95% intervals over runs)", fontsize=10, parse_math=False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=across, frameon=False)
    # Left on, the layout would be worked out again for each file.
    figure.get_layout_engine().execute(figure)
    figure.set_layout_engine(None)
    return figure
