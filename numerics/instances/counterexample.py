"""The exact counterexamples as float64 torch models, and the folder that stores one.

The folder holds a JSON description and two safetensors files.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt
from safetensors import SafetensorError
from torch import Tensor, nn

from trainability.constructions.families import BALANCED, DEAD, FAMILIES, RANGES, ExactFeatures, deep_balanced

from ..activations import ACTIVATIONS, activation_module
from ..arguments import one_of, whole_number
from ..files.storage import JsonFormat, parse, require_empty, verify_files, with_checksums, write_file
from ..problem.losses import NamedLoss
from ..result import figure, frame, html

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

FORMAT = JsonFormat(version=2)
MOST_NUMBERS = 2**28
"""Weights and inputs together: 2 GiB in float64."""
ON_DATA = "stuck_network"
"""Stands in the place of a family. Format 1 had only the families, whose inputs are the unit vectors."""
MOST_DEPTH = 1000
DESCRIPTION, WEIGHTS, DATA = "counterexample.json", "model.safetensors", "data.safetensors"


class CounterexampleRecipe(BaseModel):
    """The arguments of `counterexample` that give an instance."""

    model_config = ConfigDict(frozen=True)

    family: str
    n: PositiveInt
    loss: str
    width: PositiveInt
    seed: int | None
    depth: int = Field(ge=1, le=MOST_DEPTH)
    activation: str


class DataRecipe(CounterexampleRecipe):
    """What `stuck_network` was given, and what it measured of its result in float64."""

    dimension: PositiveInt
    condition: FiniteFloat
    """Of the inputs, once each example and then each feature is divided by its largest entry."""
    effective_rank: FiniteFloat
    relative_gradient: FiniteFloat
    """‖Φᵀy‖/(‖Φ‖‖y‖): the gradient that rounding leaves, as a share of the largest that labels of this size give."""


@dataclass(frozen=True, eq=False)
class Counterexample:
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

    def __repr__(self) -> str:
        shown = (
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}" for name, value in self.recipe
        )
        return f"Counterexample({', '.join(shown)})"

    def to_frame(self) -> "DataFrame":
        """A row for each entry of the recipe."""
        return frame({name: [value] for name, value in self.recipe}, "setting", ["value"])

    def plot(self) -> "Figure":
        """The last hidden layer's values on each example, beside the labels."""
        with torch.no_grad():
            features = self.model[:-1](self.inputs).cpu().numpy()
        shown = figure(6, 3.6)
        left, right = shown.subplots(1, 2, sharey=True, width_ratios=(5, 1.2))
        shown.colorbar(left.imshow(features, aspect="auto", interpolation="nearest"), location="left")
        left.set(title="Last hidden layer", xlabel="unit", ylabel="example")
        left.locator_params(integer=True)
        right.barh(range(len(features)), self.labels.flatten().tolist(), color="grey")
        right.set(title="Label")
        return shown

    def _repr_html_(self) -> str:
        return html(["Counterexample", self.to_frame().map(str)])

    def save(self, folder: str | PathLike[str]) -> None:
        """Write to a new or empty `folder`. One that holds anything but this very instance is refused."""
        target = Path(folder).expanduser()
        files = {
            WEIGHTS: safetensors.torch.save(self.model.state_dict()),
            DATA: safetensors.torch.save({"inputs": self.inputs, "labels": self.labels}),
        }
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        # The description comes last, so a folder that has one is complete.
        files[DESCRIPTION] = FORMAT.encode(with_checksums(self.recipe.model_dump(), checksums))
        require_empty(
            target,
            but_for=lambda entry: entry.name in files and entry.is_file() and entry.read_bytes() == files[entry.name],
        )
        target.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_file(target / name, content)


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
    """A checkpoint that misleads a diagnostic, with its task.

    Args:
        family: "balanced", "twins" or "silent", which have high rank although full-batch descent cannot move them, or
            "dead", which has high readiness and gain although it can only learn a constant.
        n: The number of examples.
        loss: "mse", or for "balanced" and "twins" also "logistic".
        width: A multiple of the family's own, which is n, n/2, n − 1 and n in the order above.
        seed: Picks another member of the family.
        depth: For "balanced", the number of hidden layers.
        activation: For "balanced", "relu", "leaky_relu", "tanh", "sigmoid", "gelu" or "silu".

    >>> c = counterexample("twins", n=4)
    >>> c.loss(c.model(c.inputs), c.labels).backward()
    >>> max(float(p.grad.abs().max()) for p in c.model.parameters())
    0.0
    """
    chosen, named = FAMILIES[one_of("family", family, FAMILIES)], NamedLoss(loss)
    if named not in chosen.losses:
        raise ValueError(f"{family} supports only {' and '.join(chosen.losses)}, not {loss}")
    n, depth = whole_number("n", n), whole_number("depth", depth, most=MOST_DEPTH)
    width = chosen.repeats(n, None if width is None else whole_number("width", width)) * chosen.own_width(n)
    seed = None if seed is None else whole_number("seed", seed, least=0)
    one_of("activation", activation, RANGES)
    if (numbers := n * n + n * width + (depth - 1) * width**2) > MOST_NUMBERS:
        raise ValueError(
            f"n = {n:,}, width {width:,} and depth {depth} need {numbers:,} numbers; the limit is {MOST_NUMBERS:,}"
        )
    if chosen is BALANCED:
        deep = deep_balanced(n, depth, activation, width, seed)
        construction, early = deep.last, [deep.early] * (depth - 1)
    elif depth == 1 and activation == "relu":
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
    source = Path(folder).expanduser()
    path = source / DESCRIPTION
    if not path.is_file():
        raise ValueError(f"{source} holds no saved counterexample: {DESCRIPTION} is missing")
    description = FORMAT.read(path)
    recipe = parse(DataRecipe if description.get("family") == ON_DATA else CounterexampleRecipe, description, path)
    dimension = getattr(recipe, "dimension", recipe.n)
    sizes = pairwise([dimension, *[recipe.width] * recipe.depth, 1])
    shapes: dict[str, tuple[int, ...]] = {f"{2 * layer}.weight": pair[::-1] for layer, pair in enumerate(sizes)}
    if biased := one_of("family", recipe.family, [*FAMILIES, ON_DATA]) == DEAD.name:
        shapes[f"{2 * recipe.depth}.bias"] = (1,)
    weights = _read_tensors(source / WEIGHTS, shapes)
    bias = weights.pop() if biased else None
    inputs, labels = _read_tensors(source / DATA, {"inputs": (recipe.n, dimension), "labels": (recipe.n, 1)})
    loaded = Counterexample(network(weights, recipe.activation, bias), inputs, labels, NamedLoss(recipe.loss), recipe)
    verify_files(description, path, WEIGHTS, DATA)
    return loaded


