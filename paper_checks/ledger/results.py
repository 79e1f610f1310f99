"""What `verify` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from trainability.numerics.result import Result, frame
from trainability.theory.checker.proofs import Theorem
from trainability.theory.checker.writeup import WrittenStatement, latex_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from trainability.theory.coq.export import CoqFile

Grade = Literal["proved", "tested", "refuted", "unproved"]
GRADES: dict[Grade, str] = {
    "proved": "a checked proof covers every size",
    "tested": "it rests on floating-point measurements",
    "refuted": "a counterexample is confirmed in exact arithmetic",
    "unproved": "nothing establishes it",
}
ORIGINS = {
    "paper": "the paper's prose makes the claim; the construction, constants and proof are ours",
    "reported": "readers of the full text quote it; we have not seen the paper's displayed theorems",
    "ours": "derived here",
    "user": "stated by a user of tr.proofs",
}
VERDICTS = {True: "holds", False: "FAILS", None: "undecided"}
PROOFS: dict[WrittenStatement, Theorem] = {}
"""The theorem that each statement was written from. A result holds only plain data, so that it can be copied."""


@dataclass(frozen=True)
class Evidence:
    description: str
    holds: bool | None
    """None where the measurements do not decide."""


@dataclass(frozen=True)
class CoqVerdict(Evidence):
    """What Coq made of a claim's file. `holds` is None if coqc ran out of time, or could not run."""

    file: str
    hypotheses: tuple[str, ...]
    """The facts that the file assumes and does not prove."""
    narrower: tuple[str, ...]
    """Where Coq's statement says less than ours."""

    def __str__(self) -> str:
        if not self.holds:
            return VERDICTS[self.holds]
        return "accepted" + ", narrower" * bool(self.narrower) + "".join(map(", assuming “{}”".format, self.hypotheses))


@dataclass(frozen=True)
class NamedFact:
    """A textbook fact that our checker takes without proof."""

    name: str
    description: str
    """For a fact that is a rule of the checker."""
    statements: tuple[WrittenStatement, ...]
    """For any other: the forms of it that are used."""


@dataclass(frozen=True, repr=False)
class ClaimResult(Result):
    """One claim, and how its check came out."""

    id: str
    origin: str
    """"paper", "reported" (quoted by readers of the full text), "ours" or "user"."""
    grade: Grade
    """"proved" at every size, or "tested" if part of it is only measured. Yours may be "refuted" or "unproved"."""
    holds: bool | None
    """None for an empirical claim that the results leave undecided."""
    meaning: str
    """The claim in a few words."""
    idea: str
    """Why it is true, in a few sentences. Empty for an empirical claim."""
    statement: str
    credit: str
    """Which part of the claim is whose."""
    evidence: tuple[Evidence, ...]
    """Each check, with its `description` and whether it `holds`."""
    theorems: tuple[WrittenStatement, ...] = ()
    """The claim in formulas. Each has a `title`, `letters`, `definitions`, `assumptions`, `conclusions` and `steps`,
    and `says` which part of the claim it states. Every formula has a `text` and a `latex`."""
    lemmas: tuple[WrittenStatement, ...] = ()
    """Every other theorem that those proofs apply, each after the ones that it uses."""
    facts: tuple[NamedFact, ...] = ()
    """The textbook facts that our checker takes without proof."""
    counterexample: dict[str, Any] | None = None
    """To a user's claim: each letter's exact value as text, in nested lists for a vector or a matrix."""
    in_coq: CoqVerdict | None = None
    """With `verify(coq=...)`: whether it `holds` in Coq, its `file`, its `hypotheses` and where it is `narrower`."""

    @property
    def coq(self) -> str:
        """The theorems with their proofs, as one Coq file that needs only Coq's standard library."""
        return coq_file(self).text

    @property
    def latex(self) -> str:
        """The lemmas and theorems with their proofs, for a paper that uses amsmath, amssymb and amsthm."""
        if not (self.holds and self.theorems):
            raise ValueError(f"{self.id} is not proved, so there is no theorem to write")
        return "\n".join([*(latex_of(each, "lemma") for each in self.lemmas), *map(latex_of, self.theorems)])

    def __repr__(self) -> str:
        return f"ClaimResult(id={self.id!r}, origin={self.origin!r}, grade={self.grade!r}, holds={self.holds})"

    def to_frame(self) -> "DataFrame":
        """A row for each piece of evidence."""
        return frame({each.description: [each.holds] for each in self.evidence}, "evidence", ["holds"])

    def _headline(self) -> list[str]:
        return [f"{self.id} ({self.origin}, {self.grade}): {VERDICTS[self.holds]}", self.statement, self.idea]


def coq_file(claim: ClaimResult) -> "CoqFile":
    from trainability.theory.coq.export import export

    if not (claim.theorems and all(each in PROOFS for each in claim.theorems)):
        raise ValueError(f"{claim.id} was not proved in this process, so there is no theorem to write")
    return export([PROOFS[each] for each in claim.theorems], claim.id)


class Claims(Result, list[ClaimResult]):
    """What `verify` found, claim by claim."""

    def to_frame(self) -> "DataFrame":
        """A row for each claim."""
        rows = {each.id: (each.origin, each.grade, each.holds, each.meaning) for each in self}
        table = frame(rows, "claim", ["origin", "grade", "holds", "meaning"])
        verdicts = {each.id: str(each.in_coq or "") for each in self}
        return table.assign(coq=verdicts.values()) if any(verdicts.values()) else table

    def _tables(self) -> list["DataFrame"]:
        return [self.to_frame().drop(columns="holds").assign(result=[VERDICTS[each.holds] for each in self])]

    __repr__ = list.__repr__
