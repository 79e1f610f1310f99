"""`prove`: a checked proof, a confirmed counterexample, or neither. Whatever is cheap is tried first."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from operator import attrgetter
from textwrap import shorten
from typing import Any

import numpy as np

from ..checker.deadline import OutOfTime, seconds_left, within
from ..checker.printing import is_property, written
from ..checker.proofs import Statement, Theorem
from ..checker.symbols import power
from ..checker.terms import SCALAR, Rejected, Term, walk
from ..checker.writeup import latex_of, require_legible, write_up
from ..vocabulary import Proposition, Relations
from .certificates import ABSURD, QUICK, THOROUGH, spelled_out
from .counterexamples import Assignment, ObjectSearch, RealObject
from .derivation import Attempts, checked
from .losses import convexity, smoothness
from .prover import Prover
from .rates import RateProver
from .recurrences import made_explicit
from .sequences import offset, step_of, values_in

TIME_LIMIT = 20.0
_MORE_TIME = "A longer time_limit may help."
_HIGHEST_DEGREE, _LONGEST_NUMBER, _LARGEST_SIZE = 1000, 100, 1000
_LATEST_STEP, _MOST_SYMBOLS, _LONGEST_TEXT = 20, 50_000, 1000
_HUBER = (
    " The loss is a Huber function: L(u) = L(0) + Σᵢ [μ·uᵢ²/2 + (β − μ)·h(uᵢ)] with the constants named Huber, where "
    "h(t) is t²/2 up to |t| = δ and δ·|t| − δ²/2 beyond."
)


@dataclass(frozen=True, repr=False, eq=False)
class Answer:
    """What `prove` found."""

    proposition: Proposition
    holds: bool | None
    """True if the checker accepted a proof and an object meets the assumptions. False if there is a counterexample."""
    reason: str
    """The answer in words."""
    counterexample: Assignment | None = None
    remainder: Term | None = None
    """If it is undecided: what was left of the first line not shown, and would have to have that line's sign."""
    contradictory: bool = False
    """Whether the assumptions contradict one another. Then `holds` is None."""
    example: Assignment | None = None
    """An object that meets the assumptions."""
    theorem: Theorem | None = None
    """The statement and the steps that the checker accepted."""

    @property
    def latex(self) -> str:
        """The theorem and its proof, for a paper that uses amsmath, amssymb and amsthm."""
        return latex_of(write_up(self._proved()))

    @property
    def coq(self) -> str:
        """The theorem and its proof as one Coq file, which needs only Coq's standard library."""
        from ..coq.export import export

        theorem = self._proved()
        return export([theorem], theorem.statement.title).text

    def _proved(self) -> Theorem:
        if not self.holds or self.theorem is None:
            raise ValueError(f"there is no theorem to write. {self.reason}")
        return self.theorem

    def __bool__(self) -> bool:
        return self.holds is True

    def __repr__(self) -> str:
        return self.reason


def prove(
    conclusion: Proposition | Relations,
    assuming: Relations = (),
    *,
    via: Relations = (),
    induction: Term | None = None,
    time_limit: float = TIME_LIMIT,
) -> Answer:
    """Search for a proof and for a counterexample. It may be called from any thread.

    The search is seeded, so it gives the same answer each time unless time runs out. It refuses a degree or a fixed
    size above 1,000, a fixed step above 20 and a number of over 100 digits. It gives up on a line of 50,000 symbols.

    Args:
        conclusion: A relation, several relations, or a whole `Proposition`.
        assuming: The assumptions.
        via: Relations to prove first, in order, where the search needs a hint. They are not assumed. A potential V
            stands for `at(V, k + 1) <= V`.
        induction: The letter from `steps` on which the proof may use induction.
        time_limit: In seconds. After it the answer is undecided.
    """
    if isinstance(time_limit, bool) or not isinstance(time_limit, Real) or not 0 < time_limit <= 10**6:
        raise ValueError(f"time_limit must be a positive number of seconds, at most a million; got {time_limit!r}")

    try:
        if not isinstance(conclusion, Proposition):
            proposition = Proposition(conclusion, assuming, via=via, induction=induction)
        elif isinstance(assuming, Term) or isinstance(via, Term) or [*assuming, *via] or induction is not None:
            raise ValueError("a Proposition has its own assumptions, hints and induction; give them to it instead")
        else:
            proposition = conclusion
        return _Inquiry(proposition, float(time_limit)).answer()
    except RecursionError:
        raise ValueError("a term is nested too deeply; write a sum of hundreds of terms in groups") from None


