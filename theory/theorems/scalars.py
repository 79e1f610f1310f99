"""Lemmas on real numbers: square roots, logarithms, relu and the step function."""

from collections.abc import Iterator

from ..checker import facts
from ..checker.facts import a
from ..checker.notation import equal, exp, log, number, relu, step, x, z
from ..checker.terms import Definition, Term
from ..proving import apply, assume, cases, conclude, finish, have, search, theorem, use

sqrt = Definition("sqrt", (x,), exp(log(x) / 2), "the square root")
relu_preimage = step(x) * x - (1 - step(x))
"""x where that is positive, and −1 elsewhere."""


def at_the_kink(at: Term) -> Iterator[tuple[Term, ...]]:
    """`cases` on the sign of a number. Each case gets the equations for relu and for the step function there."""
    for above in cases(at):
        yield apply(facts.ABOVE_KINK if above else facts.BELOW_KINK, {x: at})


@theorem("A positive number has a square root")
def square_root() -> None:
    assume(x > 0)
    conclude(equal(sqrt(x) ** 2, x), sqrt(x) > 0)

    use(facts.EXP_OF_LOG)
    for parts in 2, 4:
        use(facts.EXP_OF_SUM, {x: log(x) / parts, z: log(x) / parts})
    not_negative = have(sqrt(x) >= 0, exp(log(x) / 4) ** 2)
    for _ in cases(sqrt(x)):
        finish(not_negative * (sqrt(x) <= 0), not_negative + (x > 0))


@theorem("The logarithm of a number up to about 2")
def log_up_to_two() -> None:
    most = number(5, 7)
    assume(x > 0, x <= number(201, 100))
    conclude(log(x) <= most)

    use(facts.EXP_ABOVE_CUBIC, {x: most})
    have(exp(most) >= number(85, 42))
    use(facts.LOG_INCREASES, {z: most})


@theorem("A number's positive and negative parts")
def parts_of_a_number() -> None:
    conclude(relu(x) >= 0, relu(x) - x >= 0, equal(relu(x) * (relu(x) - x), 0))

    for values in at_the_kink(x):
        finish(substituting=values)


@theorem("A number that is not negative is the relu of one that is not 0")
def relu_is_onto() -> None:
    assume(x >= 0)
    conclude(equal(relu(relu_preimage), x), relu_preimage**2 > 0)

    for values, preimage in zip(at_the_kink(x), (x, number(-1)), strict=True):
        if preimage is not x:
            use(facts.BELOW_KINK, {x: -1})
            use(facts.ANTISYMMETRY)
        finish(substituting=[have(equal(relu_preimage, preimage), substituting=values)])


@theorem("relu of a sign")
def relu_of_a_sign() -> None:
    (unit,) = assume(equal(x**2, 1))
    conclude(equal(relu(x), (1 + x) / 2))

    for (value, _), divisor in zip(at_the_kink(x), (1 + x, 1 - x), strict=True):
        finish(value + unit / have(divisor > 0) / 2)


@theorem("A positive x forces a positive z")
def step_increases() -> None:
    assume(a > 0, a * x <= z)
    (line,) = conclude(step(x) <= step(z))

    for _ in at_the_kink(x):
        for _ in at_the_kink(z):
            search(line)
