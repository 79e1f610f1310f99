"""Two checkpoints of one architecture on one task. The first can learn it, and the second never can."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainability.constructions.families import DEAD
from trainability.numerics.diagnostics.ranks.entk import entk_matrix
from trainability.numerics.instances.counterexample import counterexample, network

from .recipes import PairRecipe
from .starts import build_start

_SATURATED = 40
"""From here on tanh is ±1 in float64, and its slope is 0."""


class Rivals(NamedTuple):
    learner: nn.Sequential
    failure: nn.Sequential
    inputs: Tensor
    labels: Tensor

    def lr(self, pace: float) -> float:
        """A share of n/(2λ_max) for the sharper of the two, so that neither overshoots."""
        largest = max(torch.linalg.eigvalsh(entk_matrix(model, self.inputs))[-1].item() for model in self[:2])
        return pace * len(self.inputs) / (2 * largest)


def bad_start(recipe: PairRecipe) -> Rivals:
    """The dead network's outputs start `contrast` above the labels' mean, which gives it much to gain."""
    rivals = _live_and_dead(recipe)
    _shift(rivals.failure, recipe.contrast)
    return rivals


def recovery(recipe: PairRecipe) -> Rivals:
    """The dead network is already at its best, and the live one starts `contrast` too high."""
    rivals = _live_and_dead(recipe)
    _shift(rivals.learner, recipe.contrast)
    return rivals


def low_rank(recipe: PairRecipe) -> Rivals:
    """A stuck family, against a checkpoint of rank 2 whose units each fire on one class. Both have a zero head."""
    # From n = 8 on, every family has a rank above 2.
    stuck = counterexample(recipe.origin.source, 2 * recipe.size, recipe.origin.loss, seed=recipe.seed)
    marked = stuck.labels.max() == stuck.labels.T
    fires = marked ^ (torch.arange(stuck.recipe.width, device="cpu") % 2 == 0)[:, None]
    # Scaled so that each class has the eigenvalue n, and both are learnt at one rate.
    levels = (fires.double().mean(dim=1, keepdim=True) * len(fires) / 2).rsqrt()
    learner = network([torch.where(fires, levels, -1), levels.new_zeros(1, len(fires))], "relu")
    return Rivals(learner, stuck.model, stuck.inputs, stuck.labels / stuck.labels.square().mean().sqrt())


def _live_and_dead(recipe: PairRecipe) -> Rivals:
    """A live network, and one whose first layer is dead or saturated and whose output is the labels' mean."""
    if recipe.origin.source == DEAD.name:
        made = counterexample(DEAD.name, recipe.size, seed=recipe.seed)
        inputs, labels, (dead, head, _) = made.inputs, made.labels, made.model.state_dict().values()
        live, later = dead + 2 * inputs, [head]
    else:
        start = build_start(recipe, torch.Generator().manual_seed(recipe.seed))
        first, *later = start.model.state_dict().values()
        # A constant input gives the first layer a bias, which can switch it off.
        inputs = nn.functional.pad(start.inputs, (0, 1), value=1)
        off = -_SATURATED - (start.inputs @ first.T).abs().max().item()
        live, dead = (nn.functional.pad(first, (0, 1), value=bias) for bias in (0, off))
        outputs, change = start.model(start.inputs).detach(), _easiest_change(start.model, start.inputs)
        # With this sign, the labels have a variance of at least 1.
        labels = outputs + (change if change.T @ outputs >= 0 else -change)
    learner, failure = (network([each, *later], recipe.origin.activation, labels.new_zeros(1)) for each in (live, dead))
    _shift(failure, (labels - failure(inputs)).mean().item())
    return Rivals(learner, failure, inputs, labels)


def _easiest_change(model: nn.Module, inputs: Tensor) -> Tensor:
    """Of the changes of the outputs with mean 0 and variance 1, the one on which the eNTK is strongest."""
    kernel = entk_matrix(model, inputs)
    kernel = kernel - kernel.mean(dim=0)
    _, vectors = torch.linalg.eigh(kernel - kernel.mean(dim=1, keepdim=True))
    return math.sqrt(len(inputs)) * vectors[:, -1:]


def _shift(model: nn.Sequential, amount: float) -> None:
    model.get_parameter(f"{len(model) - 1}.bias").detach().add_(amount)


BUILDERS = {"start": bad_start, "recovery": recovery, "rank": low_rank}
