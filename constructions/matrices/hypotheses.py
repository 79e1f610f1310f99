"""The properties that make each family stuck, and its ranks. `explicit` builds matrices that have these properties."""

from dataclasses import dataclass

from trainability.theory.checker.facts import h, upper
from trainability.theory.checker.notation import (
    ceiling,
    d,
    energy_rank,
    equal,
    i,
    identity,
    matrix,
    n,
    named,
    ones,
    power,
    rank,
    squared_norm,
    trace,
)
from trainability.theory.checker.proofs import Statement
from trainability.theory.checker.terms import Term
from trainability.theory.theorems.networks.definitions import y
from trainability.theory.theorems.networks.first_step import UNIT_LABELS
from trainability.theory.theorems.networks.ranks import (
    SHARE,
    effective_rank,
    s,
)

A = named("A", ones(n) @ ones(n).T / n, "the projection on the constant vector")
B = named("A′", y @ y.T / n, "the projection on the labels")
REST = named("C", identity(n) - A - B, "the projection on everything else")
BALANCED_FEATURES = identity(n) + A - B
BALANCED_LABELS = (UNIT_LABELS, equal(ones(n).T @ y, 0))
other_labels = matrix("y′", n)
ORTHOGONAL_LABELS = (
    *BALANCED_LABELS,
    *(equal(other_labels[i] ** 2, 1), equal(ones(n).T @ other_labels, 0), equal(y.T @ other_labels, 0)),
)

PROJECTIONS = Statement(
    "Balanced labels split the space in three",
    BALANCED_LABELS,
    (
        *(equal(A @ A.T, A), equal(REST @ REST.T, REST), equal(A @ REST.T, 0)),
        *(equal(trace(A), 1), equal(trace(REST), n - 2)),
        *(equal(A @ y, 0), equal(REST @ y, 0), BALANCED_FEATURES >= 0),
    ),
)


@dataclass(frozen=True, eq=False)
class FamilyFormula:
    """A family's features, what is assumed of them, and the closed forms of its five ranks."""

    name: str
    features: Term
    widen: Term
    """T, which repeats, reorders and rescales units. At the family's own width it is a multiple of I."""
    assumptions: tuple[Term, ...]
    closed_forms: tuple[Term, ...]

    def ranks(self, representation: Term, kernel: Term) -> tuple[Term, ...]:
        measured = (
            *(rank(representation), energy_rank(representation), rank(kernel), energy_rank(kernel)),
            effective_rank(representation),
        )
        return tuple(map(equal, measured, self.closed_forms))

    @property
    def statement(self) -> Statement:
        features = self.features
        suited = (features >= 0, equal(features.T @ y, 0), squared_norm(y) > 0)
        return Statement(
            f"The {self.name} features", self.assumptions, (*suited, *self.ranks(features, features @ features.T))
        )


def _widening(rows: Term, energy: Term) -> tuple[Term, tuple[Term, ...]]:
    """T, and what is assumed of it. s is then the family's least positive singular value."""
    widen = matrix("T", rows, d)
    return widen, (widen >= 0, equal(widen @ widen.T, energy * identity(rows)), s > 0)


def _features(body: Term, parts: str = "") -> Term:
    return named("F", body, f"the features to realise; {parts}T repeats, reorders and rescales units")


def _flat(count: Term) -> tuple[Term, ...]:
    return (count, ceiling(SHARE * count), count, ceiling(SHARE * count), count)


_widen, _widened = _widening(n, s**2)
BALANCED = FamilyFormula(
    "balanced",
    _features(BALANCED_FEATURES @ _widen),
    _widen,
    (*BALANCED_LABELS, n >= 4, *_widened),
    (n - 1, ceiling(SHARE * (n + 2)) - 3, n - 1, ceiling(SHARE * (n + 14)) - 15, n * power(2, -2 / n)),
)

firsts, seconds = matrix("E", n, h), matrix("E′", n, h)
_widen_twins, _widened_twins = _widening(h, s**2 / 2)
_selects = (firsts >= 0, equal(firsts.T @ firsts, identity(h)))
TWINS = FamilyFormula(
    "twins",
    _features((firsts + seconds) @ _widen_twins, "each of h pairs of examples shares a unit, and "),
    _widen_twins,
    (
        *(equal(n, 2 * h), *_selects, seconds >= 0, equal(seconds.T @ seconds, identity(h))),
        *(equal(firsts.T @ seconds, 0), UNIT_LABELS, equal(firsts.T @ y, -(seconds.T @ y)), *_widened_twins),
    ),
    _flat(h),
)

_widen_silent, _widened_silent = _widening(h, s**2)
SILENT = FamilyFormula(
    "silent",
    _features(firsts @ _widen_silent, "h of the examples have a unit each, and "),
    _widen_silent,
    (equal(n, h + 1), *_selects, equal(y[i] * firsts[i, upper], 0), equal(squared_norm(y), 1), *_widened_silent),
    _flat(h),
)

FORMULAS = {family.name: family for family in (BALANCED, TWINS, SILENT)}
