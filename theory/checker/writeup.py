"""A theorem written out for a reader: its letters, definitions, assumptions, conclusions and numbered steps.

The rules tell terms apart by identity, and a reader only by their names, so `require_legible` refuses a theorem that
could be taken for another. `latex_of` sets a write-up for a paper that uses amsmath, amssymb and amsthm.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .facts import CHAIN_RULE, FEW_OUTCOMES, INDUCTION, LINEARITY
from .notation import equal, zero_like
from .printing import Math, is_property, latex_name, written
from .proofs import Algebra, Application, Cases, Gathering, Induction, Instantiation, ProofStep, Statement, Theorem
from .symbols import Gradient
from .terms import NO_AXIS, RELATIONS, SCALAR, Symbol, Term, as_term, require, walk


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
    terms = walk(shown_terms(theorem.statement, theorem.steps))
    used = {
        CHAIN_RULE: any(isinstance(term.data, Gradient) for term in terms),
        LINEARITY: any(term.op == "outcomes" for term in terms),
        INDUCTION: any(isinstance(step.reason, Induction) for step in theorem.steps),
        FEW_OUTCOMES: bool(theorem.statement.square_integrable),
    }
    return {name for name in used if used[name]}


def shown_terms(statement: Statement, steps: Iterable[ProofStep] = ()) -> list[Term]:
    """Every term that a reader meets, each definition after those that it uses."""
    terms = list(statement.lines)
    for step in all_steps(steps):
        terms += step.lines
        match step.reason:
            case Application(_, values, certificates):
                terms += [*certificates, *values.values()]
            case Algebra(certificate):
                terms.append(certificate)
    return walk(terms, _shown_parts)


def _shown_parts(term: Term) -> tuple[Term, ...]:
    """A reader is shown a definition's body, but of a gradient only the function."""
    if isinstance(term.data, Gradient):
        return (*term.args, term.data.of(*term.data.parameters))
    return (*term.args, *term.data.parameters, term.data.body) if term.op == "defined" else term.args


_NOT_A_NAME = re.compile(r"^(\d|$|I$|tr$|[IE]_|Σ|𝟙)|[-\s+−·/^()\[\]{},=<>≤≥‖ᵀ²³#⌈⌉\\]")


def require_legible(theorem: Theorem) -> None:
    """Raise `Rejected` if the theorem, as printed, could be taken for another."""
    statement, title = theorem.statement, theorem.statement.title
    require(bool(statement.conclusions), f"{title}: it concludes nothing")
    meant: dict[Hashable, tuple[str, Hashable]] = {}
    for term in shown_terms(statement, theorem.steps):
        if term.op in ("size", "index", "symbol", "defined"):
            name, thing = term.name, term if term.op in ("size", "index") else term.data
            is_plain = isinstance(thing, Gradient) or not _NOT_A_NAME.search(name)
            require(is_plain, f"{title}: the name {name!r} reads as a formula")
            # Two names may differ only in plain text, as eta and η do.
            arity = len(term.args if term.op == "defined" else term.arguments)
            namesake, other = meant.setdefault((latex_name(name), arity), (name, thing))
            also = "" if namesake == name else f", since it is typeset as {namesake} is"
            require(other == thing, f"{title}: {name} names two things{also}")

    shapes: dict[Hashable, Hashable] = {}
    for term in walk(side for line in statement.lines for side in line.args):
        require(term.op not in RELATIONS, f"{title}: it holds a relation in the place of a number")
        if term.is_arbitrary:
            require(shapes.setdefault(term.data, term.shape) == term.shape, f"{title}: {term.name} has two shapes")


