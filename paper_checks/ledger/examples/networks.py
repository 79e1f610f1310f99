"""The real checkpoints that the theorems on networks are evaluated on: the families' own exact matrices."""

import math
import random
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from trainability.constructions.families import FAMILIES, width_scale
from trainability.constructions.symbolic_network import Array, flattened, symbolic_network
from trainability.constructions.theorems import comparisons, hypotheses, random_start
from trainability.paper_checks.ledger.meanings import FUNCTIONS, NETWORK, gradient_part
from trainability.theory.checker.facts import probability
from trainability.theory.checker.language.notation import d, eta, n, omega, p
from trainability.theory.evaluation import STEPS_TRIED, Example, Values
from trainability.theory.theorems.networks import null_gradient, ranks
from trainability.theory.theorems.networks.definitions import (
    DEEP,
    SHALLOW,
    F,
    NetworkFormula,
    W,
    any_features,
    objective,
    sequence,
    theta,
    y,
)

STEP_SIZE = Fraction(7, 2)


def exact(values: Any) -> Array:
    return np.array(np.asarray(values).tolist(), dtype=object)


def weights_for(features: Array) -> Array:
    return np.where(features > 0, features, -1).T


def arbitrary(rows: int, columns: int, seed: int) -> Array:
    """Fractions of both signs, none of them 0."""
    generator = random.Random(seed)
    return exact([[Fraction(generator.choice([-5, -2, 1, 3, 4]), 3) for _ in range(columns)] for _ in range(rows)])


def arbitrary_checkpoint() -> Example:
    values = {n: 2, d: 2, W: arbitrary(2, 2, seed=0), y: exact([1, -1])}
    return Example("a network of 2 inputs and 2 units with arbitrary weights", {**NETWORK, **values})


def descent(network: NetworkFormula, loss: str, weights: Array, labels: Array) -> Values:
    """Full-batch descent from a zero head, along sympy's gradients."""
    path = [[weights, np.zeros((len(weights), 1), dtype=object), 0][: len(network.parameters)]]
    for _ in range(STEPS_TRIED):
        slopes = [gradient_part(network, loss, part, *path[-1], labels) for part in range(len(path[-1]))]
        path.append([value - STEP_SIZE * slope for value, slope in zip(path[-1], slopes, strict=True)])
    by_parameter = zip(network.parameters, zip(*path, strict=True), strict=True)
    return {eta: STEP_SIZE} | {sequence(each): _by_step(values) for each, values in by_parameter}


def _by_step(values: Any) -> Any:
    return lambda steps: values[int(steps)]


def member(
    family: str, size: int, repeats: int = 1, loss: str | None = None, network: NetworkFormula = SHALLOW
) -> Example:
    """A family's own matrices; with a loss, also the path that descent takes from them."""
    own_width = FAMILIES[family].own_width(size)
    built = FAMILIES[family].instance(size, own_width * repeats)
    features, labels = built.features.exact(), exact(built.labels)
    widen = width_scale(repeats) * np.tile(np.eye(own_width, dtype=object), repeats)
    level = (widen @ widen.T)[0, 0] * (2 if family == "twins" else 1)
    picks = np.eye(size, dtype=object)
    values = {n: size, d: own_width * repeats, y: labels, F: features, W: weights_for(features)} | {
        hypotheses.h: own_width,
        hypotheses.FORMULAS[family].widen: widen,
        ranks.s: math.sqrt(level),
        hypotheses.firsts: picks[:, ::2] if family == "twins" else picks[:, :-1],
        hypotheses.seconds: picks[:, 1::2],
        hypotheses.FORMULAS[family].features.data: lambda: features,
    }
    path = descent(network, loss, weights_for(features), labels) if loss else {}
    return Example(f"{family} with n = {size} and width {own_width * repeats}", {**NETWORK, **values, **path})


def two_layers(loss: str) -> Example:
    """`twins`, under a second layer that mixes its units."""
    built, width = FAMILIES["twins"].instance(4), 2
    network, labels = symbolic_network(4, (width, width)), exact(built.labels)
    hidden = flattened(weights_for(built.features.exact()), [[2, -1], [1, 3]])
    path = [flattened(hidden, [0] * width)]
    for _ in range(STEPS_TRIED):
        path.append(path[-1] - STEP_SIZE * network.gradient(loss, path[-1], labels))
    assert any_features.derivative
    values: Values = {
        n: 4,
        d: width,
        p: len(hidden),
        y: labels,
        eta: STEP_SIZE,
        any_features: network.features,
        any_features.derivative: network.feature_slopes,
        sequence(theta): _by_step([point[:-width] for point in path]),
        sequence(DEEP.head[0]): _by_step([point[-width:] for point in path]),
        objective(DEEP, loss).loss: lambda lower, head, labels: network.loss(loss, flattened(lower, head), labels),
    }
    return Example("twins with n = 4 and two ReLU layers", {**FUNCTIONS, **values})


def whole_model(stuck: bool) -> Example:
    """A network as one function of all its weights: `silent`, or one with arbitrary weights."""
    built, network = FAMILIES["silent"].instance(3), symbolic_network(3, (2,))
    point = flattened(weights_for(built.features.exact()), 0, 0) if stuck else arbitrary(8, 1, seed=1)
    labels = exact(built.labels)
    assert null_gradient.outputs.derivative
    values: Values = {
        n: 3,
        p: 8,
        y: labels,
        theta: point,
        null_gradient.outputs: network.outputs,
        null_gradient.outputs.derivative: lambda at, parameter: network.output_jacobian(at)[:, parameter],
        null_gradient.slope.data: lambda at: network.gradient("mse", at, labels),
    }
    description = "silent with n = 3" if stuck else "a network of 3 inputs and 2 units with arbitrary weights"
    return Example(description, {**FUNCTIONS, **values})


def two_tasks() -> Example:
    """`balanced`, with other labels and with one unit for each class."""
    checkpoint = member("balanced", 4)
    values = {
        comparisons.balanced.data: lambda: checkpoint.values[F],
        comparisons.other_labels: exact([1, 1, -1, -1]),
        comparisons.first_unit: exact([1, 0]),
        comparisons.second_unit: exact([0, 1]),
        ranks.s: math.sqrt(2),
    }
    return Example(checkpoint.description, {**checkpoint.values, **values})


def every_start(size: int, width: int) -> Example:
    starts = [exact(signs).reshape(width, size) for signs in product((1, -1), repeat=size * width)]
    values = {
        n: size,
        d: width,
        omega: len(starts),
        y: exact([1, -1] * (size // 2)),
        random_start.t: Fraction(1, 10),
        probability.signs: starts.__getitem__,
        probability.fair_signs: lambda rows, columns: (
            len({tuple(start.flat) for start in starts}) == 2 ** (rows * columns)
        ),
    }
    return Example(f"all {len(starts)} starts with n = {size} and width {width}", {**NETWORK, **values})


def sizes_alone(size: int, width: int) -> Example:
    return Example(f"n = {size} and width {width}", {n: size, d: width})
