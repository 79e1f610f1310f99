"""Check the ledger's claims."""

from collections.abc import Iterable
from os import PathLike
from threading import RLock
from typing import Any

from trainability.numerics.arguments import Progress, one_of, silent
from trainability.theory.checker.terms import Term
from trainability.theory.search.prove import Answer
from trainability.theory.vocabulary import Proposition

from ..report.destination import checked_destination
from .claims import CLAIMS
from .judge import judge
from .results import ClaimResult, Claims, Evidence
from .support import SUPPORT
from .user_claims import judge_users, load_claim

Given = str | Proposition | Answer
_HOLDS = {"reproduced": True, "not reproduced": False, "inconclusive": None}
_ONE_AT_A_TIME = RLock()
"""Theorems and their definitions are built on first use, and two threads that built one at once would get two."""


def verify(
    *claims: Given | Iterable[Given],
    results: str | PathLike[str] | None = None,
    report: str | PathLike[str] | None = None,
    progress: Progress = silent,
) -> Claims:
    """Check claims: their proofs, each line of those on real objects, and their measurements.

    Args:
        *claims: One by one or as a list; by default all of the ledger's. Each is an id of the ledger, or your own:
            a `Proposition` or an `Answer` of `tr.proofs`, or "FILE.py:NAME".
        results: A folder that `bench` wrote. The empirical claims on that testbed then join the ledger.
        report: The name of an HTML file, in which the claims are written up as one self-contained page.
        progress: Called with a label, the work done and the work in all.

    >>> verify("strength-ceiling")
    [ClaimResult(id='strength-ceiling', origin='ours', grade='proved', holds=True)]
    """
    page = None if report is None else checked_destination(report)
    empirical = {} if results is None else {claim.id: claim for claim in empirical_results(results)}
    known = [*CLAIMS, *empirical]
    asked: list[Any] = [each for given in claims for each in _listed(given)]
    chosen = list(dict.fromkeys(each if _is_users(each) else one_of("claim", each, known) for each in asked)) or known
    loaded: dict[Any, Any] = {each: load_claim(each) for each in chosen if isinstance(each, str) and _is_users(each)}
    checked = Claims()
    for done, claim in enumerate(chosen):
        name = claim if isinstance(claim, str) else f"claim-{done + 1}"
        progress(name, done, len(chosen))
        if _is_users(claim):
            checked.append(judge_users(name.rpartition(":")[2], loaded.get(claim, claim)))
            continue
        with _ONE_AT_A_TIME:
            checked.append(empirical.get(name) or judge(CLAIMS[name], SUPPORT[name]()))
    if page:
        from .page.verify_page import write_verify_page

        write_verify_page(page, checked, None, results)
    return checked


def _is_users(claim: object) -> bool:
    if isinstance(claim, Term):
        raise TypeError("a relation is no claim yet: pass tr.proofs.Proposition(relation, assuming=[...])")
    return isinstance(claim, Proposition | Answer) or (isinstance(claim, str) and ".py" in claim.lower())


def _listed(given: object) -> Iterable[object]:
    return given if isinstance(given, Iterable) and not isinstance(given, str | bytes | Term) else [given]


def empirical_results(folder: str | PathLike[str]) -> list[ClaimResult]:
    from ..study.reporting.claims import empirical_claims

    return [
        ClaimResult(
            claim.id,
            claim.origin,
            "tested",
            _HOLDS[claim.verdict],
            claim.meaning,
            "",
            claim.statement,
            "the paper's claim, our experiment" if claim.origin == "paper" else "our claim and experiment",
            (Evidence(f"{claim.verdict.capitalize()}. {claim.evidence}", _HOLDS[claim.verdict]),),
        )
        for claim in empirical_claims(folder)
    ]
