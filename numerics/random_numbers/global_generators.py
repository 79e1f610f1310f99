"""Seeding the global generators for a user's own functions, which may reach them by routes that we cannot see."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from .seeding import intercepting

_TURNS = threading.RLock()


@contextmanager
def globally_seeded(seed: int) -> Iterator[None]:
    """Python's, numpy's and torch's generators are seeded, and put back afterwards.

    Private generators would not do: a function that calls `np.random.seed` in one place and builds a dataset in
    another must get what it gets when the user calls it.
    """
    generators = [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
    with _TURNS, intercepting(False):
        python, numpy = random.getstate(), np.random.get_state()
        states = [each.get_state() for each in generators]
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            for each in generators:
                each.manual_seed(seed)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            for each, state in zip(generators, states, strict=True):
                each.set_state(state)
