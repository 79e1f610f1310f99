"""Lemmas on real numbers: square roots, logarithms, relu and the step function."""

from collections.abc import Iterator

from ..checker import facts
from ..checker.facts import a
from ..checker.notation import equal, number
from ..checker.symbols import exp, log, relu, root, step, x, z
from ..checker.terms import Term
from ..proving import apply, assume, cases, conclude, finish, have, search, theorem, use

relu_preimage = step(x) * x - (1 - step(x))
"""x where that is positive, and −1 elsewhere."""


def at_the_kink(at: Term) -> Iterator[bool]:
    """`cases` on the sign of a number. Each case knows the values of relu and of the step function there."""
    for above in cases(at):
        apply(facts.ABOVE_KINK if above else facts.BELOW_KINK, {x: at})
        yield above


@theorem("A positive number has a square root")
def square_root() -> None:
    assume(x > 0)
    conclude(equal(root(x) ** 2, x), root(x) > 0)
    search()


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

    for _ in at_the_kink(x):
        finish()


@theorem("A number that is not negative is the relu of one that is not 0")
def relu_is_onto() -> None:
    assume(x >= 0)
    conclude(equal(relu(relu_preimage), x), relu_preimage**2 > 0)

    for above in at_the_kink(x):
        have(equal(relu_preimage, x if above else -1))
        if not above:
            use(facts.BELOW_KINK, {x: -1})
            use(facts.ANTISYMMETRY)


@theorem("relu of a sign")
def relu_of_a_sign() -> None:
    assume(equal(x**2, 1))
    conclude(equal(relu(x), (1 + x) / 2))

    for _ in at_the_kink(x):
        search()


@theorem("A positive x forces a positive z")
def step_increases() -> None:
    assume(a > 0, a * x <= z)
    conclude(step(x) <= step(z))

    for _ in at_the_kink(x):
        for _ in at_the_kink(z):
            search()
