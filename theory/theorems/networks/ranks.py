"""The effective and energy ranks of a matrix whose singular values take two values and 0."""

from functools import cache

from ...checker.facts import (
    ENERGY_RANK,
    EXP_OF_LOG,
    EXP_OF_SUM,
    LEADING_VALUES,
    LOG_OF_PRODUCT,
    LOG_OF_QUOTIENT,
    PROJECTIONS,
    SPECTRUM,
    M,
    P,
    Q,
    a,
    b,
    energy,
    of_value,
    r,
)
from ...checker.notation import (
    ceiling,
    d,
    energy_rank,
    equal,
    exp,
    i,
    i2,
    leading,
    log,
    n,
    number,
    rank,
    scalars,
    singular,
    total,
    trace,
    x,
    z,
)
from ...checker.proofs import Statement, Theorem
from ...checker.terms import Definition, Operand, Term
from ...proving import Proof

s, mu, high, low, t = scalars("s μ n₁ n₂ t")
SHARE = number(99, 100)

nuclear = Definition("nuclear", (M,), total(singular(M, i2), i2), "the sum of the singular values", any_size=True)
_share = singular(M, i) / nuclear(M)
entropy = Definition(
    "entropy", (M,), -total(_share * log(_share), i), "the entropy of the singular values' shares", any_size=True
)
effective_rank = Definition("effective_rank", (M,), exp(entropy(M)), "the effective rank", any_size=True)

TWO_LEVELS = (*PROJECTIONS, equal(trace(P), high), equal(trace(Q), low), equal(M @ M.T, s**2 * (mu**2 * P + Q)), s > 0)
"""M has the singular values sμ (n₁ times), s (n₂ times) and 0."""
_TRACES = TWO_LEVELS[3:5]


def gram(level: Operand, projections: tuple[Term, ...]) -> Term:
    """The certificate that CCᵀ = level²·P + Q for C = level·P + Q, from the lines that P and Q are projections."""
    first, second, orthogonal = projections
    return level * level * first + second + level * (orthogonal + orthogonal.T)


def _spectral_sum(proof: Proof, summand: Term, positive_level: Term) -> Term:
    """The sum of `summand`, a function of x, over the singular values."""
    values = {a: s * mu, b: s, of_value(x): summand}
    given = [*PROJECTIONS, TWO_LEVELS[5], (s > 0) * positive_level, s > 0]
    return proof.use(SPECTRUM, values, given=given, giving=1)


EFFECTIVE = Statement(
    "The effective rank of a spectrum with two levels",
    (*TWO_LEVELS, mu > 0, equal(t, high * mu + low), t > 0),
    (equal(effective_rank(M), t * exp(-(high * mu * log(mu) / t))),),
)


@cache
def effective_rank_of_two_levels() -> Theorem:
    proof, summed = Proof(), EFFECTIVE.assumptions[-2]
    size = _spectral_sum(proof, x, mu > 0)
    size = proof.have(equal(nuclear(M), s * t), size - s * summed, substituting=_TRACES)
    terms = _spectral_sum(proof, x / (s * t) * log(x / (s * t)), mu > 0)
    whole = (s > 0) * (t > 0)
    logs = [
        proof.use(LOG_OF_QUOTIENT, {x: s * mu, z: s * t}, given=[(s > 0) * (mu > 0), whole]),
        proof.use(LOG_OF_QUOTIENT, {x: s, z: s * t}, given=[s > 0, whole]),
        proof.use(LOG_OF_PRODUCT, {x: s, z: mu}),
        proof.use(LOG_OF_PRODUCT, {x: s, z: t}),
    ]
    deficit = -(high * mu * log(mu) / t)
    value = proof.have(
        equal(entropy(M), log(t) + deficit), -terms - summed * log(t) / t, substituting=[size, *_TRACES, *logs]
    )
    split, undone = proof.use(EXP_OF_SUM, {x: log(t), z: deficit}), proof.use(EXP_OF_LOG, {x: t})
    proof.have(EFFECTIVE.conclusions[0], substituting=[value, split, undone])
    return proof.of(EFFECTIVE)


def _needed(level: Term) -> Term:
    """How many of the largest singular values hold 99% of the energy, the last counted in part."""
    return SHARE * (high * level**2 + low) - high * level**2 + high


ENERGY = Statement(
    "The rank and the energy rank of a spectrum with two levels",
    (*TWO_LEVELS, mu >= 1, high >= 0, low > 0, low >= high * mu**2 / 99),
    (equal(rank(M), high + low), equal(energy_rank(M), ceiling(_needed(mu)))),
)


@cache
def energy_rank_of_two_levels() -> Theorem:
    proof, (ordered, some, more, spread) = Proof(), ENERGY.assumptions[-4:]
    level = proof.have(mu > 0, ordered + 1)
    spectrum = [*PROJECTIONS, TWO_LEVELS[5], (s > 0) * level, s > 0]
    counted = proof.use(SPECTRUM, {a: s * mu, b: s}, given=spectrum)
    proof.have(ENERGY.conclusions[0], counted, substituting=_TRACES)
    squares = _spectral_sum(proof, x**2, level)
    squares = proof.have(equal(energy, s**2 * (high * mu**2 + low)), squares, substituting=_TRACES)
    proof.have(energy > 0, squares + (s > 0) ** 2 * (some * mu**2 + more))
    past_high = SHARE * spread - _TRACES[0]
    within_rank = (some * mu**2 + more) / 100 + _TRACES[0] + _TRACES[1]
    values = {a: s * mu, b: s, r: _needed(mu)}
    held = proof.use(LEADING_VALUES, values, given=[*spectrum, (s > 0) * ordered, past_high, within_rank])
    proof.have(equal(leading(M, _needed(mu)), SHARE * energy), held - SHARE * squares, substituting=_TRACES)
    proof.use(ENERGY_RANK, {r: _needed(mu)})
    return proof.of(ENERGY)


GRAM = Statement(
    "The ranks of a spectrum with two levels, and of its Gram matrix",
    (*TWO_LEVELS, mu >= 1, high >= 0, low > 0, low >= high * mu**4 / 99),
    (*ENERGY.conclusions, equal(rank(M @ M.T), high + low), equal(energy_rank(M @ M.T), ceiling(_needed(mu**2)))),
)


@cache
def ranks_with_gram() -> Theorem:
    proof, (ordered, some, more, spread) = Proof(), GRAM.assumptions[-4:]
    squared = proof.have(mu**2 >= 1, ordered * (ordered + 2))
    proof.apply(
        energy_rank_of_two_levels(), given=[*TWO_LEVELS, ordered, some, more, spread + some * mu**2 * squared / 99]
    )
    twice = proof.have(
        equal(M @ M.T @ (M @ M.T).T, s**4 * (mu**4 * P + Q)),
        s**4 * gram(mu**2, PROJECTIONS),
        substituting=[TWO_LEVELS[5]],
    )
    proof.apply(
        energy_rank_of_two_levels(),
        {M: M @ M.T, d: n, s: s**2, mu: mu**2},
        given=[*TWO_LEVELS[:5], twice, (s > 0) ** 2, squared, some, more, spread],
    )
    return proof.of(GRAM)
