"""A user's claim as an entry of the ledger."""

from typing import Any

import numpy as np

from trainability.theory.checker.proofs import Theorem
from trainability.theory.checker.rules import check
from trainability.theory.checker.writeup import require_legible, sources, write_up
from trainability.theory.search.prove import Answer, prove
from trainability.theory.vocabulary import Proposition

from ..user_code import load_object, result_of
from .judge import facts_used
from .results import ClaimResult, Evidence, Grade

_GRADES: dict[bool | None, Grade] = {True: "proved", False: "refuted", None: "unproved"}


def load_claim(reference: str) -> Proposition | Answer:
    """What FILE.py:NAME is, or what it returns if it is a function."""
    found = load_object(reference, "NAME")
    if found is None:
        file, _, name = reference.rpartition(":")
        raise ValueError(f"{file} defines no claim named {name!r}")
    if callable(found):
        found = result_of(found, reference)
    if not isinstance(found, Proposition | Answer):
        raise ValueError(
            f"{reference} must be a tr.proofs.Proposition or what tr.proofs.prove returns; got {type(found).__name__}"
        )
    return found


def judge_users(name: str, claim: Proposition | Answer) -> ClaimResult:
    answer = claim if isinstance(claim, Answer) else prove(claim)
    proposition, theorems = answer.proposition, []
    evidence = [Evidence(answer.reason, answer.holds)]
    if answer.holds:
        theorems = [_rechecked(answer)]
        if proposition.assumptions:
            evidence.append(Evidence(f"Its assumptions hold, in exact arithmetic, at {answer.example}.", True))
    refuting = answer.counterexample
    return ClaimResult(
        name,
        "user",
        _GRADES[answer.holds],
        answer.holds,
        proposition.title,
        proposition.idea,
        str(proposition),
        "user",
        tuple(evidence),
        tuple(map(write_up, theorems)),
        facts=facts_used(theorems, [source for theorem in theorems for source in sources(theorem)]),
        counterexample=None if refuting is None else {key: _as_text(value) for key, value in refuting.items()},
    )


def _rechecked(answer: Answer) -> Theorem:
    """An answer is plain data, so its grade rests on the checker and not on its word."""
    theorem, proposition = answer.theorem, answer.proposition
    if theorem is None or answer.example is None:
        raise ValueError("this answer has no proof; get it from tr.proofs.prove")
    stated = theorem.statement.assumptions, theorem.statement.conclusions
    if stated != (proposition.assumptions, proposition.conclusions):
        raise ValueError("this answer's theorem is not its proposition; get it from tr.proofs.prove")
    check(theorem)
    require_legible(theorem)
    return theorem


def _as_text(value: Any) -> Any:
    return list(map(_as_text, value)) if isinstance(value, np.ndarray) else str(value)
