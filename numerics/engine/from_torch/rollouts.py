"""Rollouts of a user's torch module on the engine, where that is certain to be right and likely to be faster."""

import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...perceptrons import LANES, Architecture, ExampleTable, Layers, fold_constant_inputs
from ..learners import RolloutPlan, round_up
from .costs import COMPILE_SECONDS, LOAD_SECONDS, MOST_BYTES, engine_bytes, engine_seconds, torch_seconds
from .modules import is_plain_tensor

# A thread cannot be interrupted, so it takes about this much work at a time.
_PIECE_SECONDS = 4


def engine_losses(
    network: Architecture,
    layers: Layers,
    inputs: Tensor,
    labels: Tensor,
    batches: NDArray[np.int64],
    steps: Sequence[int],
    lr: float,
) -> tuple[float, NDArray[np.float64]] | None:
    """The initial loss, and the full-data loss of each plain SGD rollout after each of the increasing `steps`.

    `batches` is (rollouts, max(steps), batch size). A loss is not finite where its rollout diverged. None means that
    the torch route must do the work.
    """
    plan = RolloutPlan(batches, tuple(steps), lr, np.full(len(inputs), 1 / len(inputs)))
    threads = torch.get_num_threads()
    if engine_bytes(network, plan) * threads > MOST_BYTES or (examples := as_examples(network, inputs, labels)) is None:
        return None
    seconds = engine_seconds(network, plan, examples.density)
    if not _pays(network, torch_seconds(network, plan, threads) - seconds / threads):
        return None
    losses = _in_threads(*fold_constant_inputs(network, layers, examples), plan, threads, seconds)
    return float(losses[0, 0]), losses[:, 1:]


def as_examples(network: Architecture, inputs: Tensor, labels: Tensor) -> ExampleTable | None:
    """None if float32 arrays cannot hold them exactly."""
    if not (is_plain_tensor(inputs) and is_plain_tensor(labels)) or inputs.dtype != torch.float32:
        return None
    if inputs.ndim < 2 or math.prod(inputs.shape[1:]) != network.sizes[0]:
        return None
    if network.loss == "cross_entropy":
        targets = labels[:, None] == torch.arange(network.sizes[-1])
        exact = bool(targets.any(dim=1).all())
    else:
        targets = labels.detach().reshape(len(inputs), network.sizes[-1])
        exact = bool((targets.float() == targets).all())
    return ExampleTable(inputs.detach().flatten(1).numpy(), targets.float().numpy()) if exact else None


def _pays(network: Architecture, seconds_saved: float) -> bool:
    """Whether this one call saves more than it takes to load numba and, the first time ever, to compile."""
    if seconds_saved <= (0 if "trainability.numerics.engine.jobs" in sys.modules else LOAD_SECONDS):
        return False
    from ..jobs import rollouts_are_compiled

    return seconds_saved > COMPILE_SECONDS or rollouts_are_compiled(network)


def _in_threads(
    network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan, threads: int, seconds: float
) -> NDArray[np.float64]:
    from ..jobs import rollout_losses

    def run(batches: NDArray[np.int64]) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):
            return rollout_losses(network, layers, examples, plan._replace(batches=batches))[0]

    pieces = round_up(math.ceil(seconds / _PIECE_SECONDS), threads)
    size = round_up(math.ceil(len(plan.batches) / pieces), LANES if network.is_narrow else 1)
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(run, np.split(plan.batches, range(size, len(plan.batches), size)))))
