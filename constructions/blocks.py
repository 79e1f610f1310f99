"""Explicit matrices of every size, built from blocks of the identity, and theorems specialised to them.

Nothing here is trusted: `explicitly` gives a theorem like any other, which the checker reads step by step.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from trainability.theory.checker import facts
from trainability.theory.checker.facts import block, h, lower, repeats, rest, stack, upper
from trainability.theory.checker.notation import (
    equal,
    identity,
    indices,
    matrix,
    named,
    ones,
    scalars,
    size,
)
from trainability.theory.checker.proofs import Theorem
from trainability.theory.checker.symbols import d, i, n, root, x
from trainability.theory.checker.terms import Definition, Term, make, substitute
from trainability.theory.proving import apply, assume, conclude, finish, have, instance, theorem, use
from trainability.theory.theorems.networks import UNIT_LABELS, y
from trainability.theory.theorems.scalars import square_root

other_labels = matrix("y′", n)
BALANCED_LABELS = (UNIT_LABELS, equal(ones(n).T @ y, 0))
ORTHOGONAL_LABELS = (
    *BALANCED_LABELS,
    equal(other_labels[i] ** 2, 1),
    equal(ones(n).T @ other_labels, 0),
    equal(y.T @ other_labels, 0),
)


@dataclass(frozen=True, eq=False)
class ExplicitMatrices:
    """Formulas for some letters, and the theorem that at every valid size they meet what is assumed of the letters."""

    values: Mapping[Term, Term]
    """The key f(x) gives a formula for the function f."""
    existence: Callable[[], Theorem]
    manner: str = "explicitly"

    def fill(self, *lines: Term) -> list[Term]:
        """The lines with each letter's formula in its place. Unlike a substitution, this keeps definitions' names."""
        return [_filled_in(line, self) for line in lines]


@cache
def _filled_in(term: Term, matrices: ExplicitMatrices) -> Term:
    parts = matrices.fill(*term.args)
    for key, value in matrices.values.items():
        if key.data == term.data:
            # A symbol's first two parts are its shape.
            return substitute(value, dict(zip(key.arguments, parts[2:], strict=True)))
    return make(term.op, *parts, data=_redefined(term.data, matrices) if term.op == "defined" else term.data)


@cache
def _redefined(definition: Definition, matrices: ExplicitMatrices) -> Definition:
    hidden = {term.data for term in definition.body.subterms - set(definition.parameters)}
    if hidden.isdisjoint(key.data for key in matrices.values):
        return definition
    return replace(definition, body=_filled_in(definition.body, matrices))


@theorem("{general.statement.title}, {matrices.manner}")
def explicitly(general: Theorem, matrices: ExplicitMatrices) -> None:
    """The general theorem, without the assumptions that are proved of these matrices."""
    existence, premises = matrices.existence(), matrices.fill(*general.statement.assumptions)
    assume(*existence.statement.assumptions, *(line for line in premises if line not in existence.statement.lines))
    lines = conclude(*matrices.fill(*general.statement.conclusions))

    apply(existence)
    apply(general, matrices.values, giving=lines)


def _show_signs(line: Term, head: Term, tail: Term) -> None:
    """Show the line, which says that each entry of the stack of these two halves is ±1."""
    use(facts.STACKED, {rest: h, facts.head: head, facts.tail: tail, facts.of_value(x): x**2 - 1}, giving=line)


EVEN = equal(n, 2 * h)
labels = named("Y", stack(n, ones(h), -ones(h)), "the labels: h times +1, then h times −1")


@theorem("Balanced labels exist at every even n")
def halves() -> None:
    assume(EVEN)
    signs, _ = conclude(*HALVES.fill(*BALANCED_LABELS))

    _show_signs(signs, ones(h), -ones(h))
    finish(*apply(facts.TWO_BLOCKS, {rest: h}, giving=[2, 5]))


HALVES = ExplicitMatrices({y: labels}, halves)
quarter = size("g")
_pattern = stack(h, ones(quarter), -ones(quarter))
_other_labels = named("Y′", stack(n, _pattern, _pattern), "other labels: g times +1 and g times −1, twice over")


@theorem("Two orthogonal sets of balanced labels exist whenever 4 divides n")
def _quarters() -> None:
    assume(EVEN, equal(h, 2 * quarter))
    _, _, signs, *_ = conclude(*QUARTERS.fill(*ORTHOGONAL_LABELS))

    apply(halves())
    # The pattern is the labels of a task of half the size.
    half_signs, _ = apply(halves(), {n: h, h: quarter, i: upper})
    instance(half_signs, {upper: indices(lower.name, h)[0]})
    _show_signs(signs, _pattern, _pattern)
    _, picks, sums, _, other_picks, other_sums, apart, _ = apply(facts.TWO_BLOCKS, {rest: h})
    finish((sums + other_sums).T @ _pattern, apart, picks, other_picks)


QUARTERS = ExplicitMatrices({y: labels, other_labels: _other_labels}, _quarters)


class Widening:
    """A matrix T ≥ 0 with TTᵀ = s²I/share, which repeats, reorders and rescales units. Explicitly, T = c·(I I … I)."""

    def __init__(self, units: Term, share: int = 1, mark: str = "") -> None:
        widen, (level, self.scale) = matrix("T" + mark, units, d), scalars(f"s{mark} c{mark}")
        energy, self._copies = (level**2, repeats) if share == 1 else (level**2 / share, share * repeats)
        self.matrix, self.level, self._units = widen, level, units
        self.gram = equal(widen @ widen.T, energy * identity(units))
        self.properties = widen >= 0, self.gram, level > 0
        self.sizes = equal(d, repeats * units), self.scale > 0
        self.values = {
            widen: named(
                "T" + mark, self.scale * block(facts.COPIES, units, d), "each unit q times over, at any scale"
            ),
            level: named(
                "s" + mark, self.scale * root(self._copies), f"the unit of the singular values that T{mark} gives"
            ),
        }

    def show_properties(self) -> None:
        """Show the properties of the explicit T."""
        shown = apply(facts.SIDE_BY_SIDE, {h: self._units}) + apply(square_root(), {x: self._copies})
        for line in self.properties:
            have(substitute(line, self.values), *shown)
