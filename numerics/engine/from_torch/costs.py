"""Rough costs of one network's rollouts on the engine and on the torch route, to choose between them.

The constants were fitted on one AVX2 core. A wrong estimate costs time, never accuracy.
"""

from ...perceptrons import LANES, Architecture
from ..learners import RolloutPlan

LOAD_SECONDS = 0.7
"""To import numba and read the kernels from disk."""
COMPILE_SECONDS = 5.0
MOST_BYTES = 2**31


def _evaluated_examples(plan: RolloutPlan) -> int:
    return len(plan.shares) * (1 + len(plan.batches) * len(plan.steps))


def engine_seconds(network: Architecture, plan: RolloutPlan, density: float) -> float:
    """On one core, where the share `density` of the inputs is not zero."""
    weights, units = network.parameter_count, sum(network.sizes[1:])
    first = network.sizes[0] * network.sizes[1]
    rollouts, steps, batch_size = plan.batches.shape
    if network.is_narrow:
        stepping = max(rollouts, LANES) * steps * max(batch_size, 4) * (weights * 0.4e-9 + 10e-9)
        return stepping + _evaluated_examples(plan) * (weights * 0.1e-9 + units * 1e-9)
    stepping = plan.batches.size * ((weights - first * (1 - density)) * 0.4e-9 + 1e-6)
    # Short stages are of low rank, and cost less than the first layer's full product.
    first_layer = (
        (rollouts * min(len(plan.steps), steps * batch_size / network.sizes[1] + 1) + 1) * first * len(plan.shares)
    )
    return stepping + (first_layer + _evaluated_examples(plan) * (weights - first + 15 * units)) * 0.055e-9


def torch_seconds(network: Architecture, plan: RolloutPlan, threads: int) -> float:
    weights, units = network.parameter_count, sum(network.sizes[1:])
    rollouts, steps, batch_size = plan.batches.shape
    stepping = rollouts * steps * weights * (2e-9 + batch_size * 0.15e-9)
    evaluating = _evaluated_examples(plan) * (weights * 0.07e-9 + units * 5e-9)
    return steps * len(network.shapes) * 0.5e-3 + (stepping + evaluating) / threads


def engine_bytes(network: Architecture, plan: RolloutPlan) -> int:
    """For each thread. The engine holds all the data at once, where torch streams it."""
    columns, examples = network.sizes[0] + network.sizes[-1], len(plan.shares)
    if network.is_narrow:
        return 4 * examples * columns * (LANES + 3)
    stages = len(plan.steps) * (network.parameter_count + network.sizes[0] ** 2)
    return 4 * (3 * examples * (columns + network.sizes[1]) + 4 * plan.batches.shape[2] * sum(network.sizes) + stages)
