"""A theorem written out for a reader: its letters, definitions, assumptions, conclusions and numbered steps."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from ..language.calculus import Gradient
from ..language.notation import equal, zero_like
from ..language.printing import Math, is_property, written, written_name
from ..language.substitution import Symbol, substitute
from ..language.terms import NO_AXIS, Term, as_term
from ..proofs import (
    Algebra,
    Application,
    Cases,
    HorizonInduction,
    Induction,
    Instantiation,
    ProofStep,
    Statement,
    Theorem,
)
from .contents import shown_terms

LIKEWISE = "likewise"
"""The reason of a line that comes from the same step as the one before it."""
HOW_TO_READ = (
    "A line holds entry by entry, and for every value of its free indices. A sum or an expectation reaches as far as "
    "its brackets. I_n is the identity, 𝟙_n is n ones, and 1/0 is 0. A definition stays in force until its name is "
    "defined again or listed among the letters. "
    "A certificate is what the line's greater side minus its lesser side expands to. In it, #3 stands for that same "
    "difference in line 3, so its sign can be read off. A divisor cancels only once a line gives its strict sign."
)


@dataclass(frozen=True)
class Line:
    """One numbered line of a proof. An assumption is a line too."""

    number: int
    formula: Math
    reason: str
    certificate: Math | None = None
    """In it, #3 is line 3's greater side minus its lesser side."""
    values: tuple[Math, ...] = ()
    """What the letters of a fact, a lemma or an earlier line stand for here."""
    depth: int = 0
    """1 inside a case or an induction step."""


@dataclass(frozen=True)
class Meaning:
    """A definition, or the name of a function with a fixed meaning."""

    name: str
    formula: Math
    meaning: str
    in_statement: bool = field(default=True, compare=False)
    """False where only the proof uses it."""


@dataclass(frozen=True)
class WrittenStatement:
    title: str
    letters: tuple[str, ...]
    definitions: tuple[Meaning, ...]
    assumptions: tuple[Line, ...]
    conclusions: tuple[Math, ...]
    steps: tuple[Line, ...]
    """Empty for a fact."""
    concluded_in: tuple[int, ...]
    """The number of the line that is each conclusion."""
    says: str = ""
    """In a claim of several theorems, the part of the claim's words that this one states."""


def write_up(source: Theorem | Statement) -> WrittenStatement:
    statement, steps = (source.statement, source.steps) if isinstance(source, Theorem) else (source, ())
    numbering = _Numbering()
    assumptions = tuple(numbering.line(each, "assumed") for each in statement.assumptions)
    shown = shown_terms(statement, steps)
    return WrittenStatement(
        statement.title,
        _letters(shown, statement),
        _definitions(shown, set(shown_terms(statement, ()))),
        assumptions,
        tuple(map(written, statement.conclusions)),
        tuple(numbering.lines(steps)),
        tuple(numbering.cited[line] for line in statement.conclusions if line in numbering.cited),
    )


def _definitions(shown: list[Term], stated: set[Term]) -> tuple[Meaning, ...]:
    meanings = []
    for term in shown:
        if term.op == "defined":
            left = term.data(*term.data.parameters)
            formula = left if isinstance(term.data, Gradient) else equal(left, term.data.body)
            meanings.append(Meaning(term.data.name, written(formula), term.data.meaning, term in stated))
        elif term.op == "symbol" and not is_property(term) and (meaning := _meaning_of(term.data)):
            meanings.append(Meaning(term.data.name, written_name(term.data.name), meaning, term in stated))
    return tuple(dict.fromkeys(meanings))


def _meaning_of(symbol: Symbol) -> str:
    """The chain rule takes a function's word for its derivative, so that is an assumption which a reader must see."""
    if not symbol.derivative:
        return symbol.meaning
    where = " in its first argument" if symbol.arity > 1 else ""
    return f"{symbol.meaning or 'any differentiable function'}; its derivative{where} is {symbol.derivative.name}"


