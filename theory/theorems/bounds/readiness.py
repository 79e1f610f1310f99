"""What optimization readiness says about the gain of SGD on a smooth loss."""

from dataclasses import dataclass
from functools import cache

from trainability.theory.checker.facts.probability import batch
from trainability.theory.checker.facts.smoothness import DESCENT, beta, loss, loss_gradient, moved, smooth, theta
from trainability.theory.checker.language.calculus import gradient
from trainability.theory.checker.language.notation import equal, eta, expectation, matrix, p, scalars, squared_norm
from trainability.theory.checker.language.substitution import Definition, Symbol
from trainability.theory.checker.language.terms import NO_AXIS, Term
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.proving import Proof

estimate = Symbol("ĝ", 2, (p, NO_AXIS))
"""ĝ(θ, B): any estimate of the gradient at θ from the batch B."""
second_moment = expectation(squared_norm(estimate(theta, batch)), batch)
reached = theta - eta * estimate(theta, batch)


@dataclass(frozen=True, eq=False)
class Quantities:
    """The paper's quantities for one loss, at θ and η."""

    loss: Term
    gradient: Term
    later_loss: Term
    strength: Term
    reliability: Term
    readiness: Term
    alpha: Term
    gain: Term

    @property
    def standing(self) -> tuple[Term, ...]:
        """ĝ is unbiased, the gradient is not zero, and the loss and β are positive."""
        unbiased = equal(expectation(estimate(theta, batch), batch), self.gradient)
        return unbiased, squared_norm(self.gradient) > 0, self.loss > 0, beta > 0

    def bound(self, factor: Term) -> Term:
        return self.alpha * factor * self.readiness / beta


def quantities(function: Symbol | Definition, slope: Symbol | Definition) -> Quantities:
    now, later, signal = function(theta), expectation(function(reached), batch), squared_norm(slope(theta))
    strength = Definition("S", (theta,), signal / now, "the strength")(theta)
    reliability = Definition("R", (theta,), signal / second_moment, "the reliability")(theta)
    readiness = Definition("OR", (theta,), strength * reliability, "the optimization readiness")(theta)
    alpha = Definition("α", (theta, eta), eta * beta / reliability)(theta, eta)
    gain = Definition("G₁", (theta, eta), (now - later) / now, "the one-step gain of SGD")(theta, eta)
    return Quantities(now, slope(theta), later, strength, reliability, readiness, alpha, gain)


SMOOTH = quantities(loss, loss_gradient)
offset, tilt = *scalars("c"), matrix("u", p)
_round = Definition("L", (theta,), offset + tilt.T @ theta + beta * squared_norm(theta) / 2, "a loss with Hessian βI")
ROUND = quantities(_round, gradient(_round, theta))

ASSUMED = (*SMOOTH.standing, eta > 0, smooth(theta, reached, beta) > 0)
SHARP = Statement("The sharp lower bound", ASSUMED, (SMOOTH.gain >= SMOOTH.bound(1 - SMOOTH.alpha / 2),))
UPPER = Statement("The upper bound", ASSUMED, (SMOOTH.gain <= SMOOTH.bound(1 + SMOOTH.alpha / 2),))
REPORTED = Statement(
    "The lower bound as reported",
    (*ASSUMED, eta < SMOOTH.reliability / beta),
    (SMOOTH.gain >= SMOOTH.bound(1 - SMOOTH.alpha), SMOOTH.bound(1 - SMOOTH.alpha) > 0),
)
PEAK = Statement(
    "The sharp bound peaks at η = R/β",
    (*SMOOTH.standing, equal(eta, SMOOTH.reliability / beta)),
    (equal(SMOOTH.bound(1 - SMOOTH.alpha / 2), SMOOTH.readiness / (2 * beta)),),
)
BELOW_PEAK = Statement(
    "No step lifts the sharp bound above its peak",
    SMOOTH.standing,
    (SMOOTH.bound(1 - SMOOTH.alpha / 2) <= SMOOTH.readiness / (2 * beta),),
)
TIGHT = Statement(
    "The sharp bound is an equality when the Hessian is βI",
    ROUND.standing,
    (equal(ROUND.gain, ROUND.bound(1 - ROUND.alpha / 2)),),
)
_best = theta - SMOOTH.gradient / beta
CEILING = Statement(
    "The strength is at most 2β",
    (SMOOTH.loss > 0, beta > 0, smooth(theta, _best, beta) > 0, loss(_best) >= 0),
    (SMOOTH.strength <= 2 * beta,),
)


