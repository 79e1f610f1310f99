"""What optimization readiness says about one step of SGD on a smooth loss."""

from functools import cache

from ...checker.facts import DESCENT, batch, beta, loss, moved, smooth, theta
from ...checker.notation import equal, eta, expectation, squared_norm
from ...checker.proofs import Statement, Theorem
from ...checker.terms import Term, substitute
from ...proving import Proof
from ...sgd import alpha, g, g_hat, gain, readiness, reliability, strength, unbiased
from ..searched import searched
from .definitions import (
    ANY_DISTRIBUTION,
    HAS_LOSS,
    HAS_SIGNAL,
    SMOOTH_STEP,
    STANDING,
    gain_on,
    quadratic,
    reached,
    second_moment,
    signal,
)


def bound(factor: Term) -> Term:
    return alpha * factor * readiness / beta


sharp_value, peak = bound(1 - alpha / 2), readiness / (2 * beta)
round_loss = quadratic(beta * squared_norm(moved - theta) / 2, "the loss with Hessian βI that is tangent to L at θ")

ASSUMED = (*STANDING, eta > 0, SMOOTH_STEP)
SHARP = Statement("The sharp lower bound", ASSUMED, (gain >= sharp_value,), ANY_DISTRIBUTION)
UPPER = Statement("The upper bound", ASSUMED, (gain <= bound(1 + alpha / 2),), ANY_DISTRIBUTION)
REPORTED = Statement(
    "The lower bound as reported",
    (*ASSUMED, eta < reliability / beta),
    (gain >= bound(1 - alpha), bound(1 - alpha) > 0),
    ANY_DISTRIBUTION,
)
SHARP_AND_TIGHT = Statement(
    "The sharp lower bound, its peak at η = R/β, and equality when the Hessian is βI",
    ASSUMED,
    (
        *SHARP.conclusions,
        sharp_value <= peak,
        equal(substitute(sharp_value, {eta: reliability / beta}), peak),
        equal(gain_on(round_loss), sharp_value),
    ),
    ANY_DISTRIBUTION,
)
_after_best_step = theta - g / beta
CEILING = Statement(
    "The strength is at most 2β",
    (loss(theta) >= 0, loss(_after_best_step) >= 0, beta > 0, smooth(theta, _after_best_step, beta) > 0),
    (strength <= 2 * beta,),
)


def positive_readiness(proof: Proof) -> tuple[Term, Term]:
    """Show that R and OR are positive, so that both may divide."""
    noise = expectation(squared_norm(g_hat - g), batch)
    moment = proof.have(second_moment > 0, HAS_SIGNAL + noise + 2 * g.T @ unbiased)
    reliable = proof.have(reliability > 0, HAS_SIGNAL / moment)
    return reliable, proof.have(readiness > 0, HAS_SIGNAL / HAS_LOSS * reliable)


def averaged_descent(proof: Proof) -> tuple[Term, Term]:
    """Bound G₁ below and above. The descent lemma also puts the later loss between two quadratics, so it has a mean."""
    not_above, not_below = (expectation(line, batch) for line in proof.apply(DESCENT, {moved: reached}))
    first_order, allowance = eta * signal / loss(theta), beta * eta**2 * second_moment / (2 * loss(theta))
    drift = eta * g.T @ unbiased
    return (
        proof.have(gain >= first_order - allowance, (not_above + drift) / HAS_LOSS),
        proof.have(gain <= first_order + allowance, (not_below - drift) / HAS_LOSS),
    )


def _show_sharp(proof: Proof) -> tuple[Term, Term, Term]:
    """The sharp bound, then the lines of `positive_readiness`."""
    positive, (at_least, _) = positive_readiness(proof), averaged_descent(proof)
    return proof.have(SHARP.conclusions[0], at_least), *positive


@cache
def sharp_bound() -> Theorem:
    _show_sharp(proof := Proof())
    return proof.of(SHARP)


@cache
def upper_bound() -> Theorem:
    return searched(UPPER)


@cache
def reported_bound() -> Theorem:
    return searched(REPORTED)


@cache
def sharp_and_tight() -> Theorem:
    proof, (_, below_peak, at_peak, tight) = Proof(), SHARP_AND_TIGHT.conclusions
    *_, ready = _show_sharp(proof)
    proof.have(below_peak, (1 - alpha) ** 2 * ready / (2 * (beta > 0)))
    proof.have(at_peak)
    proof.have(tight, eta * g.T @ unbiased / HAS_LOSS)
    return proof.of(SHARP_AND_TIGHT)


@cache
def strength_ceiling() -> Theorem:
    return searched(CEILING)
