"""z3 decides each inequality again, by its own arithmetic.

It first confirms that the line equals its certificate, and each rule of signs that the certificate uses. Where that is
not quick, it decides the line from the cited lines alone, without the multipliers. To z3, a sum, an entry or a
function's value is an unknown real number, so it is told the sign of each sum and matrix product in the certificate.
"""

from collections.abc import Collection, Iterator
from functools import cache, reduce
from threading import Timer

import z3

from .certificates import ASSERTED, Sign, sign
from .deadline import seconds_left
from .expansion import expand
from .language.notation import scalars
from .language.substitution import rewrite
from .language.terms import RELATIONS, SCALAR, Term, make, require
from .polynomials import Atom, Polynomial, Rational
from .proofs import Algebra

EFFORT = 20_000_000
"""In z3's own units of work, so that the answer does not depend on the machine's speed."""
_QUICK = 100_000

_ARITHMETIC = ("plus", "times", "inverse", "power")
_COMPARISONS = {Sign.ZERO: "=", Sign.POSITIVE: ">", Sign.NOT_NEGATIVE: ">="}


def confirm(line: Term, algebra: Algebra, known: Collection[Term], positive: Collection[Term]) -> None:
    """Raise `Rejected` unless z3 finds that the line cannot fail. An undecided answer is a rejection."""
    if _equals_certificate(line, algebra, positive) and _has_sign(algebra.certificate, ASSERTED[line.op], known):
        return
    question = _Question()
    premises = [*_cited(algebra.certificate, known), *((each, Sign.POSITIVE) for each in positive)]
    for term, known_sign in dict.fromkeys(premises):
        question.add(question.has(reduce(rewrite, algebra.equations, term), known_sign))
    question.add(f"(not {question.has(reduce(rewrite, algebra.equations, line), ASSERTED[line.op])})")
    answer = question.answer(EFFORT)
    require(answer == "unsat", f"z3 does not confirm the inequality (it answers {answer} to its negation)")


def _equals_certificate(line: Term, algebra: Algebra, positive: Collection[Term]) -> bool:
    question = _Question()
    for each in positive:
        question.add(question.has(reduce(rewrite, algebra.equations, each), Sign.POSITIVE))
    remainder = reduce(rewrite, algebra.equations, line - algebra.certificate)
    question.add(f"(not {question.has(remainder, Sign.ZERO)})")
    return question.answer(min(_QUICK, EFFORT)) == "unsat"


def _has_sign(certificate: Term, wanted: Sign, known: Collection[Term]) -> bool:
    if wanted is Sign.UNKNOWN or certificate.op not in _ARITHMETIC or certificate.shape != SCALAR:
        return wanted is Sign.UNKNOWN or sign(certificate, known).implies(wanted)
    signs = tuple(sign(part, known) for part in certificate.args)
    parts = zip(certificate.args, signs, strict=True)
    return _is_rule(certificate.op, certificate.data, signs, wanted) and all(_has_sign(*each, known) for each in parts)


@cache
def _is_rule(op: str, exponent: int | None, signs: tuple[Sign, ...], result: Sign) -> bool:
    """Whether this operation on any numbers of these signs gives that sign."""
    question, letters = _Question(), scalars("a b")[: len(signs)]
    for letter, known_sign in zip(letters, signs, strict=True):
        if known_sign is not Sign.UNKNOWN:
            question.add(question.has(letter, known_sign))
    question.add(f"(not {question.has(make(op, *letters, data=exponent), result)})")
    return question.answer(_QUICK) == "unsat"


