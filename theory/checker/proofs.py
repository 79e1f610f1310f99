"""Statements, the steps that prove them, and the sign of a certificate. `rules.check` gives them their force."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, get_origin

from .terms import RELATIONS, SCALAR, Term, make, require, substitute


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

    @property
    def lines(self) -> tuple[Term, ...]:
        return self.assumptions + self.conclusions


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

    def indices_of(self, premise: Term) -> list[Term]:
        """The free indices of one of the source's assumptions, over the ranges that they have here."""
        return [make("index", substitute(each.args[0], self.values), data=each.data) for each in premise.free_over()]


@dataclass(frozen=True, eq=False)
class Induction(_Fixed):
    """The lines are known at 0, and these steps lead from them at k to them at k + 1."""

    index: Term
    steps: tuple["ProofStep", ...]

    def supposed(self, lines: Iterable[Term], steps: Term) -> list[Term]:
        """What the induction says after this many steps, if these are the lines that it shows."""
        return [substitute(line, {self.index: steps}) for line in lines]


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

    def supposed(self, lines: Iterable[Term], steps: Term) -> list[Term]:
        return self.at(steps)


@dataclass(frozen=True, eq=False)
class Cases(_Fixed):
    """The lines follow where a scalar is positive, and where it is not."""

    scalar: Term
    if_positive: tuple["ProofStep", ...]
    otherwise: tuple["ProofStep", ...]


@dataclass(frozen=True, eq=False)
class Gathering:
    """Earlier lines, side by side."""


Reason = Algebra | Instantiation | Application | Induction | Cases | Gathering


@dataclass(frozen=True, eq=False)
class ProofStep(_Fixed):
    lines: tuple[Term, ...]
    reason: Reason


@dataclass(frozen=True, eq=False)
class Theorem(_Fixed):
    statement: Statement
    steps: tuple[ProofStep, ...]


class Sign(IntEnum):
    """The sign of every entry, at every value of the free indices."""

    UNKNOWN = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2
    ZERO = 3

    def implies(self, other: "Sign") -> bool:
        return self is other or (other is Sign.NOT_NEGATIVE and self is not Sign.UNKNOWN)


ASSERTED = {"=": Sign.ZERO, "≥": Sign.NOT_NEGATIVE, "≤": Sign.NOT_NEGATIVE, ">": Sign.POSITIVE, "<": Sign.POSITIVE}
"""What each relation says of its greater side minus its lesser side."""


def positive_among(lines: Iterable[Term]) -> list[Term]:
    """The lines that say that a scalar is positive. Only these let a divisor cancel."""
    return [line for line in lines if ASSERTED[line.op] is Sign.POSITIVE and line.shape == SCALAR]


def sign(certificate: Term, known: Collection[Term]) -> Sign:
    """The sign that a term plainly has, by how it is built from known lines and squares."""
    if certificate.op in RELATIONS:
        require(certificate in known, "it cites a line that is neither an assumption nor an earlier step")
        return ASSERTED[certificate.op]
    signs = [sign(part, known) for part in certificate.args]
    match certificate.op:
        case "number" | "filled" if certificate.data >= 0:
            return Sign.POSITIVE if certificate.data else Sign.ZERO
        case "defined" if certificate.body.op == "number":
            return sign(certificate.body, known)
        case "size":
            return Sign.POSITIVE
        case "identity":
            return Sign.NOT_NEGATIVE
        case "plus" if Sign.UNKNOWN not in signs:
            return Sign.POSITIVE if Sign.POSITIVE in signs else min(signs)
        case "times" | "product":
            return Sign.ZERO if Sign.ZERO in signs else min(signs)
        case "squared norm":
            return max(signs[0], Sign.NOT_NEGATIVE)
        case "power":
            return signs[0] if certificate.data % 2 else max(signs[0], Sign.NOT_NEGATIVE)
        # No range is empty, so a sum of positive terms is positive.
        case "inverse" | "transpose" | "trace" | "entry" | "table" | "sum":
            return signs[0]
    return Sign.UNKNOWN
