"""Statements, and the steps that prove them. These are data: `rules.check` gives them their force."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, get_origin

from .language.substitution import substitute
from .language.terms import Term


class _Fixed:
    """Keeps each sequence as a tuple. A generator would be empty on a second reading, and so escape being checked."""

    def __post_init__(self: Any) -> None:
        for each in fields(self):
            if get_origin(each.type) is tuple:
                object.__setattr__(self, each.name, tuple(getattr(self, each.name)))


@dataclass(frozen=True, eq=False)
class Statement(_Fixed):
    """Whatever the sizes and the arbitrary symbols are, if all the assumptions hold then so do all the conclusions."""

    title: str
    assumptions: tuple[Term, ...]
    conclusions: tuple[Term, ...]
    square_integrable: tuple[Term, ...] = ()
    """With none, the outcomes are finitely many. Otherwise they have any distribution under which these terms have
    finite second moments and every function is measurable, and the statement also says that its expectations exist."""


@dataclass(frozen=True, eq=False)
class Algebra(_Fixed):
    """The line's greater side minus its lesser side is this certificate, once these equations are substituted."""

    certificate: Term
    equations: tuple[Term, ...] = ()


@dataclass(frozen=True, eq=False)
class Instantiation:
    """An earlier line, at other values of its free indices."""

    line: Term
    values: Mapping[Term, Term]


@dataclass(frozen=True, eq=False)
class Application(_Fixed):
    """A listed fact or another theorem at these values, with a certificate for each of its assumptions."""

    source: "Statement | Theorem"
    values: Mapping[Term, Term]
    certificates: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Induction(_Fixed):
    """The lines are known at 0, and these steps lead from them at k to them at k + 1."""

    index: Term
    steps: tuple["ProofStep", ...]


@dataclass(frozen=True, eq=False)
class HorizonInduction(Induction):
    """The index k is below a horizon K. The invariant is known at 0, and the steps lead from it at k to it at k + 1.

    So it holds at K.
    """

    letter: Term
    """What stands for the number of steps in the invariant."""
    invariant: tuple[Term, ...]

    def at(self, steps: Term) -> list[Term]:
        return [substitute(line, {self.letter: steps}) for line in self.invariant]


@dataclass(frozen=True, eq=False)
class Cases(_Fixed):
    """The lines follow where a scalar is positive, and where it is not."""

    scalar: Term
    if_positive: tuple["ProofStep", ...]
    otherwise: tuple["ProofStep", ...]


@dataclass(frozen=True, eq=False)
class Gathering:
    """Earlier lines, side by side."""


@dataclass(frozen=True, eq=False)
class ProofStep(_Fixed):
    lines: tuple[Term, ...]
    reason: Algebra | Instantiation | Application | Induction | Cases | Gathering


@dataclass(frozen=True, eq=False)
class Theorem(_Fixed):
    statement: Statement
    steps: tuple[ProofStep, ...]
