"""From a theorem about any matrices with some properties to one about explicit matrices that have them.

Nothing here is trusted: what comes out is a theorem like any other, which the checker reads step by step.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Definition, Symbol, Term, make, substitute
from trainability.theory.proving import Proof


@dataclass(frozen=True, eq=False)
class ExplicitMatrices:
    title: str
    sizes: tuple[Term, ...]
    """Which sizes and scales are valid. Nothing else is assumed."""
    values: Mapping[Term, Term]
    """The formula for each letter. The key f(x) gives one for the function f."""
    properties: tuple[Term, ...]
    """What the general theorems assume of those letters."""

    @property
    def letters(self) -> dict[Symbol, Term]:
        return {key.data: key for key in self.values}

    @property
    def statement(self) -> Statement:
        return Statement(self.title, self.sizes, tuple(filled_in(line, self) for line in self.properties))


@cache
def filled_in(term: Term, matrices: ExplicitMatrices) -> Term:
    """The term with each letter's formula in its place. Unlike a substitution, this keeps the names of definitions."""
    parts = [filled_in(part, matrices) for part in term.args]
    if term.op == "symbol" and term.data in matrices.letters:
        key = matrices.letters[term.data]
        # A symbol's first two parts are its shape.
        return substitute(matrices.values[key], dict(zip(key.args[2:], parts[2:], strict=True)))
    return make(term.op, *parts, data=_redefined(term.data, matrices) if term.op == "defined" else term.data)


@cache
def _redefined(definition: Definition, matrices: ExplicitMatrices) -> Definition:
    hidden = definition.body.subterms - set(definition.parameters)
    if not any(term.op == "symbol" and term.data in matrices.letters for term in hidden):
        return definition
    return replace(definition, body=filled_in(definition.body, matrices))


def specialised(
    general: Theorem, matrices: ExplicitMatrices, existence: Theorem, manner: str = "explicitly"
) -> Theorem:
    """`general`, without the assumptions that `existence` proves of the matrices."""
    statement, proof = general.statement, Proof()
    proof.apply(existence)
    premises = [filled_in(line, matrices) for line in statement.assumptions]
    conclusions = tuple(filled_in(line, matrices) for line in statement.conclusions)
    proof.apply(general, matrices.values, given=premises, giving=conclusions)
    others = [line for line in premises if line not in (*matrices.sizes, *existence.statement.conclusions)]
    return proof.of(Statement(f"{statement.title}, {manner}", (*matrices.sizes, *others), conclusions))
