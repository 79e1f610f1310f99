"""The real checkpoints that the theorems on networks are evaluated on: the families' own exact matrices."""

import random
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from trainability.constructions.families import DEAD, FAMILIES, width_scale
from trainability.constructions.matrices import existence, hypotheses
from trainability.constructions.matrices.explicit import filled_in
from trainability.constructions.symbolic_network import Array, flattened, symbolic_network
from trainability.constructions.theorems import comparisons, dead
from trainability.theory.checker import facts as blocks
from trainability.theory.checker import facts as probability
from trainability.theory.checker.notation import d, eta, m, n, p
from trainability.theory.evaluation import STEPS_TRIED, Example, Values
from trainability.theory.theorems.networks import null_gradient
from trainability.theory.theorems.networks.definitions import (
    BIASED,
    SHALLOW,
    F,
    NetworkFormula,
    W,
    sequence,
    theta,
    y,
)

from ..meanings import FUNCTIONS, NETWORK, gradient_part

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


def descent(
    network: NetworkFormula, loss: str, start: list[Any], labels: Array, step_size: Fraction = STEP_SIZE
) -> Values:
    """Full-batch descent from these parameters, along sympy's gradients."""
    path = [start]
    for _ in range(STEPS_TRIED):
        slopes = [gradient_part(network, loss, part, *path[-1], labels) for part in range(len(start))]
        path.append([value - step_size * slope for value, slope in zip(path[-1], slopes, strict=True)])
    by_parameter = zip(network.parameters, zip(*path, strict=True), strict=True)
    return {eta: step_size} | {sequence(each): by_step(values) for each, values in by_parameter}


def zero_head(network: NetworkFormula, weights: Array) -> list[Any]:
    return [weights, np.zeros((len(weights), 1), dtype=object), 0][: len(network.parameters)]


def by_step(values: Any) -> Any:
    return lambda steps: values[int(steps)]


def balanced_labels(size: int) -> dict[Any, Any]:
    labels = exact([1] * (size // 2) + [-1] * (size // 2))
    return {n: size, blocks.h: size // 2, y: labels, existence.labels: lambda: labels}


def _in_blocks(family: str, size: int, repeats: int) -> tuple[Array, Array]:
    """The features and labels that `counterexample` builds, in the theorems' order of examples and units."""
    built = FAMILIES[family].instance(size, FAMILIES[family].own_width(size) * repeats)
    order = np.arange(size) if family == "silent" else np.argsort(-built.labels, kind="stable")
    features = built.features.exact()[order]
    if family == "balanced":
        features = features.reshape(size, repeats, size)[:, :, order].reshape(size, -1)
    return features, exact(built.labels[order])


def member(
    family: str, size: int, repeats: int = 1, loss: str | None = None, network: NetworkFormula = SHALLOW
) -> Example:
    """A family's own matrices, which the explicit ones must equal. With a loss, also the path that descent takes."""
    (features, labels), matrices = _in_blocks(family, size, repeats), existence.MEMBERS[family]
    values = {
        n: size,
        d: features.shape[1],
        y: labels,
        F: features,
        W: weights_for(features),
        blocks.h: size - 1 if family == "silent" else size // 2,
        blocks.repeats: repeats,
        existence.scale: width_scale(repeats),
        matrices.values[y]: lambda: labels,
        filled_in(hypotheses.FORMULAS[family].features, matrices): lambda: features,
    }
    path = descent(network, loss, zero_head(network, weights_for(features)), labels) if loss else {}
    return Example(f"{family} with n = {size} and width {features.shape[1]}", {**NETWORK, **values, **path})


def every_draw(size: int, batch_size: int) -> Values:
    batches = list(product(range(size), repeat=batch_size))
    return {
        m: batch_size,
        probability.batch: len(batches),
        probability.drawn: lambda batch: np.eye(size, dtype=object)[list(batches[batch])],
        probability.with_replacement: lambda draws, examples: len(set(batches)) == examples**draws,
    }


def with_every_batch(example: Example, batch_size: int) -> Example:
    values = every_draw(example.values[n], batch_size)
    return Example(f"{example.description}, over all batches of {batch_size}", {**example.values, **values})


def dead_network(labels: list[int], start: list[Any], step_size: Fraction) -> Example:
    """`start` has the hidden weights, the head and the bias."""
    values = {
        n: len(labels),
        d: len(start[0]),
        y: exact(labels),
        **descent(BIASED, "mse", start, exact(labels), step_size),
        dead.decay: lambda steps: (1 - 2 * step_size) ** steps,
    }
    return Example(
        f"a dead network with the labels {labels}, b = {start[2]} and η = {step_size}", {**NETWORK, **values}
    )


def uneven_dead_network(step_size: Fraction) -> Example:
    """Its labels are not balanced, and its head is not zero."""
    return dead_network([3, 0, -1], [-(arbitrary(2, 3, seed=2) ** 2), arbitrary(2, 1, seed=3), -5], step_size)


def dead_family(size: int) -> Example:
    sizes = balanced_labels(size)
    built = DEAD.instance(size)
    start = [*zero_head(SHALLOW, weights_for(built.features.exact())), built.output_bias]
    example = dead_network(list(sizes[y]), start, Fraction(1, 2))
    return Example(f"dead with n = {size}", {**example.values, **sizes})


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
    """`balanced`, with a second set of labels."""
    checkpoint = member("balanced", 4)
    values = {
        comparisons.balanced: lambda labels: checkpoint.values[F],
        hypotheses.other_labels: exact([1, -1, 1, -1]),
        existence.quarter: 1,
    }
    return Example(checkpoint.description, {**checkpoint.values, **values})
