"""The engine against a plain PyTorch loop, on one core: python benchmarks/engine.py

Networks come from real training, as the engine skips dead units; the rows marked "untrained" have none. The engine's
times include making its data and, for rollouts, the three full-data losses. MNIST is read from TRAINABILITY_MNIST_DIR,
or else the bundled sample's training images are repeated to 10,000.
"""

import time

import numpy as np
import torch
from plain import PlainLoop
from threadpoolctl import threadpool_limits
from timing import cpu_seconds

from trainability.numerics.engine.jobs import rollout_losses
from trainability.numerics.engine.learners import RolloutPlan
from trainability.numerics.perceptrons import Architecture, as_layers, fold_constant_inputs
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.seeds import Purpose, derived_seed, draw_batches
from trainability.numerics.testbeds.mnist import Images, load_images
from trainability.numerics.testbeds.pmnist import PermutedImages
from trainability.numerics.testbeds.tasks import held_out_arrays
from trainability.numerics.training.continual import Checkpoints, train_runs
from trainability.paper_checks.study.bench import setup_of
from trainability.paper_checks.study.settings import Settings, settings_of

TORCH_STEPS = 500


def report(name: str, plain: float, engine: float, target: int | None = None) -> None:
    goal = f"{target:,}×" if target else ""
    print(f"{name:<58}{plain * 1e6:>12,.1f}{engine * 1e6:>12,.3f}{plain / engine:>9,.1f}×{goal:>8}", flush=True)


def rollout_batches(settings: Settings) -> np.ndarray:
    shape = settings.rollouts, max(settings.steps), settings.batch_size
    return draw_batches(settings.held_out_examples, *shape, derived_seed(settings.seed, Purpose.ROLLOUTS, 0, 0))


class Comparison:
    def __init__(self, settings: Settings, images: Images) -> None:
        self._settings = settings
        setup = setup_of(settings, PermutedImages(settings, images) if settings.testbed == "pmnist" else None)
        self._trainer, self._source, self._module = setup.engine, setup.engine.stream, setup.in_torch.module
        inputs, labels = map(torch.from_numpy, held_out_arrays(self._source, 0, 0))
        self._plain = PlainLoop(inputs, labels, NamedLoss(self._source.loss))
        warm_up = settings.model_copy(update={"train_tasks": 1, "checkpoint_every": 1, "rollouts": 2})
        self.checkpoints = train_runs(self._trainer, warm_up, [0], Remedy())[0].checkpoints
        self._engine_rollouts(self._trainer.network, self.checkpoints.take([0]), warm_up)

    def training(self) -> tuple[float, float]:
        """Seconds for one step of one run. The fresh networks' steps count as steps."""
        settings, model = self._settings, self._module(0, self.checkpoints[0].model)
        optimizer = torch.optim.Adam(model.parameters(), lr=settings.train_lr)
        plain = cpu_seconds(lambda: self._plain.steps(model, optimizer, torch.arange(TORCH_STEPS)[:, None]), 3)
        start = time.process_time()
        runs = min(settings.runs, self._trainer.runs_per_job)
        trained = train_runs(self._trainer, settings, range(runs), Remedy())
        elapsed, self.checkpoints = time.process_time() - start, trained[0].checkpoints
        tasks = settings.train_tasks + np.isfinite(trained[0].online["fresh_loss"]).sum()
        return plain / TORCH_STEPS, elapsed / (runs * tasks * settings.train_examples)

    def rollouts(self, checkpoints: Checkpoints) -> tuple[float, float]:
        """Seconds for one rollout of one checkpoint, with its losses."""
        model, batches = self._module(0, checkpoints[-1].model), torch.from_numpy(rollout_batches(self._settings))
        plain = cpu_seconds(lambda: self._plain.rollout(model, batches[0], self._settings.steps, self._settings.lr), 3)
        engine = cpu_seconds(lambda: self._engine_rollouts(self._trainer.network, checkpoints, self._settings))
        return plain, engine / (len(checkpoints) * self._settings.rollouts)

    def _engine_rollouts(self, network: Architecture, checkpoints: Checkpoints, settings: Settings) -> None:
        task = self._source.held_out_task(0, 0)
        plan = RolloutPlan(
            task.picks[rollout_batches(settings)], settings.steps, settings.lr, task.shares(), len(checkpoints)
        )
        rollout_losses(*fold_constant_inputs(network, as_layers(checkpoints.model), task.table), plan)


def compare(
    name: str, settings: Settings, images: Images, targets: tuple[int | None, int | None] = (None, None)
) -> None:
    comparison = Comparison(settings, images)
    report(f"{name}: training step", *comparison.training(), targets[0])
    checkpoints = comparison.checkpoints
    report(f"{name}: rollout, {len(checkpoints)} checkpoints", *comparison.rollouts(checkpoints), targets[1])
    if targets[1]:
        report(f"{name}: rollout, 1 untrained checkpoint", *comparison.rollouts(checkpoints.take([0])))


def main() -> None:
    images = load_images(None, sample_suffices=True)
    if len(images.test_labels) < 10_000:
        rows = np.arange(10_000) % len(images.train_labels)
        images = images._replace(test_pixels=images.train_pixels[rows], test_labels=images.train_labels[rows])
    scr, pmnist = {"runs": 8, "train_tasks": 200}, {"runs": 1, "train_tasks": 40, "checkpoint_every": 2, "rollouts": 16}
    print(f"{'':<58}{'PyTorch µs':>12}{'engine µs':>12}{'ratio':>10}{'target':>8}")
    compare("SCR", settings_of("scr", "paper", scr | {"train_tasks": 1000}), images, (500, 1500))
    compare("P-MNIST", settings_of("pmnist", "paper", pmnist), images, (20, 4))
    for changes in ({"widths": (12, 7, 9), "activation": "tanh"}, {"widths": (64, 64), "runs": 1, "rollouts": 32}):
        name = f"SCR {changes['widths']} {changes.get('activation', 'relu')}"
        compare(name, settings_of("scr", "paper", scr | {"train_tasks": 100} | changes), images)
    for changes in ({"widths": (300, 50)}, {"widths": (37, 37, 37, 37), "activation": "gelu"}):
        name = f"P-MNIST {changes['widths']} {changes.get('activation', 'relu')}"
        short = {"train_tasks": 8, "checkpoint_every": 1, "train_examples": 5000, "rollouts": 4}
        compare(name, settings_of("pmnist", "paper", pmnist | short | changes), images)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
