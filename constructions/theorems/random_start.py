"""On the task where `balanced` is stuck, a random start makes progress in one step."""

from functools import cache

from trainability.theory.checker.facts import (
    ABOVE_KINK,
    BELOW_KINK,
    LOG_ABOVE_ONE,
    MARKOV,
    SIGN_MOMENTS,
    a,
    signs,
    variable,
)
from trainability.theory.checker.notation import (
    d,
    equal,
    eta,
    expectation,
    i,
    i2,
    i3,
    i4,
    j,
    j2,
    j3,
    j4,
    log,
    n,
    named,
    number,
    omega,
    ones,
    relu,
    scalars,
    squared_norm,
    step,
    table,
    total,
    x,
    z,
)
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Definition, Term
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import F, W, features, y
from trainability.theory.theorems.networks.first_step import (
    UNIT_LABELS,
    first_step,
    logistic_gain,
    logistic_step,
    mse_gain,
)
from trainability.theory.theorems.networks.scalars import log_at_most, step_increases

from ..matrices.hypotheses import BALANCED_LABELS

(t,) = scalars("t")
_spread = 2 * n + d - 1
step_size = named("η₁", 2 * n / _spread, "the step size")
_gain, _logistic_gain = mse_gain(signs, step_size, y), logistic_gain(signs, 8 * step_size, y)
chance, logistic_chance = (
    Definition(
        f"P_{loss}", (t,), expectation(1 - step(t - gain), omega), f"the probability that the {loss} gain is at least t"
    )
    for loss, gain in [("mse", _gain), ("logistic", _logistic_gain)]
)
RANDOM_START = (*BALANCED_LABELS, n >= 2, *SIGN_MOMENTS.assumptions)

RELU_OF_SIGN = Statement("relu of a sign", (equal(x**2, 1),), (equal(relu(x), (1 + x) / 2),))
MEAN_GAIN = Statement(
    "The mean gain of a random start",
    RANDOM_START,
    (equal(expectation(_gain, omega), d / _spread), _gain <= 1),
)
_likely = (chance(number(1, 2)), logistic_chance(number(1, 3)))
ANY_WIDTH = Statement(
    "A random start at any width",
    RANDOM_START,
    (
        MEAN_GAIN.conclusions[0],
        _logistic_gain >= _gain / (2 * log(2)),
        *(each > (d - 2 * n) / (d + 2 * n) for each in _likely),
    ),
)
WIDE = Statement(
    "From width 18n on, over four starts in five halve the mse and remove a third of the logistic loss",
    (*RANDOM_START, d >= 18 * n),
    tuple(each > number(4, 5) for each in _likely),
)


@cache
def _relu_of_sign() -> Theorem:
    (unit,), (line,) = RELU_OF_SIGN.assumptions, RELU_OF_SIGN.conclusions
    proof, plus, minus = Proof(), Proof(), Proof()
    plus.have(1 + x > 0, 1 + (x > 0))
    plus.have(line, plus.use(ABOVE_KINK) + unit / (1 + x) / 2)
    minus.have(1 - x > 0, 1 + (x <= 0))
    minus.have(line, minus.use(BELOW_KINK) + unit / (1 - x) / 2)
    proof.cases(x, [line], plus, minus)
    return proof.of(RELU_OF_SIGN)


def _positive_spread(proof: Proof) -> Term:
    return proof.have(_spread > 0, 2 * (n >= 2) + d + 3)


@cache
def mean_gain() -> Theorem:
    proof, balance = Proof(), BALANCED_LABELS[1]
    _positive_spread(proof)
    _, second, third, fourth = proof.apply(SIGN_MOMENTS)
    halved = Definition("F", (omega,), (ones(n) @ ones(d).T + signs.T) / 2)(omega)
    entrywise = proof.use(_relu_of_sign(), {x: signs[j, i]})
    proof.have(equal(features(signs), halved), table(entrywise, i, j))
    formula, _ = proof.apply(first_step(), {W: signs, F: halved, eta: step_size})
    pull = proof.have(equal(halved.T @ y, signs @ y / 2), ones(d) * balance / 2)

    length, u, labels = proof.have(equal(y.T @ y, n), total(UNIT_LABELS, i)), signs @ y, y[i] * y[i2]
    summed, returned = ones(d).T @ u, signs.T @ u
    one_unit = proof.at(second, {j2: j})
    two_units = proof.at(fourth, {j2: j3, j3: j, j4: j3, i4: i3})
    pulled, flat, crossed, spread = (
        proof.have(equal(expectation(moment, omega), value), by)
        for moment, value, by in [
            (squared_norm(u), d * n, total(labels * one_unit, j, i, i2) + d * length),
            (summed**2, d * n, total(labels * second, j, j2, i, i2) + d * length),
            (summed * (ones(n).T @ returned), number(0), total(labels * proof.at(third, {j3: j2}), j, j2, i, i2, i3)),
            (
                squared_norm(returned),
                d * n * (n + d - 1),
                total(labels * two_units, j, j3, i, i2, i3) + d * (n + d - 1) * length,
            ),
        ]
    )
    fitted = proof.have(
        equal(expectation(squared_norm(halved @ (u / 2)), omega), d * n * _spread / 16),
        (n * flat + 2 * crossed + spread) / 16,
    )
    rate = 4 / _spread
    by = expectation(formula, omega) + (rate * pulled / 2 - rate**2 * fitted) / n
    proof.have(MEAN_GAIN.conclusions[0], by, substituting=[pull])
    return proof.of(MEAN_GAIN)


@cache
def any_width() -> Theorem:
    proof, (_, _, halved, thirded) = Proof(), ANY_WIDTH.conclusions
    spread, wider = _positive_spread(proof), proof.have(d + 2 * n > 0, d + 2 * n)
    mean, at_most_one = proof.apply(mean_gain())
    tail = proof.use(MARKOV, {variable: 1 - _gain, a: number(1, 2)}, given=[at_most_one, number(1, 2)])
    proof.have(halved, tail + 2 * mean + 2 * d / spread / wider)

    each = proof.use(logistic_step(), {W: signs, eta: step_size})
    log_positive = proof.use(LOG_ABOVE_ONE, {x: 2}, given=[1])
    log_small = log_at_most(proof, number(2), proof.have(number(2) <= 2), number(3, 4))
    falls_short = proof.use(
        step_increases(),
        {a: 2 * log(2), x: number(1, 3) - _logistic_gain, z: number(1, 2) - _gain},
        given=[2 * log_positive, 2 * log_positive * each + 2 * log_small / 3],
    )
    proof.have(thirded, halved + expectation(falls_short, omega))
    return proof.of(ANY_WIDTH)


@cache
def wide() -> Theorem:
    proof = Proof()
    wider = proof.have(d + 2 * n > 0, d + 2 * n)
    for line, bound in zip(WIDE.conclusions, proof.apply(any_width(), giving=[2, 3]), strict=True):
        proof.have(line, bound + WIDE.assumptions[-1] / wider / 5)
    return proof.of(WIDE)
