"""Testbeds that run in a moment."""

import numpy as np

from trainability.numerics.testbeds.interface import Images
from trainability.numerics.testbeds.settings import Settings
from trainability.paper_checks.study.execution.assembly import make_testbed

SMALL = {
    "train_tasks": 4,
    "train_examples": 60,
    "checkpoint_every": 2,
    "held_out_examples": 70,
    "steps": (1, 5),
    "rollouts": 4,
    "sampled_batches": 9,
    "subsample_sizes": (10, 1000),
}


def small_images():
    """Noisy copies of three sparse patterns of 36 pixels."""
    random = np.random.default_rng(0)
    labels = random.integers(3, size=180).astype(np.uint8)
    pixels = (random.random((3, 36)) < 0.4)[labels] * random.integers(256, size=(180, 36), dtype=np.uint8)
    return Images(pixels[:100], labels[:100], pixels[100:], labels[100:])


def small_testbed(name, **changes):
    widths = {"widths": (40, 20, 12)} if name == "pmnist" else {}
    return make_testbed(Settings(testbed=name, **(SMALL | widths | changes)), small_images())
