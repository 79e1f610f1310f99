"""A theorem's steps as a Coq proof, rule by rule. The tactics and lemmas that it names are in `rules.v`.

Each index keeps one name throughout. So a known line has one proof, its hypothesis at its own free indices, and that
is right under any sum or quantifier that binds them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import count
from textwrap import indent

from ..checker import proofs
from ..checker.expansion import is_zero
from ..checker.notation import equal
from ..checker.printing import asserted
from ..checker.proofs import Algebra, ProofStep, Statement, Theorem, positive_among
from ..checker.rules import stronger
from ..checker.terms import NO_AXIS, RELATIONS, Definition, Term, as_term, make, rewrite, rewrite_all, substitute
from .algebra import Formulas
from .statement import Scope, Text, Translator, axes

_GAPS = {"=": "zero_gap", "≥": "at_least_gap", ">": "above_gap", "≤": "at_most_gap", "<": "under_gap"}
_ROW, _COLUMN, _HOLE = "_row", "_column", "_hole"

Script = Iterator[str]
Lines = Sequence[Term]
Source = Theorem | Statement
Values = Mapping[Term, Term]


class Proof(Translator):
    """The proof of one theorem. `cite` gives the name of a fact or a theorem, and the letters that it quantifies."""

    def __init__(self, cite: Callable[[Source], tuple[str, Iterable[Term]]]) -> None:
        super().__init__()
        self._cite, self._serials = cite, count(1)
        self._known: dict[Term, tuple[str, list[Term]]] = {}
        """Each line's proof, with a gap for each of these indices."""
        self._fixed: frozenset[Term] = frozenset()
        self._is_citing = False

    def script(self, theorem: Theorem) -> str:
        """The tactics that prove the statement, once this object has translated it."""
        stated, statement = [*self.letters, *self.definitions], theorem.statement
        assumed = [[line] for line in statement.assumptions]
        start, *steps = self._reaching(stated, assumed, theorem.steps, statement.conclusions)
        letters = (f"assert {binder} by anything." for letter, binder in self.letters.items() if letter not in stated)
        definitions = (f"refine ({text} _)." for name, text in self.definitions.items() if name not in stated)
        return "\n".join([start, *letters, *definitions, *steps])

    def entry(self, term: Term, row: str, column: str, scope: Scope) -> Text:
        if self._is_citing and term.op in RELATIONS:
            return Text("cited " + self._sign(term, scope, row, column), 10)
        return super().entry(term, row, column, scope)

    def call(self, term: Term, row: str, column: str, scope: Scope) -> Text:
        if term.op == "defined" and term.name == _HOLE:
            indices = (self.index(each, scope) for each in self._quantified(term))
            return Text(" ".join([_HOLE, *indices, *axes(term, row, column)]), 10)
        return super().call(term, row, column, scope)

    def _reaching(
        self, letters: Iterable[Term], supposed: Iterable[Lines], steps: Iterable[ProofStep], lines: Lines
    ) -> Script:
        """Take the letters and each conjunction supposed, follow the steps, prove the lines, and forget the rest."""
        outside = dict(self._known)
        yield _introduced([*map(self.name, letters), *map(self._learned, supposed)])
        for number, step in enumerate(steps, start=1):
            yield f"(* step {number} *)"
            yield from self._justified(step)
        yield from self._among(lines, list(self._known))
        yield f"exact {conjoined([self._general(line, self._quantified(line)) for line in lines])}."
        self._known = outside

    def _justified(self, step: ProofStep) -> Script:
        match step.reason:
            case Algebra() as algebra:
                for line in step.lines:
                    yield from self._by_algebra(line, algebra)
            case proofs.Instantiation(line, values):
                instance = substitute(line, values)
                yield self._exactly(instance, values, self._proof(line, partial(self._value, values)))
                yield from self._among(step.lines, [instance])
            case proofs.Application() as application:
                yield from self._applied(step.lines, application)
            case proofs.Induction() as induction:
                yield from self._by_induction(step.lines, induction)
            case proofs.Cases(scalar, if_positive, otherwise):
                script = [f"refine (by_cases {self.function(scalar).within()} _ _)."]
                for condition, steps in (scalar > 0, if_positive), (scalar <= 0, otherwise):
                    script.append(_block(self._reaching([], [[condition]], steps, step.lines)))
                yield f"assert ({self._learned(step.lines)} : {self._conjunction(step.lines)}). {_block(script)}"

    def _by_algebra(self, line: Term, algebra: Algebra) -> Script:
        certificate, equations = algebra.certificate, algebra.equations
        if certificate in self._known and _unfolded(certificate) is _unfolded(line):
            # Coq sees through defined names by itself.
            self._known[line] = self._known[certificate]
            return
        remainder = rewrite_all(line - certificate, equations)
        signed = (each for each in positive_among(self._known) if asserted(each) is None)
        positive = {rewrite_all(each, used): (each, used) for each in signed for used in (equations, ())}
        for divisor in list(positive):
            if is_zero(remainder, positive.keys() - {divisor}):
                del positive[divisor]
        divisors = {
            divisor: f"(still_positive {self._rewriting(each, used)} {self._sign(each, {})})"
            for divisor, (each, used) in positive.items()
        }
        indices = _free([line, certificate, *equations, *(each for each, _ in positive.values())])
        ranging = [(self.name(each), each.args[0]) for each in indices if each.over in ("size", "outcomes")]
        ranging += (axis for axis in zip((_ROW, _COLUMN), line.shape, strict=True) if axis[1] is not NO_AXIS)
        zero = Formulas(self, ranging).zero(remainder, _ROW, _COLUMN, divisors)
        self._is_citing = True
        cited = self.entry(certificate, _ROW, _COLUMN, {}).within()
        self._is_citing = False
        yield self._asserted(
            line,
            indices,
            f"apply {_GAPS[line.op]}; certificate {cited}.",
            f"refine (chained {self._rewriting(line - certificate, equations)} _).\nexact {zero}.",
        )

    def _rewriting(self, term: Term, equations: Lines) -> str:
        """A proof that the term equals what the equations make of it."""
        if not equations:
            return "unchanged"
        equation, (old, _) = equations[0], equations[0].args
        rest = self._rewriting(rewrite(term, equation), equations[1:])
        if old not in term.subterms:
            return rest
        hole = Definition(_HOLE, equation.free_over(), equation)(*equation.free_over())
        around = self.entry(rewrite(term, equal(old, hole)), _ROW, _COLUMN, {}).text
        same = _at_entry(self._proof(equation, self.name), equation)
        for binder in reversed([*map(self.binder, self._quantified(equation)), *axes(equation, _ROW, _COLUMN)]):
            same = f"(pointwise (fun {binder} => {same}))"
        return f"(substituted {same} (fun {_HOLE} => {around}) {rest})"

    def _applied(self, lines: Lines, application: proofs.Application) -> Script:
        source, values = application.source, application.values
        name, letters = self._cite(source)
        statement = source.statement if isinstance(source, Theorem) else source
        given = [self._letter(letter, values) for letter in letters]
        for general, certificate in zip(statement.assumptions, application.certificates, strict=True):
            premise = substitute(general, values, for_all=general.free)
            yield from self._by_algebra(premise, Algebra(certificate))
            given.append(self._general(premise, application.indices_of(general)))
        conclusions = [substitute(line, values) for line in statement.conclusions]
        wanted = {stronger(line, conclusions, self._known) for line in lines}
        for place, shown in enumerate(conclusions):
            if shown in wanted:
                indices = (self._value(values, index) for index in statement.conclusions[place].free_over())
                proof = _part(f"({name} {' '.join(given)})", place, len(conclusions))
                yield self._exactly(shown, values, " ".join([proof, *indices]))
        yield from self._among(lines, conclusions)

    def _by_induction(self, lines: Lines, induction: proofs.Induction) -> Script:
        k = induction.index
        first, supposed, following = (induction.supposed(lines, steps) for steps in (as_term(0), k, k + 1))
        start = _block(self._reaching([], [], (), first))
        self._fixed = frozenset([k])
        invariant = f"(fun {self.name(k)} : ℝ => {self._conjunction(supposed)})"
        step = _block(self._reaching([k], [supposed], induction.steps, following))
        self._fixed = frozenset()
        if isinstance(induction, proofs.HorizonInduction):
            (horizon,) = k.args[0].args
            shown = induction.at(horizon)
            rule, name = f"horizon_induction {self.head(horizon)}", self._learned(shown)
        else:
            shown, rule, name = list(lines), "steps_induction", self._learned(lines, k)
        yield f"unshelve epose proof ({rule} {invariant} _ _) as {name}; cbv beta.\n{start}\n{step}"
        yield from self._among(lines, shown)

    def _among(self, lines: Iterable[Term], shown: Lines) -> Script:
        for line in lines:
            yield from self._by_algebra(line, Algebra(stronger(line, shown, self._known)))

    def _exactly(self, line: Term, values: Values, proof: str) -> str:
        return self._asserted(line, _free(values.values()), f"exact {_at_entry(proof, line)}.")

    def _asserted(self, line: Term, indices: Iterable[Term], *tactics: str) -> str:
        """Show the line at any entry and any values of its indices. The other indices may be anything."""
        start = _introduced([*map(self.name, self._quantified(line)), *axes(line, _ROW, _COLUMN)])
        others = (f"assert {self.binder(each)} by anything." for each in indices if each not in line.free | self._fixed)
        return f"assert ({self._learned([line])} : {self._conjunction([line])}). {_block([start, *others, *tactics])}"

    def _learned(self, lines: Lines, *outer: Term) -> str:
        """A new name for the conjunction of the lines, at every value of the outer indices."""
        name = f"_line{next(self._serials)}"
        for place, line in enumerate(lines):
            inner = [index for index in self._quantified(line) if index not in outer]
            proof = _part(f"({name}{' {}' * len(outer)})" if outer else name, place, len(lines)) + " {}" * len(inner)
            self._known[line] = proof, [*outer, *inner]
        return name

    def _proof(self, line: Term, value: Callable[[Term], str]) -> str:
        """A known line's proof, at these values of its indices."""
        proof, indices = self._known.get(line, ("_never_shown", []))
        return proof.format(*(value(index) if index in line.free else "ltac:(anything)" for index in indices))

    def _sign(self, line: Term, scope: Scope, *at: str) -> str:
        proof = self._proof(line, partial(self.index, scope=scope))
        return f"(proj1 {_GAPS[line.op]} {_at_entry(proof, line, *at)})"

    def _general(self, line: Term, indices: Sequence[Term]) -> str:
        proof = self._proof(line, self.name)
        return f"(fun {' '.join(map(self.binder, indices))} => {proof})" if indices else f"({proof})"

    def _quantified(self, line: Term) -> list[Term]:
        return [index for index in line.free_over() if index not in self._fixed]

    def _conjunction(self, lines: Iterable[Term]) -> str:
        return " /\\ ".join(self.line(line, self._fixed).within(70) for line in lines)

    def _value(self, values: Values, index: Term) -> str:
        """What is put for an index, as a member of its range."""
        value = substitute(index, values)
        if index.over == "steps" and value.over != "steps":
            return f"(as_natural {self.function(value).within()} ltac:(counts_steps))"
        if index.over == "horizon" and value.op == "number":
            return "(at_start _)"
        return self.name(value) if value.op == "index" else self.function(value).within()

    def _letter(self, letter: Term, values: Values) -> str:
        """What is put for a size, a distribution or a function."""
        if letter.op != "symbol":
            return self.head(substitute(letter, values))
        pattern = next((key for key in values if key.data == letter.data), letter)
        pairs = zip(pattern.arguments, letter.arguments, strict=True)
        parameters = [given if given.over == "outcomes" else any_value for given, any_value in pairs]
        call = make("symbol", *letter.shape, *parameters, data=letter.data)
        return self.function(substitute(call, values), [substitute(each, values) for each in parameters]).within()


def _free(terms: Iterable[Term]) -> list[Term]:
    return list(dict.fromkeys(index for term in terms for index in term.free_over()))


def _at_entry(proof: str, line: Term, row: str = _ROW, column: str = _COLUMN) -> str:
    return f"({' '.join([proof, *axes(line, row, column)])})"


def _introduced(names: Sequence[str]) -> str:
    return f"intros {' '.join(names)}." if names else ""


def _block(script: Iterable[str]) -> str:
    return "{\n" + indent("\n".join(filter(None, script)), "  ") + " }"


def conjoined(parts: Sequence[str]) -> str:
    """The proof of a conjunction, from those of its parts."""
    return f"(conj {parts[0]} {conjoined(parts[1:])})" if parts[1:] else parts[0]


@cache
def _unfolded(term: Term) -> Term:
    return _unfolded(term.body) if term.op == "defined" else make(term.op, *map(_unfolded, term.args), data=term.data)


def _part(conjunction: str, place: int, parts: int) -> str:
    """The proof of one of a conjunction's parts."""
    rest = "(proj2 " * place + conjunction + ")" * place
    return rest if place == parts - 1 else f"(proj1 {rest})"
