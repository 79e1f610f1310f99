"""What the forecast's control variate does, when each of its q rollouts is judged on all the examples."""

from dataclasses import dataclass
from functools import cache

from trainability.theory.checker.facts.elementary import a, b, r
from trainability.theory.checker.facts.probability import batch
from trainability.theory.checker.facts.smoothness import DESCENT, beta, loss, moved, smooth, theta
from trainability.theory.checker.language.calculus import gradient
from trainability.theory.checker.language.notation import (
    equal,
    eta,
    expectation,
    indices,
    matrix,
    omega,
    p,
    scalars,
    size,
    squared_norm,
    total,
)
from trainability.theory.checker.language.substitution import Definition, Symbol
from trainability.theory.checker.language.terms import NO_AXIS, Operand, Term
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.proving import Proof
from trainability.theory.theorems.bounds.forecast_weight import c, corrected, near_full_weight, weight
from trainability.theory.theorems.bounds.readiness import (
    ASSUMED,
    SMOOTH,
    Quantities,
    estimate,
    offset,
    positive_readiness,
    quantities,
    second_moment,
    sharp_bound,
    tilt,
    upper_bound,
)

rollouts, horizon = size("q"), size("k")
(t,) = indices("t", rollouts)


def _mean(of_rollout: Term) -> Term:
    return total(of_rollout, t) / rollouts


@dataclass(frozen=True, eq=False)
class Estimates:
    """The forecast and its parts."""

    plain: Term
    linear: Term
    expected: Term
    forecast: Term

    @property
    def variate(self) -> Term:
        return self.expected - self.linear


def _estimates(at: Quantities, reach: Operand, gain: Term, drawn: Term, *parameters: Term) -> Estimates:
    """From one rollout's gain and drawn gradient. `reach` is kη."""

    def defined(name: str, body: Term, meaning: str) -> Term:
        return Definition(name, parameters, body, meaning)(*parameters)

    plain = defined("plain", _mean(gain), "the rollouts' mean gain")
    linear = defined("linear", reach * (at.gradient.T @ _mean(drawn)) / at.loss, "its first-order term")
    expected = reach * at.strength
    return Estimates(plain, linear, expected, defined("F", corrected(plain, linear, expected), "the forecast"))


run_gain = Symbol("X", 2, meaning="X(t, ω) is the gain of rollout t after k steps, when the draws are ω")
run_gradient = Symbol("ḡ", 2, (p, NO_AXIS), meaning="ḡ(t, ω) is the mean gradient at θ of the examples that it drew")
true_gain, fixed_weight = scalars("G_k w")
MANY_STEPS = _estimates(SMOOTH, horizon * eta, run_gain(t, omega), run_gradient(t, omega), omega)
UNBIASED = Statement(
    "The control variate has mean zero, so any fixed weight in place of the forecast's own leaves no bias",
    (
        equal(expectation(run_gain(t, omega), omega), true_gain),
        equal(expectation(run_gradient(t, omega), omega), SMOOTH.gradient),
    ),
    (
        equal(
            MANY_STEPS.forecast,
            MANY_STEPS.plain + weight(MANY_STEPS.plain, MANY_STEPS.linear, MANY_STEPS.expected) * MANY_STEPS.variate,
        ),
        equal(expectation(MANY_STEPS.variate, omega), 0),
        equal(expectation(MANY_STEPS.plain + fixed_weight * MANY_STEPS.variate, omega), true_gain),
    ),
)

step_gradient = Symbol("ḡ", 1, (p, NO_AXIS), meaning="ḡ(t) is the gradient that rollout t steps along")
_drawn = step_gradient(t)
_landed = theta - eta * _drawn


def _one_step(function: Symbol | Definition, at: Quantities) -> Estimates:
    return _estimates(at, eta, (at.loss - function(_landed)) / at.loss, _drawn)


