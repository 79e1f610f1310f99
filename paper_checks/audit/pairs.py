"""Pairs of cases that differ in one respect only, so that a metric's failure on them has one cause."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.diagnostics.ranks.entk import entk_matrix
from trainability.numerics.instances.stalling import stalling_labels
from trainability.numerics.runtime.threads import one_thread

from . import checkpoint_pairs
from .recipes import SPACES, PairRecipe
from .starts import StartingNetwork, build_start, normal


class LabelledInputs(NamedTuple):
    inputs: Tensor
    labels: Tensor


@dataclass(frozen=True, eq=False)
class Pair:
    """Two cases, of which the first is meant to do better, or as well if the kind is "scale".

    They share their checkpoint if the target is the gain, and their task if it is the outcome.
    """

    kind: str
    source: str
    activation: str
    models: tuple[nn.Sequential, nn.Sequential]
    loss: NamedLoss
    tasks: tuple[LabelledInputs, LabelledInputs]
    lr: float
    batch_size: int | None
    steps: int

    @property
    def target(self) -> str:
        return SPACES[self.kind].target

    @property
    def cases(self) -> list[tuple[nn.Sequential, Tensor, Tensor]]:
        return [(model, *task) for model, task in zip(self.models, self.tasks, strict=True)]

    @property
    def initial_losses(self) -> list[float]:
        with torch.no_grad():
            return [self.loss(model(inputs), labels).item() for model, inputs, labels in self.cases]


@contextmanager
def small_work() -> Iterator[None]:
    """One thread, and gradients on whatever the caller's mode."""
    with one_thread(), torch.inference_mode(False), torch.enable_grad():
        yield


def build_pair(recipe: PairRecipe) -> Pair | None:
    """None if the network happens to be dead."""
    if recipe.kind in checkpoint_pairs.BUILDERS:
        rivals = checkpoint_pairs.BUILDERS[recipe.kind](recipe)
        first = second = LabelledInputs(rivals.inputs, rivals.labels)
        models, lr = (rivals.learner, rivals.failure), rivals.lr(recipe.pace)
    else:
        generator = torch.Generator().manual_seed(recipe.seed)
        start = build_start(recipe, generator)
        if recipe.kind == "scale":
            nn.init.zeros_(start.model.get_parameter(f"{len(start.model) - 1}.weight"))
        kernel = _Kernel(start, generator)
        if kernel.largest < 1e-6:
            return None
        models, (first, second, lr) = (start.model, start.model), _BUILDERS[recipe.kind](recipe, start, kernel)
    source, activation, loss = recipe.origin
    settings = lr, recipe.batch_size, recipe.steps
    return Pair(recipe.kind, source, activation, models, NamedLoss(loss), (first, second), *settings)


class _Kernel:
    """The eNTK's spectrum, and the outputs that labels are measured from."""

    def __init__(self, start: StartingNetwork, generator: torch.Generator) -> None:
        self.values, self.vectors = torch.linalg.eigh(entk_matrix(start.model, start.inputs))
        self.largest = self.values[-1].item()
        self.outputs = start.model(start.inputs).detach()
        self._generator = generator

    def learnable(self, spread: float = 1) -> Tensor:
        """A random residual of unit mean square, within the eigenvalues no more than `spread` times below the top."""
        strong = self.vectors[:, self.values * spread >= self.largest * (1 - 1e-9)]
        residual = strong @ (strong.T @ normal(self._generator, len(strong), 1))
        return residual / residual.square().mean().sqrt()


def _labels(
    recipe: PairRecipe, start: StartingNetwork, kernel: _Kernel
) -> tuple[LabelledInputs, LabelledInputs, float]:
    """Labels that the checkpoint can learn and labels that stall it, with the same inputs and the same loss.

    η stays below n/(2λ_max), the step that would remove the strongest residual exactly.
    """
    stalled = start.stalled_labels
    if stalled is None:
        stalled = stalling_labels(start.model, start.inputs, seed=recipe.seed).labels
    shift = kernel.learnable(recipe.contrast)
    if recipe.origin.loss == "logistic":
        learnable = torch.ones_like(shift).copysign(shift)
    else:
        learnable = kernel.outputs + shift * (stalled - kernel.outputs).square().mean().sqrt()
    lr = recipe.pace * len(stalled) / (2 * kernel.largest)
    return LabelledInputs(start.inputs, learnable), LabelledInputs(start.inputs, stalled), lr


def _noise(recipe: PairRecipe, start: StartingNetwork, kernel: _Kernel) -> tuple[LabelledInputs, LabelledInputs, float]:
    """Two tasks with the same loss at every θ, so that full-batch descent cannot tell them apart.

    Each input comes twice, and as many zero inputs follow, which have no gradient. Label errors of ±contrast, which
    cancel within each twin, sit on the zero inputs in the first task and on the real ones in the second.
    """
    count = len(start.inputs)
    inputs = torch.cat([start.inputs, start.inputs, start.inputs.new_zeros(2 * count, start.inputs.shape[1])])
    clean = start.model(inputs).detach() + kernel.learnable().repeat(4, 1)
    errors, none = torch.full_like(kernel.outputs, recipe.contrast), torch.zeros_like(kernel.outputs)
    quiet, noisy = clean + torch.cat([none, none, errors, -errors]), clean + torch.cat([errors, -errors, none, none])
    # In a linear model, one step of this size loses about pace²/2 of the loss to the errors.
    assert recipe.batch_size
    lr = recipe.pace * count * math.sqrt(recipe.batch_size / kernel.values.square().sum().item()) / 2
    return LabelledInputs(inputs, quiet), LabelledInputs(inputs, noisy), lr


def _curvature(
    recipe: PairRecipe, start: StartingNetwork, kernel: _Kernel
) -> tuple[LabelledInputs, LabelledInputs, float]:
    """Two tasks with the same loss and the same gradient for every example, and an eNTK contrast² times larger.

    The network is homogeneous, so multiplying the inputs and dividing the residuals by `contrast` keeps each gradient.
    One zero input, which has no gradient, carries the loss that the smaller residuals give up.
    """
    inputs = torch.cat([start.inputs, torch.zeros_like(start.inputs[:1])])
    shift = kernel.learnable()

    def stretched(factor: float) -> LabelledInputs:
        remainder = math.sqrt(len(shift) * (1 - factor**-2))
        labels = torch.cat([factor * kernel.outputs + shift / factor, shift.new_tensor([[remainder]])])
        return LabelledInputs(factor * inputs, labels)

    return stretched(1), stretched(recipe.contrast), recipe.pace * len(inputs) / (2 * kernel.largest)


def _scale(recipe: PairRecipe, start: StartingNetwork, kernel: _Kernel) -> tuple[LabelledInputs, LabelledInputs, float]:
    """y and contrast·y. The first step from a zero head moves the head alone, in proportion to y, so G₁ is the same."""
    labels, lr = kernel.learnable(spread=5), recipe.pace * len(start.inputs) / (2 * kernel.largest)
    return LabelledInputs(start.inputs, labels), LabelledInputs(start.inputs, recipe.contrast * labels), lr


_BUILDERS = {"labels": _labels, "noise": _noise, "curvature": _curvature, "scale": _scale}
