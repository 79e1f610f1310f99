"""A stuck network on inputs that are not the unit vectors, in exact arithmetic."""

from fractions import Fraction

import numpy as np

from trainability.constructions.theorems import any_data
from trainability.numerics.instances.stuck_network import coupled_features
from trainability.theory.checker.notation import d, eta, n, p
from trainability.theory.evaluation import Example, Values
from trainability.theory.theorems.networks.definitions import primed_sequence, sequence, v, y
from trainability.theory.theorems.networks.ranks import mu

from ..meanings import FUNCTIONS
from .networks import STEP_SIZE, exact, weights_for

_LABELS = np.array([3, -10, 4])
_FEATURES = exact([[100, 120, 0], [30, 100, 40], [0, 160, 100]]) * Fraction(1, 100)


def on_inputs(*, mixed: bool) -> Example:
    """With `mixed`, D is not the identity."""
    inputs = exact([[1, 2, 0, 1], [0, 1, -1, 0], [1, 2, 1, 3]])
    undoing = exact([[3, -2, -2], [-1, 1, 1], [-1, 0, 1], [0, 0, 0]])
    mixing, unmixing = (exact([[1, sign * mixed, 0], [0, 1, 0], [0, 0, 1]]) for sign in (1, -1))
    start = {any_data.weights: weights_for(_FEATURES @ mixing) @ undoing.T, v: exact([0, 0, 0])}
    values: Values = {
        n: 3,
        d: 3,
        p: 4,
        y: exact(_LABELS),
        mu: Fraction(5, 2),
        eta: STEP_SIZE,
        any_data.inputs: inputs,
        any_data.undoing: undoing,
        any_data.mixing: mixing,
        any_data.unmixing: unmixing,
        # F must be what `stuck_network` builds.
        any_data.own_features: lambda above, below: coupled_features((above - below).astype(np.float64).ravel()),
        # The theorem's own rule of descent, among its assumptions, is what confirms these constant paths.
        **{run(each): lambda _, at=at: at for each, at in start.items() for run in (sequence, primed_sequence)},
    }
    description = f"3 inputs of dimension 4 with the labels {_LABELS.tolist()} and D {'≠' if mixed else '='} I"
    return Example(description, {**FUNCTIONS, **values})