curvature = matrix("H", p, p)
_quadratic = Definition("L", (theta,), offset + tilt.T @ theta + theta.T @ curvature @ theta / 2, "any quadratic")
QUADRATIC = quantities(_quadratic, gradient(_quadratic, theta))
ON_QUADRATIC = _one_step(_quadratic, QUADRATIC)
_true_bend = expectation(estimate(theta, batch).T @ curvature @ estimate(theta, batch), batch)
FULL_WEIGHT = Statement(
    "On a quadratic, one step at full weight errs by exactly the error of its sampled second-order term",
    QUADRATIC.standing[:1],
    (
        equal(
            ON_QUADRATIC.plain + ON_QUADRATIC.variate - QUADRATIC.gain,
            eta**2 / 2 * (_true_bend - _mean(_drawn.T @ curvature @ _drawn)) / QUADRATIC.loss,
        ),
    ),
)

ONE_STEP = _one_step(loss, SMOOTH)
_drawn_moment = _mean(squared_norm(_drawn))
_allowed = beta * eta**2 * (3 * _drawn_moment + second_moment) / (2 * SMOOTH.loss)
SECOND_ORDER = Statement(
    "Whatever is drawn, the one-step forecast's error is of second order in η",
    (*ASSUMED, smooth(theta, _landed, beta) > 0),
    (ONE_STEP.forecast - SMOOTH.gain <= _allowed, ONE_STEP.forecast - SMOOTH.gain >= -_allowed),
)
NOISELESS = Statement(
    "With no gradient noise, the one-step forecast is exact",
    (equal(_drawn, SMOOTH.gradient), equal(estimate(theta, batch), SMOOTH.gradient)),
    (equal(ONE_STEP.forecast, SMOOTH.gain),),
)


@cache
def unbiased() -> Theorem:
    proof, (fair_gain, fair_gradient) = Proof(), UNBIASED.assumptions
    own_weight, mean_zero, no_bias = UNBIASED.conclusions
    proof.have(own_weight)
    proof.have(mean_zero, -(horizon * eta * (SMOOTH.gradient.T @ _mean(fair_gradient)) / SMOOTH.loss))
    proof.have(no_bias, _mean(fair_gain) + fixed_weight * mean_zero)
    return proof.of(UNBIASED)


@cache
def full_weight() -> Theorem:
    proof, (fair_gradient,) = Proof(), FULL_WEIGHT.assumptions
    proof.have(FULL_WEIGHT.conclusions[0], -(eta * (QUADRATIC.gradient.T @ fair_gradient) / QUADRATIC.loss))
    return proof.of(FULL_WEIGHT)


@cache
def second_order_error() -> Theorem:
    proof, (_, signal, has_loss, _) = Proof(), SMOOTH.standing
    positive_readiness(proof, SMOOTH)
    at_least, at_most = proof.use(sharp_bound()), proof.use(upper_bound())
    not_above, not_below = proof.apply(DESCENT, {moved: _landed})
    gap, allowance = ONE_STEP.linear - ONE_STEP.plain, beta * eta**2 * _drawn_moment / (2 * SMOOTH.loss)
    short = proof.have(gap <= allowance, _mean(not_above) / has_loss)
    beyond = proof.have(gap >= -allowance, _mean(not_below) / has_loss)
    proof.have(ONE_STEP.expected > 0, (eta > 0) * signal / has_loss)
    parts = {a: ONE_STEP.plain, b: ONE_STEP.linear, c: ONE_STEP.expected, r: allowance}
    high, low = proof.apply(near_full_weight(), parts)
    proof.have(SECOND_ORDER.conclusions[0], high + beyond + at_least)
    proof.have(SECOND_ORDER.conclusions[1], low + short + at_most)
    return proof.of(SECOND_ORDER)


@cache
def noiseless() -> Theorem:
    proof = Proof()
    proof.have(NOISELESS.conclusions[0], substituting=NOISELESS.assumptions)
    return proof.of(NOISELESS)
