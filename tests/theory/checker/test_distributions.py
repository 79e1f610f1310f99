"""Each refused statement is true of finitely many outcomes, and false or meaningless under some distribution."""

from dataclasses import replace

import pytest

from tests.theory.drafts import Proof
from tests.theory.letters import a, column, f, g
from trainability.theory.checker.facts import UNIFORM_DRAWS, batch
from trainability.theory.checker.notation import equal, expectation, squared_norm, total
from trainability.theory.checker.proofs import Statement
from trainability.theory.checker.rules import check
from trainability.theory.checker.symbols import exp, i, k, omega
from trainability.theory.checker.terms import Definition, Rejected

X, V, other = f(batch), column(batch), g(batch, a)


def about(body, *assumptions, over=batch):
    """A theorem that says no more than that the body has a mean."""
    proof, mean = Proof(), expectation(body, over)
    line = proof.have(equal(mean, mean))
    return proof.of(Statement("a test", assumptions, (line,), (X, V)))


ACCEPTED = {
    "a mean": about(X),
    "a variance": about((X - expectation(X, batch)) ** 2),
    "a product of two": about(X * V / a),
    "a covariance matrix": about(V @ V.T),
    "each entry": about(V[i] ** 2),
    "a sum of entries": about(total(V[i], i) * X),
    "any constant factor": about(exp(a) * squared_norm(V)),
    "a body between two quadratics": about(other, other <= X**2, -squared_norm(V) <= other),
}
REFUSED = {
    "a third moment": about(X**3),
    "a third moment as a product": about(X * squared_norm(V)),
    "a fourth moment as a norm": about(squared_norm(V @ V.T)),
    "a fourth moment in a sum": about(X + X**4),
    "a fourth moment in a definition": about(Definition("Y", (batch,), X**2)(batch) ** 2),
    "a reciprocal": about(1 / X),
    "a function of a variable": about(exp(X)),
    "an unlisted variable": about(other),
    "the outcome itself": about(batch),
    "a variable of another space": about(f(omega), over=omega),
    "an inner mean that may not exist": about(X * expectation(X**4, batch)),
    "a body bounded only above": about(other, other <= X**2),
    "a body bounded only below": about(other, other >= 0),
    "a bound of degree four": about(other, other <= X**4, other >= 0),
    "bounds on another body": about(exp(X), other <= X**2, other >= 0),
    "an assumed mean that may not exist": about(X, equal(expectation(other, batch), 0)),
    "a mean at each of endless steps": about(g(k, a) * X),
    "a mean at each outcome of another space": about(g(omega, a) * X),
    "an assumption about the distribution": about(X, *UNIFORM_DRAWS.assumptions),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_finite_second_moments_suffice(name):
    assert check(ACCEPTED[name]) is None


@pytest.mark.parametrize("name", REFUSED)
def test_a_statement_that_needs_more_is_only_about_finitely_many_outcomes(name):
    theorem = REFUSED[name]
    check(replace(theorem, statement=replace(theorem.statement, square_integrable=())))
    with pytest.raises(Rejected, match=r"may not exist|finitely many|how the outcomes"):
        check(theorem)


def test_a_bound_cannot_lean_on_a_mean_that_may_not_exist():
    proof, unsure = Proof(), expectation(X**4, batch)
    proof.have(X**2 + unsure >= other, (2 * other <= 0) / 2 + X**2 + unsure)
    mean = proof.have(equal(expectation(other, batch), expectation(other, batch)))
    with pytest.raises(Rejected, match="may not exist"):
        check(proof.of(Statement("a test", (2 * other <= 0, other >= 0), (mean,), (X,))))
