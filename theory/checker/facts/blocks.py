"""Matrices of zeros and ones at every size, from which explicit objects are built block by block."""

from ..language.notation import d, equal, i, identity, indices, n, ones, size
from ..language.substitution import Symbol
from ..language.terms import Term, make
from ..proofs import Statement

TOP = Symbol("top", 2, meaning="top(n, h) is the first h columns of the n × n identity: I above zeros")
BOTTOM = Symbol("bottom", 2, meaning="bottom(n, h) is the last h columns of the n × n identity: I below zeros")
COPIES = Symbol("copies", 2, meaning="copies(h, d) is the h × d matrix (I I … I)")


def block(kind: Symbol, rows: Term, columns: Term) -> Term:
    """Its arguments are its own shape."""
    return make("symbol", rows, columns, rows, columns, data=kind)


h, rest, repeats = size("h"), size("h′"), size("q")
(upper, upper2), (lower, lower2) = indices("u u′", h), indices("w w′", rest)
_top, _bottom, _copies = block(TOP, n, h), block(BOTTOM, n, rest), block(COPIES, h, d)

TWO_BLOCKS = Statement(
    "the identity's columns, split in two",
    (equal(n, h + rest),),
    (
        *(_top >= 0, equal(_top.T @ _top, identity(h)), equal(_top.T @ ones(n), ones(h))),
        *(_bottom >= 0, equal(_bottom.T @ _bottom, identity(rest)), equal(_bottom.T @ ones(n), ones(rest))),
        # Each row has one 1 in the two blocks together.
        equal(_top @ ones(h) + _bottom @ ones(rest), ones(n)),
        equal(_top[i, upper] * _bottom[i, lower], 0),
        equal(_top[i, upper] * _top[i, upper2], identity(h)[upper, upper2] * _top[i, upper]),
        equal(_bottom[i, lower] * _bottom[i, lower2], identity(rest)[lower, lower2] * _bottom[i, lower]),
    ),
)
SIDE_BY_SIDE = Statement(
    "identities side by side",
    (equal(d, repeats * h),),
    (_copies >= 0, equal(_copies @ _copies.T, repeats * identity(h))),
)
