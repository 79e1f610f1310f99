"""Checking claims, ours and a user's: their proofs, each line of those on real objects, and their measurements."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from os import PathLike
from threading import RLock
from typing import Any

import numpy as np

from trainability.numerics.arguments import Progress, one_of, shown
from trainability.theory.checker.facts import BUILT_IN, FACTS
from trainability.theory.checker.printing import written
from trainability.theory.checker.proofs import Theorem
from trainability.theory.checker.rules import check
from trainability.theory.checker.terms import Rejected, Term
from trainability.theory.checker.writeup import WrittenStatement, built_in_facts, require_legible, sources, write_up
from trainability.theory.evaluation import Evaluator, Example, Mismatch, untried_assumption
from trainability.theory.search.prove import Answer, prove
from trainability.theory.vocabulary import Proposition

from ..report.pages import checked_destination
from ..user_code import load_object, result_of
from .claims import CLAIMS, Claim, Part
from .results import PROOFS, ClaimResult, Claims, Evidence, Grade, NamedFact

Given = str | Proposition | Answer
_ONE_AT_A_TIME = RLock()
"""Theorems and their definitions are built on first use, and two threads that built one at once would get two."""


def verify(
    *claims: Given | Iterable[Given],
    results: str | PathLike[str] | None = None,
    report: str | PathLike[str] | None = None,
    coq: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Claims:
    """Check the proof of each claim, evaluate its lines on real examples, and run its measurements.

    It may be called from any thread. No check of our own claims has a time limit, except Coq's ten minutes for a file.

    Args:
        *claims: The claims, one by one or as a list; by default all that we list. Each is one of our ids, or a claim
            of your own: a `Proposition` or an `Answer` of `tr.proofs`, or "FILE.py:NAME".
        results: A folder that `bench` wrote. The paper's empirical claims on that testbed are then judged from it. If
            it measured `smoothness`, so is our claim that readiness ranks better within the bound's range.
        report: An HTML file to write, also when a claim fails. It replaces an earlier report, but no other file. The
            page needs no network and no JavaScript. Its formulas are MathML, which we have viewed only in Chromium.
        coq: A folder in which each proof is written as a Coq file, which `coqc` then checks. A claim holds only if Coq
            accepts it. Our earlier files are replaced, and no others. Without `coqc` the files are still written.
        progress: Called with a label, the work done and the work in all.

    >>> verify("strength-ceiling")
    [ClaimResult(id='strength-ceiling', origin='ours', grade='proved', holds=True)]
    """
    page = None if report is None else checked_destination(report)
    empirical = {claim.id: claim for claim in _empirical_results(results)}
    known = [*CLAIMS, *empirical]
    asked: list[Any] = [each for given in claims for each in _listed(given)]
    chosen = list(dict.fromkeys(each if _is_users(each) else one_of("claim", each, known) for each in asked)) or known
    users = {each: _loaded(each) if isinstance(each, str) else each for each in chosen if _is_users(each)}
    names = [each.rpartition(":")[2] if isinstance(each, str) else f"claim-{k}" for k, each in enumerate(chosen, 1)]
    if coq is not None:
        from .in_coq import after_coq, destinations

        paths = destinations(coq, names)
    checked = Claims()
    with shown(progress) as progress:
        for done, (claim, name) in enumerate(zip(chosen, names, strict=True)):
            progress(name, done, len(chosen))
            if claim in users:
                checked.append(_judge_users(name, users[claim]))
            else:
                with _ONE_AT_A_TIME:
                    checked.append(empirical.get(name) or judge(CLAIMS[name]))
        if coq is not None:
            checked = after_coq(dict(zip(paths, checked, strict=True)), progress)
    if page:
        from .page import write_verify_page

        write_verify_page(page, checked, None, results)
    return checked


def _is_users(claim: object) -> bool:
    if isinstance(claim, Term):
        raise TypeError("a relation is no claim yet: pass tr.proofs.Proposition(relation, assuming=[...])")
    return isinstance(claim, Proposition | Answer) or (isinstance(claim, str) and ".py" in claim.lower())


def _listed(given: object) -> Iterable[object]:
    return given if isinstance(given, Iterable) and not isinstance(given, str | bytes | Term) else [given]


def judge(claim: Claim) -> ClaimResult:
    """Check one of the ledger's claims."""
    support = list(claim.support())
    parts = [each for each in support if isinstance(each, Part)]
    theorems = {part.theorem: part.says for part in parts}
    measurements = [each for each in support if isinstance(each, Evidence)]
    evidence = (_checked(theorems), *_evaluated(parts), *measurements)
    # Theorems that nothing joins prove a claim only if each says which of its words it states.
    is_proved = (len(parts) == 1 or all(theorems.values())) and parts and not claim.measured_only
    return ClaimResult(
        claim.id,
        claim.origin,
        "proved" if is_proved else "tested",
        all(each.holds for each in evidence),
        claim.meaning,
        claim.idea,
        claim.statement,
        claim.credit,
        evidence,
        *_written_up(theorems),
    )


