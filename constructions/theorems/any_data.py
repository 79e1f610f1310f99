"""A stuck network of rank n − 1 exists on any linearly independent inputs with labels of both signs."""

from functools import cache

from trainability.theory.checker.facts import (
    ABOVE_KINK,
    BELOW_KINK,
    LOG_ABOVE_ONE,
    RANK_KEPT,
    SOFTPLUS_AT_ZERO,
    M,
    P,
    right_inverse,
)
from trainability.theory.checker.notation import (
    d,
    equal,
    i,
    identity,
    j,
    matrix,
    n,
    named,
    number,
    p,
    rank,
    relu,
    table,
    total,
    x,
)
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Definition, substitute
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import (
    F,
    NetworkFormula,
    descent_from_zero_head,
    features,
    gain,
    iterate,
    logistic_beside_mse,
    objective,
    realising,
    v,
    y,
)
from trainability.theory.theorems.networks.zero_head import realisable_features, stuck

from ..matrices.coupled import COUPLED, coupled, coupled_features, negative, positive

inputs, undoing, weights = matrix("X", n, p), matrix("X⁺", p, n), matrix("U", d, p)
mixing, unmixing = matrix("D", n, d), matrix("D⁺", d, n)
_features = Definition("Φ_X", (weights,), features(weights @ inputs.T), "the representation of the rows of X")
ON_INPUTS = NetworkFormula("one ReLU layer on the rows of X", weights, (v,), _features, _features(weights) @ v)

_above = named("y⁺", table(relu(y[i]), i), "the labels' positive part")
_below = named("y⁻", _above - y, "the labels' negative part")
_parts = {positive: _above, negative: _below}
own_features = coupled(_above, _below)
_wanted = own_features @ mixing

_mse, _logistic = objective(ON_INPUTS, "mse"), logistic_beside_mse(ON_INPUTS)
_start, _mse_descent = iterate(ON_INPUTS, 0), descent_from_zero_head(_mse)
INDEPENDENT = equal(inputs @ undoing, identity(n))
"""The inputs are linearly independent exactly when some X⁺ makes this true."""
_BOTH_SIGNS_AND_LEVEL = tuple(substitute(line, _parts) for line in COUPLED.assumptions[3:])
_MIXED = equal(mixing @ unmixing, identity(n)), _wanted >= 0
_built = equal(_start[0], realising(_wanted) @ undoing.T)

ANY_DATA = Statement(
    "Linearly independent inputs with labels of both signs have a stuck network of rank n − 1",
    (INDEPENDENT, *_BOTH_SIGNS_AND_LEVEL, *_MIXED, _built, *_mse_descent, _logistic.same_start, *_logistic.descent),
    (
        *(own_features >= 0, substitute(COUPLED.conclusions[3], _parts), equal(_features(_start[0]), _wanted)),
        *(equal(rank(_features(_start[0])), n - 1), (_start[0] @ inputs.T)[j, i] ** 2 > 0),
        *(_mse.loss(*_start, y) > 0, equal(gain(_mse), 0), _logistic.initial_loss > 0, equal(_logistic.gain, 0)),
    ),
)
_PARTS_OF_A_NUMBER = Statement(
    "A number's positive and negative parts", (), (relu(x) >= 0, relu(x) - x >= 0, equal(relu(x) * (relu(x) - x), 0))
)


@cache
def _parts_of_a_number() -> Theorem:
    proof, (above, below, apart) = Proof(), _PARTS_OF_A_NUMBER.conclusions
    cases = Proof(), Proof()
    signs = (x > 0, number(0)), (number(0), x <= 0)
    for case, fact, certificates in zip(cases, (ABOVE_KINK, BELOW_KINK), signs, strict=True):
        value = case.use(fact)
        for line, certificate in zip((above, below, apart), (*certificates, number(0)), strict=True):
            case.have(line, certificate, substituting=[value])
    proof.cases(x, _PARTS_OF_A_NUMBER.conclusions, *cases)
    return proof.of(_PARTS_OF_A_NUMBER)


@cache
def any_data() -> Theorem:
    proof, (_, _, represented, high_rank, off_kink, has_mse, _, has_logistic, unmoved) = Proof(), ANY_DATA.conclusions
    above, below, apart = proof.apply(_parts_of_a_number(), {x: y[i]})
    orthogonal = proof.have(equal(_above.T @ _below, 0), total(apart, i))
    signs = [table(above, i), table(below, i), orthogonal, *_BOTH_SIGNS_AND_LEVEL]
    _, no_pull, own_rank, _ = proof.apply(coupled_features(), _parts, given=signs)

    realised, never_zero = proof.apply(realisable_features(), {F: _wanted})
    reached = proof.have(
        equal(_start[0] @ inputs.T, realising(_wanted)), _built @ inputs.T + realising(_wanted) @ INDEPENDENT.T
    )
    proof.have(off_kink, never_zero, substituting=[reached])
    proof.have(represented, realised, substituting=[reached])
    kept = proof.use(RANK_KEPT, {P: own_features, M: mixing, right_inverse: unmixing})
    proof.have(high_rank, kept + own_rank, substituting=[represented])

    still = proof.have(equal(_features(_start[0]).T @ y, 0), represented.T @ y + mixing.T @ no_pull)
    proof.use(stuck(ON_INPUTS, "mse"), giving=2)
    proof.have(substitute(still, _logistic.primed), still, substituting=[_logistic.same_start])
    proof.use(stuck(ON_INPUTS, "logistic"), _logistic.primed, giving=unmoved)
    some_above, some_below = _BOTH_SIGNS_AND_LEVEL[:2]
    proof.have(has_mse, (some_above + some_below - 2 * orthogonal) / n, substituting=_mse_descent[:1])
    at_zero, log_two = proof.use(SOFTPLUS_AT_ZERO), proof.use(LOG_ABOVE_ONE, {x: 2}, given=[1])
    proof.have(has_logistic, at_zero + log_two, substituting=_logistic.descent[:1])
    return proof.of(ANY_DATA)
