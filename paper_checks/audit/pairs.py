"""Pairs of cases that differ in one respect only, so that a metric's failure on them has one cause.

Against the gain, a pair is one checkpoint with two tasks. Against the outcome, it is two checkpoints of one
architecture on one task: the first can learn it, and the second never can. All are small float64 networks, built from
a recipe of a few settings, which is what the search draws and shrinks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise, product
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from hypothesis.strategies import SearchStrategy
from torch import Tensor, nn
from torch.nn.functional import mse_loss, pad

from trainability.constructions.families import DEAD, FAMILIES, RANGES, STUCK_FAMILIES
from trainability.numerics.activations import activation_derivative
from trainability.numerics.diagnostics.ranks import entk_matrix
from trainability.numerics.instances.counterexample import counterexample
from trainability.numerics.instances.stalling import stalling_labels
from trainability.numerics.instances.storing import network
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.smooth.searching import SEEDS, choose, drawn_by

_ORDINARY = ("random", "trained")
_DIMENSION, _WIDTH = 2, 4
_SATURATED = 40
"""From here on tanh is ±1 in float64, and its slope is 0."""


class WitnessCase(NamedTuple):
    """A network on a task, with its measured gain."""

    model: nn.Sequential
    inputs: Tensor
    labels: Tensor
    loss: NamedLoss
    gain: float = math.nan
    stderr: float = math.nan
    score: float = math.nan
    """The metric's value."""

    @property
    def initial_loss(self) -> float:
        return self.loss(self.model(self.inputs), self.labels).item()

    @property
    def final_loss(self) -> float:
        """The mean loss after the witness's steps."""
        return self.initial_loss * (1 - self.gain)


@dataclass(frozen=True, eq=False)
class Pair:
    """Two cases, with the descent that is to tell them apart."""

    cases: tuple[WitnessCase, ...]
    """The two cases, first the one with the greater gain, or for the outcome the lower final loss."""
    kind: str
    source: str
    """The network: a family's name, or "deep" (balanced, at depth), "random" or "trained"."""
    activation: str
    lr: float
    batch_size: int | None
    steps: int
    score_stderr: float = 0.0
    """The standard error of the difference between the scores, if the metric is random."""

    @property
    def target(self) -> str:
        return SPACES[self.kind].target


class Recipe(NamedTuple):
    kind: str
    source: str
    activation: str
    loss: str
    size: int
    depth: int
    steps: int
    batch_size: int | None
    pace: float
    """The step size, as a share of n/(2λ_max), which would remove the strongest residual exactly."""
    contrast: float
    """How far apart the two cases are made. Each kind's builder says how."""
    seed: int


class Space(NamedTuple):
    """The options of one kind, each with the simplest first."""

    activations: Sequence[str]
    losses: Sequence[str]
    steps: Sequence[int]
    batch_sizes: Sequence[int | None]
    paces: Sequence[float]
    contrasts: Sequence[float]
    rollouts: int
    """Enough to tell whether a pair with mini-batches is decisive."""
    target: str = "gain"
    sources: Sequence[str] = (*STUCK_FAMILIES, "deep", *_ORDINARY)


_ZERO_AT_ZERO = [name for name in RANGES if activation_derivative(name, np.zeros(1)) == 0]
_with_dead = partial(Space, ("relu", "tanh"), ("mse",), rollouts=8, target="outcome", sources=(DEAD.name, *_ORDINARY))
SPACES = {
    "labels": Space(tuple(RANGES), ("mse", "logistic"), (1, 3), (None,), (0.99, 0.7), (1, 5), rollouts=1),
    "noise": Space(_ZERO_AT_ZERO, ("mse",), (1,), (1, 2, 4), (1.25, 1.5), (3, 5), rollouts=96),
    "curvature": Space(("relu", "leaky_relu"), ("mse",), (1, 2), (None, 8), (0.75, 0.5), (2, 3), rollouts=24),
    "scale": Space(tuple(RANGES), ("mse",), (1,), (None, 4), (0.5, 0.1), (4, 1 / 4, 64, 1 / 16), rollouts=2),
    "start": _with_dead((10, 20), (None, 16), (0.5, 0.3), (8, 2, 32)),
    "recovery": _with_dead((30, 40), (None,), (0.9, 0.5), (2, 1.5)),
    "rank": Space(("relu",), ("mse", "logistic"), (10, 5), (None,), (0.9, 0.5), (1,), 1, "outcome", (*STUCK_FAMILIES,)),
}
TARGETS = ("gain", "outcome")


def catalogue(kind: str) -> list[Recipe]:
    """The simplest recipe of every source, activation and loss."""
    return [_recipe(itemgetter(0), kind, *origin) for origin in _origins(kind)]


def recipes(kind: str) -> SearchStrategy[Recipe]:
    """Any recipe, as often on an ordinary network as on a construction. It shrinks towards the catalogue."""
    groups = [list(group) for _, group in groupby(_origins(kind), lambda origin: origin[0] in _ORDINARY)]
    return drawn_by(lambda draw: _recipe(partial(choose, draw), kind, *choose(draw, choose(draw, groups))))


