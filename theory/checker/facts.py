"""Every textbook fact that a proof may use without proving it. The checker refuses any other."""

from trainability.theory.checker.language.notation import (
    ceiling,
    d,
    energy_rank,
    equal,
    exp,
    expectation,
    i,
    i2,
    i3,
    i4,
    identity,
    indices,
    j,
    j2,
    j3,
    j4,
    k,
    leading,
    log,
    m,
    matrix,
    n,
    number,
    omega,
    outcome,
    p,
    power,
    rank,
    relu,
    scalars,
    sigmoid,
    singular,
    softplus,
    squared_norm,
    step,
    total,
    trace,
    x,
    z,
)
from trainability.theory.checker.language.substitution import Symbol
from trainability.theory.checker.language.terms import NO_AXIS, Term
from trainability.theory.checker.proofs import Statement

a, b, r = scalars("a b r")

ABOVE_KINK = Statement("above the kink", (x > 0,), (equal(relu(x), x), equal(step(x), 1)))
ANTISYMMETRY = Statement("a number with neither sign", (x >= 0, x <= 0), (equal(x, 0),))
BELOW_KINK = Statement("at or below the kink", (x <= 0,), (equal(relu(x), 0), equal(step(x), 0)))
CEILING_SHIFT = Statement("a whole number leaves a ceiling", (), (equal(ceiling(x - m), ceiling(x) - m),))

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
    "a power, factor by factor", (x > 0,), (equal(power(x, 0), 1), equal(power(x, r + 1), x * power(x, r)))
)

SOFTPLUS_AT_ZERO = Statement("softplus at 0", (), (equal(softplus(0), log(2)), equal(sigmoid(0), number(1, 2))))
SOFTPLUS_BOUND = Statement("a parabola above softplus", (), (softplus(-z) <= log(2) - z / 2 + z**2 / 8,))

theta, moved, beta = matrix("θ", p), matrix("θ′", p), *scalars("β")
loss = Symbol("L", 1, meaning="the loss, any differentiable function")
loss_gradient = Symbol("∇L", 1, (p, NO_AXIS), meaning="the gradient of L")
smooth = Symbol("smooth", 3, meaning="∇L is {2}-Lipschitz on the segment from {0} to {1}")
_tangent = loss(theta) + loss_gradient(theta).T @ (moved - theta)
_allowance = beta * squared_norm(moved - theta) / 2
DESCENT = Statement(
    "a smooth function stays near its tangent",
    (smooth(theta, moved, beta) > 0,),
    (loss(moved) <= _tangent + _allowance, loss(moved) >= _tangent - _allowance),
)

variable = Symbol("X", 1)(omega)
MARKOV = Statement(
    "a variable that is not negative is seldom large",
    (variable >= 0, a > 0),
    (expectation(step(variable - a), omega) <= expectation(variable, omega) / a,),
)

batch = outcome("B", "batches")
draw, draw2 = indices("t t′", m)
drawn = Symbol("D", 1, (m, n), meaning="D(B)[t, i] is 1 if draw t of the batch B is example i, and otherwise 0")(batch)
with_replacement = Symbol("with_replacement", 2, meaning="a batch is {0} independent uniform draws from {1} examples")
_one_draw = identity(m)[draw, draw2]
UNIFORM_DRAWS = Statement(
    "draws with replacement",
    (with_replacement(m, n) > 0,),
    (
        equal(expectation(drawn[draw, i], batch), 1 / n),
        equal(
            expectation(drawn[draw, i] * drawn[draw2, i2], batch),
            _one_draw * identity(n)[i, i2] / n + (1 - _one_draw) / n**2,
        ),
    ),
)

signs = Symbol("W", 1, (d, n), meaning="the weights in the outcome ω")(omega)
fair_signs = Symbol("fair_signs", 2, meaning="the {0} by {1} entries of W are independent, each ±1 with equal chance")
_places = [(j, i), (j2, i2), (j3, i3), (j4, i4)]
_w1, _w2, _w3, _w4 = (signs[place] for place in _places)


def _same(first: int, second: int) -> Term:
    (row, column), (row2, column2) = _places[first - 1], _places[second - 1]
    return identity(d)[row, row2] * identity(n)[column, column2]


