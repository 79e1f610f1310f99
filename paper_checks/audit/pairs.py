"""Pairs of cases that differ in one respect only, so that a metric's failure on them has one cause.

Against the gain, a pair is one checkpoint with two tasks. Against the outcome, it is two checkpoints of one
architecture on one task: the first can learn it, and the second never can. All are small float64 networks.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from trainability.constructions.families import DEAD
from trainability.numerics.diagnostics.ranks import entk_matrix
from trainability.numerics.instances.counterexample import counterexample, network
from trainability.numerics.instances.stalling import stalling_labels
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.torch_compat import one_thread

from .recipes import ORDINARY, SPACES, PairRecipe

_DIMENSION, _WIDTH = 2, 4
_TRAINING_STEPS, _TRAINING_LR = 30, 0.05
_SATURATED = 40
"""From here on tanh is ±1 in float64, and its slope is 0."""


class Case(NamedTuple):
    model: nn.Sequential
    inputs: Tensor
    labels: Tensor


@dataclass(frozen=True, eq=False)
class Pair:
    """Two cases, of which the first is meant to do better, or as well if the kind is "scale"."""

    cases: tuple[Case, ...]
    lr: float
    kind: str
    source: str
    activation: str
    loss: NamedLoss
    batch_size: int | None
    steps: int

    @property
    def target(self) -> str:
        return SPACES[self.kind].target

    @property
    def initial_losses(self) -> list[float]:
        return [self.loss(model(inputs), labels).item() for model, inputs, labels in self.cases]


@contextmanager
def small_work() -> Iterator[None]:
    """One thread, and gradients on whatever the caller's mode."""
    with one_thread(), torch.inference_mode(False), torch.enable_grad():
        yield


def build_pair(recipe: PairRecipe) -> Pair | None:
    """None if the network happens to be dead."""
    if SPACES[recipe.kind].target == "outcome":
        cases = _low_rank(recipe) if recipe.kind == "rank" else _live_and_dead(recipe)
        # A share of n/(2λ_max) for the sharper of the two, so that neither overshoots.
        largest = max(torch.linalg.eigvalsh(entk_matrix(model, inputs))[-1].item() for model, inputs, _ in cases)
        lr = recipe.pace * len(cases[0].inputs) / (2 * largest)
    else:
        start = _Start(recipe)
        if start.largest < 1e-6:
            return None
        tasks, lr = _TASKS[recipe.kind](recipe, start)
        cases = tuple(Case(start.model, *task) for task in tasks)
    source, activation, loss = recipe.origin
    return Pair(cases, lr, recipe.kind, source, activation, NamedLoss(loss), recipe.batch_size, recipe.steps)


class _Start:
    """The network, without biases, and the inputs that both cases are built from, with the spectrum of its eNTK."""

    def __init__(self, recipe: PairRecipe) -> None:
        source, activation, loss = recipe.origin
        self._generator = torch.Generator().manual_seed(recipe.seed)
        self.stalled_labels: Tensor | None = None
        """A construction's own labels."""
        if source in ORDINARY:
            sizes = [_DIMENSION, *[_WIDTH] * recipe.depth, 1]
            weights = [self._normal(after, before) * math.sqrt(2 / before) for before, after in pairwise(sizes)]
            # With more examples than parameters, some labels are sure to stall the network.
            spare = sum(weight.numel() for weight in weights) if recipe.kind == "labels" else 0
            self.model, self.inputs = network(weights, activation), self._normal(spare + recipe.size, _DIMENSION)
        else:
            family = "balanced" if source == "deep" else source
            made = counterexample(
                family, recipe.size, loss, seed=recipe.seed, depth=recipe.depth, activation=activation
            )
            self.model, self.inputs, self.stalled_labels = made.model, made.inputs, made.labels
        if source == "trained":
            self._train(torch.sin(self.inputs @ self._normal(_DIMENSION, 1)))
        if recipe.kind == "scale":
            nn.init.zeros_(_last_parameter(self.model))
        self.outputs, self.kernel = self.model(self.inputs).detach(), entk_matrix(self.model, self.inputs)
        self.values, self.vectors = torch.linalg.eigh(self.kernel)
        self.largest = self.values[-1].item()

    def lr(self, pace: float, examples: int) -> float:
        """A share of n/(2λ_max), the step that would remove the strongest residual exactly."""
        return pace * examples / (2 * self.largest)

    def learnable(self, spread: float = 1) -> Tensor:
        """A random residual of unit mean square, within the eigenvalues no more than `spread` times below the top."""
        strong = self.vectors[:, self.values * spread >= self.largest * (1 - 1e-9)]
        residual = strong @ (strong.T @ self._normal(len(strong), 1))
        return residual / _root_mean_square(residual)

    def easiest_change(self) -> Tensor:
        """Of the changes of the outputs with mean 0 and variance 1, the one on which the eNTK is strongest."""
        kernel = self.kernel - self.kernel.mean(dim=0)
        _, vectors = torch.linalg.eigh(kernel - kernel.mean(dim=1, keepdim=True))
        return math.sqrt(len(kernel)) * vectors[:, -1:]

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float64, device="cpu")

    def _train(self, labels: Tensor) -> None:
        """By hand, since a process's first torch optimiser takes a second to import."""
        weights = list(self.model.parameters())
        for _ in range(_TRAINING_STEPS):
            gradient = torch.autograd.grad((self.model(self.inputs) - labels).square().mean(), weights)
            for weight, slope in zip(weights, gradient, strict=True):
                weight.detach().sub_(slope, alpha=_TRAINING_LR)


_Tasks = tuple[list[tuple[Tensor, Tensor]], float]
"""The inputs and labels of two tasks, and the step size for both."""


