"""The random streams that every route shares, which depend on a seed alone. This file imports no torch."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
"""Numbers of examples."""


class Purpose(IntEnum):
    """Each purpose has generators of its own, so that no number depends on the order of the work."""

    INITIAL_WEIGHTS = 0
    FRESH_WEIGHTS = 1
    REMEDY = 2
    TEACHER = 3
    TRAINING = 4
    HELD_OUT = 5
    ROLLOUTS = 6
    SAMPLED_READINESS = 7
    FORECAST = 8
    PLAIN_ROLLOUTS = 9
    REPEATED_OUTCOME = 10
    TRAINING_STEPS = 20
    TRAINING_ORDER = 21
    HELD_OUT_ORDER = 22


def generator(seed: int, purpose: Purpose, *indices: int) -> np.random.Generator:
    """An independent generator for each seed, purpose and indices."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(purpose), *indices)))


def derived_seed(seed: int, purpose: Purpose, *indices: int) -> int:
    """As `generator`, for the functions that take a seed."""
    return int(generator(seed, purpose, *indices).integers(2**62))


def draw_batches(examples: int, rollouts: int, steps: int, batch_size: int, seed: int) -> Rows:
    """The mini-batches of rollouts, of shape (rollouts, steps, batch_size), drawn with replacement.

    Asking for more rollouts or steps leaves the earlier ones as they were.
    """
    generators = (np.random.default_rng([seed, rollout]) for rollout in range(rollouts))
    return np.stack([each.integers(examples, size=(steps, batch_size)) for each in generators])
