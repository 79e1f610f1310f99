"""An index over all vectors, and the time limit."""

import random
import time

import pytest

from tests.theory.drafts import Proof
from tests.theory.letters import A, a, b, u, v, w
from tests.theory.random_terms import random_place, random_term, random_values
from trainability.theory.checker.deadline import OutOfTime, within
from trainability.theory.checker.expansion import expand, is_zero
from trainability.theory.checker.facts import BY_FORMS, B, below
from trainability.theory.checker.notation import equal, every, squared_norm, table, total
from trainability.theory.checker.proofs import Statement
from trainability.theory.checker.rules import check
from trainability.theory.checker.symbols import i, n, omega
from trainability.theory.checker.terms import SCALAR, Rejected, Symbol, substitute
from trainability.theory.evaluation import Evaluator, untried_assumption

ANY = every("x", u.shape)


def test_an_index_over_all_vectors_acts_as_the_letter_that_it_replaces():
    generator, changed = random.Random(0), 0
    for _ in range(300):
        values, place = random_values(generator), random_place(generator) | {ANY: generator.randrange(3)}
        term, value = random_term(generator, SCALAR, 3), random_term(generator, u.shape, 1)
        general, evaluator = substitute(term, {u: ANY}), Evaluator(values)
        changed += general is not term
        assert evaluator.value(general, place) == Evaluator(values | {u: evaluator.value(ANY, place)}).value(
            term, place
        )
        if is_zero(general - term, []):
            assert evaluator.value(general, place) == evaluator.value(term, place)
        try:
            instance = substitute(general, {ANY: value})
        except Rejected:
            continue
        assert evaluator.value(instance, place) == Evaluator(values | {u: evaluator.value(value, place)}).value(
            term, place
        )
        assert expand(instance) == expand(substitute(term, {u: value}))
    assert changed > 100


@pytest.mark.parametrize(
    "build",
    [
        lambda: total(squared_norm(ANY), ANY),
        lambda: table(a, every("t", SCALAR)),
        lambda: substitute(squared_norm(ANY), {ANY: v}),
        lambda: substitute(u[i], {i: every("t", SCALAR)}),
        lambda: substitute(total(ANY[i] * u[i], i), {ANY: u[i] * u}),
        lambda: substitute(total(squared_norm(ANY), omega) * total(ANY, omega), {ANY: Symbol("X", 1)(omega) * u}),
    ],
)
def test_what_would_be_unsound_is_refused(build):
    with pytest.raises(Rejected):
        build()


def test_one_vector_does_not_stand_for_all():
    symmetric, at_one = equal((B - A).T, B - A), w.T @ (B - A) @ w >= 0
    proof = Proof()
    proof.apply(BY_FORMS, given=[symmetric, at_one])
    with pytest.raises(Rejected, match="remainder"):
        check(proof.of(Statement("false", (symmetric, at_one), (below(A, B) > 0,))))


def test_trying_a_few_vectors_is_no_witness():
    line = squared_norm(ANY) <= 1000
    evaluator = Evaluator({n: 2})
    assert evaluator.counterexample(line) is None
    assert untried_assumption([line], evaluator) is line


def test_a_negative_divisor_cancels_and_an_unsigned_one_does_not():
    assert is_zero((a - b) / (a - b) - 1, [a < b])
    assert not is_zero((a - b) / (a - b) - 1, [a > 0])


def test_an_expansion_stops_at_the_limit():
    with pytest.raises(OutOfTime), within(0.01):
        time.sleep(0.02)
        expand((a + b + u.T @ w) ** 500)
