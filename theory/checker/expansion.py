"""When a term is zero: write out its entry with indices, multiply out, and clear the denominators known not to be 0.

Matrices need no rules of their own, since (AB)[i, j] is Σ_t A[i, t] B[t, j] and I[i, j] is a Kronecker delta. So an
identity that expands to zero holds at every size.

A polynomial has rational coefficients, in atoms that may be sums over indices. Each function returns a polynomial with
the value that its name says. Soundness needs no more than that: were two equal values given different polynomials, a
true step would be rejected.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from functools import cache, reduce
from itertools import count, permutations, product
from typing import Any, TypeAlias

from .deadline import in_time
from .terms import NO_AXIS, RELATIONS, SCALAR, Term, interned, remembered

Monomial: TypeAlias = "tuple[Atom, ...]"
Rational: TypeAlias = int | Fraction
Polynomial: TypeAlias = "tuple[tuple[Monomial, Rational], ...]"

_serials = count()


class Atom(int):
    """A factor that does not expand. Atoms that are written alike are one object, which sorts by its serial number."""

    kind: str
    label: Hashable
    args: tuple[Polynomial, ...]
    bound: tuple["Atom", ...]
    """The indices that a sum or a table binds in its argument."""

    @remembered
    def free(self) -> frozenset["Atom"]:
        if self.kind == "index":
            return frozenset([self])
        return frozenset().union(*(inner.free for inner in atoms(*self.args))) - set(self.bound)

    @remembered
    def height(self) -> int:
        """The highest level among the bound indices in it, whose labels are (level, position)."""
        if self.kind == "index" and isinstance(self.label, tuple):
            return self.label[0]
        return max((inner.height for inner in (*atoms(*self.args), *self.bound)), default=0)


@interned
def _atom(kind: str, label: Hashable, args: tuple[Polynomial, ...], bound: tuple[Atom, ...]) -> Atom:
    new = Atom(next(_serials))
    new.kind, new.label, new.args, new.bound = kind, label, args, bound
    return new


def atom(kind: str, label: Hashable = None, *args: Polynomial) -> Atom:
    return _atom(kind, label, args, ())


def atoms(*polynomials: Polynomial) -> list[Atom]:
    return [factor for polynomial in polynomials for monomial, _ in polynomial for factor in monomial]


def constant(value: Rational) -> Polynomial:
    # Python's integers are many times quicker than its fractions.
    return (((), value.numerator if value.denominator == 1 else value),) if value else ()


def single(*factors: Atom) -> Polynomial:
    return ((tuple(sorted(factors)), 1),)


def add(polynomials: Iterable[Polynomial]) -> Polynomial:
    return _collected(term for polynomial in polynomials for term in polynomial)


def multiply(*polynomials: Polynomial) -> Polynomial:
    def times(left: Polynomial, right: Polynomial) -> Polynomial:
        return _collected((tuple(sorted(a + b)), c * d) for a, c in in_time(left) for b, d in right)

    return reduce(times, polynomials)


def _collected(terms: Iterable[tuple[Monomial, Rational]]) -> Polynomial:
    coefficients: dict[Monomial, Rational] = defaultdict(int)
    for monomial, coefficient in terms:
        coefficients[monomial] += coefficient
    return tuple(sorted(term for term in coefficients.items() if term[1]))


def inverse(polynomial: Polynomial) -> Polynomial:
    """As 1/0 is 0, 1/(ab) is (1/a)(1/b) whatever a and b are. Nothing is cancelled here."""
    if len(polynomial) != 1:
        return single(atom("inverse", None, polynomial)) if polynomial else ()
    ((monomial, coefficient),) = polynomial
    factors = [atom("inverse", None, single(factor)) for factor in monomial]
    return multiply(constant(1 / Fraction(coefficient)), single(*factors))


def delta(first: Atom, second: Atom) -> Polynomial:
    """1 where two indices of one range are equal, and 0 elsewhere."""
    return constant(1) if first == second else single(atom("delta", None, *map(single, sorted([first, second]))))


def total(index: Atom, polynomial: Polynomial) -> Polynomial:
    """The sum over an index, or the expectation if it ranges over outcomes."""
    return add(multiply(constant(coefficient), _total(index, monomial)) for monomial, coefficient in polynomial)


def summed(indices: Iterable[Atom], body: Polynomial) -> Polynomial:
    return reduce(lambda inner, index: total(index, inner), indices, body)


@cache
def _total(index: Atom, monomial: Monomial) -> Polynomial:
    inside = [factor for factor in monomial if index in factor.free]
    outside = single(*(factor for factor in monomial if index not in factor.free))
    if not inside:
        _, sum_of_ones = index.args
        return multiply(sum_of_ones, outside)
    for factor in inside:
        if factor.kind == "delta":
            (other,) = factor.free - {index}
            return rename(single(*monomial), {index: other})
    # Inner sums join this one, so that the order of summation leaves no trace.
    bound, body = [index], []
    for factor in inside:
        indices, inner = opened(factor) if factor.kind == "sum" else ([], single(factor))
        bound += indices
        body.append(inner)
    whole = multiply(*body)
    orders = (sum(parts, ()) for parts in product(*(in_time(permutations(each)) for each in _alike(bound, whole))))
    return multiply(outside, min(bind("sum", order, whole) for order in in_time(orders)))


def _alike(indices: list[Atom], body: Polynomial) -> list[list[Atom]]:
    """The indices in groups that the body treats alike, in an order that does not depend on their names.

    Every order of summation gives the same value, so this only spares trying them all.
    """
    traits: dict[Atom, Any] = {index: index.args for index in indices}
    groups: list[list[Atom]] = []
    while len(groups) < len(distinct := sorted(set(traits.values()))):
        groups = [[index for index in indices if traits[index] == each] for each in distinct]
        if max(map(len, groups)) > 2:
            marks = {index: atom("index", f"like {distinct.index(traits[index])}", *index.args) for index in indices}
            for index in indices:
                traits[index] = traits[index], rename(body, marks | {index: atom("index", "this", *index.args)})
    return groups


def bind(kind: str, indices: Sequence[Atom], body: Polynomial) -> Polynomial:
    """An atom that binds these indices, under labels that occur nowhere inside it."""
    level = 1 + max((inner.height for inner in atoms(body)), default=0)
    labelled = {index: atom("index", (level, position), *index.args) for position, index in enumerate(indices)}
    return single(_atom(kind, None, (rename(body, labelled),), tuple(labelled.values())))


def opened(binder: Atom) -> tuple[list[Atom], Polynomial]:
    """A sum's or table's body, its bound indices replaced by new ones."""
    fresh = {index: atom("index", next(_serials), *index.args) for index in binder.bound}
    return list(fresh.values()), rename(binder.args[0], fresh)


def rename(polynomial: Polynomial, indices: dict[Atom, Atom]) -> Polynomial:
    """Replace free indices by others of the same range."""

    def renamed(factor: Atom) -> Polynomial:
        return _renamed(factor, tuple(pair for pair in indices.items() if pair[0] in factor.free))

    return add(multiply(constant(coefficient), *map(renamed, monomial)) for monomial, coefficient in polynomial)


@cache
def _renamed(factor: Atom, pairs: tuple[tuple[Atom, Atom], ...]) -> Polynomial:
    indices = dict(pairs)
    if not indices:
        return single(factor)
    if factor.kind == "index":
        return single(indices[factor])
    if factor.bound:
        bound, body = opened(factor)
        body = rename(body, indices)
        if factor.kind == "table":
            return bind("table", bound, body)
        return summed(bound, body)
    args = [rename(arg, indices) for arg in factor.args]
    if factor.kind == "delta":
        return delta(*atoms(*args))
    return inverse(*args) if factor.kind == "inverse" else single(atom(factor.kind, factor.label, *args))


ROW, COLUMN, INNER = "row", "column", "inner"


@cache
def expand(term: Term) -> Polynomial:
    """The term's entry at the indices ROW and COLUMN, as far as it has those axes."""
    if term.op == "defined" or term.op in RELATIONS:
        return expand(term.body)
    match term.op, term.args:
        case "number" | "filled", _:
            return constant(term.data)
        case "index", _ if term.over == "everything":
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
            return _inner_sum(left.shape[1], multiply(_at(left, ROW, INNER), _at(right, INNER, COLUMN)))
        case "transpose", (matrix,):
            return _at(matrix, COLUMN, ROW)
        case "trace", (matrix,):
            return _inner_sum(matrix.shape[0], _at(matrix, INNER, INNER))
        case "squared norm", (matrix,):
            return summed(_axes(matrix), multiply(expand(matrix), expand(matrix)))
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


