"""Streams, trainers and measurers that run in a moment."""

import numpy as np

from trainability.numerics.testbeds.mnist import Images
from trainability.numerics.testbeds.pmnist import PermutedImages
from trainability.paper_checks.study.execution.setup import engine_setup, open_stream
from trainability.paper_checks.study.settings.flat import Settings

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


def small_setup(name, **changes):
    widths = {"widths": (40, 20, 12)} if name == "pmnist" else {}
    settings = Settings(testbed=name, **(SMALL | widths | changes))
    stream = PermutedImages(settings, small_images()) if name == "pmnist" else open_stream(settings)
    return engine_setup(settings, stream)


def trained(setup, run=0, remedy="none"):
    return setup.trainer.train([run], setup.settings.remedy(remedy))[0]
