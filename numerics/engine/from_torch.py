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
_PIECE_WORK = 2**35
"""A thread cannot be interrupted, so it takes about this many multiplications at a time."""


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
    # Each thread holds the activations of all the examples and of a batch, and the weights at each horizon.
    values = 4 * (problem.size + batches.shape[2]) * sum(network.sizes)
    values += len(steps) * (2 * network.parameter_count + network.sizes[0] ** 2)
    if reason := refusal(4 * values * threads):
        return reason
    evaluated = problem.size * len(batches) * len(steps)
    if not (forced().route or _pays(network, batches, evaluated, examples.density, threads)):
        return "the engine would not be faster on a job of this size"
    from .jobs import rollout_losses

    folded = fold_constant_inputs(*given)

    @np.errstate(all="ignore")
    def run(batches: Rows) -> Floats:
        return rollout_losses(*folded, plan._replace(batches=batches))[0]

    pieces = round_up(math.ceil((8 * batches.size + evaluated) * network.parameter_count / _PIECE_WORK), threads)
    with ThreadPoolExecutor(threads) as pool:
        losses = np.concatenate(list(pool.map(run, np.array_split(batches, min(pieces, len(batches))))))
    return float(losses[0, 0]), losses[:, 1:]


def _pays(network: Architecture, batches: Rows, evaluated: int, density: float, threads: int) -> bool:
    """Whether this one call saves more than it takes to load numba. `evaluated` counts the examples in all its losses.

    The constants, in nanoseconds, were fitted on one AVX2 core. A wrong estimate costs time, never accuracy.
    """
    (rollouts, steps, batch_size), weights = batches.shape, network.parameter_count
    skipped = math.prod(network.sizes[:2]) * (1 - density)
    in_a_step = 2 * weights + batch_size * (0.4 * skipped - 0.25 * weights - (10 if network.is_narrow else 1000))
    in_arithmetic = rollouts * steps * in_a_step + evaluated * (0.015 * weights + 4 * sum(network.sizes[1:]))
    saved = 5e5 * steps * len(network.shapes) + in_arithmetic / threads
    return saved * 1e-9 > (0 if "trainability.numerics.engine.jobs" in sys.modules else _LOAD_SECONDS)
