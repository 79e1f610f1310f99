"""A theorem must read as what it is. The rules tell terms apart by identity, and a reader only by their names."""

import re
from collections.abc import Hashable

from ..language.calculus import Gradient
from ..language.spelling import latex_name
from ..language.terms import RELATIONS, Term, require
from ..proofs import Theorem
from .contents import shown_terms

_NOT_A_NAME = re.compile(r"^(\d|$|I$|tr$|[IE]_|Σ|𝟙)|[-\s+−·/^()\[\]{},=<>≤≥‖ᵀ²³#⌈⌉\\]")


def require_legible(theorem: Theorem) -> None:
    """Raise `Rejected` if the theorem, as printed, could be taken for another."""
    statement = theorem.statement
    require(bool(statement.conclusions), f"{statement.title}: it concludes nothing")
    meant: dict[Hashable, tuple[str, Hashable]] = {}
    for term in shown_terms(statement, theorem.steps):
        if named := _named(term):
            name, arity, thing = named
            is_plain = isinstance(thing, Gradient) or not _NOT_A_NAME.search(name)
            require(is_plain, f"{statement.title}: the name {name!r} reads as a formula")
            # Two names may differ only in plain text, as eta and η do.
            namesake, other = meant.setdefault((latex_name(name), arity), (name, thing))
            also = "" if namesake == name else f", since it is typeset as {namesake} is"
            require(other == thing, f"{statement.title}: {name} names two things{also}")

    shapes: dict[Hashable, Hashable] = {}
    sides = [side for line in (*statement.assumptions, *statement.conclusions) for side in line.args]
    for term in {inner for side in sides for inner in side.subterms}:
        require(term.op not in RELATIONS, f"{statement.title}: it holds a relation in the place of a number")
        if term.op == "symbol" and not term.data.meaning:
            one_shape = shapes.setdefault(term.data, term.shape) == term.shape
            require(one_shape, f"{statement.title}: {term.data.name} has two shapes")


def _named(term: Term) -> tuple[str, int, Hashable] | None:
    """The name that is printed, how many arguments follow it, and what it stands for."""
    if term.op in ("size", "index"):
        return term.data, 0, term
    if term.op == "symbol":
        return term.data.name, term.data.arity, term.data
    return (term.data.name, len(term.args), term.data) if term.op == "defined" else None
