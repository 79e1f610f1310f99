"""How often `plasticity` is right about trained checkpoints: python benchmarks/plasticity_verdicts.py MNIST FOLDER HALF

MNIST is a folder with its training files. HALF is 0 for the runs on which the rules were first fixed, and 1 for the
others. Two rules were added after half 1 had been seen, so it is no longer a blind test of them: there is no verdict
where the reference learns nothing, and on random targets `kept` needs the speed as well as the fit.

FOLDER keeps each run's checkpoints and true curves as `SEED.pt`, and its verdicts as JSON. Only what is missing is
made, so the script can be stopped and run again. After a change to `plasticity`, delete the JSON files there. Making
the agents needs stable-baselines3.

The truth comes from `trained_checkpoints.py`, a plain loop that shares no code with the toolkit.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from trained_checkpoints import RUNS, SCORED_AT, Run, truth

from trainability.numerics.arguments import silent
from trainability.numerics.diagnostics.plasticity import Procedure

STEPS, LONG_STEPS = 300, 600
LEAST_KEPT, MOST_LOST = 0.6, 0.9
"""The margins that the manual states. A verdict is wrong if the true speed lies beyond its margin."""
WAYS = ("with reference=", "by default", "without labels")


def true_speed(curves: list[list[float]], fresh: list[list[float]], steps: int) -> float:
    """The steps that fresh networks need over those that the checkpoint needs, to reach the worse of their best losses.

    NaN if fresh networks learn nothing, where only `unclear` is right.
    """
    ours, theirs = (np.minimum.accumulate(np.nan_to_num(np.mean(each, 0), nan=np.inf)) for each in (curves, fresh))
    level = max(each[SCORED_AT.index(steps)] for each in (ours, theirs))

    def needed(curve: np.ndarray) -> float:
        first = int(np.argmax(curve <= level))
        return float(np.interp(-level, -curve[first - 1 : first + 1], SCORED_AT[first - 1 : first + 1])) if first else 0

    return needed(theirs) / max(needed(ours), 1e-9) if theirs[-1] < 0.99 * theirs[0] else np.nan


def measured(run: Run, way: str, known: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each checkpoint."""
    model, reference = run.build(), None if way == "by default" else run.build
    data, loss = (known["data"][0], None) if way == "without labels" else (known["data"], run.loss)

    # This is `plasticity`, with the reference trained once for all of a run's checkpoints.
    procedure = Procedure(data, loss, run.optimizer, lr=None, reference=reference, repeats=4, seed=run.number)
    for state, curves in zip(known["states"], known["curves"], strict=True):
        model.load_state_dict(state)
        with procedure.open(model) as experiment:
            found = experiment.plasticity(experiment.unchanged, silent)
        true, long = (true_speed(curves, known["fresh"], steps) for steps in (STEPS, LONG_STEPS))
        row = {"way": way, "family": run.family, "true": true, "long": long}
        yield row | {"verdict": found.verdict, "reason": found.reason} | vars(found.speed)


def once(path: Path, make: Callable[[], Any]) -> Any:
    """What the file holds, which is first made if there is none."""
    is_json, unfinished = path.suffix == ".json", path.with_suffix(".part")
    if not path.exists():
        made = make()
        unfinished.write_text(json.dumps(made)) if is_json else torch.save(made, unfinished)
        unfinished.replace(path)
    return json.loads(path.read_text()) if is_json else torch.load(path)


def is_wrong(row: dict[str, Any], by: str = "true") -> bool:
    return {"kept": not row[by] >= LEAST_KEPT, "lost": not row[by] <= MOST_LOST, "unclear": False}[row["verdict"]]


def summary(title: str, rows: list[dict[str, Any]]) -> str:
    def counts(chosen: Callable[[float], bool]) -> str:
        found = Counter(row["verdict"] for row in rows if chosen(row["true"]))
        return " / ".join(str(found[verdict]) for verdict in ("lost", "unclear", "kept"))

    clear = [row["verdict"] == "unclear" for row in rows if row["true"] < 0.5 or row["true"] >= 1]
    groups = (
        counts(lambda true: true < 0.5),
        counts(lambda true: not (true < 0.5 or true >= 1)),
        counts(lambda true: true >= 1),
    )
    wrong = sum(map(is_wrong, rows)), sum(is_wrong(row, "long") for row in rows)
    return "| " + " | ".join(map(str, [title, len(rows), *groups, *wrong, f"{sum(clear)} of {len(clear)}"])) + " |"


def rows_of(run: Run, way: str, folder: Path) -> list[dict[str, Any]]:
    """Without labels, which takes longest, only the perceptrons are measured."""
    if way == "without labels" and run.family in ("CNN", "transformer"):
        return []
    known = once(folder / f"{run.seed}.pt", lambda: truth(run))
    return once(folder / f"{run.seed}-{WAYS.index(way)}.json", lambda: list(measured(run, way, known)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    mnist, folder, half = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    folder.mkdir(parents=True, exist_ok=True)
    runs = [Run(family, number, mnist) for family, count in RUNS.items() for number in range(half, count, 2)]
    everything = [row for run in runs for way in WAYS for row in rows_of(run, way, folder)]
    print("Lost / unclear / kept, by the true speed\n")
    print(
        "| | Checkpoints | Under 0.5 | Between | 1 or more | Wrong | Wrong at 600 steps | Unclear, of the outer two |"
    )
    print("| --- " * 8 + "|")
    for way in WAYS:
        print(summary(way, [row for row in everything if row["way"] == way]))
    given = [row for row in everything if row["way"] == WAYS[0]]
    for family in RUNS:
        print(summary(f"{family}, {WAYS[0]}", [row for row in given if row["family"] == family]))
    held = [row["low"] <= row["true"] <= row["high"] for row in given if 0.2 < row["true"] < 2]
    print(f"\nOf the true speeds from 0.2 to 2, the interval holds {sum(held)} of {len(held)}.")
