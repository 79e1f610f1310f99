"""What a proof holds: its steps, the theorems and facts that it applies, and the terms that a reader meets."""

from collections.abc import Iterable, Iterator

from ..facts import CHAIN_RULE, FEW_OUTCOMES, INDUCTION, LINEARITY
from ..language.calculus import Gradient
from ..language.substitution import Definition
from ..language.terms import Term
from ..proofs import Algebra, Application, Cases, Induction, ProofStep, Statement, Theorem


def all_steps(steps: Iterable[ProofStep]) -> Iterator[ProofStep]:
    """The steps, with those inside cases and inductions."""
    for step in steps:
        if isinstance(step.reason, Induction):
            yield from all_steps(step.reason.steps)
        elif isinstance(step.reason, Cases):
            yield from all_steps(step.reason.if_positive + step.reason.otherwise)
        yield step


def sources(theorem: Theorem) -> list[Theorem | Statement]:
    """The theorems and facts that a proof applies, however indirectly, each after those that it uses."""
    found: list[Theorem | Statement] = []
    for step in all_steps(theorem.steps):
        if isinstance(step.reason, Application):
            source = step.reason.source
            found += [*sources(source), source] if isinstance(source, Theorem) else [source]
    return list(dict.fromkeys(found))


def built_in_facts(theorem: Theorem) -> set[str]:
    """Which of the checker's own rules, among those that are textbook facts, this one proof uses."""
    terms = {inner for term in shown_terms(theorem.statement, theorem.steps) for inner in term.subterms}
    used = {
        CHAIN_RULE: any(isinstance(term.data, Gradient) for term in terms),
        LINEARITY: any(term.op == "outcomes" for term in terms),
        INDUCTION: any(isinstance(step.reason, Induction) for step in theorem.steps),
        FEW_OUTCOMES: bool(theorem.statement.square_integrable),
    }
    return {name for name in used if used[name]}


def shown_terms(statement: Statement, steps: Iterable[ProofStep]) -> list[Term]:
    """Every term that a reader meets, each definition after those that it uses."""
    found: dict[Term, None] = {}

    def meet(term: Term) -> None:
        if term not in found:
            for part in term.args:
                meet(part)
            if term.op == "defined":
                for part in _spelled_out(term.data):
                    meet(part)
            found[term] = None

    for line in (*statement.assumptions, *statement.conclusions):
        meet(line)
    for step in all_steps(steps):
        for term in (*step.lines, *_terms_of(step)):
            meet(term)
    return list(found)


def _spelled_out(definition: Definition) -> tuple[Term, ...]:
    if isinstance(definition, Gradient):
        return (definition.of(*definition.parameters),)
    return (*definition.parameters, definition.body)


def _terms_of(step: ProofStep) -> tuple[Term, ...]:
    if isinstance(step.reason, Application):
        return (*step.reason.certificates, *step.reason.values.values())
    return (step.reason.certificate,) if isinstance(step.reason, Algebra) else ()
