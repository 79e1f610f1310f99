"""The steps that `have` and its kin write down are accepted just where they follow."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from trainability.theory.checker.facts import a
from trainability.theory.checker.notation import equal
from trainability.theory.checker.rules import check
from trainability.theory.checker.symbols import exp, x, z
from trainability.theory.checker.terms import Rejected
from trainability.theory.proving import assume, cases, conclude, finish, search, theorem


def stated(assumptions, line, *hints):
    @theorem("A line")
    def written():
        assume(*assumptions)
        conclude(line)
        finish(*hints)

    return written()


@pytest.mark.parametrize(
    ("assumptions", "true", "false", "hints"),
    [
        ([x > 0, z >= 0], z / x >= 0, z / x > 0, []),
        ([x >= 0, x > 0], x**3 > 0, x**3 > 1, []),
        ([x >= 4, z >= -1], x + z > 2, x + z > 3, []),
        ([z - x <= a, z - x >= -a], a >= 0, a > 0, []),
        ([equal(x, z + 1), z <= a], x <= a + 1, x <= a, []),
        ([x > 1, z > 1], x * z > 1, x * z > 2, [(x > 1) * (z > 1)]),
        ([x > 1, z > 1], x * z > 1, x * z > 2, []),
        ([equal(x, z**2), equal(z, a + 1)], exp(x) >= exp((a + 1) ** 2), exp(x) >= exp(a**2), []),
        ([equal(x, z), equal(z, x)], equal(x * a, z * a), equal(x, a), []),
        ([x > 0], x + 1 > 0, z > 0, [z > 0]),
    ],
)
def test_a_certificate_is_found_for_a_true_line_and_not_for_its_neighbour(assumptions, true, false, hints):
    check(stated(assumptions, true, *hints))
    with pytest.raises(Rejected, match="step 1"):
        check(stated(assumptions, false, *hints))


def test_what_one_case_shows_is_not_known_outside_it():
    @theorem("Every number is positive")
    def written():
        conclude(x + 1 > 0)
        for _ in cases(x):
            finish()

    with pytest.raises(Rejected, match="step 1: step 1"):
        check(written())


def test_a_search_that_finds_nothing_names_the_line():
    @theorem("A square is positive")
    def written():
        search(*conclude(x**2 > 0))

    with pytest.raises(Rejected, match="found no proof of x² > 0"):
        written()


def test_a_theorem_is_written_once_for_each_argument_and_threads_keep_their_own_steps():
    together = Barrier(2, timeout=60)

    @theorem("Above {least}")
    def above(least):
        assume(x > least)
        together.wait()
        conclude(x + 1 > least)

    with ThreadPoolExecutor(2) as pool:
        theorems = list(pool.map(above, (1, 2)))
    assert theorems == [above(1), above(2)]
    for least, each in enumerate(theorems, start=1):
        check(each)
        assert (each.statement.title, each.statement.assumptions) == (f"Above {least}", (x > least,))