def _require_modest(lines: list[Term]) -> None:
    """Past these limits one step of arithmetic could outlast the time limit, or overflow the solvers' floats."""
    degrees: dict[Term, int] = {}
    for term in walk(lines):
        parts = [degrees[part] for part in term.parts]
        degree = sum(parts) if term.op in ("times", "product") else max(parts, default=1)
        degrees[term] = degree * (term.data if term.op == "power" else 2 if term.op == "squared norm" else 1)
        if degrees[term] > _HIGHEST_DEGREE:
            raise ValueError(f"a term multiplies more than {_HIGHEST_DEGREE} factors, counting its powers")
        if term.op == "number" and max(map(abs, term.data.as_integer_ratio())) >= 10**_LONGEST_NUMBER:
            raise ValueError(f"a number has more than {_LONGEST_NUMBER} digits; use a letter in its place")
        if any(axis.op == "number" and axis.data > _LARGEST_SIZE for axis in term.shape):
            raise ValueError(f"a size is above {_LARGEST_SIZE}; use sizes(), which covers every size")
        step = term.arguments[1] if term.data == power else step_of(term)
        if step is not None and offset(step) > _LATEST_STEP:
            raise ValueError(f"a step is above {_LATEST_STEP}; state it for every k, with induction=k")


def _is_writable(*terms: Term) -> bool:
    """A term that uses each of its parts twice is short to build, and doubles in length with each part."""
    lengths: dict[Term, int] = {}
    for term in walk(terms, attrgetter("args")):
        lengths[term] = 1 + sum(map(lengths.__getitem__, term.args))
    return max(lengths.values()) <= _MOST_SYMBOLS


def _abridged(text: object) -> str:
    return shorten(str(text), _LONGEST_TEXT, placeholder=" …")