def positive_readiness(proof: Proof, at: Quantities) -> tuple[Term, Term]:
    """Show that R and OR are positive, so that both may divide."""
    unbiased, signal, has_loss, _ = at.standing
    noise = expectation(squared_norm(estimate(theta, batch) - at.gradient), batch)
    moment = proof.have(second_moment > 0, signal + noise + 2 * at.gradient.T @ unbiased)
    reliable = proof.have(at.reliability > 0, signal / moment)
    return reliable, proof.have(at.readiness > 0, signal / has_loss * reliable)


def _from_descent(statement: Statement, side: int) -> Theorem:
    """Average one side of the descent lemma over the batch: side 0 bounds the loss above, and side 1 below."""
    (unbiased, signal, has_loss, _), proof = SMOOTH.standing, Proof()
    positive_readiness(proof, SMOOTH)
    near_tangent = proof.use(DESCENT, {moved: reached}, giving=side)
    tangent, allowance = SMOOTH.loss - eta * signal.args[0], beta * eta**2 * second_moment / 2
    averaged, drift = expectation(near_tangent, batch), eta * SMOOTH.gradient.T @ unbiased
    if side == 0:
        later = proof.have(SMOOTH.later_loss <= tangent + allowance, averaged + drift)
    else:
        later = proof.have(SMOOTH.later_loss >= tangent - allowance, averaged - drift)
    proof.have(statement.conclusions[0], later / has_loss)
    return proof.of(statement)


@cache
def sharp_bound() -> Theorem:
    return _from_descent(SHARP, 0)


@cache
def upper_bound() -> Theorem:
    return _from_descent(UPPER, 1)


@cache
def reported_bound() -> Theorem:
    proof, small_step = Proof(), REPORTED.assumptions[-1]
    sharp = proof.use(sharp_bound())
    reliable, ready = positive_readiness(proof, SMOOTH)
    proof.have(REPORTED.conclusions[0], sharp + SMOOTH.alpha**2 * ready / (2 * (beta > 0)))
    above_zero = proof.have(SMOOTH.alpha > 0, (eta > 0) * (beta > 0) / reliable)
    below_one = proof.have(SMOOTH.alpha < 1, small_step * (beta > 0) / reliable)
    proof.have(REPORTED.conclusions[1], above_zero * below_one * ready / (beta > 0))
    return proof.of(REPORTED)


@cache
def peak() -> Theorem:
    proof = Proof()
    positive_readiness(proof, SMOOTH)
    proof.have(PEAK.conclusions[0], substituting=[PEAK.assumptions[-1]])
    return proof.of(PEAK)


@cache
def below_peak() -> Theorem:
    proof = Proof()
    _, ready = positive_readiness(proof, SMOOTH)
    proof.have(BELOW_PEAK.conclusions[0], (1 - SMOOTH.alpha) ** 2 * ready / (2 * (beta > 0)))
    return proof.of(BELOW_PEAK)


@cache
def tightness() -> Theorem:
    proof, unbiased = Proof(), ROUND.standing[0]
    positive_readiness(proof, ROUND)
    expected = ROUND.loss - eta * squared_norm(ROUND.gradient) + beta * eta**2 * second_moment / 2
    later = proof.have(equal(ROUND.later_loss, expected), -(eta * ROUND.gradient.T @ unbiased))
    proof.have(TIGHT.conclusions[0], substituting=[later])
    return proof.of(TIGHT)


@cache
def strength_ceiling() -> Theorem:
    (has_loss, curved, _, not_negative), proof = CEILING.assumptions, Proof()
    descent = proof.use(DESCENT, {moved: _best})
    proof.have(CEILING.conclusions[0], 2 * curved * (descent + not_negative) / has_loss)
    return proof.of(CEILING)