def _labels(recipe: PairRecipe, start: _Start) -> _Tasks:
    """Labels that the checkpoint can learn and labels that stall it, with the same inputs and the same loss."""
    stalled = start.stalled_labels
    if stalled is None:
        stalled = stalling_labels(start.model, start.inputs, seed=recipe.seed).labels
    shift = start.learnable(recipe.contrast)
    if recipe.origin.loss == "logistic":
        learnable = torch.ones_like(shift).copysign(shift)
    else:
        learnable = start.outputs + shift * _root_mean_square(stalled - start.outputs)
    return [(start.inputs, learnable), (start.inputs, stalled)], start.lr(recipe.pace, len(stalled))


def _noise(recipe: PairRecipe, start: _Start) -> _Tasks:
    """Two tasks with the same loss at every θ, so that full-batch descent cannot tell them apart.

    Each input comes twice, and as many zero inputs follow, which have no gradient. Label errors of ±contrast, which
    cancel within each twin, sit on the zero inputs in the first task and on the real ones in the second.
    """
    count, twins = len(start.inputs), start.inputs.repeat(2, 1)
    inputs = torch.cat([twins, torch.zeros_like(twins)])
    clean = start.model(inputs).detach() + start.learnable().repeat(4, 1)
    errors = clean.new_tensor([[0], [0], [recipe.contrast], [-recipe.contrast]]).repeat_interleave(count, 0)
    # In a linear model, one step of this size loses about pace²/2 of the loss to the errors.
    assert recipe.batch_size
    lr = recipe.pace * count * math.sqrt(recipe.batch_size / start.values.square().sum().item()) / 2
    return [(inputs, clean + errors), (inputs, clean + errors.roll(2 * count))], lr


def _curvature(recipe: PairRecipe, start: _Start) -> _Tasks:
    """Two tasks with the same loss and the same gradient for every example, and an eNTK contrast² times larger.

    The network is homogeneous, so multiplying the inputs and dividing the residuals by `contrast` keeps each gradient.
    One zero input, which has no gradient, carries the loss that the smaller residuals give up.
    """
    inputs, shift = pad(start.inputs, (0, 0, 0, 1)), start.learnable()

    def stretched(factor: float) -> tuple[Tensor, Tensor]:
        remainder = math.sqrt(len(shift) * (1 - factor**-2))
        return factor * inputs, pad(factor * start.outputs + shift / factor, (0, 0, 0, 1), value=remainder)

    return [stretched(1), stretched(recipe.contrast)], start.lr(recipe.pace, len(inputs))


def _scale(recipe: PairRecipe, start: _Start) -> _Tasks:
    """y and contrast·y. The first step from a zero head moves the head alone, in proportion to y, so G₁ is the same."""
    labels = start.learnable(spread=5)
    return [(start.inputs, labels), (start.inputs, recipe.contrast * labels)], start.lr(recipe.pace, len(labels))


_TASKS = {"labels": _labels, "noise": _noise, "curvature": _curvature, "scale": _scale}


def _live_and_dead(recipe: PairRecipe) -> tuple[Case, ...]:
    """A live network, and one whose first layer is dead or saturated and whose output is the labels' mean.

    For "start", the dead network's outputs are then raised by `contrast`, which gives it much to gain. For "recovery"
    the live one's are, while the dead one is already at its best.
    """
    if recipe.origin.source == DEAD.name:
        made = counterexample(DEAD.name, recipe.size, seed=recipe.seed)
        inputs, labels, (dead, head, _) = made.inputs, made.labels, made.model.state_dict().values()
        live, later = dead + 2 * inputs, [head]
    else:
        start = _Start(recipe)
        first, *later = start.model.state_dict().values()
        # A constant input gives the first layer a bias, which can switch it off.
        inputs, off = pad(start.inputs, (0, 1), value=1), -_SATURATED - (start.inputs @ first.T).abs().max().item()
        live, dead = (pad(first, (0, 1), value=bias) for bias in (0, off))
        change = start.easiest_change()
        # With this sign, the labels have a variance of at least 1.
        labels = start.outputs + (change if change.T @ start.outputs >= 0 else -change)
    learner, failure = (network([each, *later], recipe.origin.activation, labels.new_zeros(1)) for each in (live, dead))
    _last_parameter(failure).add_((labels - failure(inputs)).mean().item())
    _last_parameter(failure if recipe.kind == "start" else learner).add_(recipe.contrast)
    return Case(learner, inputs, labels), Case(failure, inputs, labels)


def _low_rank(recipe: PairRecipe) -> tuple[Case, ...]:
    """A checkpoint of rank 2 whose units each fire on one class, against a stuck family. Both have a zero head."""
    # From n = 8 on, every family has a rank above 2.
    stuck = counterexample(recipe.origin.source, 2 * recipe.size, recipe.origin.loss, seed=recipe.seed)
    marked = stuck.labels.max() == stuck.labels.T
    fires = marked ^ (torch.arange(stuck.recipe.width, device="cpu") % 2 == 0)[:, None]
    # Scaled so that each class has the eigenvalue n, and both are learnt at one rate.
    levels = (fires.double().mean(dim=1, keepdim=True) * len(fires) / 2).rsqrt()
    learner = network([torch.where(fires, levels, -1), levels.new_zeros(1, len(fires))], "relu")
    labels = stuck.labels / _root_mean_square(stuck.labels)
    return Case(learner, stuck.inputs, labels), Case(stuck.model, stuck.inputs, labels)


def _last_parameter(model: nn.Module) -> Tensor:
    """The output bias, or without one the head's weights."""
    return list(model.parameters())[-1].detach()


def _root_mean_square(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()
