"""An independent random generator for each purpose, so that no number depends on the order of the work."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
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
    TUNING = 23


def generator(seed: int, purpose: Purpose, *indices: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(purpose), *indices)))


def derived_seed(seed: int, purpose: Purpose, *indices: int) -> int:
    """For the functions that take a seed and not a generator."""
    return int(generator(seed, purpose, *indices).integers(2**62))
