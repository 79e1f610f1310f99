"""The lemmas on steps, powers, norms and smooth losses that the search brings in. Each is checked like any proof."""

from functools import cache

from ..checker import facts
from ..checker.facts import a, b, beta, moved, theta
from ..checker.notation import equal, every, identity, matrix, ones, scalars, squared_norm, table, zero_like
from ..checker.proofs import Statement, Theorem
from ..checker.symbols import k, p, x
from ..checker.terms import SCALAR, Term, as_term, make, substitute
from ..vocabulary import above_tangent, at, gradient, loss, norm, smooth
from .certificates import BY_PRODUCTS, CHEAP, QUICK
from .derivation import Derivation

(mu,) = scalars("μ")
U, V, _T = every("𝐮", theta.shape), every("𝐯", theta.shape), every("𝐭", SCALAR)
SMOOTH, CONVEX, LEAST = smooth(beta, U, V), above_tangent(mu, U, V), loss(U) >= loss(theta)


def _lemma(title: str, proof: Derivation, *conclusions: Term) -> Theorem:
    return proof.theorem(Statement(title, proof.assumptions, conclusions))


@cache
def by_induction(title: str, line: Term, *assumptions: Term) -> Theorem:
    """A line about k and the powers of x."""
    proof = Derivation(assumptions)
    proof.apply(facts.POWER_STEPS, {})
    step = Derivation([*proof.known, line])
    proof.show(at(line, 0), QUICK)
    step.show(at(line, k + 1), QUICK)
    proof.induct(line, k, step)
    return _lemma(title, proof, line)


NOT_NEGATIVE_STEP = ("A number of steps is not negative", k >= 0)
OF_POWERS = (
    ("A power of a number that is not negative is not negative", x**k >= 0, x >= 0),
    ("A power of a positive number is positive", x**k > 0, x > 0),
    ("A power of a number from 0 to 1 is at most 1", x**k <= 1, x >= 0, x <= 1),
)


@cache
def cauchy_schwarz(size: Term) -> tuple[Theorem, Term, Term]:
    """The lemma for two vectors of this size, or two scalars, and its letters."""
    u, v, proof = matrix("u", size), matrix("v", size), Derivation([])
    for each in u, v:
        proof.have(squared_norm(each) >= 0, squared_norm(each))
        for fact in facts.ROOT_SIGN, facts.ROOT_SQUARED:
            proof.apply(fact, {x: squared_norm(each)})
    lines = u.T @ v <= norm(u) * norm(v), u.T @ v >= -(norm(u) * norm(v))
    for line in lines:
        proof.show(line, [BY_PRODUCTS])
    return _lemma("The Cauchy–Schwarz inequality", proof, *lines), u, v


@cache
def _discriminant() -> Theorem:
    parabola, line = a - _T * b + x * _T**2 * b / 2 >= 0, 2 * x * a >= b
    proof = Derivation([parabola, x >= 0])
    for point in as_term(0), 1 / x, (a + 1) / b:
        proof.instance(parabola, {_T: point})

    def shown(case: Derivation, condition: Term) -> bool:
        """Where x is 0, the point that is needed depends on the sign of b."""
        return case.by_cases(line, b, shown) if condition is (x <= 0) else case.directly(line, CHEAP)

    proof.by_cases(line, x, shown)
    return _lemma("A parabola that is nowhere negative", proof, line)


def _descent(proof: Derivation, start: Term, end: Term) -> Term:
    """The line that the loss at the end is at most its tangent from the start, plus the allowance."""
    values = {theta: start, moved: end}
    proof.instance(SMOOTH, {U: start, V: end})
    proof.apply(facts.DESCENT, values)
    return substitute(facts.DESCENT.conclusions[0], values)


@cache
def interpolation() -> Theorem:
    """A point between the tangent at θ and the parabola at θ′ is chosen where the two come closest."""
    proof, gap, zero = Derivation([SMOOTH, CONVEX]), above_tangent(mu, theta, moved).body, zero_like(theta)
    excess = gradient(loss, moved) - gradient(loss, theta) - mu * (moved - theta)

    def between(lower: Term, upper: Term, point: Term) -> Term:
        return proof.instance(CONVEX, {U: lower, V: point}) + _descent(proof, upper, point)

    proof.have(beta - mu >= 0, 2 * between(zero, zero, ones(p)) / p)
    values = {a: gap, b: squared_norm(excess), x: beta - mu}
    parabola, _, line = (substitute(each, values) for each in _discriminant().statement.lines)
    proof.have(parabola, between(theta, moved, moved - _T * excess))
    proof.apply(_discriminant(), values)
    return _lemma("The interpolation inequality of a smooth convex loss", proof, beta - mu >= 0, line)


@cache
def _no_square() -> Theorem:
    proof = Derivation([x**2 <= 0])
    proof.show(equal(x, 0), QUICK)
    return _lemma("Only 0 has a square that is not positive", proof, equal(x, 0))


@cache
def stationary() -> Theorem:
    """A step against one entry of the gradient would otherwise lower the loss."""
    proof, slope = Derivation([SMOOTH, LEAST, beta > 0]), gradient(loss, theta)
    place, other = (make("index", p, data=name) for name in ("𝐢", "𝐣"))
    entry = slope[place]
    lower = theta - entry / beta * table(identity(p)[other, place], other)
    proof.have(entry**2 <= 0, 2 * (beta > 0) * (proof.instance(LEAST, {U: lower}) + _descent(proof, theta, lower)))
    proof.apply(_no_square(), {x: entry})
    proof.have(equal(slope, 0), table(equal(entry, 0), place))
    return _lemma("The gradient is 0 where a smooth loss is least", proof, equal(slope, 0))
