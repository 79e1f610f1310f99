"""The second moment of a mini-batch gradient, exactly."""

from functools import cache

from ...checker.facts import UNIFORM_DRAWS, batch, draw, draw2, drawn
from ...checker.notation import equal, expectation, i, i2, m, n, named, p, squared_norm, total
from ...checker.proofs import Statement, Theorem
from ...checker.terms import NO_AXIS, Definition, Symbol
from ...proving import Proof

example_gradient = Symbol("g", 1, (p, NO_AXIS))
mean_gradient = named(
    "g", total(example_gradient(i), i) / n, "the gradient, which is the mean of the examples' gradients g(i)"
)
batch_gradient = Definition(
    "ĝ", (batch,), total(drawn[draw, i] * example_gradient(i), draw, i) / m, "the mean gradient of the batch B"
)(batch)
second_moment = expectation(squared_norm(batch_gradient), batch)
signal = squared_norm(mean_gradient)
reliability = named("R", signal / second_moment, "the reliability")
_mean_square = total(squared_norm(example_gradient(i)), i) / n

SECOND_MOMENT = Statement(
    "The mean and the second moment of a mini-batch gradient",
    UNIFORM_DRAWS.assumptions,
    (
        equal(expectation(batch_gradient, batch), mean_gradient),
        equal(second_moment, signal + (_mean_square - signal) / m),
        reliability >= 0,
        reliability <= 1,
    ),
)


@cache
def batch_second_moment() -> Theorem:
    unbiased, formula, at_least_zero, at_most_one = SECOND_MOMENT.conclusions
    proof = Proof()
    one_draw, two_draws = proof.apply(UNIFORM_DRAWS)
    proof.have(unbiased, total(one_draw * example_gradient(i), draw, i) / m)
    proof.have(formula, total(two_draws * (example_gradient(i).T @ example_gradient(i2)), draw, draw2, i, i2) / m**2)
    variance = proof.have(_mean_square >= signal, total(squared_norm(example_gradient(i) - mean_gradient), i) / n)
    noisier = proof.have(second_moment >= signal, formula + variance / m)
    proof.have(at_least_zero, signal / second_moment)

    noisy, still = Proof(), Proof()
    noisy.have(at_most_one, noisier / (second_moment > 0))
    still.have(at_most_one, 1 + (noisier + (second_moment <= 0)) / second_moment)
    proof.cases(second_moment, [at_most_one], noisy, still)
    return proof.of(SECOND_MOMENT)
