"""The cases of `compare.py`. As a script, it runs each case that standard input names, and answers in JSON."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import interface_inputs
import networks
import pandas as pd
import torch
from torch import nn

import trainability as tr

Timed = Callable[[], Iterable[float]]
"""The work of a case, which returns the numbers to compare. A case builds its inputs, untimed, and returns this."""

MODELS = {
    "small perceptron": partial(networks.mlp, 2000, (20, 64, 64, 4)),
    "large perceptron": networks.mlp,
    "CNN": partial(networks.small_cnn, 600),
    "transformer": partial(networks.small_transformer, 200),
    "GRU": partial(networks.gru, 500),
}
MEASURES: dict[str, Callable[..., Iterable[float]]] = {
    "readiness": lambda *case: tr.readiness(*case).to_dict().values(),
    "diagnose": lambda *case: tr.diagnose(*case).values(),
    "k_step_gain": lambda *case: [each.mean for each in tr.k_step_gain(*case, (1, 10), 0.05, rollouts=16).values()],
    "forecast": lambda *case: tr.forecast(*case, (1, 10), 0.05).values(),
    "plasticity": lambda *case: [tr.plasticity(*case, steps=60).loss.mean],
    "repairs": lambda *case: [tr.repairs(*case, steps=20).loc["none", "loss"]],
}
COMMANDS = (
    "--help",
    "verify",
    "verify strength-ceiling",
    "counterexample twins --n 500 --out out",
    "check-bound --examples 1000",
    "audit readiness",
    "bench scr --out out",
    "bench scr --remedies none,redo,continual_backprop,l2_init --runs 2 --out out",
    "bench pmnist --out out",
    "bench scr --preset paper --out out",
)


def measurement(measure: Callable[..., Iterable[float]], build: Callable[[], networks.Workload]) -> Timed:
    model, inputs, labels = build()
    return partial(measure, model, (inputs, labels), "cross_entropy")


def weighted_readiness() -> Timed:
    model, inputs, labels = networks.mlp(4000)
    loss = nn.CrossEntropyLoss(torch.rand(10) + 0.5)
    return lambda: tr.readiness(model, (inputs, labels), loss).to_dict().values()


def training_with(remedy: str) -> Timed:
    def train() -> list[float]:
        interface_inputs.train(200, getattr(tr.remedies, remedy)())
        return []

    return train


def proofs() -> Timed:
    sgd, smooth = tr.proofs.sgd, tr.proofs.smooth
    given = [sgd.unbiased, smooth(sgd.beta, sgd.theta, sgd.theta - sgd.eta * sgd.g_hat), sgd.eta > 0, sgd.beta > 0]
    claims = [(sgd.gain >= 0, [*given, sgd.eta * sgd.beta <= factor * sgd.reliability]) for factor in (2, 5)]
    return lambda: [{True: 1, False: 0, None: -1}[tr.proofs.prove(*each).holds] for each in claims]


def study() -> list[float]:
    interface_inputs.study(200)
    return stored_numbers(Path("study200"))


def command(line: str) -> list[float]:
    status = subprocess.call([sys.executable, "-m", "trainability", *line.split()], stdout=subprocess.DEVNULL)
    if status > 1:
        sys.exit(status)
    return stored_numbers(Path("out"))


def stored_numbers(folder: Path) -> list[float]:
    tables = [pd.read_csv(path) for path in (folder / "results.csv", folder / "training.csv") if path.exists()]
    return [value for table in tables for value in table.select_dtypes("number").sort_index(axis=1).to_numpy().flat]


CASES: dict[str, Callable[[], Timed]] = {
    **{
        f"`tr.{name}`, {kind}": partial(measurement, measure, build)
        for name, measure in MEASURES.items()
        for kind, build in MODELS.items()
    },
    "`tr.readiness`, large perceptron with class weights": weighted_readiness,
    **{f"training with `{name}`": partial(training_with, name) for name in ("ContinualBackprop", "ReDo", "UPGD")},
    "`tr.proofs.prove`": proofs,
    "`tr.study`, CNN": lambda: study,
    **{f"`{line.removesuffix(' --out out')}`": partial(partial, command, line) for line in COMMANDS},
}


def clocks() -> tuple[float, float]:
    """The wall clock, and the processor time of this process and of those that it has waited for."""
    spent = os.times()
    return time.perf_counter(), time.process_time() + spent.children_user + spent.children_system


def run(case: str) -> dict[str, Any]:
    torch.manual_seed(0)
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        work = CASES[case]()
        before, numbers, after = clocks(), list(work()), clocks()
    return {"wall": after[0] - before[0], "cpu": after[1] - before[1], "numbers": [float(each) for each in numbers]}


if __name__ == "__main__":
    print(json.dumps(list(CASES)), flush=True)
    for line in sys.stdin:
        print(json.dumps(run(line.strip())), flush=True)
