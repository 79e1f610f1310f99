"""z3 decides each inequality again, from the lines that its certificate cites but without the multipliers.

To z3, a sum, an entry or a function's value is an unknown real number. So it is told the sign of each sum and matrix
product in the certificate, and finds the scalar reasoning itself.
"""

from collections.abc import Collection, Iterator
from functools import cache, reduce
from typing import Any

import z3

from trainability.theory.checker.certificates import ASSERTED, Sign, sign
from trainability.theory.checker.expansion import expand
from trainability.theory.checker.language.substitution import rewrite
from trainability.theory.checker.language.terms import RELATIONS, SCALAR, Term, require
from trainability.theory.checker.polynomials import Atom, Polynomial
from trainability.theory.checker.proofs import Algebra

EFFORT = 20_000_000
"""In z3's own units of work, so that the answer does not depend on the machine's speed."""

_ARITHMETIC = ("plus", "times", "inverse", "power")


def confirm(line: Term, algebra: Algebra, known: Collection[Term], positive: Collection[Term]) -> None:
    """Raise `Rejected` unless z3 finds that the line cannot fail. An undecided answer is a rejection."""
    question = _Question()
    premises = [*_cited(algebra.certificate, known), *((each, Sign.POSITIVE) for each in positive)]
    for term, known_sign in dict.fromkeys(premises):
        question.solver.add(question.has(reduce(rewrite, algebra.equations, term), known_sign))
    question.solver.add(z3.Not(question.has(reduce(rewrite, algebra.equations, line), ASSERTED[line.op])))
    answer = question.solver.check()
    require(answer == z3.unsat, f"z3 does not confirm the inequality (it answers {answer} to its negation)")


def _cited(certificate: Term, known: Collection[Term]) -> Iterator[tuple[Term, Sign]]:
    if certificate.op in _ARITHMETIC and certificate.shape == SCALAR:
        for part in certificate.args:
            yield from _cited(part, known)
    elif (known_sign := sign(certificate, known)) is not Sign.UNKNOWN:
        yield certificate, known_sign


class _Question:
    def __init__(self) -> None:
        self.solver = z3.SolverFor("QF_NRA")
        self.solver.set("rlimit", EFFORT)
        self.unknowns: dict[Atom, Any] = {}
        self.inverses: dict[Any, Any] = {}
        self.value = cache(self._value)

    def has(self, term: Term, wanted: Sign) -> Any:
        value = self.value(term)
        return value == 0 if wanted is Sign.ZERO else value > 0 if wanted is Sign.POSITIVE else value >= 0

    def _value(self, term: Term) -> Any:
        """Arithmetic goes to z3 as written, not as the checker expands it."""
        if term.op == "defined" or term.op in RELATIONS:
            return self.value(term.body)
        if term.op not in _ARITHMETIC:
            return self.polynomial(expand(term))
        parts = [self.value(part) for part in term.args]
        if term.op == "inverse":
            return self.inverse(parts[0])
        return z3.Sum(parts) if term.op == "plus" else z3.Product(parts * (term.data or 1))

    def polynomial(self, polynomial: Polynomial) -> Any:
        products = [z3.Product([z3.RealVal(number), *map(self.atom, factors)]) for factors, number in polynomial]
        return z3.Sum(products) if products else z3.RealVal(0)

    def atom(self, atom: Atom) -> Any:
        if atom.kind == "inverse":
            return self.inverse(self.polynomial(atom.args[0]))
        if atom not in self.unknowns:
            self.unknowns[atom] = z3.Real(f"x{len(self.unknowns)}")
            if atom.kind == "size":
                self.solver.add(self.unknowns[atom] >= 1)
        return self.unknowns[atom]

    def inverse(self, divisor: Any) -> Any:
        divisor = z3.simplify(divisor, som=True)
        if divisor not in self.inverses:
            inverse = self.inverses[divisor] = z3.Real(f"inverse{len(self.inverses)}")
            self.solver.add(z3.If(divisor == 0, inverse == 0, divisor * inverse == 1))
        return self.inverses[divisor]
