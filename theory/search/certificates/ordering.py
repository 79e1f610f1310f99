"""An order of atoms that is the same in every run.

The checker sorts atoms by when it first met them, so that order depends on all that the process has proved before.
"""

from functools import cache
from typing import Any

from ...checker.language.substitution import Symbol
from ...checker.language.terms import Term
from ...checker.polynomials import Atom, Polynomial


@cache
def by_spelling(polynomial: Polynomial) -> Polynomial:
    """The same terms, and the same factors in each, sorted by how they are written."""
    terms = [(tuple(sorted(monomial, key=_spelling)), coefficient) for monomial, coefficient in polynomial]
    return tuple(sorted(terms, key=lambda term: tuple(map(_spelling, term[0]))))


@cache
def _spelling(factor: Atom, marked: Atom | None = None) -> tuple[Any, ...]:
    """Bound indices have no names, so a sum is spelled once with each of them marked. That tells uᵀAv from vᵀAu."""

    def parts(mark: Atom | None) -> tuple[Any, ...]:
        spelled = [
            tuple(sorted((sorted(_spelling(each, mark) for each in monomial), number) for monomial, number in part))
            for part in factor.args
        ]
        return tuple(sorted(spelled) if factor.kind == "delta" else spelled)

    name = "*" if factor is marked else _name(factor.label)
    return factor.kind, name, parts(marked), sorted(map(parts, factor.bound))


def _name(label: object) -> str:
    first = label[0] if isinstance(label, tuple) else label
    if isinstance(first, Symbol | Term):
        return first.name if isinstance(first, Symbol) else first.data
    return first if isinstance(first, str) else ""
