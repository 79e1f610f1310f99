"""The exact counterexamples as float64 torch models, and the folder that stores one."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import pairwise
from os import PathLike
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from pydantic import BaseModel, FiniteFloat, PositiveInt
from torch import Tensor, nn

from trainability.constructions.families import BALANCED, FAMILIES, RANGES, ExactFeatures, deep_balanced

from ..activations import ACTIVATIONS, activation_derivative
from ..arguments import one_of, whole_number
from ..problem.losses import NamedLoss
from ..result import Result, figure, frame
from .storing import load_folder, network, save_folder, stored_case

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MOST_NUMBERS = 2**28
"""Weights and inputs together: 2 GiB in float64."""
DESCRIPTION, WEIGHTS, DATA = "counterexample.json", "model.safetensors", "data.safetensors"


class CounterexampleRecipe(BaseModel, frozen=True):
    """The arguments of `counterexample` that give an instance."""

    family: str
    n: PositiveInt
    loss: str
    width: PositiveInt
    seed: int | None
    depth: PositiveInt
    activation: str


class DataRecipe(CounterexampleRecipe, frozen=True):
    """What `stuck_network` was given, and what it measured of its result in float64."""

    dimension: PositiveInt
    condition: FiniteFloat
    """Of the inputs, once each example and then each feature is divided by its largest entry."""
    effective_rank: FiniteFloat
    relative_gradient: FiniteFloat
    """‖Φᵀy‖/(‖Φ‖‖y‖): the gradient that rounding leaves, as a share of the largest that labels of this size give."""


@dataclass(frozen=True, eq=False, repr=False)
class Counterexample(Result):
    """A float64 network that misleads a diagnostic, with its task."""

    model: nn.Sequential
    inputs: Tensor
    """One example to a row. For a family they are the unit vectors."""
    labels: Tensor
    """n by 1, as the model's outputs are."""
    loss: NamedLoss
    recipe: CounterexampleRecipe
    """The arguments that it was built from."""

    @property
    def data(self) -> tuple[Tensor, Tensor]:
        return self.inputs, self.labels

    def to_frame(self) -> "DataFrame":
        """A row for each entry of the recipe."""
        return frame({name: [value] for name, value in self.recipe}, "setting", ["value"])

    def plot(self) -> "Figure":
        """The last hidden layer's values on each example, beside the labels."""
        features = self.model[:-1](self.inputs).numpy(force=True)
        shown = figure(6, 3.6)
        left, right = shown.subplots(1, 2, sharey=True, width_ratios=(5, 1.2))
        shown.colorbar(left.imshow(features, aspect="auto", interpolation="nearest"), location="left")
        left.set(title="Last hidden layer", xlabel="unit", ylabel="example")
        left.locator_params(integer=True)
        right.barh(range(len(features)), self.labels.flatten().tolist(), color="grey")
        right.set(title="Label")
        return shown

    def save(self, folder: str | PathLike[str]) -> None:
        """Write to a new or empty `folder`. One that holds anything but this very instance is refused.

        `model.safetensors` is the model's state dict, and `data.safetensors` holds `inputs` and `labels`, so plain
        torch can use them. `counterexample.json` holds the recipe, the `format_version` and the `checksums`.
        """
        held = {WEIGHTS: self.model.state_dict(), DATA: {"inputs": self.inputs, "labels": self.labels}}
        save_folder(folder, DESCRIPTION, dict(self.recipe), held)

    def _headline(self) -> list[str]:
        return [f"Counterexample({self.recipe})"]