def _checked(theorems: Collection[Theorem]) -> Evidence:
    try:
        for theorem in theorems:
            check(theorem)
            require_legible(theorem)
    except Rejected as error:
        return Evidence(f"The checker rejects a proof. {error}", False)
    return Evidence("The checker accepts every step.", True)


def _evaluated(parts: Iterable[Part]) -> Iterator[Evidence]:
    """Assumptions that contradict one another would prove anything, so some object must meet those of each theorem."""
    evaluator_of = cache(lambda example: Evaluator(example.values))
    for number, (theorem, examples, _) in enumerate(parts, start=1):
        assumptions = theorem.statement.assumptions
        lines = [*assumptions, *(line for step in theorem.steps for line in step.lines)]
        faults = [None if examples else "no object is known to satisfy its assumptions"]
        for example in examples:
            faults.append(failure(lines, evaluator_of(example), example))
            if (line := untried_assumption(assumptions, evaluator_of(example))) is not None:
                faults.append(f"{written(line)} is assumed at every step, but only a few can be tried: use a horizon")
        found = next(filter(None, faults), None)
        held = f"its assumptions, steps and conclusions hold on {'; on '.join(each.description for each in examples)}"
        yield Evidence(f"Theorem {number}: {found or held}.", not found)


def failure(lines: Iterable[Term], evaluator: Evaluator, example: Example) -> str | None:
    """The first line that is false on the example, with the witness."""
    for line in dict.fromkeys(lines):
        try:
            witness = evaluator.counterexample(line)
        except Mismatch as mismatch:
            witness = str(mismatch)
        if witness:
            return f"{written(line)} fails on {example.description}: {witness}"
    return None


def _written_up(
    theorems: Mapping[Theorem, str],
) -> tuple[tuple[WrittenStatement, ...], tuple[WrittenStatement, ...], tuple[NamedFact, ...]]:
    """The theorems, each with the words that it states, then their lemmas, then the facts that they all rest on."""
    used = dict.fromkeys(source for theorem in theorems for source in sources(theorem) if source not in theorems)
    lemmas = [each for each in used if isinstance(each, Theorem)]
    rules = {name for theorem in (*theorems, *lemmas) for name in built_in_facts(theorem)}
    forms = {name: tuple(write_up(fact) for fact in facts if fact in used) for name, facts in FACTS.items()}
    facts = [NamedFact(name, description, ()) for name, description in BUILT_IN.items() if name in rules]
    facts += [NamedFact(name, "", statements) for name, statements in forms.items() if statements]
    stated = {replace(write_up(theorem), says=says): theorem for theorem, says in theorems.items()}
    PROOFS.update(stated)
    return tuple(stated), tuple(map(write_up, lemmas)), tuple(facts)


def _loaded(reference: str) -> Proposition | Answer:
    """What FILE.py:NAME is, or what it returns if it is a function."""
    found = load_object(reference, "NAME")
    if found is None:
        raise ValueError(f"there is no claim named {reference}")
    if callable(found):
        found = result_of(found, reference)
    if not isinstance(found, Proposition | Answer):
        raise ValueError(
            f"{reference} must be a tr.proofs.Proposition or what tr.proofs.prove returns; got {type(found).__name__}"
        )
    return found


def _judge_users(name: str, claim: Proposition | Answer) -> ClaimResult:
    answer = claim if isinstance(claim, Answer) else prove(claim)
    proposition, refuting = answer.proposition, answer.counterexample
    evidence = [Evidence(answer.reason, answer.holds)]
    if answer.holds and proposition.assumptions:
        evidence.append(Evidence(f"Its assumptions hold, in exact arithmetic, at {answer.example}.", True))
    grades: dict[bool | None, Grade] = {True: "proved", False: "refuted", None: "unproved"}
    return ClaimResult(
        name,
        "user",
        grades[answer.holds],
        answer.holds,
        proposition.title,
        proposition.idea,
        str(proposition),
        "user",
        tuple(evidence),
        *_written_up({_rechecked(answer): ""} if answer.holds else {}),
        None if refuting is None else {key: np.array(value).astype(str).tolist() for key, value in refuting.items()},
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


def _empirical_results(folder: str | PathLike[str] | None) -> list[ClaimResult]:
    """The empirical claims on a folder's testbed, as its results decide them."""
    if folder is None:
        return []
    from ..study.results import empirical_claims

    holds = {"reproduced": True, "not reproduced": False, "inconclusive": None}
    return [
        ClaimResult(
            claim.id,
            claim.origin,
            "tested",
            holds[claim.verdict],
            claim.meaning,
            "",
            claim.statement,
            "the paper's claim, our experiment" if claim.origin == "paper" else "our claim and experiment",
            (Evidence(f"{claim.verdict.capitalize()}. {claim.evidence}", holds[claim.verdict]),),
        )
        for claim in empirical_claims(folder)
    ]
