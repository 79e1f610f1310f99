"""Terms that would let a false statement through, and so cannot be built."""

import pytest

from tests.theory.letters import a, f, u
from trainability import proofs
from trainability.theory.checker.notation import equal, every, number, squared_norm, total
from trainability.theory.checker.proofs import Statement
from trainability.theory.checker.symbols import k, k_before, omega
from trainability.theory.checker.terms import NO_AXIS, SCALAR, Definition, Rejected, substitute
from trainability.theory.checker.writeup import write_up

RANGES = {
    "all scalars": every("t", SCALAR).args[0],
    "all vectors": every("t", u.shape).args[0],
    "a horizon": k_before.args[0],
    "the steps": k.args[0],
    "outcomes": omega.args[0],
    "no axis": NO_AXIS,
}
USES = {
    "a side of an equation": lambda domain: equal(domain, domain),
    "a side of an inequality": lambda domain: number(0) <= domain,
    "a summand": lambda domain: a + domain,
    "a factor": lambda domain: 0 * domain,
    "an argument": f,
    "an argument that is ignored": Definition("one", (a,), number(1)),
    "the body of a definition": lambda domain: Definition("r", (), domain)(),
    "the body of a sum": lambda domain: total(domain, omega),
    "in a norm": squared_norm,
    "the value of a letter": lambda domain: substitute(a >= 0, {a: domain}),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("domain", RANGES)
def test_a_range_has_no_value(domain, use):
    """An equation between two ranges would carry what is true of every scalar over to every matrix."""
    with pytest.raises(Rejected, match="has no value"):
        USES[use](RANGES[domain])


n, m = proofs.sizes("n m")
x, y, short = proofs.vectors("x", n), proofs.vectors("y", m), proofs.vectors("s", 2)
SIZED = {
    "as a number": proofs.squared_norm(x) / n,
    "alone": n,
    "as the size of another letter": proofs.vectors("c", n).T @ x,
    "as the size of an identity": proofs.trace(proofs.identity(n)) * proofs.squared_norm(x),
    "inside another name": proofs.define("N", 2 * n) * proofs.squared_norm(x),
}


@pytest.mark.parametrize("other", [y, short], ids=["a letter", "a number"])
@pytest.mark.parametrize("name", SIZED)
def test_a_function_that_mentions_its_size_takes_no_other(name, other):
    function = proofs.define("h", SIZED[name], of=x)
    assert function(2 * x).shape == SCALAR
    with pytest.raises(ValueError, match="takes no other size"):
        function(other)


def test_nor_does_its_gradient():
    with pytest.raises(ValueError, match="takes no other size"):
        proofs.gradient(proofs.define("h", n * proofs.squared_norm(x), of=x), y)


def test_a_function_that_does_not_mention_its_size_takes_any():
    half_square = proofs.define("h", proofs.squared_norm(x) / 2, of=x)
    assert half_square(y).body is proofs.squared_norm(y) / 2
    assert proofs.prove(proofs.equal(proofs.gradient(half_square, y), y)).holds


def test_replacing_the_size_drops_the_name():
    scaled = proofs.define("h", n * proofs.squared_norm(x), of=x)
    assert proofs.substitute(scaled(x), {n: m, x: y}) is m * proofs.squared_norm(y)


def test_a_definition_that_takes_any_size_says_so():
    with pytest.raises(Rejected, match="takes no other size"):
        Definition("mean", (x,), proofs.squared_norm(x) / n)(y)
    mean = Definition("mean", (x,), proofs.squared_norm(x) / n, "the mean square", any_size=True)
    assert mean(y).body is proofs.squared_norm(y) / m
    (shown,) = write_up(Statement("a title", (), (mean(y) >= 0,))).definitions
    assert shown.meaning == "the mean square, at any size"
