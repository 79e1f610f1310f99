"""Proofs that each family's features are not negative, are orthogonal to its labels, and have its closed-form ranks."""

from functools import cache

from trainability.theory.checker.facts import CEILING_SHIFT, EXP_AT_ZERO, POWER_AS_EXP, M, P, Q, h, r, upper
from trainability.theory.checker.notation import (
    ceiling,
    equal,
    i,
    i2,
    identity,
    m,
    n,
    number,
    ones,
    table,
    total,
    trace,
    x,
    zero_like,
)
from trainability.theory.checker.proofs import Theorem
from trainability.theory.checker.terms import Operand, Term
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import y
from trainability.theory.theorems.networks.first_step import UNIT_LABELS
from trainability.theory.theorems.networks.ranks import (
    SHARE,
    effective_rank_of_two_levels,
    gram,
    high,
    low,
    mu,
    ranks_with_gram,
    s,
    t,
)

from .hypotheses import (
    BALANCED,
    BALANCED_FEATURES,
    BALANCED_LABELS,
    PROJECTIONS,
    REST,
    SILENT,
    TWINS,
    A,
    B,
    FamilyFormula,
    firsts,
    seconds,
)


@cache
def projections() -> Theorem:
    proof, balance = Proof(), BALANCED_LABELS[1]
    first, second, orthogonal, one, others, kills, also_kills, not_negative = PROJECTIONS.conclusions
    length = proof.have(equal(y.T @ y, n), total(UNIT_LABELS, i))
    proof.have(kills, ones(n) * balance / n)
    apart = proof.have(equal(A @ B, 0), kills @ y.T / n)
    proof.have(first)
    proof.have(second, length * B / n + apart + apart.T)
    proof.have(orthogonal, -apart)
    proof.have(one)
    proof.have(others, -length / n)
    proof.have(also_kills, -kills - length * y / n)
    agree = proof.have(y[i] * y[i2] <= 1, ((y[i] - y[i2]) ** 2 - UNIT_LABELS - proof.at(UNIT_LABELS, {i: i2})) / 2)
    proof.have(not_negative, identity(n) + table(agree, i, i2) / n)
    return proof.of(PROJECTIONS)


@cache
def balanced_features() -> Theorem:
    statement, features, proof = BALANCED.statement, BALANCED.features, Proof()
    not_negative, orthogonal, labelled, counted, energy, kernel_counted, kernel_energy, effective = (
        statement.conclusions
    )
    _, _, large, widen_sign, widen_gram, _ = statement.assumptions
    *split, kills, also_kills, own_sign = proof.apply(projections())
    proof.have(not_negative, own_sign @ widen_sign)
    proof.have(orthogonal, BALANCED.widen.T @ (2 * kills + also_kills))
    proof.have(labelled, total(UNIT_LABELS, i) + n)
    levels = proof.have(
        equal(features @ features.T, s**2 * (4 * A + REST)),
        BALANCED_FEATURES @ widen_gram @ BALANCED_FEATURES.T + s**2 * gram(2, tuple(split[:3])),
    )
    values: dict[Term, Operand] = {M: features, P: A, Q: REST, mu: 2, high: 1, low: n - 2}
    spectrum = [*split, levels, s > 0]
    unshifted = [
        equal(line.args[0], ceiling(SHARE * (n + c) - (c + 1))) for line, c in [(energy, 2), (kernel_energy, 14)]
    ]
    proof.apply(
        ranks_with_gram(),
        values,
        given=[*spectrum, 1, 1, large + 2, large + number(182, 99)],
        giving=[counted, unshifted[0], kernel_counted, unshifted[1]],
    )
    for line, rounded, c in (energy, unshifted[0], 2), (kernel_energy, unshifted[1], 14):
        proof.have(line, rounded + proof.use(CEILING_SHIFT, {x: SHARE * (n + c), m: c + 1}))
    through_exp = proof.use(effective_rank_of_two_levels(), values | {t: n}, given=[*spectrum, 2, 0, n])
    proof.have(effective, through_exp - n * proof.use(POWER_AS_EXP, {x: 2, r: -2 / n}, given=[2]))
    return proof.of(statement)


def _flat_ranks(proof: Proof, family: FamilyFormula, own: Term, own_gram: Term, share: Term) -> Theorem:
    """Finish a family whose own features satisfy ownᵀ·own = I/share, by the line `own_gram`."""
    statement, projection = family.statement, share * own @ own.T
    widen_gram = statement.assumptions[-2]
    spectrum: list[Operand] = [
        0,
        proof.have(equal(projection @ projection.T, projection), share**2 * own @ own_gram @ own.T),
        0,
        0,
        proof.have(equal(trace(projection), h), share * trace(own_gram)),
        proof.have(equal(family.features @ family.features.T, s**2 * projection), own @ widen_gram @ own.T),
        s > 0,
    ]
    values: dict[Term, Operand] = {M: family.features, P: zero_like(projection), Q: projection, mu: 1, high: 0, low: h}
    proof.apply(ranks_with_gram(), values, given=[*spectrum, 0, 0, h, h], giving=statement.conclusions[3:7])
    through_exp = proof.use(effective_rank_of_two_levels(), values | {t: h}, given=[*spectrum, 1, 0, h])
    proof.have(statement.conclusions[7], through_exp + h * proof.use(EXP_AT_ZERO))
    return proof.of(statement)


@cache
def twins_features() -> Theorem:
    proof, own = Proof(), firsts + seconds
    _, sign, picks, other_sign, other_picks, disjoint, _, opposite, widen_sign, *_ = TWINS.assumptions
    not_negative, orthogonal, labelled, *_ = TWINS.statement.conclusions
    proof.have(not_negative, (sign + other_sign) @ widen_sign)
    proof.have(orthogonal, TWINS.widen.T @ opposite)
    proof.have(labelled, total(UNIT_LABELS, i) + n)
    own_gram = proof.have(equal(own.T @ own, 2 * identity(h)), picks + other_picks + disjoint + disjoint.T)
    return _flat_ranks(proof, TWINS, own, own_gram, number(1, 2))


@cache
def silent_features() -> Theorem:
    proof, (_, sign, picks, unseen, length, widen_sign, *_) = Proof(), SILENT.assumptions
    not_negative, orthogonal, labelled, *_ = SILENT.statement.conclusions
    proof.have(not_negative, sign @ widen_sign)
    proof.have(orthogonal, SILENT.widen.T @ table(total(unseen, i), upper))
    proof.have(labelled, length + 1)
    return _flat_ranks(proof, SILENT, firsts, picks, number(1))


FEATURE_LEMMAS = {BALANCED: balanced_features, TWINS: twins_features, SILENT: silent_features}
