"""The language: real scalars and matrices, sums and expectations, and relations between them.

Building a term simplifies nothing, and refuses floats and shapes that do not fit. Every term has a value, as 1/0 is 0.
A relation holds entry by entry, and for every value of its free indices. Used as a term, it is its greater side minus
its lesser side: this is how a certificate cites an earlier line.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

from .caching import interned, remembered

Operand: TypeAlias = "Term | int | Fraction"
Shape: TypeAlias = "tuple[Term, Term]"

RELATIONS = ("=", "≥", ">", "≤", "<")
BINDERS = ("sum", "table")
"""Their first argument is a body, and the others are the indices that they bind in it."""
RANGES = ("no axis", "outcomes", "steps", "horizon", "everything")
"""What an index ranges over, or the lack of an axis. These have no value, so they are no operand of anything."""


class Rejected(ValueError):
    """A term is ill-formed, or a step does not follow."""


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Rejected(otherwise)


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A formula or a relation, made from letters with Python's operators. Terms written alike are one object."""

    op: str
    args: tuple["Term", ...]
    data: Any

    @remembered
    def shape(self) -> Shape:
        """Rows and columns: each a size, or NO_AXIS."""
        return _shape(self)

    @remembered
    def body(self) -> "Term":
        """What a defined name or a relation stands for."""
        if self.op == "defined":
            return self.data.applied(self.args)
        left, right = self.args
        return right - left if self.op in ("≤", "<") else left - right

    @remembered
    def free(self) -> frozenset["Term"]:
        """The indices that no sum or table binds."""
        if self.op == "index":
            return frozenset([self])
        if self.op in BINDERS:
            return self.args[0].free - set(self.args[1:])
        return frozenset().union(*(part.free for part in self.parts))

    @property
    def parts(self) -> tuple["Term", ...]:
        return (self.body,) if self.op == "defined" else self.args

    @remembered
    def subterms(self) -> frozenset["Term"]:
        return frozenset([self]).union(*(part.subterms for part in self.parts))

    @property
    def T(self) -> "Term":
        """The transpose."""
        return make("transpose", self)

    def __getitem__(self, at: "Term | tuple[Term, Term]") -> "Term":
        return make("entry", self, *(at if isinstance(at, tuple) else (at, NO_AXIS)))

    def __add__(self, other: Operand) -> "Term":
        return make("plus", self, other)

    def __radd__(self, other: Operand) -> "Term":
        return make("plus", other, self)

    def __neg__(self) -> "Term":
        return make("times", -1, self)

    def __sub__(self, other: Operand) -> "Term":
        return self + -as_term(other)

    def __rsub__(self, other: Operand) -> "Term":
        return other + -self

    def __mul__(self, other: Operand) -> "Term":
        return make("times", self, other)

    def __rmul__(self, other: Operand) -> "Term":
        return make("times", other, self)

    def __truediv__(self, other: Operand) -> "Term":
        return self * make("inverse", other)

    def __rtruediv__(self, other: Operand) -> "Term":
        return other * make("inverse", self)

    def __pow__(self, exponent: int) -> "Term":
        require(type(exponent) is int, "an exponent must be an int; for a square root write sqrt(x)")
        return make("power", self, data=exponent)

    def __matmul__(self, other: "Term") -> "Term":
        return make("product", self, other)

    def __ge__(self, other: Operand) -> "Term":
        return relation("≥", self, other)

    def __gt__(self, other: Operand) -> "Term":
        return relation(">", self, other)

    def __le__(self, other: Operand) -> "Term":
        return relation("≤", self, other)

    def __lt__(self, other: Operand) -> "Term":
        return relation("<", self, other)

    def __bool__(self) -> bool:
        raise Rejected("a term has no truth value; write a chain such as 0 < x < 1 as two relations")

    def __iter__(self) -> Iterator["Term"]:
        """A scalar letter unpacks to itself, so that `(x,) = scalars("x")` means `x = scalars("x")`."""
        is_letter = self.op in ("symbol", "size", "index") and self.shape == SCALAR
        require(is_letter, 'a term is not a sequence; one name gives one letter, as in v = vectors("v", n)')
        return iter([self])


def make(op: str, *args: Operand, data: Any = None) -> Term:
    term = _interned(op, tuple(map(as_term, args)), data)
    _ = term.shape  # Refuses an ill-formed term.
    return term


@interned
def _interned(op: str, args: tuple[Term, ...], data: Any) -> Term:
    return Term(op, args, data)


def as_term(value: Operand) -> Term:
    if isinstance(value, Term):
        return value
    require(type(value) in (int, Fraction), f"{value!r} is not exact: use an int or a Fraction")
    return make("number", data=Fraction(value))