def _letters(shown: list[Term], statement: Statement) -> tuple[str, ...]:
    """What each arbitrary letter ranges over, with the letters of one kind together."""
    kinds: dict[str, dict[str, None]] = {}
    for term in shown:
        is_universal = term.op == "index" and term.args[0].op == "everything"
        if term.op in ("size", "index") and not is_universal:
            kinds.setdefault(_range(term, statement), {})[term.data] = None
        elif is_universal or (term.op == "symbol" and not term.data.meaning):
            axes = "×".join(written(axis).text for axis in term.shape if axis is not NO_AXIS)
            axes = f"1×{axes}" if axes and term.shape[0] is NO_AXIS else axes
            name, arity = (term.data, 0) if is_universal else (term.data.name, term.data.arity)
            name += f"({', '.join('·' * arity)})" if arity else ""
            kinds.setdefault(f"in ℝ^({axes})" if "×" in axes else f"in ℝ^{axes}" if axes else "in ℝ", {})[name] = None
    return tuple(f"{', '.join(names)} {kind}" for kind, names in kinds.items())


def _range(term: Term, statement: Statement) -> str:
    if term.op == "size":
        return "whole and at least 1"
    (domain,) = term.args
    if domain.op == "outcomes":
        moments = " and ".join(written(each).text for each in statement.square_integrable)
        if moments:
            return f"among the {domain.data} (under any distribution that gives {moments} a finite second moment)"
        return f"among the {domain.data} (finitely many, with any probabilities)"
    if domain.op == "horizon":
        return f"in 0 … {written(domain.args[0] - 1)}"
    return "in 0, 1, 2 …" if domain.op == "steps" else f"in 1 … {written(domain)}"


class _Numbering:
    def __init__(self) -> None:
        self._numbers = count(1)
        self.cited: dict[Term, int] = {}
        self._depth = 0

    def line(self, formula: Term, reason: str, certificate: Math | None = None, values: tuple[Math, ...] = ()) -> Line:
        self.cited[formula] = next(self._numbers)
        return Line(self.cited[formula], written(formula), reason, certificate, values, self._depth)

    def lines(self, steps: Iterable[ProofStep]) -> Iterator[Line]:
        for step in steps:
            match step.reason:
                case Algebra(certificate, equations):
                    substituting = f"substituting {self._numbered(equations)}, " if equations else ""
                    shown = None if certificate is zero_like(certificate) else written(certificate, self.cited)
                    yield from self._each(
                        step, substituting + ("by the certificate" if shown else "by expanding"), shown
                    )
                case Instantiation(line, values):
                    yield from self._each(step, f"from {self._numbered([line])}", values=_replacements(values))
                case Application() as application:
                    yield from self._each(step, self._applying(application), values=_replacements(application.values))
                case HorizonInduction(index, steps) as induction:
                    yield from self._supposing(induction.at(index), f"supposed at one {index.data}", steps)
                    start = induction.at(as_term(0))
                    yield from self._each(step, f"by induction on {index.data}, from {self._numbered(start)}")
                case Induction(index, steps):
                    start = [substitute(line, {index: as_term(0)}) for line in step.lines]
                    yield from self._supposing(step.lines, f"supposed at one {index.data}", steps)
                    yield from self._each(step, f"by induction on {index.data}, from {self._numbered(start)}")
                case Cases(scalar, if_positive, otherwise):
                    yield from self._supposing([scalar > 0], "the first case", if_positive)
                    yield from self._supposing([scalar <= 0], "the second case", otherwise)
                    yield from self._each(step, "in both cases")

    def _each(
        self, step: ProofStep, reason: str, certificate: Math | None = None, values: tuple[Math, ...] = ()
    ) -> Iterator[Line]:
        first, *rest = step.lines
        yield self.line(first, reason, certificate, values)
        yield from (self.line(line, LIKEWISE) for line in rest)

    def _supposing(self, supposed: Iterable[Term], reason: str, steps: Iterable[ProofStep]) -> Iterator[Line]:
        outside = dict(self.cited)
        self._depth += 1
        yield from (self.line(line, reason) for line in supposed)
        yield from self.lines(steps)
        self._depth -= 1
        self.cited = outside

    def _applying(self, application: Application) -> str:
        source = application.source
        name = f"“{source.statement.title}”" if isinstance(source, Theorem) else f"the fact “{source.title}”"
        premises = ", ".join(written(each, self.cited).text for each in application.certificates)
        return f"by {name}" + (f" from {premises}" if premises else "")

    def _numbered(self, lines: Iterable[Term]) -> str:
        return ", ".join(f"#{self.cited.get(line, '?')}" for line in lines)


def _replacements(values: Mapping[Term, Term]) -> tuple[Math, ...]:
    pairs = [(written(old), written(new)) for old, new in values.items() if old is not new]
    return tuple(Math(f"{old.text} := {new.text}", f"{old.latex} := {new.latex}") for old, new in pairs)
