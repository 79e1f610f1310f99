"""The small float64 networks that the audit's cases are built on. None has a bias."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainability.numerics.instances.counterexample import counterexample, network

from .recipes import PairRecipe

_DIMENSION, _WIDTH = 2, 4
_TRAINING_STEPS, _TRAINING_LR = 30, 0.05


class StartingNetwork(NamedTuple):
    """The network and the inputs that both cases of a pair start from."""

    model: nn.Sequential
    inputs: Tensor
    stalled_labels: Tensor | None
    """A construction's own labels."""


def build_start(recipe: PairRecipe, generator: torch.Generator) -> StartingNetwork:
    source, activation, loss = recipe.origin
    if source not in ("random", "trained"):
        family = "balanced" if source == "deep" else source
        made = counterexample(family, recipe.size, loss, seed=recipe.seed, depth=recipe.depth, activation=activation)
        return StartingNetwork(made.model, made.inputs, made.labels)
    sizes = [_DIMENSION, *[_WIDTH] * recipe.depth, 1]
    weights = [normal(generator, after, before) * math.sqrt(2 / before) for before, after in pairwise(sizes)]
    # With more examples than parameters, some labels are sure to stall the network.
    spare = sum(weight.numel() for weight in weights) if recipe.kind == "labels" else 0
    model, inputs = network(weights, activation), normal(generator, spare + recipe.size, _DIMENSION)
    if source == "trained":
        _train(model, inputs, torch.sin(inputs @ normal(generator, _DIMENSION, 1)))
    return StartingNetwork(model, inputs, None)


def normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def _train(model: nn.Module, inputs: Tensor, labels: Tensor) -> None:
    weights = list(model.parameters())
    for _ in range(_TRAINING_STEPS):
        gradient = torch.autograd.grad((model(inputs) - labels).square().mean(), weights)
        for weight, slope in zip(weights, gradient, strict=True):
            weight.detach().sub_(slope, alpha=_TRAINING_LR)