def _origins(kind: str) -> list[tuple[str, str, str]]:
    def exists(source: str, activation: str, loss: str) -> bool:
        if source in FAMILIES:
            return activation == "relu" and loss in FAMILIES[source].losses
        return source == "deep" or (activation in ("relu", "tanh") and loss == "mse")

    space = SPACES[kind]
    return [origin for origin in product(space.sources, space.activations, space.losses) if exists(*origin)]


def _recipe(pick: Callable[[Any], Any], kind: str, source: str, activation: str, loss: str) -> Recipe:
    space = SPACES[kind]
    depths = (1,) if source in FAMILIES else (2, 3, 4) if source == "deep" else (1, 2)
    # The logistic loss bends an eighth as much as the squared error, so the same step size needs more steps.
    steps = (10, 20) if loss == "logistic" else space.steps
    options = (4, 8, 16, 32), depths, steps, space.batch_sizes, space.paces, space.contrasts, SEEDS
    return Recipe(kind, source, activation, loss, *map(pick, options))


def build_pair(recipe: Recipe) -> Pair | None:
    """None if the network happens to be dead."""
    if SPACES[recipe.kind].target == "outcome":
        models, inputs, labels = _low_rank(recipe) if recipe.kind == "rank" else _live_and_dead(recipe)
        cases = [(model, inputs, labels) for model in models]
        # That of the sharper of the two, so that neither overshoots.
        largest = max(torch.linalg.eigvalsh(entk_matrix(model, inputs))[-1].item() for model in models)
    else:
        start = _Start(recipe)
        if (largest := start.values[-1].item()) < 1e-6:
            return None
        cases = [(start.model, *task) for task in _TASKS[recipe.kind](recipe, start)]
        if recipe.kind == "noise":
            # In a linear model, one step of the size that this gives loses about pace²/2 of the loss to the noise.
            largest = 4 * start.values.norm().item() / math.sqrt(recipe.batch_size or 1)
    lr = recipe.pace * len(cases[0][1]) / (2 * largest)
    both = tuple(WitnessCase(*case, NamedLoss(recipe.loss)) for case in cases)
    return Pair(both, recipe.kind, recipe.source, recipe.activation, lr, recipe.batch_size, recipe.steps)


class _Start:
    """The network, without biases, and the inputs that both cases are built from, with the spectrum of its eNTK."""

    def __init__(self, recipe: Recipe) -> None:
        kind, source, activation, loss, size, depth, *_, seed = recipe
        generator = torch.Generator().manual_seed(seed)
        self._normal = partial(torch.randn, generator=generator, dtype=torch.float64, device="cpu")
        if source in _ORDINARY:
            widths = pairwise([_DIMENSION, *[_WIDTH] * depth, 1])
            weights = [self._normal(after, before) * math.sqrt(2 / before) for before, after in widths]
            # With more examples than parameters, some labels are sure to stall the network.
            size += sum(map(torch.numel, weights)) if kind == "labels" else 0
            self.model, self.inputs = network(weights, activation), self._normal(size, _DIMENSION)
        else:
            family = "balanced" if source == "deep" else source
            made = counterexample(family, size, loss, seed=seed, depth=depth, activation=activation)
            self.model, self.inputs, self.own_labels = made.model, made.inputs, made.labels
        if source == "trained":
            self._train(torch.sin(self.inputs @ self._normal(_DIMENSION, 1)))
        if kind == "scale":
            _last_parameter(self.model).zero_()
        self.outputs, self.kernel = self.model(self.inputs).detach(), entk_matrix(self.model, self.inputs)
        self.values, self.vectors = torch.linalg.eigh(self.kernel)

    def learnable(self, spread: float = 1) -> Tensor:
        """A random residual of unit mean square, within the eigenvalues no more than `spread` times below the top."""
        strong = self.vectors[:, self.values * spread >= self.values[-1] * (1 - 1e-9)]
        residual = strong @ (strong.T @ self._normal(len(strong), 1))
        return residual / _root_mean_square(residual)

    def _train(self, labels: Tensor) -> None:
        """By hand, since a process's first torch optimiser is slow to import."""
        for _ in range(30):
            mse_loss(self.model(self.inputs), labels).backward()
            for weight in self.model.parameters():
                weight.data -= 0.05 * weight.grad  # type: ignore[operator]
            self.model.zero_grad()


_Tasks = list[tuple[Tensor, Tensor]]
"""The inputs and labels of two tasks for one checkpoint."""
_Checkpoints = tuple[list[nn.Sequential], Tensor, Tensor]
"""Two checkpoints, and the inputs and labels of their task."""


def _labels(recipe: Recipe, start: _Start) -> _Tasks:
    """Labels that the checkpoint can learn and labels that stall it, with the same inputs and the same loss."""
    is_ordinary = recipe.source in _ORDINARY
    stalled = stalling_labels(start.model, start.inputs, seed=recipe.seed).labels if is_ordinary else start.own_labels
    shift = start.learnable(recipe.contrast)
    if recipe.loss == "logistic":
        learnable = torch.ones_like(shift).copysign(shift)
    else:
        learnable = start.outputs + shift * _root_mean_square(stalled - start.outputs)
    return [(start.inputs, learnable), (start.inputs, stalled)]


