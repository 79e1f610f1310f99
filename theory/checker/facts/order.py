"""Facts about the semidefinite order, and the inverses and square roots of matrices."""

from ..language.notation import equal, every, identity, matrix, matrix_inverse, matrix_root, n, squared_norm, zero_like
from ..language.substitution import Symbol
from ..proofs import Statement
from .elementary import a

A, B, v = matrix("A", n, n), matrix("B", n, n), matrix("v", n)
any_vector = every("𝐯", v.shape)
below = Symbol("below", 2, meaning="{0} ⪯ {1}")
"""The second matrix minus the first is symmetric, and has no negative eigenvalue."""
definite = Symbol("definite", 1, meaning="{0} ≻ 0")
"""The matrix is symmetric, and all its eigenvalues are positive."""

_zero, _symmetric = zero_like(A), equal((B - A).T, B - A)
FORMS = Statement("the order compares quadratic forms", (below(A, B) > 0,), (_symmetric, v.T @ (B - A) @ v >= 0))
BY_FORMS = Statement(
    "quadratic forms settle the order", (_symmetric, any_vector.T @ (B - A) @ any_vector >= 0), (below(A, B) > 0,)
)
DEFINITE = Statement("a definite matrix is semidefinite", (definite(A) > 0,), (below(_zero, A) > 0,))
STRICT_FORM = Statement("a definite form is positive", (definite(A) > 0, squared_norm(v) > 0), (v.T @ A @ v > 0,))
BY_MARGIN = Statement("a margin makes a matrix definite", (below(a * identity(n), A) > 0, a > 0), (definite(A) > 0,))
INVERSE = Statement(
    "a definite matrix has a definite inverse",
    (definite(A) > 0,),
    (
        equal(A @ matrix_inverse(A), identity(n)),
        equal(matrix_inverse(A) @ A, identity(n)),
        definite(matrix_inverse(A)) > 0,
    ),
)
ROOT = Statement(
    "a semidefinite matrix has a semidefinite square root",
    (below(_zero, A) > 0,),
    (equal(matrix_root(A) @ matrix_root(A), A), below(_zero, matrix_root(A)) > 0),
)
