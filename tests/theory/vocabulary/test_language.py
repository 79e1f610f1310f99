import subprocess
import sys
from fractions import Fraction

import pytest

from trainability import proofs
from trainability.proofs import (
    Proposition,
    at,
    below,
    define,
    equal,
    expectation,
    for_all,
    gradient,
    inverse,
    loss,
    matrices,
    outcomes,
    prove,
    scalars,
    sizes,
    smooth,
    sqrt,
    steps,
    vectors,
)
from trainability.theory.checker.printing import written

x, y = scalars("x y")
n, k = sizes("n"), steps("k")
s = scalars("s", of=k)
(u, v), A = vectors("u v", n), matrices("A", n)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: 0.5 * x, "use an int or a Fraction"),
        (lambda: x >= 1e-3, "use an int or a Fraction"),
        (lambda: x**0.5, "write sqrt"),
        (lambda: x ** Fraction(1, 2), "write sqrt"),
        (lambda: x**-1, "exponent of at least 1"),
        (lambda: 0 < x < 1, "two relations"),
        (lambda: prove(x == y), r"Write equal\(a, b\)"),
        (lambda: prove(x > 0, [x != 0]), r"Write equal\(a, b\)"),
        (lambda: prove(x + y), "expected a relation"),
        (lambda: prove("x > 0"), "expected a relation"),
        (lambda: prove([]), "needs a conclusion"),
        (lambda: prove((x > 0) + 1 > 0), "cannot be used as a number"),
        (lambda: prove(x > 0, time_limit=0), "positive number of seconds"),
        (lambda: prove(x > 0, time_limit=float("nan")), "positive number of seconds"),
        (lambda: prove(Proposition(x > 0), [x > 1]), "its own assumptions"),
        (lambda: prove(x * sizes("x") >= 0), "x names two things"),
        (lambda: prove(scalars("eta") > 0, [scalars("η") > 0]), "eta names two things, since it is typeset as η"),
        (lambda: prove(outcomes("B") >= 0), "an outcome is no number"),
        (lambda: prove(expectation(outcomes("B")) >= 0), "an outcome is no number"),
        (lambda: prove(sqrt(outcomes("B")) >= 1), "an outcome is no number"),
        (lambda: prove(define("f", x, of=x)(outcomes("B")) >= 1), "an outcome is no number"),
        (lambda: prove(outcomes("B") ** k > 0), "an outcome is no number"),
        (lambda: gradient(define("F", loss(u), of=u), u), "derivative of L"),
        (lambda: prove(scalars("u") * u >= 0), "u has two shapes"),
        (lambda: prove((x**999) ** 999 >= 0), "more than 1000 factors"),
        (lambda: prove(x <= 10**400), "more than 100 digits"),
        (lambda: prove(proofs.trace(proofs.identity(10**6)) > 0), "use sizes"),
        (lambda: u * v, "u.T @ v"),
        (lambda: u @ v, "u.T @ v"),
        (lambda: A + 1, "identity"),
        (lambda: 1 / A, r"inverse\(A\)"),
        (lambda: inverse(u), "square matrix"),
        (lambda: below(x, y), "compares matrices"),
        (lambda: loss(x), "column vector"),
        (lambda: gradient(loss(u), u), "a function and a point"),
        (lambda: smooth(u, v, x), "constant first"),
        (lambda: smooth(x, u), "two points or none"),
        (lambda: proofs.convex(u), "constant of strong convexity"),
        (lambda: prove(x > 0, proofs.convex()), "no other line mentions"),
        (lambda: at(x, 0), "depends on one step"),
        (lambda: at(s + scalars("r", of=steps("j")), 0), "depends on one step"),
        (lambda: at(s, k - 1), "none at k = 0"),
        (lambda: at(s, x), "sum or product of k"),
        (lambda: at(s, 1.0), "use an int"),
        (lambda: x**y, "whole exponent"),
        (lambda: prove(s > 0, induction=n), "letter from steps"),
        (lambda: prove(Proposition(s > 0), induction=k), "its own assumptions"),
        (lambda: prove(at(s, 1000) > 0), "a step is above"),
        (lambda: prove(at(2**k, 10**9) > 0), "a step is above"),
        (lambda: prove(s > 0, via=x), "expected a relation"),
        (lambda: for_all(u + v, x > 0), "plain"),
        (lambda: expectation(x, x), "outcomes"),
        (lambda: vectors("w", 0), "a size must"),
        (lambda: vectors("w", x), "a size must"),
        (lambda: scalars(["x", "y"]), "one string"),
        (lambda: scalars("x x"), "different names"),
        (lambda: scalars("<b>"), "a name is a letter"),
        (lambda: scalars("x+y"), "a name is a letter"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_names_are_read_as_people_type_them():
    (alone,) = scalars("x")
    assert alone is scalars(" x ") is x
    assert scalars("x, y") == (x, y)
    assert scalars("g\N{COMBINING CIRCUMFLEX ACCENT}") is scalars("ĝ")


@pytest.mark.parametrize(
    ("term", "text", "latex"),
    [
        (below(x, A), "x·I_n ⪯ A", r"x \cdot I_{n} \preceq A"),
        (for_all(u, loss(u) >= 0), "for all u: L(u) ≥ 0", r"\forall u \colon L\left(u\right) \geq 0"),
        ((1 - x) ** (2 * k), "(1 − x)^(2·k)", r"{\left(1 - x\right)}^{2 \cdot k}"),
        (sqrt(x + y), "√(x + y)", r"\sqrt{x + y}"),
        (inverse(A @ A), "(A A)⁻¹", r"{\left(A \, A\right)}^{-1}"),
        (scalars("lambda_max"), "lambda_max", r"\lambda{}_\mathrm{max}"),
    ],
)
def test_it_prints_as_it_is_meant(term, text, latex):
    assert (written(term).text, written(term).latex) == (text, latex)


def test_a_letter_of_for_all_is_kept_apart_from_its_namesake():
    assert str(Proposition(loss(u) >= 0, for_all(u, loss(u) >= 0))) == "If for all u′: L(u′) ≥ 0, then L(u) ≥ 0."


def test_convexity_and_smoothness_are_spelled_out_at_the_size_of_the_loss():
    stated = Proposition(loss(u) >= 0, [proofs.convex(x), smooth(y)])
    assert [written(line).text for line in stated.assumptions] == [
        "for all u′, v: L(v) ≥ L(u′) + ∇L(u′)ᵀ (v − u′) + x·‖v − u′‖²/2",
        "for all u′, v: ∇L is y-Lipschitz on the segment from u′ to v",
    ]
    assert {index.shape for line in stated.assumptions for index in line.free} == {u.shape}


def test_an_outer_for_all_does_not_merge_with_an_inner_one():
    inner = proofs.substitute(for_all(x, x * y >= 0), {y: x})
    assert prove(for_all(x, inner)).holds is False


def test_different_outcomes_are_independent_and_one_is_not():
    first, second = outcomes("B C")
    X, Y, Z = scalars("X", of=first), scalars("Y", of=second), scalars("Z", of=first)
    assert prove(equal(expectation(X * Y), expectation(X) * expectation(Y))).holds
    assert prove(equal(expectation(X * Z), expectation(X) * expectation(Z))).holds is False


def test_a_defined_function_has_its_gradient():
    half_square = define("Q", proofs.squared_norm(A @ u - v) / 2, of=u)
    assert prove(equal(gradient(half_square, v), A.T @ (A @ v - v))).holds
    assert prove(equal(gradient(half_square, v), A @ (A @ v - v))).holds is False


def test_the_language_loads_no_solver_and_a_proof_no_torch():
    script = (
        "import sys, trainability as tr; x = tr.proofs.scalars('x');"
        "assert not {'scipy', 'sympy', 'z3', 'clarabel'} & set(sys.modules);"
        "assert tr.verify(tr.proofs.Proposition(x * x >= 0))[0].holds and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_is_documented():
    assert [name for name in proofs.__all__ if not getattr(proofs, name).__doc__] == []
