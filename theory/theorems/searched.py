"""Theorems whose steps the search finds. The checker treats them like any other."""

from functools import cache

from ..checker.printing import written
from ..checker.proofs import Statement, Theorem
from ..checker.terms import require
from ..search.certificates import QUICK
from ..search.derivation import Prover, checked_theorem
from ..vocabulary import Proposition


@cache
def searched(claim: Proposition | Statement) -> Theorem:
    """Unlike `prove` it has no time limit, so that a slow or busy machine finds the same proof."""
    if isinstance(claim, Statement):
        claim = Proposition(claim.conclusions, claim.assumptions, title=claim.title)
    wanted = (*claim.via, *claim.conclusions)
    prover = Prover(claim.assumptions, wanted)
    for line in wanted:
        require(prover.show(line, QUICK), f"{claim.title}: found no proof of {written(line)}")
    return checked_theorem(prover.derivation, claim.statement, wanted)
