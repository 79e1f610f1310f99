"""The real checkpoints that the theorems on networks are evaluated on, in exact arithmetic.

Each loss, gradient and eNTK in a theorem is compared with that of the network itself, whose derivatives come from
moving each weight in turn. For `on_inputs` and the deep models, the gradient is the chain rule's alone. The ranks are
the product's own.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainability.constructions.any_data import coupled, mixing, undoing, unmixing
from trainability.constructions.blocks import HALVES, other_labels, quarter
from trainability.constructions.comparisons import balanced, chance, logistic_chance
from trainability.constructions.families import DEAD, FAMILIES, SILENT, width_scale
from trainability.constructions.stuck import FORMULAS
from trainability.numerics import quantities
from trainability.theory.checker import facts, symbols
from trainability.theory.checker.symbols import d, eta, m, n, omega, p
from trainability.theory.checker.terms import Definition
from trainability.theory.evaluation import Counted, Example, Values
from trainability.theory.theorems import networks
from trainability.theory.theorems.networks import (
    BIASED,
    BIASED_ON_INPUTS,
    ON_INPUTS,
    SHALLOW,
    F,
    Network,
    W,
    features,
    inputs,
    y,
)
from trainability.theory.theorems.ranks import effective_rank, mse_gradient, mu, outputs

Array = NDArray[Any]
STEP_SIZE, _NUDGE = Fraction(7, 2), Fraction(1, 1024)


def exact(values: Any) -> Array:
    """An array of Python's own numbers."""
    return np.asarray(values).astype(object)


def _spectrum(matrix: Array) -> Array:
    """The singular values, with a 0 for each row past the last."""
    values = quantities.singular_values(matrix.astype(float))
    return np.pad(values, (0, len(matrix) - len(values)))


def _leading(matrix: Array, count: Fraction) -> float:
    return _spectrum(matrix) ** 2 @ np.clip(float(count) - np.arange(len(matrix)), 0, 1)


