"""Polynomials with rational coefficients, in atoms that may be sums over indices.

Each function returns a polynomial with the value that its name says. Soundness needs no more than that: were two equal
values given different polynomials, a true step would be rejected.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from functools import cache, reduce
from itertools import count, permutations, product
from typing import Any, TypeAlias

from .deadline import in_time
from .language.caching import interned, remembered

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


@cache
def _total(index: Atom, monomial: Monomial) -> Polynomial:
    inside = [factor for factor in monomial if index in factor.free]
    outside = single(*(factor for factor in monomial if index not in factor.free))
    if not inside:
        _, mass = index.args
        return multiply(mass, outside)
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
    summed = multiply(*body)
    orders = (sum(parts, ()) for parts in product(*(in_time(permutations(each)) for each in _alike(bound, summed))))
    return multiply(outside, min(bind("sum", order, summed) for order in in_time(orders)))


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
        return reduce(lambda inner, index: total(index, inner), bound, body)
    args = [rename(arg, indices) for arg in factor.args]
    if factor.kind == "delta":
        return delta(*atoms(*args))
    return inverse(*args) if factor.kind == "inverse" else single(atom(factor.kind, factor.label, *args))
