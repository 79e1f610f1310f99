"""Pairs of cases that a diagnostic cannot tell apart, or orders wrongly."""

from functools import cache

from trainability.theory.checker.facts import BOTTOM, SPECTRUM, TOP, M, P, Q, a, b, block, h, rest
from trainability.theory.checker.notation import (
    d,
    equal,
    eta,
    i,
    n,
    named,
    number,
    ones,
    rank,
    squared_norm,
    table,
    total,
    x,
)
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Definition, Operand, Term
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import F, W, features, realising, y
from trainability.theory.theorems.networks.first_step import UNIT_LABELS, first_step, mse_gain
from trainability.theory.theorems.networks.ranks import gram
from trainability.theory.theorems.networks.scalars import sqrt, square_root
from trainability.theory.theorems.networks.zero_head import realisable_features

from ..matrices.existence import two_blocks
from ..matrices.features import projections
from ..matrices.hypotheses import BALANCED_FEATURES, BALANCED_LABELS, ORTHOGONAL_LABELS, REST, A, B, other_labels

balanced = Definition("F", (y,), BALANCED_FEATURES, "the balanced features for the labels y, at width n")(y)
_unit_others = ORTHOGONAL_LABELS[2]

LABEL_BLINDNESS = Statement(
    "One checkpoint and one set of inputs, two tasks",
    ORTHOGONAL_LABELS,
    (equal(mse_gain(realising(balanced), n / 2, y), 0), equal(mse_gain(realising(balanced), n / 2, other_labels), 1)),
)


def _step_on(proof: Proof, chosen: Term, size: Operand, labels: Term) -> Term:
    """The first step's gain, once the features `chosen` are known to be realised."""
    return proof.use(first_step(), {d: chosen.shape[1], F: chosen, W: realising(chosen), eta: size, y: labels})


def _no_gain_on_own_labels(proof: Proof, line: Term, size: Operand) -> tuple[Term, ...]:
    """Show that balanced gains nothing on y, and return what `projections` says."""
    split = proof.apply(projections())
    proof.use(realisable_features(), {d: n, F: balanced}, given=[split[7]])
    no_pull = proof.have(equal(balanced.T @ y, 0), 2 * split[5] + split[6])
    proof.have(line, _step_on(proof, balanced, size, y), substituting=[no_pull])
    return split


@cache
def label_blindness() -> Theorem:
    proof, (*_, balance, orthogonal), (stuck, solved) = (
        Proof(),
        LABEL_BLINDNESS.assumptions,
        LABEL_BLINDNESS.conclusions,
    )
    _no_gain_on_own_labels(proof, stuck, n / 2)
    drift = (ones(n) * balance - y * orthogonal) / n
    kept = [proof.have(equal(side @ other_labels, other_labels), drift) for side in (balanced.T, balanced)]
    proof.have(solved, _step_on(proof, balanced, n / 2, other_labels) + total(_unit_others, i) / n, substituting=kept)
    return proof.of(LABEL_BLINDNESS)


_one, _two = number(1), number(2)
first_unit = named("e₁", block(TOP, _two, _one) @ ones(_one), "the vector (1, 0)")
second_unit = named("e₂", block(BOTTOM, _two, _one) @ ones(_one), "the vector (0, 1)")
by_class = named("F′", ((ones(n) + y) @ first_unit.T + (ones(n) - y) @ second_unit.T) / 2, "one unit for each class")
RANK_INVERSION = Statement(
    "Rank 2 learns in one step what rank n − 1 cannot",
    BALANCED_LABELS,
    (
        *(equal(rank(features(realising(balanced))), n - 1), equal(mse_gain(realising(balanced), 1, y), 0)),
        *(equal(rank(features(realising(by_class))), 2), equal(mse_gain(realising(by_class), 1, y), 1)),
    ),
)


UNIT_VECTORS = Statement(
    "The two unit vectors of the plane",
    (),
    (
        *(first_unit >= 0, second_unit >= 0, equal(first_unit.T @ second_unit, 0)),
        *(equal(squared_norm(first_unit), 1), equal(squared_norm(second_unit), 1)),
    ),
)


@cache
def _unit_vectors() -> Theorem:
    proof, column = Proof(), ones(_one)
    sign, picks, other_sign, other_picks, apart = proof.apply(
        two_blocks(), {n: _two, h: _one, rest: _one}, given=[0], giving=range(5)
    )
    inner_products = (column.T @ each @ column for each in (apart, picks, other_picks))
    for line, by in zip(UNIT_VECTORS.conclusions, (sign @ column, other_sign @ column, *inner_products), strict=True):
        proof.have(line, by)
    return proof.of(UNIT_VECTORS)


@cache
def rank_inversion() -> Theorem:
    proof, (high_rank, stuck, low_rank, solved) = Proof(), RANK_INVERSION.conclusions
    balance, s = BALANCED_LABELS[1], sqrt(n / 2)
    first_sign, second_sign, apart, first_length, second_length = proof.apply(_unit_vectors())
    root, _ = proof.apply(square_root(), {x: n / 2}, given=[n / 2])
    split = _no_gain_on_own_labels(proof, stuck, 1)
    values: dict[Term, Operand] = {d: n, M: balanced, P: A, Q: REST, a: 2, b: 1}
    counted = proof.use(SPECTRUM, values, given=[*split[:3], gram(2, split[:3]), 2, 1])
    proof.have(high_rank, counted + split[3] + split[4], substituting=[equal(features(realising(balanced)), balanced)])

    plus, minus = ones(n) + y, ones(n) - y
    up, down = (proof.have(side >= 0, table(side[i] ** 2 - UNIT_LABELS, i) / 2) for side in (plus, minus))
    proof.have(by_class >= 0, (up @ first_sign.T + down @ second_sign.T) / 2)
    represented = proof.use(realisable_features(), {d: 2, F: by_class})
    crossed = apart * (plus @ minus.T + minus @ plus.T)
    levels = proof.have(
        equal(by_class @ by_class.T, n / 2 * (A + B)),
        (first_length * plus @ plus.T + second_length * minus @ minus.T + crossed) / 4,
    )
    length = proof.have(equal(y.T @ y, n), total(UNIT_LABELS, i))
    given = [split[0], length * B / n, split[5] @ y.T / n, levels - root * (A + B), s > 0, s > 0]
    counted = proof.use(SPECTRUM, {d: 2, M: by_class, P: A, Q: B, a: s, b: s}, given=given)
    proof.have(low_rank, counted + length / n, substituting=[represented])

    pull = by_class.T @ y
    fitted = proof.have(equal(by_class @ pull, n / 2 * y), levels @ y + (ones(n) * balance + y * length) / 2)
    pulled = proof.have(equal(squared_norm(pull), n**2 / 2), y.T @ fitted + n / 2 * length)
    proof.have(solved, _step_on(proof, by_class, 1, y) - length / n, substituting=[fitted, pulled])
    return proof.of(RANK_INVERSION)