FUNCTIONS: dict[Any, Any] = {
    symbols.exp: math.exp,
    # The entropy takes 0·log 0, which is 0 whatever log 0 is.
    symbols.log: lambda x: math.log(x) if x > 0 else 0,
    symbols.power: pow,
    symbols.ceiling: math.ceil,
    symbols.step: lambda x: int(x > 0),
    symbols.relu: lambda x: max(x, 0),
    symbols.root: lambda x: math.sqrt(max(x, 0)),
    symbols.sigmoid: lambda x: 1 / (1 + math.exp(-x)) if x else Fraction(1, 2),
    symbols.softplus: lambda x: math.log1p(math.exp(x)),
    facts.singular: lambda matrix, position: _spectrum(matrix)[position],
    facts.leading: _leading,
    facts.rank: lambda matrix: np.linalg.matrix_rank(matrix.astype(float)),
    facts.energy_rank: lambda matrix: quantities.energy_rank(matrix.astype(float)),
    effective_rank: lambda matrix: quantities.effective_rank(matrix.astype(float)),
    facts.TOP: lambda rows, columns: np.eye(int(rows), int(columns), dtype=object),
    facts.BOTTOM: lambda rows, columns: np.eye(int(rows), dtype=object)[:, -int(columns) :],
    facts.COPIES: lambda rows, columns: np.tile(np.eye(int(rows), dtype=object), columns // rows),
    networks.any_loss: lambda output, label: (output - label) ** 4 + 3 * output,
    networks.any_slope: lambda output, label: 4 * (output - label) ** 3 + 3,
}
"""What the symbols with a fixed meaning come to, and a stand-in for a loss of which nothing is assumed."""


_LOSSES = {
    "mse": lambda output, label: (output - label) ** 2,
    "logistic": lambda output, label: math.log1p(math.exp(-label * output)),
    "any": FUNCTIONS[networks.any_loss],
}


def _features(weights: Array) -> Array:
    return np.maximum(weights, 0).T


def _outputs(weights: Array, head: Array, bias: Any = 0) -> Array:
    return (_features(weights) @ head).ravel() + bias


def _loss(name: str, predicted: Callable[..., Array], *arguments: Array) -> Any:
    *parameters, labels = arguments
    return sum(map(_LOSSES[name], predicted(*parameters), labels.flat)) / Fraction(len(labels))


def slopes(function: Callable[..., Any], part: int, *arguments: Any) -> Array:
    """The function's derivative in each entry of one argument, by central differences at four points.

    Away from a kink that is exact for a polynomial of degree up to 4, which all but the logistic loss are.
    """
    at = arguments[part]

    def rise(move: Array) -> Any:
        above, below = (function(*arguments[:part], end, *arguments[part + 1 :]) for end in (at + move, at - move))
        return above - below

    moves = np.eye(np.size(at), dtype=object).reshape(-1, *np.shape(at)) * _NUDGE
    return np.array([(8 * rise(move) - rise(2 * move)) / (12 * _NUDGE) for move in moves], dtype=object)


def _kernel(predicted: Callable[..., Array], *parameters: Any) -> Array:
    jacobian = np.concatenate([slopes(predicted, part, *parameters) for part in range(len(parameters))])
    return jacobian.T @ jacobian


def _measured(
    network: Network, predicted: Callable[..., Array] = _outputs
) -> Iterator[tuple[Definition, Callable[..., Any]]]:
    """The network's eNTK, losses and gradients, each with a way to compute it without the chain rule."""
    yield networks.kernel(network), partial(_kernel, predicted)
    for name in _LOSSES:
        definition, loss = networks.mean_loss(network, name), partial(_loss, name, predicted)
        yield definition, loss
        for part, gradient in enumerate(networks.gradients(network, definition)):
            yield gradient, partial(slopes, loss, part)


MEASURED = dict([*FUNCTIONS.items(), (features, _features), *_measured(SHALLOW), *_measured(BIASED)])
"""`FUNCTIONS`, and the value that each definition on one ReLU layer must have."""


def at_rest(network: Network, *start: Any) -> dict[Any, Any]:
    """Runs of descent that never leave these parameters.

    A theorem assumes that each step goes along the gradient, so its assumptions fail unless the gradient is 0 here.
    """
    return {sequence: lambda _, at=at: at for sequence, at in zip(network.sequences, start, strict=True)}


def zero_head(features: Array) -> list[Any]:
    """Hidden weights that have these features, and a head of zeros."""
    return [np.where(features > 0, features, -1).T, np.zeros((features.shape[1], 1), dtype=object)]


def arbitrary_checkpoint(*, stuck: bool = False) -> Example:
    """Three inputs that are not independent. With `stuck`, each unit's features are orthogonal to the labels."""
    rows = exact([[1, 2], [3, -1], [5, -4]])
    weights = exact([[2, 1], [3, 1]] if stuck else [[1, 2], [1, -1]])

    def predicted(hidden: Array, *head: Any) -> Array:
        return _outputs(hidden @ rows.T, *head)

    values = {
        n: 3,
        d: 2,
        p: 2,
        inputs: rows,
        networks.weights: weights,
        y: exact([1, -2, 1]),
        eta: STEP_SIZE,
        **at_rest(BIASED_ON_INPUTS, weights, exact([0, 0]), 0),
    }
    for network in ON_INPUTS, BIASED_ON_INPUTS:
        values.update(_measured(network, predicted))
    kind = "features orthogonal to the labels" if stuck else "each unit off on one input"
    return Example(f"a network of 2 units on 3 inputs in the plane, with {kind}", FUNCTIONS | values)


def member(family: str, size: int, copies: int = 1) -> Example:
    """The matrices that `counterexample` builds, which the explicit ones must equal, at rest under descent."""
    built = FAMILIES[family].instance(size, FAMILIES[family].own_width(size) * copies)
    # The theorems put the negative examples last, and in balanced each unit goes with its example.
    order = np.argsort(built.labels < 0, kind="stable")
    outputs, labels, formula = built.features.exact()[order], exact(built.labels[order]), FORMULAS[family]
    if family == "balanced":
        outputs = outputs.reshape(size, copies, size)[:, :, order].reshape(size, -1)
    (weights, head), width = zero_head(outputs), outputs.shape[1]
    values = {
        n: size,
        d: width,
        y: labels,
        F: outputs,
        W: weights,
        eta: STEP_SIZE,
        facts.h: size - 1 if family == "silent" else size // 2,
        facts.repeats: copies,
        formula.widening.scale: width_scale(copies),
        formula.members.values[y]: lambda: labels,
        formula.members.fill(formula.features)[0]: lambda: outputs,
        **at_rest(BIASED, weights, head, 0),
    }
    return Example(f"{family} with n = {size} and width {width}", MEASURED | values)


def two_tasks() -> Example:
    """`balanced`, with a second set of labels."""
    checkpoint = member("balanced", 4)
    values = {balanced: lambda _: checkpoint.values[F], other_labels: exact([1, -1, 1, -1]), quarter: 1}
    return Example(checkpoint.description, {**checkpoint.values, **values})


def with_every_batch(example: Example, batch_size: int) -> Example:
    values = {**example.values, **every_draw(example.values[n], batch_size)}
    return Example(f"{example.description}, over all batches of {batch_size}", values)


def every_draw(size: int, batch_size: int) -> Values:
    """All the batches that can be drawn with replacement."""
    batches = np.array(list(product(range(size), repeat=batch_size)))
    return {
        m: batch_size,
        facts.batch: len(batches),
        facts.drawn: np.eye(size, dtype=object)[batches].__getitem__,
        facts.with_replacement: lambda draws, examples: len(np.unique(batches, axis=0)) == examples**draws,
    }


def balanced_labels(size: int) -> dict[Any, Any]:
    labels = exact([1, -1]).repeat(size // 2)
    return {n: size, facts.h: size // 2, y: labels, HALVES.values[y]: lambda: labels}


def _dead(labels: Array, start: Sequence[Any], lr: Fraction) -> dict[Any, Any]:
    """Only the bias moves, towards the labels' mean. The theorem's rule of descent must confirm that path."""
    mean = np.mean(labels * Fraction(1))
    bias = {BIASED.sequences[2]: lambda steps: mean + (1 - 2 * lr) ** steps * (start[2] - mean)}
    return MEASURED | {n: len(labels), d: len(start[0]), y: labels, eta: lr} | at_rest(BIASED, *start) | bias


def dead_family(size: int) -> Example:
    task, built = balanced_labels(size), DEAD.instance(size)
    start = [*zero_head(built.features.exact()), built.output_bias]
    return Example(f"dead with n = {size}", _dead(task[y], start, Fraction(1, 2)) | task)


def uneven_dead_network(lr: Fraction) -> Example:
    """Its labels are not balanced, and its head is not zero."""
    values = _dead(exact([3, 0, -1]), [-exact([[1, 2, 3], [4, 5, 6]]), exact([[2], [7]]), 5], lr)
    return Example(f"a dead network with the labels 3, 0 and −1, b = 5 and η = {lr}", values)


def whole_model(*, stuck: bool) -> Example:
    """A network as one function of all its weights: `silent`, or that with each weight moved by a third."""
    built = SILENT.instance(3)
    labels = exact(built.labels)

    def predicted(at: Array) -> Array:
        return _outputs(at[:6].reshape(2, 3), at[6:])

    values = {
        n: 3,
        p: 8,
        y: labels,
        networks.theta: np.concatenate(zero_head(built.features.exact()), axis=None) + Fraction(not stuck, 3),
        outputs: predicted,
        outputs.derivative: lambda at, weight: slopes(predicted, 0, at)[weight],
        mse_gradient: partial(slopes, lambda at: np.mean((predicted(at) - labels) ** 2), 0),
    }
    return Example("silent with n = 3" + ("" if stuck else ", moved off its rest"), FUNCTIONS | values)


def on_inputs() -> Example:
    """A stuck network on inputs that are not the unit vectors. D is that same matrix, which is not square."""
    from trainability.numerics.instances.stuck_network import coupled_features

    rows, right_inverse = exact(np.tri(4, 3, dtype=int).T), np.eye(4, 3, dtype=object) - np.eye(4, 3, 1, dtype=object)
    weights, head = zero_head(exact([[10, 12, 0], [3, 10, 4], [0, 16, 10]]) @ rows * Fraction(1, 10))
    values = {
        n: 3,
        d: 4,
        p: 4,
        y: exact([3, -10, 4]),
        mu: Fraction(5, 2),
        eta: STEP_SIZE,
        inputs: rows,
        undoing: right_inverse,
        mixing: rows,
        unmixing: right_inverse,
        # F must be what `stuck_network` builds.
        coupled: lambda above, below: coupled_features((above - below).astype(float).ravel()),
        **at_rest(ON_INPUTS, weights @ right_inverse.T, head),
    }
    return Example("3 inputs of dimension 4 with the labels 3, −10 and 4, and D ≠ I", FUNCTIONS | values)


def _chance(loss: Callable[[Fraction], Any], width: int, least: Fraction) -> Fraction:
    """P(G₁ ≥ least) with two examples, from the share of its loss that each keeps at its margin after an mse step.

    All that matters of a start is how many units fire on the first example alone, and how many on the second.
    """
    lr = Fraction(4, width + 3)
    starts = sum(
        math.comb(width, first) * math.comb(width - first, second) * 2 ** (width - first - second)
        for first in range(width + 1)
        for second in range(width + 1 - first)
        if 1 - (loss(lr * first) + loss(lr * second)) / 2 >= least
    )
    return Fraction(starts, 4**width)


_SHARES_LEFT = {
    chance: lambda margin: (1 - margin) ** 2,
    # A logistic step of 8η moves the head twice as far as an mse step of η.
    logistic_chance: lambda margin: math.log2(1 + math.exp(-2 * margin)),
}


def every_start(size: int, width: int) -> Example:
    """Every start with ±1 weights on the balanced task."""
    entries = size * width
    values = balanced_labels(size) | {
        d: width,
        omega: 2**entries,
        facts.signs: lambda outcome: exact([1 - 2 * (outcome >> digit & 1) for digit in range(entries)]),
        facts.fair_signs: lambda rows, columns: rows * columns == entries,
    }
    return Example(f"all 2^{entries} starts with n = {size} and width {width}", MEASURED | values)


def counted_starts(width: int) -> Example:
    """Every start with two examples, where there are too many to list. Each probability is counted by kind."""
    starts = every_start(2, width)
    counts = {HALVES.fill(each(1))[0]: Counted(partial(_chance, loss, width)) for each, loss in _SHARES_LEFT.items()}
    return Example(f"{starts.description}, counted by kind", {**starts.values, **counts})
