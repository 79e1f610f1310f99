"""Independent random streams, so that no number depends on the order of the work."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    INITIAL_WEIGHTS = 0
    FRESH_WEIGHTS = 1
    PERTURBATION = 2
    TEACHER = 3
    TRAINING = 4
    HELD_OUT = 5
    ROLLOUTS = 6
    SAMPLED_READINESS = 7
    FORECAST = 8
    PLAIN_ROLLOUTS = 9


def generator(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), *indices)))


def derived_seed(seed: int, stream: Stream, *indices: int) -> int:
    """For the functions that take a seed and not a generator."""
    return int(generator(seed, stream, *indices).integers(2**62))