_pairings = _same(1, 2) * _same(3, 4) + _same(1, 3) * _same(2, 4) + _same(1, 4) * _same(2, 3)
SIGN_MOMENTS = Statement(
    "a product of independent signs has mean 1 if they pair off, and otherwise 0",
    (fair_signs(d, n) > 0,),
    (
        equal(_w1**2, 1),
        equal(expectation(_w1 * _w2, omega), _same(1, 2)),
        equal(expectation(_w1 * _w2 * _w3, omega), 0),
        equal(expectation(_w1 * _w2 * _w3 * _w4, omega), _pairings - 2 * _same(1, 2) * _same(1, 3) * _same(1, 4)),
    ),
)

iterate = Symbol("θ", 2, (p, NO_AXIS), meaning="θ(k, ω) is the iterate after k steps of the run ω")
batch_used = Symbol("B", 2, meaning="B(k, ω) is the batch that the run ω draws at θ(k, ω)")
fresh_batches = Symbol("fresh_batches", 1, meaning="B(k, ω) is distributed as B, independently of θ(k, ω) in ℝ^{0}")
of_step = Symbol("ψ", 2)
FRESH_BATCH = Statement(
    "an independent batch can be averaged first",
    (fresh_batches(p) > 0,),
    (
        equal(
            expectation(of_step(iterate(k, omega), batch_used(k, omega)), omega),
            expectation(of_step(iterate(k, omega), batch), omega, batch),
        ),
    ),
)

M, P, Q, null_vector = matrix("M", n, d), matrix("P", n, n), matrix("Q", n, n), matrix("u", n)
of_value = Symbol("φ", 1)
PROJECTIONS = (equal(P @ P.T, P), equal(Q @ Q.T, Q), equal(P @ Q.T, 0))
_two_levels = (*PROJECTIONS, equal(M @ M.T, a**2 * P + b**2 * Q), a > 0, b > 0)
_zeros = n - trace(P) - trace(Q)
SPECTRUM = Statement(
    "the singular values are a (tr P times), b (tr Q times) and 0",
    _two_levels,
    (
        equal(rank(M), trace(P) + trace(Q)),
        equal(
            total(of_value(singular(M, i)), i), trace(P) * of_value(a) + trace(Q) * of_value(b) + _zeros * of_value(0)
        ),
    ),
)
LEADING_VALUES = Statement(
    "the largest singular values come first",
    (*_two_levels, a >= b, r >= trace(P), r <= trace(P) + trace(Q)),
    (equal(leading(M, r), trace(P) * a**2 + (r - trace(P)) * b**2),),
)
energy = total(singular(M, i) ** 2, i)
ENERGY_RANK = Statement(
    "the energy rank rounds up",
    (energy > 0, equal(leading(M, r), number(99, 100) * energy)),
    (equal(energy_rank(M), ceiling(r)),),
)
RANK_NULLITY = Statement(
    "a null vector lowers the rank", (equal(P @ null_vector, 0), squared_norm(null_vector) > 0), (rank(P) <= n - 1,)
)

FACTS = {
    "definitions": (ANTISYMMETRY, ABOVE_KINK, BELOW_KINK, CEILING_SHIFT, ENERGY_RANK),
    "rules of exp and log": (
        *(EXP_OF_SUM, EXP_AT_ZERO, EXP_INCREASES, EXP_ABOVE_CUBIC, EXP_OF_LOG),
        *(LOG_OF_PRODUCT, LOG_OF_QUOTIENT, LOG_INCREASES, LOG_ABOVE_ONE, POWER_AS_EXP, POWER_STEPS),
    ),
    "softplus bound": (SOFTPLUS_AT_ZERO, SOFTPLUS_BOUND),
    "two-sided descent lemma": (DESCENT,),
    "Markov's inequality": (MARKOV,),
    "independence of draws": (UNIFORM_DRAWS, SIGN_MOMENTS, FRESH_BATCH),
    "spectrum of a sum of orthogonal projections": (SPECTRUM, LEADING_VALUES),
    "rank–nullity theorem": (RANK_NULLITY,),
}
FACT_NAMES = {fact: name for name, facts in FACTS.items() for fact in facts}

CHAIN_RULE, LINEARITY, INDUCTION = "chain rule", "linearity of expectation", "induction on k"
BUILT_IN = {
    CHAIN_RULE: "Each gradient is computed from its function by the sum, product and chain rules.",
    LINEARITY: "An expectation is linear, keeps signs, leaves a constant as it is and commutes with finite sums.",
    INDUCTION: "What holds at 0, and at k + 1 whenever it holds at k, holds at every k.",
}
"""The facts that are rules of the checker, not formulas."""
