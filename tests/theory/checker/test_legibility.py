"""True theorems that would read as false ones."""

import pytest

from tests.theory.letters import a, b, u
from trainability.theory.checker.notation import (
    equal,
    identity,
    indices,
    matrix,
    named,
    number,
    squared_norm,
    total,
    trace,
)
from trainability.theory.checker.printing import written
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.symbols import d, i, log, n
from trainability.theory.checker.terms import Definition, Rejected, Symbol
from trainability.theory.checker.writeup import require_legible, write_up

MISLEADING = {
    "a definition named as a letter": named("a", a + 1) > a,
    "two definitions of one name": named("q", a + 1) > named("q", a),
    "a definition named as a fixed function": Definition("log", (a,), log(a) + 1)(b) > log(b),
    "a size and a letter": Symbol("n")() >= n,
    "an index over two ranges": equal(total(number(1), i), total(number(1), *indices("i", d))),
    "a letter at two shapes": squared_norm(u) > squared_norm(matrix("u", d)),
    "a name that is a number": named("0", number(2)) > 1,
    "a name that is a formula": named("a − 1", a + 1) > a,
    "a relation as a number": (a + 2 > a) > 1,
    "a relation inside a definition": named("q", a + 2 > a) > 1,
}


@pytest.mark.parametrize("name", MISLEADING)
def test_a_misleading_statement_is_refused(name):
    with pytest.raises(Rejected, match="a title"):
        require_legible(Theorem(Statement("a title", (), (MISLEADING[name],)), ()))


def test_a_theorem_concludes_something():
    with pytest.raises(Rejected, match="concludes nothing"):
        require_legible(Theorem(Statement("a title", (a > 0,), ()), ()))


def test_only_the_real_ceiling_and_power_get_their_signs():
    assert written(Definition("ceiling", (a,), a - 1)(b) + Symbol("power", 2)(a, b)).text == "ceiling(b) + power(a, b)"


def test_an_identity_shows_its_size():
    assert written(trace(identity(n)) - trace(identity(d))).text == "tr(I_n) − tr(I_d)"


def test_a_function_s_derivative_is_shown_as_assumed():
    function = Symbol("g", 1, derivative=Symbol("h", 1))
    (meaning,) = write_up(Statement("a title", (), (function(a) > 0,))).definitions
    assert meaning.meaning == "any differentiable function; its derivative is h"
