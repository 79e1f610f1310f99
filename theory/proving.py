"""How a theorem is written down. Nothing here is trusted: the checker reads only the steps that come out.

A theorem is a function under `@theorem`. It states its result with `assume` and `conclude`, and the rest of it is the
proof. Each of the other functions adds a step to the theorem being written, and returns its lines for later steps.

>>> from trainability.theory.checker.symbols import x, z
>>> @theorem("A product of two numbers above 1 is above 1")
... def product_above_one():
...     assume(x > 1, z > 1)
...     conclude(x * z > 1)
>>> product_above_one().statement.title
'A product of two numbers above 1 is above 1'
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce, wraps
from inspect import signature
from operator import add
from typing import Any

from .checker import proofs, terms
from .checker.expansion import expand
from .checker.notation import number, zero_like
from .checker.printing import written
from .checker.proofs import Algebra, ProofStep, Statement, Theorem, positive_among
from .checker.symbols import x
from .checker.terms import Operand, Symbol, Term, as_term, make, require, rewrite, rewrite_all, substitute, walk
from .search.certificates import QUICK
from .search.derivation import Derivation
from .search.prover import Prover
from .search.variables import combined

Values = Mapping[Term, Operand]
_Row = dict[Any, Any]
_ONE = number(1)


@dataclass
class _Draft:
    """A theorem that is being written."""

    known: list[Term]
    steps: list[ProofStep]
    assumptions: tuple[Term, ...] = ()
    conclusions: tuple[Term, ...] = ()


_DRAFT: ContextVar[_Draft] = ContextVar("draft")


def theorem(
    title: str, square_integrable: tuple[Term, ...] = ()
) -> Callable[[Callable[..., None]], Callable[..., Theorem]]:
    """Make the function return the theorem that it writes, once for each choice of its arguments.

    The title may name those arguments in braces. Every proof ends with `finish()`.
    """

    def decorate(write: Callable[..., None]) -> Callable[..., Theorem]:
        @cache
        @wraps(write)
        def written_once(*arguments: object) -> Theorem:
            outer = _DRAFT.set(draft := _Draft([], []))
            try:
                write(*arguments)
                finish()
                _add(proofs.Gathering(), draft.conclusions)
            finally:
                _DRAFT.reset(outer)
            name = title.format_map(signature(write).bind(*arguments).arguments)
            return Theorem(Statement(name, draft.assumptions, draft.conclusions, square_integrable), tuple(draft.steps))

        return written_once

    return decorate


def assume(*lines: Term) -> tuple[Term, ...]:
    """State assumptions, before any step."""
    draft = _DRAFT.get()
    draft.assumptions += lines
    draft.known += lines
    return lines


def conclude(*lines: Term) -> tuple[Term, ...]:
    """State conclusions."""
    _DRAFT.get().conclusions += lines
    return lines


def have(line: Term, *hints: Term) -> Term:
    """Show a line by algebra. A hint is a known line to use, or a part of the certificate: see `_by_algebra`."""
    if line not in _DRAFT.get().known:
        _add(_by_algebra(line, hints), [line])
    return line


def finish(*hints: Term) -> None:
    """Show each conclusion that is still open, as by `have`."""
    for line in _DRAFT.get().conclusions:
        have(line, *hints)


def search(*lines: Term) -> None:
    """Show these lines, or else the conclusions, as `tr.proofs.prove` does: it brings in the facts that they call for.

    It has no time limit, so a busy machine finds the same proof.
    """
    lines = lines or _DRAFT.get().conclusions
    prover = Prover(tuple(_DRAFT.get().known), lines)
    for line in lines:
        require(prover.show(line, QUICK), f"found no proof of {written(line)}")
    for step in prover.derivation.steps_to(lines)[0]:
        _add(step.reason, step.lines)


def instance(line: Term, values: Values) -> Term:
    """A known line, at other values of its indices."""
    chosen = _terms(values)
    return _add(proofs.Instantiation(line, chosen), [substitute(line, chosen)])[0]


def apply(
    source: Statement | Theorem, values: Values | None = None, *hints: Term, giving: Iterable[Term | int] | None = None
) -> tuple[Term, ...]:
    """The conclusions of a fact or a lemma, at these values of its letters. Its premises are shown as by `have`.

    `giving` picks conclusions by their positions, or restates them.
    """
    statement, chosen = source.statement if isinstance(source, Theorem) else source, _terms(values or {})
    certificates: list[Term] = []
    for premise in (substitute(each, chosen) for each in statement.assumptions):
        algebra = _by_algebra(premise, hints)
        # An application cannot substitute, so a premise that needs equations is a line of its own.
        certificates += _add(algebra, [premise]) if algebra.equations else [algebra.certificate]
    lines = (
        substitute(statement.conclusions[line], chosen) if isinstance(line, int) else line
        for line in giving or range(len(statement.conclusions))
    )
    return _add(proofs.Application(source, chosen, tuple(certificates)), lines)


def use(source: Statement | Theorem, values: Values | None = None, *hints: Term, giving: Term | int = 0) -> Term:
    """`apply`, for one conclusion."""
    return apply(source, values, *hints, giving=[giving])[0]


def cases(scalar: Term) -> Iterator[bool]:
    """Show the open conclusions by a loop that runs with True where the scalar is positive, then with False."""
    draft, branches = _DRAFT.get(), []
    for positive, condition in (True, scalar > 0), (False, scalar <= 0):
        with _supposing([condition]) as steps:
            yield positive
            finish()
        branches.append(steps)
    _add(proofs.Cases(scalar, *map(tuple, branches)), (line for line in draft.conclusions if line not in draft.known))


def induction(index: Term, lines: Sequence[Term], *hints: Term) -> tuple[Term, ...]:
    """Show the lines at 0, and at k + 1 from themselves at k, both as by `have`.

    For an index below a horizon K, the lines call the number of steps x, and the result is the lines at K.
    """
    (domain,) = index.args
    letter = x if domain.op == "horizon" else index
    first, supposed, following = (
        [substitute(line, {letter: steps}) for line in lines] for steps in (number(0), index, index + 1)
    )
    for line in first:
        have(line)
    with _supposing(supposed) as steps:
        for line in following:
            have(line, *hints)
    if letter is index:
        return _add(proofs.Induction(index, tuple(steps)), lines)
    reason = proofs.HorizonInduction(index, tuple(steps), letter, tuple(lines))
    return _add(reason, reason.at(domain.args[0]))


@contextmanager
def _supposing(supposed: Iterable[Term]) -> Iterator[list[ProofStep]]:
    """Collect apart the steps that may cite the supposed lines."""
    draft = _DRAFT.get()
    outside = draft.known, draft.steps
    draft.known, draft.steps = [*draft.known, *supposed], []
    yield draft.steps
    draft.known, draft.steps = outside


def _add(reason: Any, lines: Iterable[Term]) -> tuple[Term, ...]:
    draft, shown = _DRAFT.get(), tuple(lines)
    draft.steps.append(ProofStep(shown, reason))
    draft.known += shown
    return shown


def _terms(values: Values) -> dict[Term, Term]:
    return {key: as_term(value) for key, value in values.items()}


def _by_algebra(line: Term, hints: Iterable[Term]) -> Algebra:
    """The first of these certificates that fits the line. If none does, the checker will reject the step.

    1. Zero, one of the hints, or the line's own left side with the known lines x > 0 in the place of its parts x.
    2. A sum of rational multiples of hints, of known lines and of 1.
    3. What the search makes of the lines that the hints cite and of the signs of scalars. With no hints, it is given
       each known line that has no symbols but the line's own.

    The known equations that no hint cites are substituted first. A hint that cites an unknown line is passed over.
    """
    known, zero = _DRAFT.get().known, zero_like(line)
    if line in known:
        return Algebra(line)
    hints = [each for each in hints if all(part in known for part in each.subterms if part.op in terms.RELATIONS)]
    cited, positive = walk(hints), positive_among(known)
    equations = list(_substitutions([line, *hints], [each for each in known if each not in cited]))

    def symbols(term: Term) -> set[Symbol]:
        return {part.data for part in rewrite_all(term, equations).subterms if part.op == "symbol"}

    def candidates() -> Iterator[Term]:
        yield from (zero, *hints, _with_signs(rewrite_all(line, equations).args[0]))
        summands = (each for each in (*hints, *reversed(known), _ONE) if each.shape == line.shape)
        yield from _combinations(line, summands, equations)
        given = [each for each in known if (each in cited + positive if hints else symbols(each) <= symbols(line))]
        for found in filter(None, map(Derivation(given, equations).finder(line).find, QUICK)):
            yield found.certificate

    derivation = Derivation(known, equations)
    for certificate in candidates():
        if certificate.shape == line.shape and derivation.have(line, certificate):
            (step,), _ = derivation.steps_to([line])
            return step.reason  # type: ignore[return-value]
    return Algebra(zero)


def _substitutions(targets: list[Term], lines: Iterable[Term]) -> Iterator[Term]:
    """The equations whose left sides stand in the targets, as these are rewritten: each once, the outermost first."""
    equations = [each for each in lines if each.op == "=" and each.args[0].args]
    while present := [each for each in equations if any(each.args[0] in term.subterms for term in targets)]:
        yield (outermost := max(reversed(present), key=lambda each: len(each.args[0].subterms)))
        equations.remove(outermost)
        targets = [rewrite(term, outermost) for term in targets]


def _with_signs(term: Term) -> Term:
    """The term, with each part t replaced by its line t > 0 or t ≥ 0, which has the same value and a plain sign."""
    for line in () if term.op in terms.RANGES else (term > 0, term >= 0):
        if line in _DRAFT.get().known:
            return line
    if term.op in ("symbol", "index", "squared norm"):
        return term
    if term.op == "defined":
        return _with_signs(term.body)
    return make(term.op, *map(_with_signs, term.args), data=term.data)


def _combinations(line: Term, summands: Iterable[Term], equations: Sequence[Term]) -> Iterator[Term]:
    """The sums of multiples of the summands that expand to the line, shortest first.

    This is Gaussian elimination with every choice of pivots. A row has a coefficient for each monomial, and under each
    summand the multiple of it that has been taken away.
    """

    def row_of(term: Term) -> _Row:
        return dict(expand(rewrite_all(term, equations)))

    waiting = deque([[row_of(line), *(row_of(each) | {each: -1} for each in summands)]])
    while waiting:
        rest, *rows = system = waiting.popleft()
        if monomials := [key for key in rest if isinstance(key, tuple)]:
            rarest = min(monomials, key=lambda monomial: sum(monomial in row for row in rows))
            waiting += ([_eliminated(row, pivot, rarest) for row in system] for pivot in rows if rarest in pivot)
        else:
            yield reduce(add, map(_multiple, rest, rest.values()))


def _eliminated(row: _Row, pivot: _Row, monomial: object) -> _Row:
    return combined([(1, row), (-Fraction(row[monomial], pivot[monomial]), pivot)]) if monomial in row else row


def _multiple(summand: Term, weight: Fraction) -> Term:
    if summand is _ONE:
        return as_term(weight)
    return summand if weight == 1 else -summand if weight == -1 else weight * summand