def _decide(script: str, effort: int) -> str:
    """A z3 context crashes if two threads touch it, and a garbage collector that frees a formula is such a thread.

    So each question has a context of its own, and its formulas go in as text and never become Python objects.
    """
    context = z3.Context()
    # z3.SolverFor would make the logic's name in the global context.
    solver = z3.Solver(z3.Z3_mk_solver_for_logic(context.ref(), z3.to_symbol("QF_NRA", context)), context)
    # Left to itself z3 would take over Ctrl-C and answer "unknown", as if the proof were wrong.
    solver.set(rlimit=effort, ctrl_c=False)
    solver.from_string(script)
    if (seconds := seconds_left()) is None:
        return str(solver.check())
    (alarm := Timer(seconds, context.interrupt)).start()
    try:
        answer = str(solver.check())
    finally:
        alarm.cancel()
        alarm.join()
    seconds_left()  # An interrupted answer says nothing about the line.
    return answer


def _cited(certificate: Term, known: Collection[Term]) -> Iterator[tuple[Term, Sign]]:
    if certificate.op in _ARITHMETIC and certificate.shape == SCALAR:
        for part in certificate.args:
            yield from _cited(part, known)
    elif (known_sign := sign(certificate, known)) is not Sign.UNKNOWN:
        yield certificate, known_sign


class _Question:
    """A script in SMT-LIB."""

    def __init__(self) -> None:
        self.commands: list[str] = []
        self._values: dict[Term, str] = {}
        self._unknowns: dict[Atom, str] = {}
        self._inverses: dict[Polynomial, dict[str, str]] = {}

    def add(self, formula: str) -> None:
        self.commands.append(f"(assert {formula})")

    def answer(self, effort: int) -> str:
        return _decide("\n".join(self.commands), effort)

    def has(self, term: Term, wanted: Sign) -> str:
        return f"({_COMPARISONS[wanted]} {self._value(term)} 0.0)"

    def _value(self, term: Term) -> str:
        if term not in self._values:
            self._values[term] = self._translated(term)
        return self._values[term]

    def _translated(self, term: Term) -> str:
        """Arithmetic goes to z3 as written, not as the checker expands it."""
        if term.op == "defined" or term.op in RELATIONS:
            return self._value(term.body)
        if term.op not in _ARITHMETIC:
            return self._polynomial(expand(term))
        parts = [self._value(part) for part in term.args]
        if term.op == "inverse":
            return self._inverse(parts[0], expand(term.args[0]))
        return self._named(_joined("+", parts) if term.op == "plus" else _joined("*", parts * (term.data or 1)))

    def _polynomial(self, polynomial: Polynomial) -> str:
        products = [_joined("*", [_number(number), *map(self._atom, factors)]) for factors, number in polynomial]
        return _joined("+", products) if products else "0.0"

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "inverse":
            return self._inverse(self._polynomial(atom.args[0]), atom.args[0])
        if atom not in self._unknowns:
            self._unknowns[atom] = self._unknown()
            if atom.kind == "size":
                self.add(f"(>= {self._unknowns[atom]} 1.0)")
        return self._unknowns[atom]

    def _inverse(self, divisor: str, expanded: Polynomial) -> str:
        alike = self._inverses.setdefault(expanded, {})
        if divisor not in alike:
            inverse = self._unknown()
            self.add(f"(ite (= {divisor} 0.0) (= {inverse} 0.0) (= (* {divisor} {inverse}) 1.0))")
            # True of any two divisors, so the expansion is only a hint here.
            for other, its_inverse in alike.items():
                self.add(f"(=> (= {divisor} {other}) (= {inverse} {its_inverse}))")
            alike[divisor] = inverse
        return alike[divisor]

    def _unknown(self) -> str:
        name = f"x{len(self.commands)}"
        self.commands.append(f"(declare-const {name} Real)")
        return name

    def _named(self, value: str) -> str:
        """A term that occurs many times is then written once."""
        name = f"x{len(self.commands)}"
        self.commands.append(f"(define-fun {name} () Real {value})")
        return name


def _joined(operator: str, parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"({operator} {' '.join(parts)})"


def _number(value: Rational) -> str:
    if value < 0:
        return f"(- {_number(-value)})"
    return f"{value}.0" if value.denominator == 1 else f"(/ {value.numerator}.0 {value.denominator}.0)"
