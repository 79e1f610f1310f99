"""When a term is zero: write out its entry with indices, multiply out, and clear the denominators known not to be 0.

Matrices need no rules of their own, since (AB)[i, j] is Σ_t A[i, t] B[t, j] and I[i, j] is a Kronecker delta. So an
identity that expands to zero holds at every size.
"""

from collections.abc import Iterable
from functools import cache

from sympy import QQ
from sympy.polys.rings import PolyElement, ring

from .deadline import in_time
from .language.terms import NO_AXIS, RELATIONS, SCALAR, Term
from .polynomials import (
    Atom,
    Polynomial,
    add,
    atom,
    atoms,
    bind,
    constant,
    delta,
    inverse,
    multiply,
    rename,
    single,
    total,
)

ROW, COLUMN, INNER = "row", "column", "inner"


@cache
def expand(term: Term) -> Polynomial:
    """The term's entry at the indices ROW and COLUMN, as far as it has those axes."""
    if term.op == "defined" or term.op in RELATIONS:
        return expand(term.body)
    match term.op, term.args:
        case "number" | "filled", _:
            return constant(term.data)
        case "index", (domain,) if domain.op == "everything":
            return single(atom("symbol", (term,), *map(single, _axes(term))))
        case "index", _:
            return single(_index(term))
        case "symbol", (_, _, *arguments):
            signature = (term.data, term.shape, *(each.shape for each in arguments))
            return single(atom("symbol", signature, *map(single, _axes(term)), *map(_argument, arguments)))
        case "identity", _:
            return delta(*_axes(term))
        case "plus", _:
            return add(map(expand, term.args))
        case "times", _:
            return multiply(*map(expand, term.args))
        case "inverse", (divisor,):
            return inverse(expand(divisor))
        case "power", (base,):
            return multiply(*[expand(base)] * term.data)
        case "product", (left, right):
            return _summed(left.shape[1], multiply(_at(left, ROW, INNER), _at(right, INNER, COLUMN)))
        case "transpose", (matrix,):
            return _at(matrix, COLUMN, ROW)
        case "trace", (matrix,):
            return _summed(matrix.shape[0], _at(matrix, INNER, INNER))
        case "squared norm", (matrix,):
            squares = multiply(expand(matrix), expand(matrix))
            for axis in _axes(matrix):
                squares = total(axis, squares)
            return squares
        case "entry", (matrix, *picked):
            return rename(expand(matrix), dict(zip(_axes(matrix), _indices(picked), strict=True)))
        case "table", (body, *bound):
            return rename(expand(body), dict(zip(_indices(bound), _axes(term), strict=True)))
        case "sum", (body, index):
            return total(_index(index), expand(body))
    return single(atom(term.op, term.data))


def _ranging(label: object, domain: Term) -> Atom:
    """An index, with its range and what the sum of 1 over that range comes to."""
    return atom("index", label, expand(domain), constant(1) if domain.op == "outcomes" else expand(domain))


def _index(index: Term) -> Atom:
    return _ranging(index, index.args[0])


def _indices(indices: Iterable[Term]) -> list[Atom]:
    return [_index(index) for index in indices if index is not NO_AXIS]


def _axes(term: Term, labels: tuple[str, str] = (ROW, COLUMN)) -> list[Atom]:
    return [_ranging(label, size) for label, size in zip(labels, term.shape, strict=True) if size is not NO_AXIS]


def _at(matrix: Term, row: str, column: str) -> Polynomial:
    return rename(expand(matrix), dict(zip(_axes(matrix), _axes(matrix, (row, column)), strict=True)))


def _summed(size: Term, polynomial: Polynomial) -> Polynomial:
    return polynomial if size is NO_AXIS else total(_ranging(INNER, size), polynomial)


def _argument(term: Term) -> Polynomial:
    """A function takes a matrix whole."""
    return expand(term) if term.shape == SCALAR else bind("table", _axes(term), expand(term))


def is_zero(term: Term, positive: Iterable[Term]) -> bool:
    """Whether the term expands to zero, where x·(1/x) is 1 only for sizes, ± these scalars, and their factors."""
    polynomial = expand(term)
    if not polynomial:
        return True
    not_zero = {multiply(constant(side), expand(each)) for each in positive for side in (1, -1)}
    not_zero |= {single(factor) for each in not_zero if len(each) == 1 for factor in atoms(each)}
    letters = _letters(polynomial)
    not_zero |= {single(letter) for letter in letters if letter.kind == "size"}

    polynomials, *generators = ring([f"x{position}" for position in range(len(letters) + 1)], QQ)
    unknowns = dict(zip(sorted(letters, reverse=True), generators, strict=False))

    def in_sympy(each: Polynomial) -> PolyElement:
        result = polynomials.zero
        for monomial, coefficient in in_time(each):
            product = polynomials(QQ(coefficient.numerator, coefficient.denominator))
            for factor in monomial:
                product *= unknowns[factor]
            result += product
        return result

    remainder = in_sympy(polynomial)
    for letter, unknown in in_time(unknowns.items()):
        if letter.kind == "inverse" and letter.args[0] in not_zero:
            # The pseudo-remainder is the polynomial times a power of x, with x·(1/x) put to 1.
            remainder = remainder.prem(unknown * in_sympy(letter.args[0]) - 1, unknown)
    return not remainder


def _letters(polynomial: Polynomial) -> set[Atom]:
    """The polynomial's atoms, and those of its divisors."""
    outer = set(atoms(polynomial))
    return outer.union(*(_letters(each.args[0]) for each in outer if each.kind == "inverse"))
