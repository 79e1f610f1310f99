"""Every remedy on both testbeds, tuned on other seeds, in one table. Running it again resumes.

    python benchmarks/remedy_table.py FOLDER [--data-dir DIR] [--workers N] [--longer N]

Three remedies run only through torch, about a hundred times more slowly than the engine. So each testbed has a short
study of all the remedies, and a longer one of the engine's. Only SCR's longer one has the paper's length.
"""

import argparse
from pathlib import Path

import trainability as tr
from trainability.numerics.training.remedies.table import REMEDIES
from trainability.paper_checks.study.reporting.remedy_tables import shown

ON_ENGINE = [name for name, kind in REMEDIES.items() if kind.on_engine or name == "none"]
STUDIES = {
    # The testbed, the remedies, the tasks, the examples in each, and the tuning runs. On SCR, 5 cost as much as 1.
    "scr-long": ("scr", ON_ENGINE, 1000, 1000, 5),
    "pmnist-long": ("pmnist", ON_ENGINE, 75, 2000, 1),
    "scr-short": ("scr", list(REMEDIES), 30, 500, 1),
    "pmnist-short": ("pmnist", list(REMEDIES), 24, 500, 1),
}
SHARED = {"runs": 5, "tune": 3, "held_out_tasks": 0}


def run(name: str, options: argparse.Namespace) -> tr.Results:
    testbed, remedies, tasks, examples, tuning_runs = STUDIES[name]
    tasks *= options.longer
    return tr.bench(
        testbed,
        "standard",
        out=options.folder / name,
        data_dir=options.data_dir if testbed == "pmnist" else None,
        workers=options.workers,
        remedies=remedies,
        train_tasks=tasks,
        train_examples=examples,
        # The last fresh network then learns a task of the last tenth.
        checkpoint_every=tasks - 1,
        tuning_runs=tuning_runs,
        **SHARED,
    )


def cell(results: tr.Results, label: str) -> str:
    if (found := results.performance.get(label)) is None:
        return "not run"
    if found.diverged:
        return f"diverged in {found.diverged} runs"
    return shown(found) if label == "none" else shown(found.difference, "+")


def table(studies: dict[str, tr.Results]) -> tr.Table:
    rows = [[label, *(cell(each, label) for each in studies.values())] for label in REMEDIES]
    rows.append(
        ["(none, less a fresh network)", *(shown(each.performance["none"].gap, "+") for each in studies.values())]
    )
    sizes = [each.settings for each in studies.values()]
    header = ["remedy", *(f"{size.testbed}, {size.train_tasks:,} × {size.train_examples:,}" for size in sizes)]
    note = (
        f"Columns give tasks × examples, of {SHARED['runs']} runs, with 95% intervals. Each remedy first tried "
        f"up to {SHARED['tune']} settings on other runs. Each study's folder has its accuracies, "
        "costs and chosen settings."
    )
    return tr.Table("Online loss over the last tenth: that of none, and each remedy's less that", header, rows, (note,))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data-dir")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--longer", type=int, default=1, help="Train on this many times as many tasks.")
    given = parser.parse_args()
    print(table({name: run(name, given) for name in STUDIES}).markdown())
