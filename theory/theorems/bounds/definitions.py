"""The paper's quantities for any loss at θ and η, and the assumptions that the bounds share."""

from trainability.theory.checker.facts.probability import batch
from trainability.theory.checker.facts.smoothness import beta, loss, loss_gradient, moved, smooth, theta
from trainability.theory.checker.language.notation import equal, eta, expectation, p, squared_norm
from trainability.theory.checker.language.substitution import Definition, Symbol
from trainability.theory.checker.language.terms import NO_AXIS, Term

estimate = Symbol("ĝ", 2, (p, NO_AXIS))
"""ĝ(θ, B): any estimate of the gradient at θ from the batch B."""
slope, sampled = loss_gradient(theta), estimate(theta, batch)
signal, second_moment = squared_norm(slope), expectation(squared_norm(sampled), batch)
reached = theta - eta * sampled


def gain_on(function: Symbol | Definition) -> Term:
    """The share of this loss that one step along ĝ removes on average."""
    return (function(theta) - expectation(function(reached), batch)) / function(theta)


def quadratic(second_order_term: Term, meaning: str) -> Definition:
    """The loss of θ′ that has this term, and L's value and gradient at θ. Every quadratic is its own."""
    return Definition("Q", (moved,), loss(theta) + slope.T @ (moved - theta) + second_order_term, meaning)


strength = Definition("S", (theta,), signal / loss(theta), "the strength")(theta)
reliability = Definition("R", (theta,), signal / second_moment, "the reliability")(theta)
readiness = Definition("OR", (theta,), strength * reliability, "the optimization readiness")(theta)
alpha = Definition("α", (theta, eta), eta * beta / reliability, "the step size, in units of R/β")(theta, eta)
gain = Definition("G₁", (theta, eta), gain_on(loss), "the one-step gain of SGD")(theta, eta)

UNBIASED = equal(expectation(sampled, batch), slope)
HAS_SIGNAL, HAS_LOSS = signal > 0, loss(theta) > 0
STANDING = (UNBIASED, HAS_SIGNAL, HAS_LOSS, beta > 0)
SMOOTH_STEP = smooth(theta, reached, beta) > 0
ANY_DISTRIBUTION = (sampled,)
"""As a statement's `square_integrable`: the batches have any distribution under which E‖ĝ‖² is finite."""
