"""The mini-batches of rollouts, drawn the same way on every route."""

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
"""Numbers of examples."""


def draw_batches(examples: int, rollouts: int, steps: int, batch_size: int, seed: int) -> Rows:
    """(rollouts, steps, batch_size). Asking for more rollouts or steps leaves the earlier ones as they were."""
    generators = (np.random.default_rng([seed, rollout]) for rollout in range(rollouts))
    return np.stack([generator.integers(examples, size=(steps, batch_size)) for generator in generators])