def _noise(recipe: Recipe, start: _Start) -> _Tasks:
    """Two tasks with the same loss at every θ, so that full-batch descent cannot tell them apart.

    Each input comes twice, and as many zero inputs follow, which have no gradient. Label errors of ±contrast, which
    cancel within each twin, sit on the zero inputs in the first task and on the real ones in the second.
    """
    count = len(start.inputs)
    inputs = pad(start.inputs.repeat(2, 1), (0, 0, 0, 2 * count))
    clean = start.model(inputs).detach() + start.learnable().repeat(4, 1)
    errors = recipe.contrast * clean.new_tensor([0, 0, 1, -1]).repeat_interleave(count)[:, None]
    return [(inputs, clean + errors), (inputs, clean + errors.roll(2 * count))]


def _curvature(recipe: Recipe, start: _Start) -> _Tasks:
    """Two tasks with the same loss and the same gradient for every example, and an eNTK contrast² times larger.

    The network is homogeneous, so multiplying the inputs and dividing the residuals by `contrast` keeps each gradient.
    One zero input, which has no gradient, carries the loss that the smaller residuals give up.
    """
    inputs, shift = pad(start.inputs, (0, 0, 0, 1)), start.learnable()

    def stretched(factor: float) -> tuple[Tensor, Tensor]:
        remainder = math.sqrt(len(shift) * (1 - factor**-2))
        return factor * inputs, pad(factor * start.outputs + shift / factor, (0, 0, 0, 1), value=remainder)

    return [stretched(1), stretched(recipe.contrast)]


def _scale(recipe: Recipe, start: _Start) -> _Tasks:
    """y and contrast·y. The first step from a zero head moves the head alone, in proportion to y, so G₁ is the same."""
    labels = start.learnable(spread=5)
    return [(start.inputs, labels), (start.inputs, recipe.contrast * labels)]


_TASKS = {"labels": _labels, "noise": _noise, "curvature": _curvature, "scale": _scale}


def _live_and_dead(recipe: Recipe) -> _Checkpoints:
    """A live network, and one whose first layer is dead or saturated and whose output is the labels' mean.

    For "start", the dead network's outputs are then raised by `contrast`, which gives it much to gain. For "recovery"
    the live one's are, while the dead one is already at its best.
    """
    if recipe.source == DEAD.name:
        made = counterexample(DEAD.name, recipe.size, seed=recipe.seed)
        inputs, labels, (dead, head, _) = made.inputs, made.labels, made.model.state_dict().values()
        live, later = dead + 2 * inputs, [head]
    else:
        start = _Start(recipe)
        first, *later = start.model.state_dict().values()
        # A constant input gives the first layer a bias, which can switch it off.
        inputs, off = pad(start.inputs, (0, 1), value=1), -_SATURATED - (start.inputs @ first.T).abs().max().item()
        live, dead = (pad(first, (0, 1), value=bias) for bias in (0, off))
        # Of the changes of the outputs with mean 0 and variance 1, the one on which the eNTK is strongest.
        kernel = start.kernel - start.kernel.mean(0)
        change = math.sqrt(len(kernel)) * torch.linalg.eigh(kernel - kernel.mean(1, keepdim=True))[1][:, -1:]
        # With this sign, the labels have a variance of at least 1.
        labels = start.outputs + (change if change.T @ start.outputs >= 0 else -change)
    learner, failure = (network([each, *later], recipe.activation, labels.new_zeros(1)) for each in (live, dead))
    _last_parameter(failure).add_((labels - failure(inputs)).mean().item())
    _last_parameter(failure if recipe.kind == "start" else learner).add_(recipe.contrast)
    return [learner, failure], inputs, labels


def _low_rank(recipe: Recipe) -> _Checkpoints:
    """A checkpoint of rank 2 whose units each fire on one class, against a stuck family. Both have a zero head."""
    # From n = 8 on, every family has a rank above 2.
    stuck = counterexample(recipe.source, 2 * recipe.size, recipe.loss, seed=recipe.seed)
    marked = stuck.labels.max() == stuck.labels.T
    fires = marked ^ (torch.arange(stuck.recipe.width, device="cpu") % 2 == 0)[:, None]
    # Scaled so that each class has the eigenvalue n, and both are learnt at one rate.
    levels = (fires.double().mean(dim=1, keepdim=True) * len(fires) / 2).rsqrt()
    learner = network([torch.where(fires, levels, -1), levels.new_zeros(1, len(fires))], "relu")
    return [learner, stuck.model], stuck.inputs, stuck.labels / _root_mean_square(stuck.labels)


def _last_parameter(model: nn.Module) -> Tensor:
    """The output bias, or without one the head's weights."""
    return list(model.parameters())[-1].detach()


def _root_mean_square(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()
