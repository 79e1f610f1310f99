"""Theorems whose steps the search finds. The checker treats them like any other."""

from functools import cache

from trainability.theory.checker.language.terms import Rejected
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.search.answers import prove
from trainability.theory.vocabulary.proposition import Proposition

_AMPLE_SECONDS = 600
"""Each takes under a second, and must not fail on a busy machine."""


@cache
def searched(claim: Proposition | Statement) -> Theorem:
    if isinstance(claim, Statement):
        claim = Proposition(claim.conclusions, claim.assumptions, title=claim.title)
    answer = prove(claim, time_limit=_AMPLE_SECONDS)
    if answer.theorem is None:
        raise Rejected(f"{claim.title}: {answer.reason}")
    return answer.theorem
