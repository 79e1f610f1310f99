"""A user's torch perceptron on the engine: whether it can run there, whether that pays, and its rollouts.

numba is imported only once the engine is to run.
"""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor, nn

from ..perceptrons import LOSSES, Architecture, ExampleTable, Layers, fold_constant_inputs, round_up
from ..problem.problem import Problem
from ..problem.tensors import nbytes
from ..quantities import Floats
from ..routes import FORCED, allows, forced, memory_limit
from ..seeds import Rows
from .learners import RolloutPlan

_MOST_INPUT_BYTES = 2**28
"""The engine holds all the data at once, where torch streams it."""
_MOST_BYTES = 2**31
_LOAD_SECONDS = 0.7
"""To import numba and read the kernels from disk."""
_COMPILE_SECONDS = 5.0
_PIECE_SECONDS = 4
"""A thread cannot be interrupted, so it takes about this much work at a time."""


def refusal(needed_bytes: float) -> str:
    """Why the engine may not do work that takes so much memory, or an empty string if it may."""
    if not allows("engine"):
        return FORCED
    return "the engine would take too much memory" if needed_bytes > memory_limit(_MOST_BYTES) else ""


def as_engine_input(problem: Problem) -> tuple[Architecture, Layers, ExampleTable] | str:
    """The problem as arrays that the engine is certain to train as torch would, or the reason why there are none."""
    loss, perceptron = str(problem.objective.name), problem.traits.perceptron
    if not (perceptron and perceptron.activation) or problem.model.gradient_hooks():
        return "the model is not a plain perceptron"
    if loss not in LOSSES:
        return "the loss is not a named one"
    if problem.size * nbytes(problem.trial().inputs[0]) > _MOST_INPUT_BYTES:
        return "the inputs take over 256 MB"
    weights, (inputs, labels) = problem.model.weights, problem.take(np.arange(problem.size))
    if not all(
        _is_plain(each) and each.dtype == torch.float32 and each.numel() for each in (inputs, *weights.values())
    ):
        return "the engine needs float32 on the CPU"
    layers = [_layer(weights[weight], weights[bias] if bias else None) for weight, bias in perceptron.layers]
    sizes = (inputs[0].numel(), *(layer.shape[2] for layer in layers))
    labels, are_classes = problem.checked_labels(labels), loss == "cross_entropy"
    is_exact = labels.ndim == 1 if are_classes else (labels.float() == labels).all()
    if problem.coupling or not (is_exact and _is_plain(labels)):
        return "the engine needs a plain label for each example, which float32 can hold"
    columns = labels.detach().reshape(len(labels), -1)
    targets = (columns == torch.arange(sizes[-1], device="cpu") if are_classes else columns).float().numpy()
    bias_inputs = tuple(float(bool(bias)) for _, bias in perceptron.layers)
    network = Architecture(sizes, perceptron.activation, loss, bias_inputs)
    return network, layers, ExampleTable(inputs.detach().flatten(1).numpy(), targets)


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided


def _layer(weight: Tensor, bias: Tensor | None) -> np.ndarray:
    last_row = weight.new_zeros(len(weight)) if bias is None else bias
    return torch.vstack([weight.T, last_row]).detach().numpy()[None]


def engine_losses(
    problem: Problem, batches: Rows | None, steps: tuple[int, ...], lr: float | None
) -> tuple[float, Floats] | str:
    """The initial loss, and the full-data loss of each rollout after each of the `steps`; or why torch must run them.

    `batches` is (rollouts, the last horizon, batch size), or None for full-batch descent. `lr` is the step size of
    plain SGD, or None for any other optimiser. A loss is not finite where its rollout diverged.
    """
    if batches is None or lr is None:
        return "the engine runs only plain SGD on mini-batches"
    if isinstance(given := refusal(0) or as_engine_input(problem), str):
        return given
    network, _, examples = given
    plan, threads = RolloutPlan(batches, steps, lr, np.full(problem.size, 1 / problem.size)), torch.get_num_threads()
    if reason := refusal(threads * _engine_bytes(network, plan)):
        return reason
    seconds, saved = _estimated_seconds(network, plan, examples.density, threads)
    if not (forced().route or _pays(network, saved)):
        return "the job is too small to repay starting the engine"
    from .jobs import rollout_losses

    folded = fold_constant_inputs(*given)

    @np.errstate(all="ignore")
    def run(batches: Rows) -> Floats:
        return rollout_losses(*folded, plan._replace(batches=batches))[0]

    pieces = round_up(math.ceil(seconds / _PIECE_SECONDS), threads)
    size = round_up(math.ceil(len(batches) / pieces), folded[0].learners_at_once)
    with ThreadPoolExecutor(threads) as pool:
        losses = np.concatenate(list(pool.map(run, np.split(batches, range(size, len(batches), size)))))
    return float(losses[0, 0]), losses[:, 1:]


def _engine_bytes(network: Architecture, plan: RolloutPlan) -> int:
    """About what each thread takes: for the examples, a batch's activations, and the weights at each horizon."""
    inputs, width = network.sizes[:2]
    data = 3 * len(plan.shares) * (inputs + width + network.sizes[-1]) + 4 * plan.batches.shape[2] * sum(network.sizes)
    return 4 * (data + len(plan.steps) * (network.parameter_count + inputs**2))


def _estimated_seconds(network: Architecture, plan: RolloutPlan, density: float, threads: int) -> tuple[float, float]:
    """The engine's time on one core, and the time that it saves over torch on all the threads.

    The constants, in nanoseconds, were fitted on one AVX2 core. A wrong estimate costs time, never accuracy.
    """
    weights, units, first = network.parameter_count, sum(network.sizes[1:]), math.prod(network.sizes[:2])
    rollouts, steps, batch_size = plan.batches.shape
    evaluated = len(plan.shares) * (1 + rollouts * len(plan.steps))
    by_example = 0.4 * (weights - first * (1 - density)) + (10 if network.is_narrow else 1000)
    engine = plan.batches.size * by_example + evaluated * (0.055 * weights + units)
    by_torch = rollouts * steps * weights * (2 + 0.15 * batch_size) + evaluated * (0.07 * weights + 5 * units)
    return engine * 1e-9, steps * len(network.shapes) * 0.5e-3 + (by_torch - engine) * 1e-9 / threads


def _pays(network: Architecture, seconds_saved: float) -> bool:
    """Whether this one call saves more than it takes to load numba and, the first time ever, to compile."""
    if seconds_saved <= (0 if "trainability.numerics.engine.jobs" in sys.modules else _LOAD_SECONDS):
        return False
    from .jobs import rollouts_are_compiled

    return seconds_saved > _COMPILE_SECONDS or rollouts_are_compiled(network)