def _read_tensors(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> list[Tensor]:
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except (SafetensorError, FileNotFoundError) as error:
        raise ValueError(f"{path} is missing or damaged: {error}") from None
    found = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if found != shapes:
        raise ValueError(f"{path} does not match {DESCRIPTION}: expected the tensors {shapes}, found {found}")
    return [tensors[name] for name in shapes]


def network(weights: Sequence[Tensor], activation: str, output_bias: Tensor | None = None) -> nn.Sequential:
    """Linear layers with these weights, the activation between each two. Only the last may have a bias."""
    one_of("activation", activation, ACTIVATIONS)
    layers: list[nn.Module] = []
    for weight in weights:
        # On the meta device, the layer draws no random start.
        linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        linear.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
        layers += [linear, activation_module(activation)]
    if output_bias is not None:
        layers[-2].bias = nn.Parameter(output_bias.clone())
    return nn.Sequential(*layers[:-1])


def _first_layer(outputs: ExactFeatures, activation: str) -> Tensor:
    """The weights that give these outputs on the inputs e_1 … e_n: the pre-activations, transposed."""
    return torch.from_numpy(np.array([preimage(level, activation) for level in outputs.levels])[outputs.pattern.T])


def _later_layer(inputs: ExactFeatures, outputs: ExactFeatures, activation: str) -> Tensor:
    """The weights that give these outputs after a layer that outputs aI + b11ᵀ, its units perhaps repeated."""
    n, width = inputs.pattern.shape
    b, a = inputs.levels[0], inputs.levels[1] - inputs.levels[0]
    wanted = _first_layer(outputs, activation)
    # (aI + b11ᵀ)⁻¹ = (I − b11ᵀ/(a + nb))/a.
    weight = (wanted - float(b / (a + n * b)) * wanted.sum(dim=1, keepdim=True)) / float(a * (width // n))
    return weight.repeat(1, width // n)


def preimage(level: Fraction, activation: str) -> float:
    """A pre-activation, off any kink, that the activation maps to this level.

    An activation with no inverse in its row must increase, and lie between z/2 and z, where z ≥ 0. GELU and SiLU do.
    """
    if inverse := ACTIVATIONS[activation].inverse:
        return inverse(level)
    function, target = activation_module(activation), torch.tensor(float(level), dtype=torch.float64, device="cpu")
    low, high = target, 2 * target
    if not function(low) <= target <= function(high):
        raise ValueError(f"{activation} needs an inverse in the table of activations")
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if function(middle) < target else (low, middle)
    return float(high)


Start = Literal["signs", "kaiming"]
"""±1 weights under a zero head, or Kaiming-normal weights in both layers."""


@torch.inference_mode(False)
@torch.enable_grad()
def first_step_gains(c: Counterexample, start: Start, *, lr: float, starts: int, seed: int) -> Tensor:
    """The gain of one full-batch step on a counterexample's task, for each of many random ReLU networks as wide."""
    generator, n, width = torch.Generator().manual_seed(seed), c.recipe.n, c.recipe.width
    hidden, head = (
        torch.randn(starts, *shape, generator=generator, device="cpu").double() * math.sqrt(variance)
        for shape, variance in (((n, width), 2 / n), ((width, 1), 1 / width))
    )
    if start == "signs":
        hidden, head = hidden.sign(), 0 * head

    def losses(hidden: Tensor, head: Tensor) -> Tensor:
        # The inputs are the unit vectors, so the hidden weights are the pre-activations.
        return c.loss.elementwise(hidden.relu() @ head, c.labels).mean((1, 2))

    before = losses(hidden.requires_grad_(), head.requires_grad_())
    for_hidden, for_head = torch.autograd.grad(before.sum(), (hidden, head))
    return (1 - losses(hidden - lr * for_hidden, head - lr * for_head) / before).detach()


def share_interval(successes: Tensor) -> tuple[float, float]:
    """The Clopper–Pearson 95% interval for the probability of a success.

    >>> [round(end, 4) for end in share_interval(torch.arange(10) < 10)]
    [0.6915, 1.0]
    """
    from scipy.special import betaincinv  # Slow to import.

    hits, misses = int(successes.sum()), int((~successes).sum())
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1
    return float(low), float(high)