def _inner_sum(size: Term, polynomial: Polynomial) -> Polynomial:
    return polynomial if size is NO_AXIS else total(_ranging(INNER, size), polynomial)


def _argument(term: Term) -> Polynomial:
    """A function takes a matrix whole."""
    return expand(term) if term.shape == SCALAR else bind("table", _axes(term), expand(term))


def is_zero(term: Term, positive: Iterable[Term]) -> bool:
    """Whether the term expands to zero, where x·(1/x) is 1 only for sizes, ± these scalars, and their factors."""
    remainder = expand(term)
    if not remainder:
        return True
    letters = _letters(remainder)
    not_zero = {multiply(constant(side), expand(each)) for each in positive for side in (1, -1)}
    not_zero |= {single(factor) for each in not_zero if len(each) == 1 for factor in atoms(each)}
    not_zero |= {single(letter) for letter in letters if letter.kind == "size"}
    # An inverse is younger than the atoms in its divisor, so none comes back once it is cleared.
    for letter in sorted(letters, reverse=True):
        if letter.kind == "inverse" and letter.args[0] in not_zero:
            remainder = _cleared(remainder, letter)
    return not remainder


def _cleared(polynomial: Polynomial, reciprocal: Atom) -> Polynomial:
    """Σ c_k (1/x)^k times x^h, where h is the highest k: that is Σ c_k x^(h − k), by Horner's rule."""
    by_power = defaultdict(list)
    for monomial, coefficient in polynomial:
        rest = tuple(factor for factor in monomial if factor != reciprocal)
        by_power[len(monomial) - len(rest)].append((rest, coefficient))
    result: Polynomial = ()
    for power in range(max(by_power, default=0) + 1):
        result = _collected([*multiply(result, *reciprocal.args), *by_power[power]])
    return result


def _letters(polynomial: Polynomial) -> set[Atom]:
    """The polynomial's atoms, and those of its divisors."""
    outer = set(atoms(polynomial))
    return outer.union(*(_letters(each.args[0]) for each in outer if each.kind == "inverse"))
