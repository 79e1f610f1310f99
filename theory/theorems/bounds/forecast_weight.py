"""The weight that the forecast gives its control variate, and how little is lost where that weight is below 1."""

from functools import cache

from ...checker.facts import ABOVE_KINK, ANTISYMMETRY, BELOW_KINK, a, b, r
from ...checker.notation import number, relu, scalars, x
from ...checker.proofs import Statement, Theorem
from ...checker.terms import Definition, Term
from ...proving import Proof

(c,) = scalars("c")
absolute = Definition("abs", (x,), 2 * relu(x) - x, "the absolute value")
_scale = c + absolute(c - b)
_unexplained = absolute(b - a) / _scale
weight = Definition("weight", (a, b, c), relu(1 - _unexplained) ** 2, "the forecast's weight for its control variate")
corrected = Definition("corrected", (a, b, c), a + weight(a, b, c) * (c - b), "the gain a, with the control variate")

ABSOLUTE = Statement(
    "An absolute value is at least the number and its negative", (), (absolute(x) >= x, absolute(x) >= -x)
)
WITHIN = Statement("An absolute value within bounds", (x <= r, x >= -r), (absolute(x) <= r,))
FADING = Statement("The weight fades slowly", (x >= 0,), (relu(1 - x) ** 2 <= 1, relu(1 - x) ** 2 >= 1 - 2 * x))
NEAR_FULL_WEIGHT = Statement(
    "The forecast is near its value at full weight wherever the gain is near its first-order term",
    (c >= 0, b - a <= r, b - a >= -r),
    (corrected(a, b, c) <= a + (c - b) + 2 * r, corrected(a, b, c) >= a + (c - b) - 2 * r),
)


def _about_the_kink(statement: Statement, at: Term, if_above: list[Term], otherwise: list[Term]) -> Theorem:
    """Each conclusion has one certificate for where relu(at) is `at`, and one for where it is 0."""
    proof, cases = Proof(), (Proof(), Proof())
    for case, fact, certificates in zip(cases, (ABOVE_KINK, BELOW_KINK), (if_above, otherwise), strict=True):
        value = case.use(fact, {x: at})
        for line, certificate in zip(statement.conclusions, certificates, strict=True):
            case.have(line, certificate, substituting=[value])
    proof.cases(at, statement.conclusions, *cases)
    return proof.of(statement)


@cache
def _absolute() -> Theorem:
    return _about_the_kink(ABSOLUTE, x, [number(0), 2 * (x > 0)], [2 * (x <= 0), number(0)])


@cache
def _within() -> Theorem:
    return _about_the_kink(WITHIN, x, [x <= r], [x >= -r])


@cache
def _fading() -> Theorem:
    return _about_the_kink(FADING, 1 - x, [(x >= 0) * (1 + (1 - x > 0)), x**2], [number(1), (x >= 0) + (1 - x <= 0)])


@cache
def near_full_weight() -> Theorem:
    proof, (expects_gain, short, beyond) = Proof(), NEAR_FULL_WEIGHT.assumptions
    lines, sides = NEAR_FULL_WEIGHT.conclusions, proof.apply(_absolute(), {x: c - b})

    scaled = Proof()
    above, below = scaled.apply(_absolute(), {x: b - a})
    at_most_one, slowly = scaled.apply(_fading(), {x: _unexplained}, given=[(above + below) / 2 / (_scale > 0)])
    within = scaled.use(_within(), {x: b - a})
    for line, side in zip(lines, reversed(sides), strict=True):
        scaled.have(line, 2 * within + slowly * (_scale > 0) + at_most_one * (expects_gain + side))

    # With no scale the control variate is 0, and its weight does not matter.
    flat = Proof()
    no_variate = flat.use(ANTISYMMETRY, {x: c - b}, given=[side + expects_gain + (_scale <= 0) for side in sides[::-1]])
    withheld = (1 - weight(a, b, c)) * no_variate
    flat.have(lines[0], short + beyond + withheld)
    flat.have(lines[1], short + beyond - withheld)
    proof.cases(_scale, lines, scaled, flat)
    return proof.of(NEAR_FULL_WEIGHT)
