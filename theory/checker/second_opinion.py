"""z3 confirms each inequality by its own arithmetic: that the line equals its certificate, and each rule of signs.

To z3, a sum, an entry or a function's value is an unknown real number, so it checks the scalar reasoning only.
"""

from collections.abc import Collection, Mapping
from functools import cache
from threading import Timer

from .deadline import seconds_left
from .expansion import Atom, Polynomial, Rational, expand
from .notation import scalars
from .proofs import ASSERTED, Algebra, Sign, sign
from .terms import RELATIONS, SCALAR, Term, make, require, rewrite_all

EFFORT = 20_000_000
"""In z3's own units of work, so that the answer does not depend on the machine's speed."""

_ARITHMETIC = ("plus", "times", "inverse", "power")
_COMPARISONS = {Sign.ZERO: "=", Sign.POSITIVE: ">", Sign.NOT_NEGATIVE: ">="}


def confirm(line: Term, algebra: Algebra, known: Collection[Term], positive: Collection[Term]) -> None:
    """Raise `Rejected` unless z3 finds that the line cannot fail. An undecided answer is a rejection."""
    remainder, *divisors = (rewrite_all(each, algebra.equations) for each in (line - algebra.certificate, *positive))
    answer = _can_fail(remainder, Sign.ZERO, dict.fromkeys(divisors, Sign.POSITIVE))
    require(answer == "unsat", f"z3 does not confirm the certificate (it answers {answer} to its negation)")
    require(_has_sign(algebra.certificate, ASSERTED[line.op], known), "z3 does not confirm the certificate's sign")


def _can_fail(claim: Term, wanted: Sign, premises: Mapping[Term, Sign]) -> str:
    """Ask z3 for numbers that give the premises their signs and the claim another: "sat", "unsat" or "unknown"."""
    question = _Question()
    for term, known in premises.items():
        if known is not Sign.UNKNOWN:
            question.add(has_sign(question.value(term), known))
    question.add(f"(not {has_sign(question.value(claim), wanted)})")
    return _decide(question.text)


def _has_sign(certificate: Term, wanted: Sign, known: Collection[Term]) -> bool:
    if wanted is Sign.UNKNOWN or certificate.op not in _ARITHMETIC or certificate.shape != SCALAR:
        return wanted is Sign.UNKNOWN or sign(certificate, known).implies(wanted)
    signs = tuple(sign(part, known) for part in certificate.args)
    parts = zip(certificate.args, signs, strict=True)
    return _is_rule(certificate.op, certificate.data, signs, wanted) and all(_has_sign(*each, known) for each in parts)


@cache
def _is_rule(op: str, exponent: int | None, signs: tuple[Sign, ...], result: Sign) -> bool:
    """Whether this operation on any numbers of these signs gives that sign."""
    letters = scalars("a b")[: len(signs)]
    return _can_fail(make(op, *letters, data=exponent), result, dict(zip(letters, signs, strict=True))) == "unsat"


def _decide(script: str) -> str:
    """Run a script in z3, within `EFFORT` and the time limit.

    A z3 context crashes if two threads touch it, and a garbage collector that frees a formula is such a thread.
    So each question has a context of its own, and its formulas go in as text and never become Python objects.
    """
    import z3

    context = z3.Context()
    # z3.SolverFor would make the logic's name in the global context.
    solver = z3.Solver(z3.Z3_mk_solver_for_logic(context.ref(), z3.to_symbol("QF_NRA", context)), context)
    # Left to itself z3 would take over Ctrl-C and answer "unknown", as if the proof were wrong.
    solver.set(rlimit=EFFORT, ctrl_c=False)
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


class Script:
    """Commands in SMT-LIB about real numbers. A value is the text of a formula."""

    def __init__(self) -> None:
        self._commands: list[str] = []
        self._names: dict[str, str] = {}

    @property
    def text(self) -> str:
        return "\n".join(self._commands)

    def add(self, formula: str) -> None:
        self._commands.append(f"(assert {formula})")

    def unknown(self) -> str:
        name = f"x{len(self._commands)}"
        self._commands.append(f"(declare-const {name} Real)")
        return name

    def apply(self, operator: str, *parts: str) -> str:
        """A name for the result of "+", "*", "inverse" or "root", so that one used many times is written once."""
        formula = f"({operator} {' '.join(parts)})"
        if formula in self._names:
            return self._names[formula]
        if operator in "+*":
            name = f"x{len(self._commands)}"
            self._commands.append(f"(define-fun {name} () Real {formula})")
        else:
            name, (x,) = self.unknown(), parts
            inverse = f"(ite (= {x} 0.0) (= {name} 0.0) (= (* {x} {name}) 1.0))"
            root = f"(ite (<= {x} 0.0) (= {name} 0.0) (and (> {name} 0.0) (= (* {name} {name}) {x})))"
            self.add(inverse if operator == "inverse" else root)
        self._names[formula] = name
        return name


def has_sign(value: str, wanted: Sign) -> str:
    return f"({_COMPARISONS[wanted]} {value} 0.0)"


def numeral(value: Rational) -> str:
    return f"(- {numeral(-value)})" if value < 0 else f"(/ {value.numerator}.0 {value.denominator}.0)"


class _Question(Script):
    def __init__(self) -> None:
        super().__init__()
        self._values: dict[Term | Atom, str] = {}
        self._divisors: dict[Polynomial, list[str]] = {}

    def value(self, term: Term) -> str:
        if term not in self._values:
            self._values[term] = self._translated(term)
        return self._values[term]

    def _translated(self, term: Term) -> str:
        """Arithmetic goes to z3 as written, not as the checker expands it."""
        if term.op == "defined" or term.op in RELATIONS:
            return self.value(term.body)
        if term.op not in _ARITHMETIC:
            return self._polynomial(expand(term))
        parts = [self.value(part) for part in term.args]
        if term.op == "inverse":
            return self._inverse(parts[0], expand(term.args[0]))
        return self.apply("+" if term.op == "plus" else "*", *parts * (term.data or 1))

    def _polynomial(self, polynomial: Polynomial) -> str:
        products = [f"(* {' '.join([numeral(number), *map(self._atom, factors)])})" for factors, number in polynomial]
        return f"(+ 0.0 {' '.join(products)})"

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "inverse":
            return self._inverse(self._polynomial(atom.args[0]), atom.args[0])
        if atom not in self._values:
            self._values[atom] = self.unknown()
            if atom.kind == "size":
                self.add(f"(>= {self._values[atom]} 1.0)")
        return self._values[atom]

    def _inverse(self, divisor: str, expanded: Polynomial) -> str:
        inverse, alike = self.apply("inverse", divisor), self._divisors.setdefault(expanded, [])
        if divisor not in alike:
            # True of any two divisors, so the expansion is only a hint here.
            for other in alike:
                self.add(f"(=> (= {divisor} {other}) (= {inverse} {self.apply('inverse', other)}))")
            alike.append(divisor)
        return inverse
