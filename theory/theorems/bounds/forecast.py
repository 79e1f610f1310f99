"""The forecast from q rollouts that are each judged on all the examples, and its error at one step."""

from dataclasses import dataclass
from functools import cache

from ...checker.facts import DESCENT, a, b, beta, loss, moved, r, rollout, rollouts, smooth, theta
from ...checker.notation import equal, eta, p, squared_norm, total
from ...checker.proofs import Statement, Theorem
from ...checker.terms import NO_AXIS, Definition, Symbol, Term
from ...proving import Proof
from ...sgd import g, gain, strength, unbiased
from .definitions import ANY_DISTRIBUTION, HAS_LOSS, SMOOTH_STEP, second_moment, signal
from .forecast_weight import c, corrected, near_full_weight
from .one_step import averaged_descent


def mean(of_rollout: Term) -> Term:
    return total(of_rollout, rollout) / rollouts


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


def estimates(
    later_loss: Term, drawn: Term, distance: Term, *parameters: Term, suffix: str = "", where: str = ""
) -> Estimates:
    """From one rollout's last loss, and the sum of its batches' gradients at θ. `distance` is η times its steps."""

    def defined(name: str, body: Term, meaning: str) -> Term:
        return Definition(name + suffix, parameters, body, meaning + where)(*parameters)

    plain = defined("plain", mean((loss(theta) - later_loss) / loss(theta)), "the rollouts' mean gain")
    linear = defined("linear", eta * (g.T @ mean(drawn)) / loss(theta), "the first-order term of that gain")
    expected = distance * strength
    return Estimates(plain, linear, expected, defined("F", corrected(plain, linear, expected), "the forecast"))


step_gradient = Symbol("ḡ", 1, (p, NO_AXIS), meaning="ḡ(t) is the gradient that rollout t steps along")
_drawn = step_gradient(rollout)
_landed, _noiseless_loss = theta - eta * _drawn, loss(theta - eta * g)
ONE_STEP = estimates(loss(_landed), _drawn, eta)
NOISELESS = estimates(_noiseless_loss, g, eta, suffix="_noiseless", where=", were every batch's gradient ∇L(θ)")
_drawn_moment = mean(squared_norm(_drawn))
_allowed = beta * eta**2 * (3 * _drawn_moment + second_moment) / (2 * loss(theta))
SECOND_ORDER = Statement(
    "Whatever is drawn, the one-step forecast's error is of second order in η; with no gradient noise it is exact",
    (unbiased, HAS_LOSS, eta > 0, SMOOTH_STEP, smooth(theta, _landed, beta) > 0),
    (
        ONE_STEP.forecast - gain <= _allowed,
        ONE_STEP.forecast - gain >= -_allowed,
        equal(NOISELESS.forecast, (loss(theta) - _noiseless_loss) / loss(theta)),
    ),
    ANY_DISTRIBUTION,
)


@cache
def second_order_error() -> Theorem:
    proof, (not_too_high, not_too_low, exact) = Proof(), SECOND_ORDER.conclusions
    at_least, at_most = averaged_descent(proof)
    not_above, not_below = proof.apply(DESCENT, {moved: _landed})
    gap, allowance = ONE_STEP.linear - ONE_STEP.plain, beta * eta**2 * _drawn_moment / (2 * loss(theta))
    short = proof.have(gap <= allowance, mean(not_above) / HAS_LOSS)
    beyond = proof.have(gap >= -allowance, mean(not_below) / HAS_LOSS)
    proof.have(ONE_STEP.expected >= 0, (eta > 0) * signal / HAS_LOSS)
    parts = {a: ONE_STEP.plain, b: ONE_STEP.linear, c: ONE_STEP.expected, r: allowance}
    high, low = proof.apply(near_full_weight(), parts)
    proof.have(not_too_high, high + beyond + at_least)
    proof.have(not_too_low, low + short + at_most)
    proof.have(exact)
    return proof.of(SECOND_ORDER)
