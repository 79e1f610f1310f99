"""The probe's time over that of learning the whole task, on the engine and through torch, on one core.

    python benchmarks/probe.py

The checkpoints are of a short run. The pmnist case reads TRAINABILITY_MNIST_DIR, or downloads.
"""

from time import process_time

import torch
from threadpoolctl import threadpool_limits

import trainability as tr
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.testbeds.tasks import held_out_arrays
from trainability.numerics.training.continual import Checkpoints
from trainability.paper_checks.study.bench import setup_of
from trainability.paper_checks.study.settings import settings_of
from trainability.paper_checks.study.setup import Setup


def engine_seconds(setup: Setup, checkpoints: Checkpoints, column: str) -> float:
    setup.measure_on_engine([column], 0, 1, checkpoints.take([0]))  # Compiles.
    started = process_time()
    setup.measure_on_engine([column], 0, 1, checkpoints)
    return process_time() - started


def torch_share(setup: Setup, model: torch.nn.Module) -> float:
    """Against a plain loop, which is timed on a tenth of the task."""
    inputs, labels = map(torch.from_numpy, held_out_arrays(setup.engine.stream, 0, 1))
    loss, lr, tenth = NamedLoss(setup.engine.stream.loss), setup.settings.train_lr, len(inputs) // 10
    for _ in range(2):  # The first call imports.
        started = process_time()
        tr.diagnose(model, (inputs, labels), setup.engine.stream.loss, 1, diagnostics="probe", lr=lr)
    probed, optimizer = process_time(), torch.optim.Adam(model.parameters(), lr=lr)
    for x, y in zip(inputs[:tenth, None], labels[:tenth, None], strict=True):
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()
    return (probed - started) / (10 * (process_time() - probed))


def main() -> None:
    torch.set_num_threads(1)
    for testbed, tasks in (("scr", 200), ("pmnist", 4)):
        settings = settings_of(testbed, "standard", {"train_tasks": tasks, "checkpoint_every": 1})
        setup = setup_of(settings)
        checkpoints = setup.train(runs=[0], label="none")[0].checkpoints
        probe, outcome = (
            engine_seconds(setup, checkpoints, column) for column in ("cells/probe", "cells/outcome_loss")
        )
        through_torch = torch_share(setup, setup.in_torch.module(0, checkpoints[-1].model))
        print(f"{testbed:8}engine {probe / outcome:.3f}   torch {through_torch:.3f}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
