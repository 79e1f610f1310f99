"""The engine against a plain PyTorch loop, on one core: python benchmarks/engine.py

Networks come from real training, as the engine skips dead units; the rows marked "untrained" have none. The engine's
times include making its data and, for rollouts, the three full-data losses. MNIST is read from TRAINABILITY_MNIST_DIR,
or else the bundled sample's training images are repeated to 10,000.
"""

import time

import numpy as np
import torch
from plain import PlainLoop
from timing import cpu_seconds

from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.engine.network import Architecture, RolloutPlan
from trainability.numerics.engine.reductions import fold_constant_inputs
from trainability.numerics.engine.routes import rollout_losses
from trainability.numerics.measuring.engine_measurer import rollout_batches
from trainability.numerics.testbeds.interface import Checkpoints, Images
from trainability.numerics.testbeds.mnist.source import load_images
from trainability.numerics.testbeds.pmnist import PermutedImages
from trainability.numerics.testbeds.scr import SlowlyChangingRegression
from trainability.numerics.testbeds.settings import Settings
from trainability.numerics.threads import one_thread
from trainability.paper_checks.study.execution.testbed import EngineTestbed
from trainability.paper_checks.study.settings.presets import settings_of

TORCH_STEPS = 500


def report(name: str, plain: float, engine: float, target: int | None = None) -> None:
    goal = f"{target:,}×" if target else ""
    print(f"{name:<58}{plain * 1e6:>12,.1f}{engine * 1e6:>12,.3f}{plain / engine:>9,.1f}×{goal:>8}", flush=True)


class Comparison:
    def __init__(self, settings: Settings, images: Images) -> None:
        self._settings = settings
        self._source = (
            SlowlyChangingRegression(settings) if settings.testbed == "scr" else PermutedImages(settings, images)
        )
        self._testbed = EngineTestbed(settings, self._source)
        inputs, labels = map(torch.from_numpy, self._testbed.held_out(0, 0))
        self._plain = PlainLoop(inputs, labels, NamedLoss(self._source.loss))
        warm_up = settings.model_copy(update={"train_tasks": 1, "checkpoint_every": 1, "rollouts": 2})
        self.checkpoints = EngineTestbed(warm_up, self._source).train([0], "none")[0].checkpoints
        self._engine_rollouts(self._testbed.network, self.checkpoints[:1], warm_up)

    def training(self) -> tuple[float, float]:
        """Seconds for one step of one run. The fresh networks' steps count as steps."""
        settings, model = self._settings, self._testbed.module(self.checkpoints[0])
        optimizer = torch.optim.Adam(model.parameters(), lr=settings.train_lr)
        plain = cpu_seconds(lambda: self._plain.steps(model, optimizer, torch.arange(TORCH_STEPS)[:, None]), 3)
        start = time.process_time()
        trained = self._testbed.train(range(settings.runs), "none")
        elapsed, self.checkpoints = time.process_time() - start, trained[0].checkpoints
        tasks = settings.train_tasks + np.isfinite(trained[0].online["fresh_loss"]).sum()
        return plain / TORCH_STEPS, elapsed / (settings.runs * tasks * settings.train_examples)

    def rollouts(self, checkpoints: Checkpoints) -> tuple[float, float]:
        """Seconds for one rollout of one checkpoint, with its losses."""
        model, batches = self._testbed.module(checkpoints[-1]), torch.from_numpy(rollout_batches(self._settings, 0, 0))
        plain = cpu_seconds(lambda: self._plain.rollout(model, batches[0], self._settings.steps, self._settings.lr), 3)
        engine = cpu_seconds(lambda: self._engine_rollouts(self._testbed.network, checkpoints, self._settings))
        return plain, engine / (len(checkpoints) * self._settings.rollouts)

    def _engine_rollouts(self, network: Architecture, checkpoints: Checkpoints, settings: Settings) -> None:
        task = self._source.held_out_task(0, 0)
        plan = RolloutPlan(
            task.picks[rollout_batches(settings, 0, 0)], settings.steps, settings.lr, task.shares(), len(checkpoints)
        )
        rollout_losses(*fold_constant_inputs(network, network.split(checkpoints), task.table), plan)


def compare(
    name: str, settings: Settings, images: Images, targets: tuple[int | None, int | None] = (None, None)
) -> None:
    comparison = Comparison(settings, images)
    report(f"{name}: training step", *comparison.training(), targets[0])
    checkpoints = comparison.checkpoints
    report(f"{name}: rollout, {len(checkpoints)} checkpoints", *comparison.rollouts(checkpoints), targets[1])
    if targets[1]:
        report(f"{name}: rollout, 1 untrained checkpoint", *comparison.rollouts(checkpoints[:1]))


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
    with one_thread():
        main()
