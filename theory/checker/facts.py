"""Every textbook fact that a proof may use without proving it. The checker refuses any that `FACTS` does not list.

A new fact needs a `Lemma` with its constant's name in a `.v` file of `theory/coq/`, stated as `Translator` prints it.
Until then Coq takes it as a hypothesis, and a test fails. A new fixed symbol also needs an entry in `meanings.py`.
"""

from . import notation, symbols
from .notation import equal, expectation, identity, indices, matrix, number, ones, scalars, squared_norm, total, trace
from .proofs import Statement
from .symbols import ceiling, d, exp, i, i2, j, k, k_before, log, m, n, omega, p, power, relu, root, step, x, z
from .terms import NO_AXIS, Symbol, Term, make

# Single numbers: relu, the ceiling, square roots, exp, log and softplus.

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
    "a whole power, factor by factor", (), (equal(power(x, 0), 1), equal(power(x, k + 1), x * power(x, k)))
)

SOFTPLUS_AT_ZERO = Statement(
    "softplus at 0", (), (equal(symbols.softplus(0), log(2)), equal(symbols.sigmoid(0), number(1, 2)))
)
SOFTPLUS_BOUND = Statement("a parabola above softplus", (), (symbols.softplus(-z) <= log(2) - z / 2 + z**2 / 8,))


# Smooth losses.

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
LIPSCHITZ = Statement(
    "the gradient of a smooth function changes slowly",
    DESCENT.assumptions,
    (squared_norm(loss_gradient(moved) - loss_gradient(theta)) <= beta**2 * squared_norm(moved - theta),),
)


# The semidefinite order, and the inverses and square roots of matrices.

A, B, v = matrix("A", n, n), matrix("B", n, n), matrix("v", n)
any_vector = notation.every("𝐯", v.shape)
below = Symbol("below", 2, meaning="{0} ⪯ {1}")
"""The second matrix minus the first is symmetric, and has no negative eigenvalue."""
definite = Symbol("definite", 1, meaning="{0} ≻ 0")
"""The matrix is symmetric, and all its eigenvalues are positive."""
matrix_inverse = Symbol("inv", 1, (n, n), meaning="M⁻¹ is the inverse, and 0 for a singular matrix")
matrix_root = Symbol("sqrtm", 1, (n, n), meaning="M^½ is the semidefinite square root, and 0 if there is none")

_zero, _symmetric = notation.zero_like(A), equal((B - A).T, B - A)
FORMS = Statement("the order compares quadratic forms", (below(A, B) > 0,), (_symmetric, v.T @ (B - A) @ v >= 0))
BY_FORMS = Statement(
    "quadratic forms settle the order", (_symmetric, any_vector.T @ (B - A) @ any_vector >= 0), (below(A, B) > 0,)
)
DEFINITE = Statement("a definite matrix is semidefinite", (definite(A) > 0,), (below(_zero, A) > 0,))
STRICT_FORM = Statement("a definite form is positive", (definite(A) > 0, squared_norm(v) > 0), (v.T @ A @ v > 0,))
BY_MARGIN = Statement("a margin makes a matrix definite", (below(a * identity(n), A) > 0, a > 0), (definite(A) > 0,))
_inverse = matrix_inverse(A)
INVERSE = Statement(
    "a definite matrix has a definite inverse",
    (definite(A) > 0,),
    (equal(A @ _inverse, identity(n)), equal(_inverse @ A, identity(n)), definite(_inverse) > 0),
)
ROOT = Statement(
    "a semidefinite matrix has a semidefinite square root",
    (below(_zero, A) > 0,),
    (equal(matrix_root(A) @ matrix_root(A), A), below(_zero, matrix_root(A)) > 0),
)


# Singular values and ranks.

singular = Symbol("σ", 2, meaning="σ(M, i) is the i-th largest singular value of M, and 0 past the last")
leading = Symbol("leading", 2, meaning="the sum of the r largest σ², the last counted in part if r is not whole")
rank = Symbol("rank", 1, meaning="the algebraic rank")
energy_rank = Symbol("energy_rank", 1, meaning="the least whole r whose r largest σ² hold 99% of Σσ²")

