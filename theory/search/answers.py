"""`prove`: a checked proof, a confirmed counterexample, or neither."""

from dataclasses import dataclass
from numbers import Real

from ..checker.language.terms import Term
from ..checker.proofs import Theorem
from ..vocabulary.proposition import Proposition, Relations
from .objects.found import Assignment

TIME_LIMIT = 20.0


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
        from ..checker.reading.writeup import write_up
        from ..latex import latex_of

        if not self.holds or self.theorem is None:
            raise ValueError(f"there is no theorem to write. {self.reason}")
        return latex_of(write_up(self.theorem))

    def __bool__(self) -> bool:
        return self.holds is True

    def __repr__(self) -> str:
        return self.reason


def prove(
    conclusion: Proposition | Relations,
    assuming: Relations = (),
    *,
    via: Relations = (),
    time_limit: float = TIME_LIMIT,
) -> Answer:
    """Search for a proof and for a counterexample.

    Args:
        conclusion: A relation, several relations, or a whole `Proposition`.
        assuming: The assumptions.
        via: Relations to prove first, in order, where the search needs a hint. They are not assumed.
        time_limit: In seconds. After it the answer is undecided.
    """
    if isinstance(time_limit, bool) or not isinstance(time_limit, Real) or not 0 < time_limit <= 10**6:
        raise ValueError(f"time_limit must be a positive number of seconds, at most a million; got {time_limit!r}")
    # The solvers take longer to import than the rest of the language.
    from .inquiry import Inquiry

    try:
        if not isinstance(conclusion, Proposition):
            proposition = Proposition(conclusion, assuming, via=via)
        elif isinstance(assuming, Term) or isinstance(via, Term) or [*assuming, *via]:
            raise ValueError("a Proposition has its own assumptions and hints; give them to it instead")
        else:
            proposition = conclusion
        return Inquiry(proposition, float(time_limit)).answer()
    except RecursionError:
        raise ValueError("a term is nested too deeply; write a sum of hundreds of terms in groups") from None
