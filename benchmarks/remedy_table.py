"""Every remedy on both testbeds, tuned on other seeds, in one table. Running it again resumes.

    python benchmarks/remedy_table.py FOLDER [--data-dir DIR] [--workers N] [--longer N]

Three remedies run only through torch, about a hundred times more slowly than the engine. So each testbed has a short
study of all the remedies, and a longer one of the engine's. Only SCR's longer one has the paper's length.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import trainability as tr
from trainability.numerics.remedies.rules import REMEDIES
from trainability.paper_checks.study.tables import shown

ON_ENGINE = [name for name, kind in REMEDIES.items() if kind.on_engine or name == "none"]
SHARED = {"runs": 5, "tune": 3, "held_out_tasks": 0}


class Size(NamedTuple):
    testbed: str
    remedies: list[str]
    tasks: int
    examples: int
    fresh_every: int
    """Chosen so that a fresh network learns some task of the last tenth."""
    tuning_runs: int = 1


STUDIES = {
    # On SCR the engine trains five runs as quickly as one.
    "scr-long": Size("scr", ON_ENGINE, 1000, 1000, 10, tuning_runs=5),
    "pmnist-long": Size("pmnist", ON_ENGINE, 75, 2000, 10),
    "scr-short": Size("scr", list(REMEDIES), 30, 500, 14),
    "pmnist-short": Size("pmnist", list(REMEDIES), 24, 500, 11),
}


def run(name: str, options: argparse.Namespace) -> tr.Results:
    size = STUDIES[name]
    return tr.bench(
        size.testbed,
        "standard",
        out=options.folder / name,
        data_dir=options.data_dir if size.testbed == "pmnist" else None,
        workers=options.workers,
        remedies=size.remedies,
        train_tasks=size.tasks * options.longer,
        train_examples=size.examples,
        checkpoint_every=size.fresh_every * options.longer,
        tuning_runs=size.tuning_runs,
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
