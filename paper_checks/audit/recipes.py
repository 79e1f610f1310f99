"""The space that the audit searches: a few settings from which a pair of cases is built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from hypothesis.strategies import DrawFn, SearchStrategy

from trainability.constructions.families import DEAD, FAMILIES, RANGES, STUCK_FAMILIES
from trainability.numerics.activations import activation_derivative
from trainability.numerics.smooth.searching import SEEDS, choose, drawn_by

Pick = Callable[[Sequence[Any]], Any]
ORDINARY = ("random", "trained")


class PairOrigin(NamedTuple):
    source: str
    """A family's name, or "deep" (balanced, at depth), "random" or "trained"."""
    activation: str
    loss: str


@dataclass(frozen=True)
class PairRecipe:
    kind: str
    origin: PairOrigin
    size: int
    depth: int
    steps: int
    batch_size: int | None
    pace: float
    """The step size, as a share of the natural one for the kind."""
    contrast: float
    """How far apart the two cases are made. Each kind's builder says how."""
    seed: int


@dataclass(frozen=True)
class Space:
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
    """What the metric should predict. For "gain" a pair has two tasks, and for "outcome" two checkpoints."""
    sources: Sequence[str] = (*STUCK_FAMILIES, "deep", *ORDINARY)


_ZERO_AT_ZERO = tuple(name for name in RANGES if activation_derivative(name, np.zeros(1)) == 0)
_HOMOGENEOUS = ("relu", "leaky_relu")
_live_and_dead = partial(
    Space, ("relu", "tanh"), ("mse",), rollouts=8, target="outcome", sources=(DEAD.name, *ORDINARY)
)
SPACES = {
    "labels": Space(tuple(RANGES), ("mse", "logistic"), (1, 3), (None,), (0.99, 0.7), (1, 5), rollouts=1),
    "noise": Space(_ZERO_AT_ZERO, ("mse",), (1,), (1, 2, 4), (1.25, 1.5), (3, 5), rollouts=96),
    "curvature": Space(_HOMOGENEOUS, ("mse",), (1, 2), (None, 8), (0.75, 0.5), (2, 3), rollouts=24),
    "scale": Space(tuple(RANGES), ("mse",), (1,), (None, 4), (0.5, 0.1), (4, 1 / 4, 64, 1 / 16), rollouts=2),
    "start": _live_and_dead((10, 20), (None, 16), (0.5, 0.3), (8, 2, 32)),
    "recovery": _live_and_dead((30, 40), (None,), (0.9, 0.5), (2, 1.5)),
    "rank": Space(("relu",), ("mse", "logistic"), (10, 5), (None,), (0.9, 0.5), (1,), 1, "outcome", (*STUCK_FAMILIES,)),
}
KINDS = {
    target: tuple(kind for kind, space in SPACES.items() if space.target == target) for target in ("gain", "outcome")
}
_SIZES = (4, 8, 16, 32)
# The logistic loss bends an eighth as much as the squared error, so the same step size needs more steps.
_LOGISTIC_STEPS = (10, 20)


def catalogue(kind: str) -> list[PairRecipe]:
    """The simplest recipe of every family, activation and loss."""
    return [_recipe(kind, origin, lambda options: options[0]) for origin in _origins(kind)]


def recipes(kind: str) -> SearchStrategy[PairRecipe]:
    """Any recipe, as often on an ordinary network as on a construction. It shrinks towards the catalogue."""
    ordinary = [origin for origin in _origins(kind) if origin.source in ORDINARY]
    constructed = [origin for origin in _origins(kind) if origin not in ordinary]

    def draw_recipe(draw: DrawFn) -> PairRecipe:
        pick = partial(choose, draw)
        return _recipe(kind, pick(pick([each for each in (constructed, ordinary) if each])), pick)

    return drawn_by(draw_recipe)


def _origins(kind: str) -> list[PairOrigin]:
    space = SPACES[kind]
    families = [PairOrigin(name, "relu", loss) for name in FAMILIES for loss in FAMILIES[name].losses]
    deep = [PairOrigin("deep", activation, loss) for activation in space.activations for loss in space.losses]
    ordinary = [PairOrigin(source, name, "mse") for source in ORDINARY for name in ("relu", "tanh")]
    everything = [origin for origin in families + deep + ordinary if origin.source in space.sources]
    return [origin for origin in everything if origin.loss in space.losses and origin.activation in space.activations]


def _recipe(kind: str, origin: PairOrigin, pick: Pick) -> PairRecipe:
    space = SPACES[kind]
    depths = (1,) if origin.source in FAMILIES else (2, 3, 4) if origin.source == "deep" else (1, 2)
    return PairRecipe(
        kind,
        origin,
        size=pick(_SIZES),
        depth=pick(depths),
        steps=pick(_LOGISTIC_STEPS if origin.loss == "logistic" else space.steps),
        batch_size=pick(space.batch_sizes),
        pace=pick(space.paces),
        contrast=pick(space.contrasts),
        seed=pick(SEEDS),
    )
