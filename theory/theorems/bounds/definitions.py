"""The terms and assumptions that the bounds share."""

from ...checker.facts import batch, beta, loss, moved, smooth, theta
from ...checker.notation import eta, expectation, squared_norm
from ...checker.terms import Definition, Symbol, Term
from ...sgd import g, g_hat, unbiased

estimate = g_hat.data
"""ĝ as a function of θ and the batch."""
signal, second_moment = squared_norm(g), expectation(squared_norm(g_hat), batch)
reached = theta - eta * g_hat


def gain_on(function: Symbol | Definition) -> Term:
    """The share of this loss that one step along ĝ removes on average."""
    return (function(theta) - expectation(function(reached), batch)) / function(theta)


def quadratic(second_order_term: Term, meaning: str) -> Definition:
    """The loss of θ′ that has this term, and L's value and gradient at θ. Every quadratic is its own."""
    return Definition("Q", (moved,), loss(theta) + g.T @ (moved - theta) + second_order_term, meaning)


HAS_SIGNAL, HAS_LOSS = signal > 0, loss(theta) > 0
STANDING = (unbiased, HAS_SIGNAL, HAS_LOSS, beta > 0)
SMOOTH_STEP = smooth(theta, reached, beta) > 0
ANY_DISTRIBUTION = (g_hat,)
"""As a statement's `square_integrable`: the batches have any distribution under which E‖ĝ‖² is finite."""