HOW_TO_READ = (
    "A line holds entry by entry, and for every value of its free indices. A sum or an expectation reaches as far as "
    "its brackets. I_n is the identity, 𝟙_n is n ones, and 1/0 is 0. "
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

    def explained(self, words: Callable[[str], str], formula: Callable[[Math], str]) -> str:
        """Why it holds, with its words and its formulas set by these functions."""
        certificate = f" {formula(self.certificate)}" if self.certificate else ""
        values = f", with {', '.join(map(formula, self.values))}" if self.values else ""
        return words(self.reason) + certificate + values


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
    """A theorem with its numbered proof, or a fact, ready to be shown."""
    statement, steps = (source.statement, source.steps) if isinstance(source, Theorem) else (source, ())
    numbering = _Numbering()
    for line in statement.assumptions:
        numbering.add(line, "assumed")
    assumptions = tuple(numbering.lines)
    numbering.follow(steps)
    shown = shown_terms(statement, steps)
    return WrittenStatement(
        statement.title,
        _letters(shown, statement),
        _definitions(shown, set(shown_terms(statement))),
        assumptions,
        tuple(map(written, statement.conclusions)),
        tuple(numbering.lines[len(assumptions) :]),
        tuple(numbering.cited[line] for line in statement.conclusions if line in numbering.cited),
    )


def _definitions(shown: list[Term], stated: set[Term]) -> tuple[Meaning, ...]:
    meanings = []
    for term in shown:
        if term.op == "defined":
            left = term.data(*term.data.parameters)
            formula = left if isinstance(term.data, Gradient) else equal(left, term.data.body)
            meaning = ", ".join(filter(None, (term.data.meaning, term.data.any_size and "at any size")))
            meanings.append(Meaning(term.name, written(formula), meaning, term in stated))
        elif term.op == "symbol" and not is_property(term) and (meaning := _meaning_of(term.data)):
            meanings.append(Meaning(term.name, Math(term.name, latex_name(term.name)), meaning, term in stated))
    return tuple(dict.fromkeys(meanings))


def _meaning_of(symbol: Symbol) -> str:
    """The chain rule takes a function's word for its derivative, so that is an assumption which a reader must see."""
    if not symbol.derivative:
        return symbol.meaning
    where = " in its first argument" if symbol.arity > 1 else ""
    return f"{symbol.meaning or 'any differentiable function'}; its derivative{where} is {symbol.derivative.name}"


def _letters(shown: list[Term], statement: Statement) -> tuple[str, ...]:
    """What each arbitrary letter ranges over, with the letters of one kind together."""
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for term in shown:
        if term.op in ("size", "index") or term.is_arbitrary:
            places = f"({', '.join('·' * term.data.arity)})" if term.arguments else ""
            kinds[_range(term, statement)][term.name + places] = None
    return tuple(f"{', '.join(names)} {kind}" for kind, names in kinds.items())


def _range(term: Term, statement: Statement) -> str:
    match term.over:
        case "size":
            return f"in 1 … {written(term.args[0])}"
        case "steps":
            return "in 0, 1, 2 …"
        case "horizon":
            return f"in 0 … {written(term.args[0].args[0] - 1)}"
        case "outcomes":
            moments = " and ".join(written(each).text for each in statement.square_integrable)
            how = f"under any distribution that gives {moments} a finite second moment"
            return f"among the {term.args[0].data} ({how if moments else 'finitely many, with any probabilities'})"
    if term.shape == SCALAR:
        return "whole and at least 1" if term.op == "size" else "in ℝ"
    rows, columns = ("1" if axis is NO_AXIS else written(axis) for axis in term.shape)
    return f"in ℝ^{rows}" if term.shape[1] is NO_AXIS else f"in ℝ^({rows}×{columns})"


class _Numbering:
    """Writes lines down in order, and remembers the number of each that may be cited."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.cited: dict[Term, int] = {}
        self._depth = 0

    def add(self, formula: Term, reason: str, certificate: Math | None = None, values: tuple[Math, ...] = ()) -> None:
        self.cited[formula] = len(self.lines) + 1
        self.lines.append(Line(self.cited[formula], written(formula), reason, certificate, values, self._depth))

    def follow(self, steps: Iterable[ProofStep]) -> None:
        for step in steps:
            if not isinstance(step.reason, Gathering):
                self.add(step.lines[0], *self._explained(step))
                for line in step.lines[1:]:
                    self.add(line, "likewise")

    def _explained(self, step: ProofStep) -> tuple[Any, ...]:
        """A step's reason, certificate and values. The steps inside it are written down first."""
        match step.reason:
            case Algebra(certificate, equations):
                substituting = f"substituting {self._numbered(equations)}, " if equations else ""
                if certificate is zero_like(certificate):
                    return (substituting + "by expanding",)
                return substituting + "by the certificate", written(certificate, self.cited)
            case Instantiation(line, values):
                return f"from {self._numbered([line])}", None, _replacements(values)
            case Application(source, values, certificates):
                name = f"“{source.statement.title}”" if isinstance(source, Theorem) else f"the fact “{source.title}”"
                premises = ", ".join(written(each, self.cited).text for each in certificates)
                return f"by {name}" + (premises and f" from {premises}"), None, _replacements(values)
            case Induction(index, steps) as induction:
                self._suppose(induction.supposed(step.lines, index), f"supposed at one {index.name}", steps)
                start = self._numbered(induction.supposed(step.lines, as_term(0)))
                return (f"by induction on {index.name}, from {start}",)
            case Cases(scalar, if_positive, otherwise):
                self._suppose([scalar > 0], "the first case", if_positive)
                self._suppose([scalar <= 0], "the second case", otherwise)
        return ("in both cases",)

    def _suppose(self, supposed: Iterable[Term], reason: str, steps: Iterable[ProofStep]) -> None:
        outside = dict(self.cited)
        self._depth += 1
        for line in supposed:
            self.add(line, reason)
        self.follow(steps)
        self._depth -= 1
        self.cited = outside

    def _numbered(self, lines: Iterable[Term]) -> str:
        return ", ".join(f"#{self.cited.get(line, '?')}" for line in lines)


def _replacements(values: Mapping[Term, Term]) -> tuple[Math, ...]:
    pairs = [(written(old), written(new)) for old, new in values.items() if old is not new]
    return tuple(Math(f"{old.text} := {new.text}", f"{old.latex} := {new.latex}") for old, new in pairs)


_IN_TEXT = {
    **{each: "\\" + each for each in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "“": "``",
    "”": "''",
    "–": "--",
    "—": "---",
    "[": "{[}",
    "]": "{]}",
}
_IN_MATH = {
    **{each: each for each in "<>|"},
    "ℝ": r"\mathbb{R}",
    "×": r"\times",
    "·": r"\cdot",
    "−": "-",
    "…": r"\dots",
    "‖": r"\|",
    "√": r"\surd",
    "≥": r"\geq",
    "≤": r"\leq",
    "⪯": r"\preceq",
    "≻": r"\succ",
    "²": "{}^2",
    "³": "{}^3",
    "ᵀ": r"{}^\top",
    "⁻": "{}^-",
    "¹": "{}^1",
    "½": r"\frac12",
    "𝟙": r"\mathbf{1}",
}
_INDENT = r"\quad "
_CERTIFICATES = (
    r"A certificate is what a line's greater side minus its lesser side expands to, and in it $\#k$ stands for that "
    r"difference in line $k$."
)


def latex_of(statement: WrittenStatement, environment: str = "theorem") -> str:
    """A write-up as a LaTeX theorem and proof. Formulas are set inline, where long ones can break."""
    parts = [rf"\begin{{{environment}}}[{{{text(statement.title)}}}]"]
    parts += [f"Take any {text('; '.join(statement.letters))}."] if statement.letters else []
    parts += _defined(each for each in statement.definitions if each.in_statement)
    parts += ["Assume", *_numbered(statement.assumptions), "Then"] if statement.assumptions else []
    parts += [rf"\[ {conclusion.latex} \]" for conclusion in statement.conclusions]
    parts += [rf"\end{{{environment}}}", r"\begin{proof}", _CERTIFICATES]
    parts += _defined(each for each in statement.definitions if not each.in_statement)
    parts += _numbered(statement.steps)
    cited = ", ".join(rf"\#{number}" for number in statement.concluded_in)
    return "\n".join([*parts, f"The statement is {cited}.", r"\end{proof}", ""])


def text(words: str) -> str:
    r"""Words that stay words, whatever characters they hold.

    >>> print(text("50% of θ in ℝ^p"))
    50\% of $\theta$ in $\mathbb{R}^{p}$
    """

    def spelled(found: re.Match[str]) -> str:
        if found["axes"]:
            axes = r" \times ".join(map(latex_name, found["axes"].strip("()").split("×")))
            return rf"$\mathbb{{R}}^{{{axes}}}$"
        character = found[0]
        if character in _IN_MATH or (not character.isascii() and latex_name(character) != character):
            return f"${_IN_MATH.get(character, latex_name(character))}$"
        return _IN_TEXT.get(character, character)

    return re.sub(r"ℝ\^(?P<axes>\w+|\(\w+×\w+\))|.", spelled, " ".join(words.split())).replace("$$", "${}$")


def _defined(meanings: Iterable[Meaning]) -> list[str]:
    shown = [_inline(each.formula) + (f" ({text(each.meaning)})" if each.meaning else "") for each in meanings]
    return [f"Write {'; '.join(shown)}."] if shown else []


def _numbered(lines: Iterable[Line]) -> list[str]:
    items = [
        rf"  \item[\#{each.number}] {_INDENT * each.depth}{_inline(each.formula)}, {each.explained(text, _inline)}."
        for each in lines
    ]
    return [r"\begin{itemize}", *items, r"\end{itemize}"] if items else []


def _inline(formula: Math) -> str:
    return f"${formula.latex}$"