def counterexample(
    family: str,
    n: int = 16,
    loss: str = "mse",
    width: int | None = None,
    seed: int | None = None,
    *,
    depth: int = 1,
    activation: str = "relu",
) -> Counterexample:
    """Build a network that misleads a diagnostic, with its task.

    Its last layer is zero, so the gradient is zero as long as the last hidden layer's outputs Φ are orthogonal to
    the labels. Each family is such a Φ, on n one-hot inputs. The inputs and weights may hold 2²⁸ numbers in all.

    Args:
        family: "balanced", "twins" or "silent", which have high rank although full-batch descent cannot move them, or
            "dead", which has high readiness and gain although it can only learn a constant.
        n: The number of examples. It must be even, except for "silent".
        loss: "mse", or for "balanced" and "twins" also "logistic".
        width: A multiple of the family's own, which is n, n/2, n − 1 and n in the order above.
        seed: Picks another member of the family, by reordering examples and units and perhaps negating the labels.
        depth: For "balanced", the number of hidden layers, up to 1,000. Each has an effective rank of at least
            0.9(n − 1), and outputs of order 1/depth, so that the network does not amplify rounding.
        activation: For "balanced", "relu", "leaky_relu", "tanh", "sigmoid", "gelu" or "silu".

    >>> c = counterexample("twins", n=4)
    >>> c.loss(c.model(c.inputs), c.labels).backward()
    >>> max(float(p.grad.abs().max()) for p in c.model.parameters())
    0.0
    """
    chosen, named = FAMILIES[one_of("family", family, FAMILIES)], NamedLoss(loss)
    if named not in chosen.losses:
        raise ValueError(f"{family} supports only {' and '.join(chosen.losses)}, not {loss}")
    n, depth = whole_number("n", n), whole_number("depth", depth, most=1000)
    width = chosen.own_width(n) if width is None else whole_number("width", width)
    seed = None if seed is None else whole_number("seed", seed, least=0)
    one_of("activation", activation, RANGES)
    if (numbers := n * n + n * width + (depth - 1) * width**2) > MOST_NUMBERS:
        raise ValueError(f"this n, width and depth need {numbers:,} numbers; the limit is {MOST_NUMBERS:,}")
    if chosen is BALANCED:
        deep = deep_balanced(n, depth, activation, width, seed)
        construction, early = deep.last, [deep.early] * (depth - 1)
    elif (depth, activation) == (1, "relu"):
        construction, early = chosen.instance(n, width, seed), []
    else:
        raise ValueError(f"{family} has one ReLU layer; only balanced takes a depth or an activation")
    layers = [*early, construction.features]
    hidden = [_first_layer(layers[0], activation), *(_later_layer(*pair, activation) for pair in pairwise(layers))]
    head = hidden[0].new_zeros(1, width)
    bias = None if construction.output_bias is None else head.new_tensor([construction.output_bias])
    return Counterexample(
        network([*hidden, head], activation, bias),
        torch.eye(n, dtype=torch.float64, device="cpu"),
        torch.from_numpy(construction.labels).double()[:, None],
        named,
        CounterexampleRecipe(
            family=family, n=n, loss=str(loss), width=width, seed=seed, depth=depth, activation=activation
        ),
    )


def load_counterexample(folder: str | PathLike[str]) -> Counterexample:
    """The instance that `Counterexample.save` wrote to `folder`, with the stored weights and data."""
    recipe, tensors = load_folder(folder, DataRecipe | CounterexampleRecipe, DESCRIPTION, WEIGHTS, DATA)
    model, inputs, labels = stored_case(tensors, recipe.activation)
    if (len(labels), model[-1].in_features, len(model) // 2) != (recipe.n, recipe.width, recipe.depth):
        raise ValueError(f"the tensors in {folder} do not match the n, width and depth in {DESCRIPTION}")
    return Counterexample(model, inputs, labels, NamedLoss(recipe.loss), recipe)


def _first_layer(outputs: ExactFeatures, activation: str) -> Tensor:
    """The weights that give these outputs on the inputs e_1 … e_n: the pre-activations, transposed."""
    return torch.from_numpy(np.array([preimage(level, activation) for level in outputs.levels])[outputs.pattern.T])


def _later_layer(inputs: ExactFeatures, outputs: ExactFeatures, activation: str) -> Tensor:
    """The weights that give these outputs after a layer that outputs aI + b11ᵀ, its units perhaps repeated."""
    n, width = inputs.pattern.shape
    b, diagonal = inputs.levels
    a, wanted = diagonal - b, _first_layer(outputs, activation)
    # (aI + b11ᵀ)⁻¹ = (I − b11ᵀ/(a + nb))/a.
    weight = (wanted - float(b / (a + n * b)) * wanted.sum(dim=1, keepdim=True)) / float(a * width / n)
    return weight.repeat(1, width // n)


def preimage(level: Fraction, activation: str) -> float:
    """A pre-activation, off any kink, that the activation maps to this level.

    An activation with no inverse in its row must increase, and lie between z/2 and z, where z ≥ 0. GELU and SiLU do.
    """
    if inverse := ACTIVATIONS[activation].inverse:
        return inverse(level)
    from scipy.optimize import brentq  # Slow to import.

    target = float(level)
    return brentq(lambda z: activation_derivative(activation, np.array(z)) - target, target, 2 * target, xtol=1e-300)


Start = Literal["signs", "kaiming"]
"""±1 weights under a zero head, or Kaiming-normal weights in both layers."""


@torch.inference_mode(False)
@torch.enable_grad()
def first_step_gains(c: Counterexample, start: Start, *, lr: float, starts: int, seed: int) -> Tensor:
    """The gain of one full-batch step on a counterexample's task, for each of many random ReLU networks as wide."""
    n, width = c.recipe.n, c.recipe.width
    normal = partial(torch.randn, starts, generator=torch.Generator().manual_seed(seed), device="cpu")
    hidden, head = normal(n, width).double() * math.sqrt(2 / n), normal(width, 1).double() / math.sqrt(width)
    if start == "signs":
        hidden, head = hidden.sign(), 0 * head

    def losses(hidden: Tensor, head: Tensor) -> Tensor:
        # The inputs are the unit vectors, so the hidden weights are the pre-activations.
        return c.loss.elementwise(hidden.relu() @ head, c.labels).mean((1, 2))

    before = losses(hidden.requires_grad_(), head.requires_grad_())
    for_hidden, for_head = torch.autograd.grad(before.sum(), (hidden, head))
    return (1 - losses(hidden - lr * for_hidden, head - lr * for_head) / before).detach()
