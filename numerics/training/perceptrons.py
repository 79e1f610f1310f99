"""The benchmarks' networks: their initial weights, and their state dicts as `nn.Sequential` names them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..engine.network import Architecture, Layers
from .continual import Checkpoint, Checkpoints, State

if TYPE_CHECKING:
    import torch


def random_layers(network: Architecture, init: str, randoms: Sequence[np.random.Generator]) -> Layers:
    """One network for each generator."""
    return [np.array([random_layer(shape, init, random) for random in randoms]) for shape in network.shapes]


def random_layer(shape: tuple[int, int], init: str, random: np.random.Generator) -> NDArray[np.float32]:
    """Uniform within √(6/inputs) with zero biases, or all within √(1/inputs)."""
    scale, zero_biases = {"kaiming": (6, True), "torch": (1, False)}[init]
    bound = math.sqrt(scale / (shape[0] - 1))
    layer = random.uniform(-bound, bound, shape).astype(np.float32)
    if zero_biases:
        layer[-1] = 0
    return layer


def as_states(network: Architecture, vectors: NDArray[np.float32]) -> State:
    """Stacked state dicts, as views of rows laid out as `torch.nn.utils.parameters_to_vector` does."""
    states, start = {}, 0
    for index, (rows, columns) in enumerate(network.shapes):
        biases, end = start + (rows - 1) * columns, start + rows * columns
        states[f"{2 * index}.weight"] = vectors[:, start:biases].reshape(-1, columns, rows - 1)
        states[f"{2 * index}.bias"], start = vectors[:, biases:end], end
    return states


def as_vectors(checkpoints: Checkpoints) -> NDArray[np.float32]:
    """The inverse of `as_states`, in new memory."""
    return np.concatenate([stack.reshape(len(stack), -1) for stack in checkpoints.model.values()], axis=1)


def as_module(network: Architecture, checkpoint: Checkpoint) -> "torch.nn.Module":
    from ..engine.from_torch.modules import build_module

    return build_module(network, np.concatenate(list(checkpoint.model.values()), axis=None))