def relation(op: str, left: Operand, right: Operand) -> Term:
    """A matrix may be compared with the number 0, which then stands for a zero matrix."""
    left, right = as_term(left), as_term(right)
    if right is as_term(0) and left.shape != SCALAR:
        right = make("filled", *left.shape, data=0)
    return make(op, left, right)


def is_whole(term: Term, least: int) -> bool:
    return term.op == "number" and term.data.denominator == 1 and term.data >= least


def is_size(term: Term) -> bool:
    return term.op == "size" or is_whole(term, 1)


def _shape(term: Term) -> Shape:
    operands = term.args[_OPERANDS.get(term.op, slice(None))] + ((term.data.body,) if term.op == "defined" else ())
    require(all(each.op not in RANGES for each in operands), f"ill-formed {term.op}: a range or an axis has no value")
    shapes = [arg.shape for arg in term.args]
    match term.op, term.args:
        case "no axis" | "size" | "outcomes" | "steps", ():
            return SCALAR
        case "number", () if type(term.data) is Fraction:
            return SCALAR
        case "horizon", (size,) if is_size(size):
            return SCALAR
        case "everything", (rows, columns) if _are_axes(rows, columns):
            return SCALAR
        case "index", (domain,) if domain.op == "everything":
            return domain.args[0], domain.args[1]
        case "index", (domain,) if is_size(domain) or domain.op in ("outcomes", "steps", "horizon"):
            return SCALAR
        case "symbol", (rows, columns, *given) if _are_axes(rows, columns) and len(given) == term.data.arity:
            return rows, columns
        case "filled", (rows, columns) if _are_axes(rows, columns) and term.data in (0, 1):
            return rows, columns
        case "identity", (size,) if is_size(size):
            return size, size
        case "defined", _:
            return term.body.shape
        case "plus" | "=" | "≥" | ">" | "≤" | "<", (_, _) if shapes[0] == shapes[1]:
            return shapes[0]
        case "times", (_, _) if SCALAR in shapes:
            return shapes[1] if shapes[0] == SCALAR else shapes[0]
        case "inverse", (_,) if shapes[0] == SCALAR:
            return SCALAR
        case "power", (_,) if shapes[0] == SCALAR and type(term.data) is int and term.data >= 1:
            return SCALAR
        case "product", (_, _) if shapes[0][1] is shapes[1][0]:
            return shapes[0][0], shapes[1][1]
        case "transpose", (_,):
            return shapes[0][1], shapes[0][0]
        case "trace", (_,) if shapes[0][0] is shapes[0][1]:
            return SCALAR
        case "squared norm", (_,):
            return SCALAR
        case "entry", (_, row, column) if (_axis(row), _axis(column)) == shapes[0]:
            return SCALAR
        case "table", (_, row, column) if shapes[0] == SCALAR and row is not column:
            return _axis(row), _axis(column)
        # No sum ranges over steps, because an induction knows its lines at one step only.
        case "sum", (_, index) if index.op == "index" and (is_size(index.args[0]) or index.args[0].op == "outcomes"):
            return shapes[0]
    raise Rejected(f"ill-formed {term.op}: {_NEEDS.get(term.op, 'its parts have the wrong kinds or shapes')}")


_OPERANDS = {
    "symbol": slice(2, None),
    **dict.fromkeys(("entry", "table"), slice(1)),
    **dict.fromkeys(("index", "everything", "filled"), slice(0)),
}
"""Which arguments are values, where not all are. The others give a shape, a range or a place."""
_NEEDS = {
    **dict.fromkeys(("plus", *RELATIONS), "both sides need one shape; a number times identity(n) is a matrix"),
    "times": "* needs a scalar on one side; write A @ v for a matrix product, and u.T @ v for an inner product",
    "inverse": "only a scalar can divide; write inverse(A) for a matrix",
    "power": "** needs a scalar and an exponent of at least 1; write 1 / x**2, A @ A or squared_norm(v)",
    "product": "@ needs as many columns on its left as rows on its right; write u.T @ v for an inner product",
    "trace": "it needs a square matrix",
    "entry": "it needs one index over each of the term's sizes",
}


def _are_axes(*axes: Term) -> bool:
    return all(axis is NO_AXIS or is_size(axis) for axis in axes)


def _axis(index: Term) -> Term:
    if index is NO_AXIS:
        return NO_AXIS
    require(index.op == "index" and is_size(index.args[0]), "rows and columns are picked by an index over a size")
    return index.args[0]


NO_AXIS = _interned("no axis", (), None)
SCALAR = (NO_AXIS, NO_AXIS)
