"""The forecast against readiness and against plain rollouts of the same cost, on precisely measured gains.

    python benchmarks/forecast.py FOLDER... [--figure docs/figures/forecast.png] [--data-dir MNIST]

Each folder is one of `trainability bench`. The precise gains are kept beside it, so a second call is quick.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from forecast_cells import STEPS, Cell, cells, ranking_errors
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits
from timing import race

import trainability as tr
from trainability.numerics.intervals import t_interval
from trainability.numerics.quantities import Floats
from trainability.paper_checks.study.tables import Table

TASKS = {"scr": 5, "pmnist": 1}
MOST_CHECKPOINTS = {"scr": 201, "pmnist": 21}


def measure(folder: Path, data_dir: Path | None) -> tuple[str, dict[str, Floats], str]:
    """A title; each predictor and the gain's two halves, as (run, task, horizon, checkpoint); and the costs."""
    results = tr.load_results(folder)
    settings, stored = results.settings, results.arrays.cells
    every = -(-settings.checkpoint_count // MOST_CHECKPOINTS[settings.testbed])
    tasks = min(TASKS[settings.testbed], settings.held_out_tasks)
    chosen = list(cells(folder, tasks, every, data_dir))
    kept = folder.with_name(f"{folder.name}-precise-gains")
    kept.mkdir(exist_ok=True)
    halves = np.reshape([_precise(cell, kept) for cell in chosen], (settings.runs, tasks, 2, len(STEPS), -1))
    columns = {
        name: np.stack([stored.get(f"{name}_{k}", stored.get(name))[0, :, :tasks, ::every] for k in STEPS], axis=2)
        for name in ("readiness", "plain_rollouts", "forecast")
    }
    columns |= {"half_a": halves[:, :, 0], "half_b": halves[:, :, 1], "gain": halves.mean(axis=2)}
    return f"{settings.testbed}, Adam {settings.train_lr:g}", columns, _costs(chosen[:tasks])


def _precise(cell: Cell, kept: Path) -> Floats:
    path = kept / f"{cell.run}-{cell.task}.npy"
    if not path.exists():
        np.save(path, cell.precise_gains())
    return np.load(path)


def _costs(some: list[Cell]) -> str:
    rival = 32 if some[0].setup.engine.network.is_narrow else 8
    work = {
        "forecast": Cell.forecast,
        "rival": partial(Cell.plain_gains, rollouts=rival, steps=STEPS, seed=0),
    }
    seconds = race({name: lambda each=each: list(map(each, some)) for name, each in work.items()}, rounds=2)
    rollouts = rival * seconds["forecast"] / seconds["rival"]
    each = seconds["forecast"] / len(some) / len(some[0].checkpoints)
    return f"{each * 1e3:.3g} ms = {rollouts:.1f} rollouts (the rival has {rival})"


def rows(title: str, columns: dict[str, Floats]) -> list[list[str]]:
    gain, forecast = columns["gain"], columns["forecast"]
    errors = {name: np.nanmean(ranking_errors(each, gain), axis=1) for name, each in columns.items()}
    floor = np.nanmean(ranking_errors(columns["half_a"], columns["half_b"]), axis=1)
    with np.errstate(all="ignore"):
        misses = np.abs(forecast / gain - 1)
    return [
        [
            title,
            str(k),
            *(f"{errors[name][:, at].mean():.4f}" for name in ("readiness", "forecast")),
            f"{errors['forecast'][:, at].mean() / errors['readiness'][:, at].mean():.2f}",
            f"{errors['plain_rollouts'][:, at].mean():.4f}",
            f"{t_interval(errors['forecast'][:, at] - errors['plain_rollouts'][:, at]):+.4f}",
            f"{floor[:, at].mean():.4f}",
            f"{np.nanmedian(misses[:, :, at]):.1%}",
            f"{(np.sign(forecast) == np.sign(gain))[:, :, at].mean():.1%}",
        ]
        for at, k in enumerate(STEPS)
    ]


def plot(found: dict[str, dict[str, Floats]], path: Path) -> None:
    figure = Figure(figsize=(3.1 * len(found), 3.3), layout="constrained")
    for axes, (title, columns) in zip(figure.subplots(1, len(found), squeeze=False)[0], found.items(), strict=True):
        for at, k in enumerate(STEPS):
            points = (columns[name][:, :, at].ravel() for name in ("gain", "forecast"))
            axes.plot(*points, ".", markersize=3, alpha=0.5, label=f"k = {k}", rasterized=True)
        axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
        axes.set(title=title, xlabel="measured gain", ylabel="forecast")
    figure.axes[0].legend(markerscale=3)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--data-dir", type=Path)
    options = parser.parse_args()
    threadpool_limits(1)
    found = [measure(folder, options.data_dir) for folder in options.folders]
    header = ["setting", "k", "readiness", "forecast", "ratio", "plain rollouts", "forecast − plain", "noise"]
    body = [row for title, columns, _ in found for row in rows(title, columns)]
    print(Table("Ranking error", [*header, "median miss", "right sign"], body).markdown())
    print(
        Table("Cost of a checkpoint", ["setting", "forecast"], [[title, cost] for title, _, cost in found]).markdown()
    )
    if options.figure:
        plot({title: columns for title, columns, _ in found}, options.figure)


if __name__ == "__main__":
    main()
