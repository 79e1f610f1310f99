"""Checking one claim: its proofs, then each line on real objects, then its measurements."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from trainability.theory.checker.facts import BUILT_IN, FACTS
from trainability.theory.checker.printing import written
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.rules import check
from trainability.theory.checker.terms import Rejected, Term
from trainability.theory.checker.writeup import built_in_facts, require_legible, sources, write_up
from trainability.theory.evaluation import Evaluator, Example, Mismatch, untried_assumption

from .claims import Claim
from .results import ClaimResult, Evidence, Grade, NamedFact
from .support import Support


def judge(claim: Claim, support: Support) -> ClaimResult:
    theorems = list(support.parts)
    used = list(dict.fromkeys(source for theorem in theorems for source in sources(theorem)))
    lemmas = [source for source in used if isinstance(source, Theorem) and source not in theorems]
    evidence = (_proofs(theorems, lemmas), *_evaluations(support), *support.measurements())
    return ClaimResult(
        claim.id,
        claim.origin,
        _grade(claim, support),
        all(each.holds for each in evidence),
        claim.meaning,
        claim.idea,
        claim.statement,
        claim.credit,
        evidence,
        tuple(replace(write_up(each), says=support.says.get(each, "")) for each in theorems),
        tuple(map(write_up, lemmas)),
        facts_used(theorems + lemmas, used),
    )


def _grade(claim: Claim, support: Support) -> Grade:
    """Theorems that nothing joins prove a claim only if each says which of its words it states."""
    accounted_for = len(support.parts) == 1 or all(support.says.get(theorem) for theorem in support.parts)
    return "proved" if support.parts and accounted_for and not claim.measured_only else "tested"


def _proofs(theorems: list[Theorem], lemmas: list[Theorem]) -> Evidence:
    try:
        for theorem in theorems:
            check(theorem)
            require_legible(theorem)
    except Rejected as error:
        return Evidence(f"The checker rejects a proof. {error}", False)
    steps = sum(len(theorem.steps) for theorem in theorems + lemmas)
    return Evidence(f"The checker accepts all {steps} steps, and z3 confirms each certificate of an inequality.", True)


def _evaluations(support: Support) -> Iterator[Evidence]:
    evaluators = {example: Evaluator(example.values) for examples in support.parts.values() for example in examples}
    for number, (theorem, examples) in enumerate(support.parts.items(), start=1):
        # Assumptions that contradict one another would prove anything, so some object must satisfy them.
        failures = [] if examples else ["no object is known to satisfy its assumptions"]
        lines = [*theorem.statement.assumptions, *(line for step in theorem.steps for line in step.lines)]
        failures += [found for each in examples if (found := failure(lines, evaluators[each], each))]
        failures += [
            f"{written(line)} is assumed at every step, but can be tried at only a few; state it up to a horizon"
            for each in examples
            if not failures
            and (line := untried_assumption(theorem.statement.assumptions, evaluators[each])) is not None
        ]
        held = f"its assumptions, steps and conclusions hold on {'; on '.join(each.description for each in examples)}"
        yield Evidence(f"Theorem {number}: {failures[0] if failures else held}.", not failures)


def failure(lines: Iterable[Term], evaluator: Evaluator, example: Example) -> str | None:
    """The first line that is false on the example, with the witness."""
    for line in lines:
        try:
            witness = evaluator.counterexample(line)
        except Mismatch as mismatch:
            witness = str(mismatch)
        if witness:
            return f"{written(line)} fails on {example.description}: {witness}"
    return None


def facts_used(proved: list[Theorem], used: list[Theorem | Statement]) -> tuple[NamedFact, ...]:
    rules = {name for theorem in proved for name in built_in_facts(theorem)}
    forms = {name: tuple(write_up(fact) for fact in facts if fact in used) for name, facts in FACTS.items()}
    return (
        *(NamedFact(name, description, ()) for name, description in BUILT_IN.items() if name in rules),
        *(NamedFact(name, "", statements) for name, statements in forms.items() if statements),
    )
