from fractions import Fraction

import numpy as np
import pytest
from hypothesis.strategies import just

import trainability as tr
from tests.numerics.smooth.oracle import sample
from trainability import proofs
from trainability.proofs import (
    Proposition,
    below,
    definite,
    equal,
    expectation,
    for_all,
    gradient,
    inverse,
    loss,
    sgd,
    smooth,
    sqrt,
    squared_norm,
)
from trainability.theory.theorems import many_steps, one_step

theta, eta, beta, g, g_hat, P = sgd.theta, sgd.eta, sgd.beta, sgd.g, sgd.g_hat, sgd.preconditioner
x, y, mu, sigma = proofs.scalars("x y μ σ")
u, w = proofs.vectors("u w", sgd.p)
SMOOTH = smooth(beta, theta, theta - eta * g_hat)
USUAL = (sgd.unbiased, eta > 0, SMOOTH)
SHARP = sgd.alpha * (1 - sgd.alpha / 2) * sgd.readiness / beta


@pytest.mark.parametrize(
    "theorem",
    [
        one_step.sharp_bound,
        one_step.upper_bound,
        one_step.reported_bound,
        one_step.strength_ceiling,
        one_step.preconditioned_bound,
        one_step.best_preconditioned_step,
        one_step.heavy_ball,
    ],
)
def test_the_ledgers_statements_hold_on_all_five_families(theorem):
    result = tr.check_bound(theorem().statement, examples=120)
    assert result.holds and len(result.families) == 5 and result.skipped < 90


def test_a_statements_terms_are_the_steps_own_quantities():
    method = {"preconditioner": "any", "momentum": 0.9, "with_buffer": True}
    moved = sgd.gain_of(-eta * P @ (sgd.momentum * sgd.buffer + g_hat))
    steps = sample(tr.strategies.sgd_steps(**method), 80)
    for term, name in (moved, "gain"), (sgd.readiness, "readiness"), (sgd.alpha, "relative_lr"):
        compared = 0
        for step in steps:
            result = tr.check_bound(Proposition(term >= 0, sgd.unbiased), examples=1, steps=just(step))
            case, own = result.tightest or result.counterexample, {"η": step.lr, "β": step.smoothness, "γ": 0.9}
            # One time in ten, a number is drawn at random.
            if all(case.letters.get(letter, value) == value for letter, value in own.items()):
                compared += 1
                error = abs(case.value - getattr(step, name))
                assert error <= case.rounding + step.rounding < 1e-5 * (1 + abs(case.value))
        assert compared >= 60


def noisy(factor):
    """The textbook form, in letters of the user's own and with a bound on the noise."""
    (size, batch), (smoothness, step) = (proofs.sizes("dim"), proofs.outcomes("xi")), proofs.scalars("M h")
    point = proofs.vectors("point", size)
    estimate, slope = proofs.vectors("G", size, of=batch), gradient(loss, point)
    after = point - step * estimate
    return Proposition(
        expectation(loss(after))
        <= loss(point) - step * squared_norm(slope) / 2 + factor * smoothness * (step * sigma) ** 2,
        assuming=[
            *(step > 0, step <= 1 / smoothness, smooth(smoothness, point, after)),
            *(equal(expectation(estimate), slope), expectation(squared_norm(estimate - slope)) <= sigma**2),
        ],
    )


def two_steps(factor):
    """Expected descent over two steps on independent batches."""
    first = theta - eta * g_hat
    again = g_hat.data(first, proofs.outcomes("B2"))
    second = first - eta * again
    noise = expectation(squared_norm(g_hat)) + expectation(squared_norm(again))
    progress = squared_norm(g) + expectation(squared_norm(gradient(loss, first)))
    return Proposition(
        expectation(loss(second)) <= loss(theta) - eta * progress + factor * beta * eta**2 * noise,
        assuming=[for_all([u, w], smooth(beta, u, w)), for_all(theta, sgd.unbiased)],
    )


