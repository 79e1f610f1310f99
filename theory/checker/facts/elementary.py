"""Facts about single numbers: relu, the ceiling, square roots, exp, log and softplus."""

from ..language.notation import (
    ceiling,
    equal,
    exp,
    k_before,
    log,
    m,
    number,
    power,
    relu,
    root,
    scalars,
    sigmoid,
    softplus,
    step,
    x,
    z,
)
from ..proofs import Statement

a, b, r = scalars("a b r")

ABOVE_KINK = Statement("above the kink", (x > 0,), (equal(relu(x), x), equal(step(x), 1)))
ANTISYMMETRY = Statement("a number with neither sign", (x >= 0, x <= 0), (equal(x, 0),))
BELOW_KINK = Statement("at or below the kink", (x <= 0,), (equal(relu(x), 0), equal(step(x), 0)))
CEILING_SHIFT = Statement("a whole number leaves a ceiling", (), (equal(ceiling(x - m), ceiling(x) - m),))
ROOT_SIGN = Statement("a square root is not negative", (), (root(x) >= 0,))
ROOT_SQUARED = Statement("a square undoes a square root", (x >= 0,), (equal(root(x) ** 2, x),))

EXP_OF_SUM = Statement("exp of a sum", (), (equal(exp(x + z), exp(x) * exp(z)),))
EXP_AT_ZERO = Statement("exp at 0", (), (equal(exp(0), 1),))
EXP_INCREASES = Statement("exp increases", (x <= z,), (exp(x) <= exp(z),))
EXP_ABOVE_CUBIC = Statement("Taylor's bound on exp", (), (exp(x) >= 1 + x + x**2 / 2 + x**3 / 6,))
EXP_OF_LOG = Statement("exp undoes log", (x > 0,), (equal(exp(log(x)), x),))
LOG_OF_PRODUCT = Statement("log of a product", (x > 0, z > 0), (equal(log(x * z), log(x) + log(z)),))
LOG_OF_QUOTIENT = Statement("log of a quotient", (x > 0, z > 0), (equal(log(x / z), log(x) - log(z)),))
LOG_INCREASES = Statement("log increases", (x > 0, x <= exp(z)), (log(x) <= z,))
LOG_ABOVE_ONE = Statement("log is positive above 1", (x > 1,), (log(x) > 0,))
POWER_AS_EXP = Statement("a power through exp", (x > 0,), (equal(power(x, r), exp(r * log(x))),))
POWER_STEPS = Statement(
    "a whole power, factor by factor",
    (),
    (equal(power(x, 0), 1), equal(power(x, k_before + 1), x * power(x, k_before))),
)

SOFTPLUS_AT_ZERO = Statement("softplus at 0", (), (equal(softplus(0), log(2)), equal(sigmoid(0), number(1, 2))))
SOFTPLUS_BOUND = Statement("a parabola above softplus", (), (softplus(-z) <= log(2) - z / 2 + z**2 / 8,))
