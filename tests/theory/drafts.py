"""Writes down any steps, right or wrong, so that the tests can put them to the checker."""

from collections.abc import Iterable, Mapping

from trainability.theory.checker.notation import zero_like
from trainability.theory.checker.proofs import (
    Algebra,
    Application,
    Cases,
    Gathering,
    HorizonInduction,
    Induction,
    Instantiation,
    ProofStep,
    Statement,
    Theorem,
)
from trainability.theory.checker.terms import Operand, Term, as_term, substitute

Values = Mapping[Term, Operand]


class Proof:
    """Each method adds a step and returns its lines, for later certificates to cite."""

    def __init__(self) -> None:
        self.steps: list[ProofStep] = []

    def have(self, line: Term, by: Operand = 0, *, substituting: Iterable[Term] = ()) -> Term:
        """With no certificate, the line is an identity."""
        self.steps.append(ProofStep((line,), Algebra(_certificate(by, line), tuple(substituting))))
        return line

    def at(self, line: Term, values: Values) -> Term:
        instance = substitute(line, _terms(values))
        self.steps.append(ProofStep((instance,), Instantiation(line, _terms(values))))
        return instance

    def apply(
        self,
        source: Statement | Theorem,
        values: Values | None = None,
        *,
        given: Iterable[Operand] | None = None,
        giving: Iterable[Term | int] | None = None,
    ) -> tuple[Term, ...]:
        """`given` certifies the premises, which otherwise must be lines already.

        `giving` picks conclusions by position, or restates them; otherwise all are taken.
        """
        statement, chosen = source.statement if isinstance(source, Theorem) else source, _terms(values or {})
        premises = [substitute(premise, chosen) for premise in statement.assumptions]
        certificates = tuple(map(_certificate, premises if given is None else given, premises))
        lines = tuple(
            substitute(statement.conclusions[line], chosen) if isinstance(line, int) else line
            for line in (range(len(statement.conclusions)) if giving is None else giving)
        )
        self.steps.append(ProofStep(lines, Application(source, chosen, certificates)))
        return lines

    def use(
        self,
        source: Statement | Theorem,
        values: Values | None = None,
        *,
        given: Iterable[Operand] | None = None,
        giving: Term | int = 0,
    ) -> Term:
        """`apply`, for one conclusion."""
        return self.apply(source, values, given=given, giving=[giving])[0]

    def induction(self, index: Term, lines: Iterable[Term], onward: "Proof") -> None:
        self.steps.append(ProofStep(tuple(lines), Induction(index, tuple(onward.steps))))

    def up_to_horizon(self, index: Term, letter: Term, invariant: Iterable[Term], onward: "Proof") -> tuple[Term, ...]:
        """Induction over an index below a horizon. Returns the invariant with the horizon in the letter's place."""
        reason = HorizonInduction(index, tuple(onward.steps), letter, tuple(invariant))
        self.steps.append(ProofStep(tuple(reason.at(index.args[0].args[0])), reason))
        return self.steps[-1].lines

    def cases(self, scalar: Term, lines: Iterable[Term], if_positive: "Proof", otherwise: "Proof") -> None:
        self.steps.append(ProofStep(tuple(lines), Cases(scalar, tuple(if_positive.steps), tuple(otherwise.steps))))

    def of(self, statement: Statement) -> Theorem:
        if self.steps[-1].lines != statement.conclusions:
            self.steps.append(ProofStep(statement.conclusions, Gathering()))
        return Theorem(statement, tuple(self.steps))


def _certificate(given: Operand, line: Term) -> Term:
    return zero_like(line) if as_term(given) is as_term(0) else as_term(given)


def _terms(values: Values) -> dict[Term, Term]:
    return {key: as_term(value) for key, value in values.items()}