class _Inquiry:
    """One call of `prove`. Each of its stages returns the answer, or None to leave it to the next."""

    def __init__(self, proposition: Proposition, seconds: float) -> None:
        self._proposition, self._seconds = proposition, seconds
        self._assumptions, self._wanted = proposition.assumptions, proposition.via + proposition.conclusions
        require_legible(Theorem(replace(proposition.statement, conclusions=self._wanted), ()))
        _require_modest([*self._assumptions, *self._wanted])
        self._prover = self._prover_of(self._wanted)
        self._example: Assignment | None = None
        self._stuck = self._wanted[0]
        self._remainders: dict[Term, Term | None] = {}
        self._notes: list[str] = []

    def _prover_of(self, wanted: Sequence[Term]) -> Prover | RateProver:
        has_steps = any(term.over == "steps" for term in walk([*self._assumptions, *self._wanted]))
        if has_steps or all(any(map(says, self._assumptions)) for says in (smoothness, convexity)):
            return RateProver(self._assumptions, wanted, self._proposition.induction)
        return Prover(self._assumptions, wanted)

    def answer(self) -> Answer:
        if not _is_writable(*self._assumptions, *self._wanted):
            reason = f"written out, a line has over {_MOST_SYMBOLS:,} symbols. State its steps as a sequence."
            return Answer(self._proposition, None, f"Undecided: {reason}")
        try:
            # The search passes over points at which floats overflow.
            with within(self._seconds), np.errstate(all="ignore"):
                for answer in self._stages():
                    if answer is not None:
                        return answer
        except OutOfTime:
            return self._undecided(f" within {self._seconds:g} s")
        return self._undecided("")

    def _stages(self) -> Iterator[Answer | None]:
        briefly = self._briefly
        enough = briefly(made_explicit, self._assumptions) or self._assumptions
        against, meeting = ObjectSearch(enough, self._proposition.conclusions), ObjectSearch(enough)
        yield self._refuted(briefly(against.among_simple_numbers, 14 if isinstance(self._prover, Prover) else 3))
        if not (example := briefly(meeting.among_simple_numbers)):
            yield briefly(self._contradiction, QUICK)
            example = briefly(meeting.by_minimising) or meeting.by_z3(self._seconds / 4)
        if example:
            self._example = example.values
        elif meeting.none_exists:
            yield self._contradictory("z3 finds that no numbers meet them")
        else:
            yield briefly(self._contradiction, tuple(each for each in THOROUGH if not each.multiplier))
        yield briefly(self._proved, QUICK, share=1 / 2)
        yield self._refuted(briefly(against.among_simple_numbers))
        yield self._refuted(briefly(against.by_minimising))
        yield briefly(self._note_remainder)
        yield self._refuted(against.by_z3(min(self._seconds / 8, 1.5)))
        if against.none_exists:
            self._notes.append("z3 finds no counterexample possible, but gives no certificate.")
        yield briefly(self._proved, QUICK, THOROUGH, share=1 if against.none_exists else 3 / 4)
        yield briefly(self._note_remainder)
        yield self._refuted(against.by_z3(self._seconds / 4))

    def _briefly(self, search: Callable[..., Any], *arguments: Any, share: float = 1 / 4) -> Any:
        """Run a search for a share of the time that is left, so that it cannot use up the time of those after it."""
        with suppress(OutOfTime), within(share * (seconds_left() or 0)):
            with suppress(OverflowError):  # Its numbers are beyond floating point.
                return search(*arguments)
            return None
        seconds_left()
        self._notes.append(_MORE_TIME)
        return None

    def _checked(self, prover: Prover | RateProver, statement: Statement, *hints: Term) -> Theorem | None:
        try:
            return checked(prover.derivation.theorem(statement, hints))
        except Rejected as error:
            self._notes.append(f"The checker rejected the proof that was found ({error}).")
            return None

    def _contradiction(self, attempts: Attempts) -> Answer | None:
        prover = self._prover_of([ABSURD])
        statement = Statement("A contradiction", self._assumptions, (ABSURD,))
        if prover.show(ABSURD, attempts) and self._checked(prover, statement):
            return self._contradictory("The checker accepted a proof of −1 ≥ 0 from them")
        return None

    def _proved(self, *efforts: Attempts) -> Answer | None:
        for line in self._wanted:
            self._stuck = line
            if not any(self._prover.show(line, attempts) for attempts in efforts):
                return None
        if not (theorem := self._checked(self._prover, self._proposition.statement, *self._proposition.via)):
            return None
        if self._example is None:
            reason = "Undecided: the checker accepted a proof, but no object was found that meets the assumptions"
            return Answer(self._proposition, None, f"{reason}, so they may contradict one another.", theorem=theorem)
        statement, count = theorem.statement, len(theorem.steps)
        reason = f"Proved: the checker accepted {'its one step' if count == 1 else f'all {count} steps'}."
        if not statement.square_integrable and any(term.op == "outcomes" for term in walk(statement.lines)):
            reason += " It covers distributions with finitely many outcomes."
        return Answer(self._proposition, True, reason, example=self._example, theorem=theorem)

    def _note_remainder(self) -> None:
        if (line := self._stuck).shape == SCALAR and line not in self._remainders:
            self._remainders[line] = self._prover.remainder(line)

    def _refuted(self, found: RealObject | None) -> Answer | None:
        if found is None:
            return None
        values, failure = found
        reason = f"False: at {values}, {'the assumptions hold but ' if self._assumptions else ''}{_abridged(failure)}."
        reason += _HUBER * ("Huber δ" in values)
        return Answer(self._proposition, False, reason, counterexample=values, example=values)

    def _contradictory(self, how: str) -> Answer:
        reason = f"The assumptions are contradictory, so they prove nothing. {how}."
        if any(line.free_over("steps") and not values_in([line]) for line in self._assumptions):
            reason += " An assumption is meant at every step; to leave out k = 0, conclude at(relation, k + 1)."
        return Answer(self._proposition, None, reason, contradictory=True)

    def _undecided(self, limit: str) -> Answer:
        line, remainder = self._stuck, self._remainders.get(self._stuck)
        remainder = spelled_out(line) if remainder is None else remainder
        kind = "the hint " if line not in self._proposition.conclusions else ""
        reason = f"Undecided: found no counterexample{limit}, and no proof of {kind}{_abridged(written(line))}."
        if not is_property(line.args[0]) and _is_writable(remainder):
            reason += f" The remainder that it could not sign is {_abridged(written(remainder))}."
        if line.free_over("steps") and self._proposition.induction is None:
            self._notes.append("A line about every step may need induction=k.")
        if self._prover.derivation.cut_short:
            self._notes.append(_MORE_TIME)
        reason = " ".join([reason, *dict.fromkeys(self._notes)])
        return Answer(self._proposition, None, reason, remainder=remainder, example=self._example)
