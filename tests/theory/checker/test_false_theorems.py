"""Proofs of false statements, each aimed at one guard of the checker."""

from dataclasses import replace

import pytest

from tests.theory.drafts import Proof
from tests.theory.letters import a, f, u
from trainability.theory.checker.notation import equal, indices, matrix, number, ones, steps_before
from trainability.theory.checker.proofs import Gathering, ProofStep, Statement, Theorem
from trainability.theory.checker.rules import check
from trainability.theory.checker.symbols import Gradient, K, d, gradient, k_before, m, n
from trainability.theory.checker.terms import Definition, Rejected

theta = matrix("θ", n)


def identity_proof(line):
    proof = Proof()
    proof.have(line)
    return proof.of(Statement("an identity", (), (line,)))


def test_a_gradient_of_a_gradient():
    loss = Definition("L", (theta,), theta.T @ theta / 2)
    slope = gradient(Definition("h", (theta,), u.T @ gradient(loss, theta)(theta)), theta)(theta)
    check(identity_proof(equal(slope, u)))
    with pytest.raises(Rejected, match="remainder"):
        check(identity_proof(equal(slope, (ones(n).T @ u) * ones(n))))


def test_a_gradient_cannot_be_given_a_body():
    square = Definition("q", (a,), a**2)
    with pytest.raises(TypeError):
        Gradient("∇_a q", (a,), 3 * a, of=square)
    with pytest.raises(TypeError):
        replace(gradient(square, a), body=3 * a)


def test_a_parameter_stands_for_one_thing():
    """At u in ℝ^d the first would be ‖u‖², with the gradient 1ᵀu·1."""
    with pytest.raises(Rejected, match="another shape"):
        Definition("q", (u,), (ones(n).T @ u) * (ones(d).T @ matrix("u", d)))
    with pytest.raises(Rejected, match="twice"):
        Definition("q", (a, a), a)


def test_lines_given_by_a_generator_are_checked():
    false = number(0) > 1
    steps = (ProofStep((line for line in [false]), Gathering()), ProofStep((false,), Gathering()))
    with pytest.raises(Rejected, match="step 1"):
        check(Theorem(Statement("0 > 1", (), (false,)), steps))


def test_assumptions_given_by_a_generator_outlast_the_check():
    theorem = Theorem(Statement("a > 0", iter([a > 0]), (a > 0,)), (ProofStep((a > 0,), Gathering()),))
    check(theorem)
    assert list(theorem.statement.assumptions) == [a > 0]


def test_an_invariant_is_not_about_a_function_of_the_step():
    """With f(k) for the letter, f(0) would read as 0 at step k and as 1 at step k + 1, yet as K at the end."""
    proof, onward = Proof(), Proof()
    proof.have(number(0) <= 1, 1)
    onward.have(number(0) + 1 <= 1)
    proof.up_to_horizon(k_before, f(k_before), [f(0) <= 1], onward)
    with pytest.raises(Rejected, match="plain letter"):
        check(proof.of(Statement("K ≤ 1", (), (K <= 1,))))


def test_a_premise_about_every_step_is_not_met_at_one_step_by_renaming_its_horizon():
    (other,) = indices("k", steps_before(m))
    lemma = Proof()
    lemma.at(f(other) >= 0, {other: 0})
    at_start = lemma.of(Statement("at the start", (f(other) >= 0,), (f(0) >= 0,)))
    # Supposing k ≤ 0 at one k, the lemma's premise would hold "at every k".
    proof, onward = Proof(), Proof()
    proof.have(number(0) <= 0)
    onward.apply(at_start, {m: K, f(a): -a}, given=[k_before <= 0])
    proof.up_to_horizon(k_before, a, [a <= 0], onward)
    with pytest.raises(Rejected, match="the step is fixed here"):
        check(proof.of(Statement("K ≤ 0", (), (K <= 0,))))
