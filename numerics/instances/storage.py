"""A counterexample, and the folder that holds one: a JSON description and two safetensors files."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt
from safetensors import SafetensorError
from torch import Tensor, nn

from trainability.constructions.families import DEAD, FAMILIES

from .. import display
from ..arguments import one_of
from ..backend.losses.named import NamedLoss
from ..files.atomic import write_file
from ..files.documents import JsonFormat, parse, verify_files, with_checksums
from ..files.folders import require_empty
from .networks import network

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
        return display.frame({name: [value] for name, value in self.recipe}, "setting", ["value"])

    def plot(self) -> "Figure":
        """The last hidden layer's values on each example, beside the labels."""
        with torch.no_grad():
            features = self.model[:-1](self.inputs).cpu().numpy()
        figure = display.figure(6, 3.6)
        left, right = figure.subplots(1, 2, sharey=True, width_ratios=(5, 1.2))
        figure.colorbar(left.imshow(features, aspect="auto", interpolation="nearest"), location="left")
        left.set(title="Last hidden layer", xlabel="unit", ylabel="example")
        left.locator_params(integer=True)
        right.barh(range(len(features)), self.labels.flatten().tolist(), color="grey")
        right.set(title="Label")
        return figure

    def _repr_html_(self) -> str:
        return display.html(["Counterexample", self.to_frame().map(str)])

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
        require_empty(target, but_for=lambda entry: _is_among(entry, files))
        target.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_file(target / name, content)


def load_counterexample(folder: str | PathLike[str]) -> Counterexample:
    """The instance that `Counterexample.save` wrote to `folder`, with the stored weights and data."""
    source = Path(folder).expanduser()
    if not (source / DESCRIPTION).is_file():
        raise ValueError(f"{source} holds no saved counterexample: {DESCRIPTION} is missing")
    description = FORMAT.read(source / DESCRIPTION)
    kind = DataRecipe if description.get("family") == ON_DATA else CounterexampleRecipe
    recipe = parse(kind, description, source / DESCRIPTION)
    biased = one_of("family", recipe.family, [*FAMILIES, ON_DATA]) == DEAD.name
    dimension = recipe.dimension if isinstance(recipe, DataRecipe) else recipe.n
    sizes = [dimension, *[recipe.width] * recipe.depth, 1]
    shapes = {f"{2 * layer}.weight": (sizes[layer + 1], sizes[layer]) for layer in range(recipe.depth + 1)}
    weights = _read_tensors(source / WEIGHTS, shapes | ({f"{2 * recipe.depth}.bias": (1,)} if biased else {}))
    bias = weights.pop() if biased else None
    inputs, labels = _read_tensors(source / DATA, {"inputs": (recipe.n, dimension), "labels": (recipe.n, 1)})
    model, loss = network(weights, recipe.activation, bias), NamedLoss(recipe.loss)
    verify_files(description, source / DESCRIPTION, WEIGHTS, DATA)
    return Counterexample(model, inputs, labels, loss, recipe)


def _is_among(entry: Path, files: dict[str, bytes]) -> bool:
    return entry.name in files and entry.is_file() and entry.read_bytes() == files[entry.name]


def _read_tensors(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> list[Tensor]:
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except (SafetensorError, FileNotFoundError) as error:
        raise ValueError(f"{path} is missing or damaged: {error}") from None
    found = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if found != shapes:
        raise ValueError(f"{path} does not match {DESCRIPTION}: expected the tensors {shapes}, found {found}")
    return [tensors[name] for name in shapes]