_quartic = proofs.define("q", squared_norm(u) ** 2, of=u)
LENGTH = squared_norm(g_hat)
m = proofs.sizes("m")
M, noise = proofs.matrices("M", m), proofs.scalars("z", of=sgd.batch)
HALF, LESS = Fraction(1, 2), Fraction(49, 100)
NEIGHBOURS = {
    "inflated": [Proposition(sgd.gain >= SHARP - c, USUAL) for c in (0, Fraction(-1, 10**9))],
    "no smoothness": [Proposition(sgd.gain >= SHARP, assumed) for assumed in (USUAL, (*USUAL[:2], beta > 0))],
    "bias": [Proposition(sgd.gain >= SHARP, assumed) for assumed in (USUAL, USUAL[1:])],
    "long steps": [Proposition(sgd.gain > 0, [*USUAL, eta < c * sgd.reliability / beta]) for c in (2, 3)],
    "defined step": [
        Proposition(sgd.gain >= c * sgd.readiness / beta, [equal(eta, sgd.reliability / beta), *USUAL])
        for c in (HALF, 1 - LESS)
    ],
    "own letters": [noisy(HALF), noisy(LESS)],
    "two batches": [two_steps(HALF), two_steps(LESS)],
    "every batch": [Proposition(each >= squared_norm(g), sgd.unbiased) for each in (expectation(LENGTH), LENGTH)],
    "definite": [Proposition(g.T @ P @ g > 0, assumed) for assumed in (definite(P), equal(P, P.T))],
    "order": [Proposition(g.T @ P @ g >= c * mu * squared_norm(g), [mu > 0, below(mu, P)]) for c in (1, 2)],
    "inverse": [Proposition(below(inverse(P), c), below(1, P)) for c in (1, HALF)],
    "root": [Proposition(equal(sqrt(P) @ sqrt(P), P), assumed) for assumed in (definite(P), equal(P, P.T))],
    "scalar root": [Proposition(equal(sqrt(x * x), x), assumed) for assumed in (x > 0, ())],
    "norm": [Proposition(g.T @ g_hat <= c * proofs.norm(g) * proofs.norm(g_hat)) for c in (1, HALF)],
    "for all": [Proposition(for_all(u, u.T @ P @ u >= 0), assumed) for assumed in (definite(P), ())],
    "chain rule": [Proposition(equal(gradient(_quartic, theta), c * squared_norm(theta) * theta)) for c in (4, 2)],
    "numbers": [Proposition(x * x + y * y >= c * x * y) for c in (2, 3)],
    "trace": [Proposition(equal(proofs.trace(u @ u.T), c * squared_norm(u))) for c in (1, 2)],
    "own size": [Proposition(proofs.trace(proofs.identity(m)) >= c * m) for c in (1, 2)],
    "own matrix": [Proposition(proofs.trace(M @ each) >= 0) for each in (M.T, M)],
    "random number": [Proposition(expectation(noise**2) >= c * expectation(noise) ** 2) for c in (1, 2)],
    "strict": [Proposition(x > 0, assumed) for assumed in (x > 0, x >= 0)],
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_a_true_statement_survives_and_its_false_neighbour_falls(name):
    true, false = NEIGHBOURS[name]
    assert tr.check_bound(true, examples=100).holds
    assert not tr.check_bound(false, examples=500).holds


@pytest.mark.parametrize(
    "statement",
    [
        Proposition((x**30) ** 30 > 0, x > 0),
        Proposition(below(0, (x**30) ** 30 * P @ P.T)),
        Proposition(below(0, inverse((x**30) ** 30 * P @ P.T))),
    ],
)
def test_underflow_and_overflow_refute_nothing(statement):
    result = tr.check_bound(statement, examples=150, seed=7)
    assert result.holds and 0 < result.skipped < 150


def test_a_counterexample_gives_its_letters_and_meets_the_assumptions():
    found = tr.check_bound(Proposition(x * y <= 1, [x > 0, y > x, y <= 3])).counterexample
    a, b = found.letters["x"], found.letters["y"]
    assert 0 < a < b <= 3 and found.value == a * b > found.bound == 1 and "≤ 1" in str(found)
    assert np.isfinite(found.to_dict()["slack"])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (Proposition(sgd.gain >= 2, [sgd.unbiased, sgd.reliability > 1]), "no claim in any of 30 cases.*30 lack R"),
        (Proposition(sgd.gain >= 0, smooth(0, theta, theta)), "no claim in any of 30 cases"),
        (Proposition(sgd.gain >= 0, for_all(u, loss(u) >= loss(theta))), "cannot confirm"),
        (Proposition(SMOOTH), "assumed but not tested"),
        (many_steps.k_step_bound().statement, "no value for"),
    ],
)
def test_what_cannot_be_tested_is_never_a_pass(statement, message):
    with pytest.raises(ValueError, match=message):
        tr.check_bound(statement, examples=30)


def test_a_conclusion_that_rounding_blurs_does_not_hide_a_false_one():
    blurred = equal((x + 10**30) - 10**30, x)
    assert tr.check_bound(Proposition([blurred, x * x < 0]), examples=30).counterexample.relation == "<"
    with pytest.raises(ValueError, match="30 lack a conclusion that rounding leaves clear"):
        tr.check_bound(Proposition([blurred, x * x >= 0]), examples=30)


def test_a_fixed_number_of_parameters_is_respected():
    point = proofs.vectors("point", 3)
    result = tr.check_bound(loss(point) >= 0, examples=60)
    assert result.skipped and result.tightest.problem.parameters.size == 3
    assert f"{result.skipped} skipped" in str(result)


def test_a_counterexample_says_that_its_estimate_is_biased():
    assert "the batch's gradient" in tr.check_bound(NEIGHBOURS["bias"][1]).counterexample.letters["ĝ"]
