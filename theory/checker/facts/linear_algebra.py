"""Facts about singular values and ranks."""

from ..language.notation import (
    ceiling,
    d,
    energy_rank,
    equal,
    i,
    identity,
    leading,
    matrix,
    n,
    number,
    rank,
    singular,
    squared_norm,
    total,
    trace,
)
from ..language.substitution import Symbol
from ..proofs import Statement
from .elementary import a, b, r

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
right_inverse = matrix("N", d, n)
RANK_KEPT = Statement(
    "a factor with a right inverse keeps the rank",
    (equal(M @ right_inverse, identity(n)),),
    (equal(rank(P @ M), rank(P)),),
)
RANK_NULLITY = Statement(
    "a null vector lowers the rank", (equal(P @ null_vector, 0), squared_norm(null_vector) > 0), (rank(P) <= n - 1,)
)
