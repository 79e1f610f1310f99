"""Sweep the two settings that the paper leaves open, Adam's step and the initial weights, and choose between them.

    python benchmarks/sweep.py scr|pmnist FOLDER [--data-dir DIR] [--workers N]

The rule was fixed before the sweep: choose the least mean distance from the reported figures of Table 2's baseline
rows. Readiness plays no part in it, and the seed is not the one of the published runs.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import fmean

import trainability as tr
from trainability.paper_checks.study.claims import BASELINES, READINESS, TABLE_2
from trainability.paper_checks.study.results import Results
from trainability.paper_checks.study.tables import Table

SEED = 1
INITS = ("kaiming", "torch")
STEPS = {"scr": (0.03, 0.01, 0.003, 0.001, 0.0003), "pmnist": (0.003, 0.001, 0.0003, 0.00003)}
SIZES = {
    "scr": {"runs": 12, "checkpoint_every": 20, "held_out_tasks": 5, "rollouts": 64},
    "pmnist": {"runs": 1, "checkpoint_every": 20, "held_out_tasks": 2, "held_out_examples": 2000, "rollouts": 16},
}


def folders(root: Path, testbed: str) -> dict[tuple[float, str], Path]:
    return {(step, init): root / f"{testbed}-{init}-{step:g}" for step, init in product(STEPS[testbed], INITS)}


def distance(results: Results) -> float:
    reported = TABLE_2[results.settings.testbed]
    return fmean(
        abs(results.accuracy[name][k].mean - figure)
        for name in BASELINES
        for k, figure in reported.get(name, {}).items()
    )


def sensitivity(root: Path, testbed: str) -> Table:
    swept = [tr.load_results(folder) for folder in folders(root, testbed).values()]
    chosen, size = min(swept, key=distance), swept[0].settings
    names = [name for name in (READINESS, *BASELINES, "strength", "loss") if name in chosen.accuracy]
    rows = [
        [
            f"{each.settings.train_lr:g}",
            each.settings.init,
            f"{distance(each):.3f}" + " (chosen)" * (each is chosen),
            *(" / ".join(f"{score.mean:.2f}" for score in each.accuracy[name].values()) for name in names),
            _defeats(each),
        ]
        for each in swept
    ]
    note = (
        f"Each row, on {chosen.data.name} with seed {size.seed}: {size.runs} × {size.train_tasks:,} training tasks of "
        f"{size.train_examples:,} examples, {size.checkpoint_count} checkpoints, "
        f"{size.held_out_tasks} × {size.held_out_examples:,} held-out examples and {size.rollouts} rollouts."
    )
    header = ["Adam step", "weights", "distance", *names, "a baseline of the paper's leads at k"]
    return Table("Mean accuracy at k = 1 / 10 / 100", header, rows, (note,))


def _defeats(results: Results) -> str:
    accuracy = results.accuracy
    rivals = [accuracy[name] for name in BASELINES if name in accuracy]
    lost = [str(k) for k, own in accuracy[READINESS].items() if any(rival[k].mean > own.mean for rival in rivals)]
    return ", ".join(lost) or "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("testbed", choices=STEPS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data-dir")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    how = {"data_dir": options.data_dir, "workers": options.workers, "figures": False}
    for (step, init), out in folders(options.folder, options.testbed).items():
        settings = SIZES[options.testbed] | {"seed": SEED, "train_lr": step, "init": init, "subsample_sizes": ()}
        results = tr.bench(options.testbed, "paper", out=out, **how, **settings)
        print(f"{out.name}: distance {distance(results):.3f}", flush=True)
    table = sensitivity(options.folder, options.testbed).markdown()
    (options.folder / f"{options.testbed}-sensitivity.md").write_text(table + "\n", encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
