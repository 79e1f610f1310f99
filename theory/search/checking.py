"""Handing a finished derivation to the checker."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..checker.language.terms import Rejected, Term
from ..checker.proofs import Gathering, ProofStep, Statement, Theorem
from ..checker.reading.legibility import require_legible
from ..checker.rules import check
from .certificates.words import summable, walk
from .derivation import Derivation


def checked_theorem(derivation: Derivation, statement: Statement, lines: Sequence[Term]) -> Theorem:
    """The steps to these lines, under any distribution if the checker accepts that, else for finitely many outcomes."""
    steps, _ = derivation.steps_to(lines)
    if not steps or steps[-1].lines != statement.conclusions:
        steps.append(ProofStep(statement.conclusions, Gathering()))
    finite = Theorem(replace(statement, square_integrable=()), tuple(steps))
    require_legible(finite)
    terms = walk([*statement.assumptions, *statement.conclusions], into_calls=True)
    if random := tuple(term for term in terms if term.op == "symbol" and not term.data.meaning and summable(term)):
        with suppress(Rejected):
            check(general := replace(finite, statement=replace(statement, square_integrable=random)))
            return general
    check(finite)
    return finite