M, P, Q, null_vector = matrix("M", n, d), matrix("P", n, n), matrix("Q", n, n), matrix("u", n)
of_value = Symbol("φ", 1)
PROJECTIONS = (equal(P @ P.T, P), equal(Q @ Q.T, Q), equal(P @ Q.T, 0))
_two_levels = (*PROJECTIONS, equal(M @ M.T, a**2 * P + b**2 * Q), a > 0, b > 0)
_over_spectrum = trace(P) * of_value(a) + trace(Q) * of_value(b) + (n - trace(P) - trace(Q)) * of_value(0)
SPECTRUM = Statement(
    "the singular values are a (tr P times), b (tr Q times) and 0",
    _two_levels,
    (equal(rank(M), trace(P) + trace(Q)), equal(total(of_value(singular(M, i)), i), _over_spectrum)),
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
right_inverse = matrix("N", d, n)
RANK_KEPT = Statement(
    "a factor with a right inverse keeps the rank",
    (equal(M @ right_inverse, identity(n)),),
    (equal(rank(P @ M), rank(P)),),
)
RANK_NULLITY = Statement(
    "a null vector lowers the rank", (equal(P @ null_vector, 0), squared_norm(null_vector) > 0), (rank(P) <= n - 1,)
)


# Matrices of zeros and ones at every size, from which explicit objects are built block by block.

TOP = Symbol("top", 2, meaning="top(n, h) is the first h columns of the n × n identity: I above zeros")
BOTTOM = Symbol("bottom", 2, meaning="bottom(n, h) is the last h columns of the n × n identity: I below zeros")
COPIES = Symbol("copies", 2, meaning="copies(h, d) is the h × d matrix (I I … I)")


def block(kind: Symbol, rows: Term, columns: Term) -> Term:
    """Its arguments are its own shape."""
    return make("symbol", rows, columns, rows, columns, data=kind)


def stack(rows: Term, upper: Term, lower: Term) -> Term:
    """One vector above another."""
    return block(TOP, rows, upper.shape[0]) @ upper + block(BOTTOM, rows, lower.shape[0]) @ lower


h, rest, repeats = notation.size("h"), notation.size("h′"), notation.size("q")
(upper,), (lower,), head, tail = indices("u", h), indices("w", rest), matrix("a", h), matrix("a′", rest)
_top, _bottom, _copies = block(TOP, n, h), block(BOTTOM, n, rest), block(COPIES, h, d)

TWO_BLOCKS = Statement(
    "the identity's columns, split in two",
    (equal(n, h + rest),),
    (
        *(_top >= 0, equal(_top.T @ _top, identity(h)), equal(_top.T @ ones(n), ones(h))),
        *(_bottom >= 0, equal(_bottom.T @ _bottom, identity(rest)), equal(_bottom.T @ ones(n), ones(rest))),
        *(equal(_top.T @ _bottom, 0), equal(_top[i, upper] * _bottom[i, lower], 0)),
    ),
)
STACKED = Statement(
    "what holds of each entry of two vectors holds of each entry of their stack",
    (*TWO_BLOCKS.assumptions, equal(of_value(head[upper]), 0), equal(of_value(tail[lower]), 0)),
    (equal(of_value(stack(n, head, tail)[i]), 0),),
)
SIDE_BY_SIDE = Statement(
    "identities side by side",
    (equal(d, repeats * h),),
    (_copies >= 0, equal(_copies @ _copies.T, repeats * identity(h))),
)


# Random draws. Each fact must also hold where an outcome has probability 0, which Richter's theorem needs.

variable = Symbol("X", 1)(omega)
MARKOV = Statement(
    "a variable that is not negative is seldom large",
    (variable >= 0, a > 0),
    (expectation(step(variable - a), omega) <= expectation(variable, omega) / a,),
)

batch = notation.outcome("B", "batches")
draw, draw2 = indices("t t′", m)
drawn = Symbol("D", 1, (m, n), meaning="D(B)[t, i] is 1 if draw t of the batch B is example i, and otherwise 0")(batch)
with_replacement = Symbol("with_replacement", 2, meaning="a batch is {0} independent uniform draws from {1} examples")
_one_draw = identity(m)[draw, draw2]
_both_drawn = _one_draw * identity(n)[i, i2] / n + (1 - _one_draw) / n**2
UNIFORM_DRAWS = Statement(
    "draws with replacement",
    (with_replacement(m, n) > 0,),
    (
        equal(expectation(drawn[draw, i], batch), 1 / n),
        equal(expectation(drawn[draw, i] * drawn[draw2, i2], batch), _both_drawn),
    ),
)

signs = Symbol("W", 1, (d, n), meaning="the weights in the outcome ω")(omega)
fair_signs = Symbol("fair_signs", 2, meaning="the {0} by {1} entries of W are independent, each ±1 with equal chance")
_places = [(j, i), (symbols.j2, i2), (symbols.j3, symbols.i3), (symbols.j4, symbols.i4)]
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
fresh_batches = Symbol(
    "fresh_batches", 2, meaning="at each k below {0}, B(k, ω) is distributed as B, independently of θ(k, ω) in ℝ^{1}"
)
of_step = Symbol("ψ", 2)
_as_run = expectation(of_step(iterate(k_before, omega), batch_used(k_before, omega)), omega)
_averaged = expectation(of_step(iterate(k_before, omega), batch), omega, batch)
FRESH_BATCH = Statement(
    "an independent batch can be averaged first", (fresh_batches(symbols.K, p) > 0,), (equal(_as_run, _averaged),)
)

rollouts, draws = notation.size("q"), notation.outcome("D", "draws")
(rollout,) = indices("t", rollouts)
_run_of = Symbol("ω", 2, meaning="ω(t, D) is the run whose batches rollout t takes, when the draws are D")
followed = _run_of(rollout, draws)
fair_rollouts = Symbol("fair_rollouts", 1, meaning="for each t up to {0}, ω(t, D) by itself is a run distributed as ω")
of_run = Symbol("V", 1, (p, NO_AXIS))
SAME_MEAN = Statement(
    "equal distributions give equal means",
    (fair_rollouts(rollouts) > 0,),
    (equal(expectation(variable.data(followed), draws), expectation(variable, omega)),),
)
SAME_RUNS = Statement(
    "what holds of every run holds of a drawn one",
    (fair_rollouts(rollouts) > 0, equal(of_run(omega), 0)),
    (equal(of_run(followed), 0),),
)


_OF_RELU_AND_CEILING = (ABOVE_KINK, BELOW_KINK, CEILING_SHIFT)
_OF_EXP = (EXP_OF_SUM, EXP_AT_ZERO, EXP_INCREASES, EXP_ABOVE_CUBIC, EXP_OF_LOG)
_OF_LOG = (LOG_OF_PRODUCT, LOG_OF_QUOTIENT, LOG_INCREASES, LOG_ABOVE_ONE)
FACTS = {
    "definitions": (ANTISYMMETRY, *_OF_RELU_AND_CEILING, ENERGY_RANK, ROOT_SIGN, ROOT_SQUARED, LIPSCHITZ),
    "the semidefinite order": (BY_FORMS, FORMS, BY_MARGIN, DEFINITE, STRICT_FORM),
    "inverses and square roots of matrices": (INVERSE, ROOT),
    "rules of exp and log": (*_OF_EXP, *_OF_LOG, POWER_AS_EXP, POWER_STEPS),
    "softplus bound": (SOFTPLUS_AT_ZERO, SOFTPLUS_BOUND),
    "two-sided descent lemma": (DESCENT,),
    "Markov's inequality": (MARKOV,),
    "independence of draws": (UNIFORM_DRAWS, SIGN_MOMENTS, FRESH_BATCH),
    "equal distributions": (SAME_MEAN, SAME_RUNS),
    "spectrum of a sum of orthogonal projections": (SPECTRUM, LEADING_VALUES),
    "block matrices": (TWO_BLOCKS, STACKED, SIDE_BY_SIDE),
    "rank of a product": (RANK_KEPT,),
    "rank–nullity theorem": (RANK_NULLITY,),
}
FACT_NAMES = {fact: name for name, facts in FACTS.items() for fact in facts}

CHAIN_RULE, LINEARITY, INDUCTION = "chain rule", "linearity of expectation", "induction on k"
FEW_OUTCOMES = "Richter's theorem"
BUILT_IN = {
    CHAIN_RULE: "Each gradient is computed from its function by the sum, product and chain rules.",
    LINEARITY: "An expectation is linear, keeps signs, leaves a constant as it is and commutes with finite sums.",
    INDUCTION: "What holds at 0, and at k + 1 whenever it holds at k, holds at every k. Likewise up to a horizon.",
    FEW_OUTCOMES: "The means of finitely many integrable functions are their means under some distribution on "
    "finitely many of the outcomes. So what holds for all finite distributions holds wherever its means exist.",
}
"""The facts that are rules of the checker, not formulas."""
