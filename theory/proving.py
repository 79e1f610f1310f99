"""How a theorem is written down. Nothing here is trusted: the checker reads only the steps that come out.

A theorem is a function under `@theorem`. It states its result with `assume` and `conclude`, and the rest of it is the
proof. Each of the other functions adds a step to the theorem being written, and returns its lines for later steps.

>>> from trainability.theory.checker.notation import x, z
>>> @theorem("A product of two numbers above 1 is above 1")
... def product_above_one():
...     first, second = assume(x > 1, z > 1)
...     conclude(x * z > 1)
...
...     finish(first * second)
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
from itertools import accumulate, chain, compress
from operator import add, is_not
from typing import Any

from .checker import proofs
from .checker.expansion import expand
from .checker.notation import number, x, zero_like
from .checker.printing import written
from .checker.proofs import ASSERTED, Algebra, ProofStep, Statement, Theorem, positive_among, sign
from .checker.rules import expands_to
from .checker.terms import RELATIONS, Operand, Term, as_term, make, require, rewrite, rewrite_all, substitute
from .search.certificates import QUICK
from .search.derivation import Prover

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
    """State all the assumptions."""
    draft = _DRAFT.get()
    draft.assumptions = lines
    draft.known += lines
    return lines


def conclude(*lines: Term) -> tuple[Term, ...]:
    """State all the conclusions."""
    _DRAFT.get().conclusions = lines
    return lines


def have(line: Term, *hints: Term, substituting: Iterable[Term] = ()) -> Term:
    """Show a line by algebra, after substituting these equations in order. See `_by_algebra` for the hints."""
    if line not in _DRAFT.get().known:
        _add(_by_algebra(line, hints, substituting), [line])
    return line


def finish(*hints: Term, substituting: Sequence[Term] = ()) -> None:
    """Show each conclusion that is still open, as by `have`."""
    for line in _DRAFT.get().conclusions:
        have(line, *hints, substituting=substituting)


def search(*lines: Term) -> None:
    """Show these lines by the search of `tr.proofs.prove`. It has no time limit, so every machine finds one proof."""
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
    certificates = [_by_algebra(substitute(each, chosen), hints).certificate for each in statement.assumptions]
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


def induction(index: Term, lines: Sequence[Term], *hints: Term, substituting: Sequence[Term] = ()) -> tuple[Term, ...]:
    """Show the lines at 0, and at k + 1 from themselves at k, both as by `have`.

    For an index below a horizon K, the lines call the number of steps x, and the result is the lines at K.
    """
    (domain,) = index.args
    letter = x if domain.op == "horizon" else index
    first, supposed, following = (
        [substitute(line, {letter: steps}) for line in lines] for steps in (number(0), index, index + 1)
    )
    for line in first:
        have(line, substituting=substituting)
    with _supposing(supposed) as steps:
        for line in following:
            have(line, *hints, substituting=substituting)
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


def _by_algebra(line: Term, hints: Iterable[Term], substituting: Iterable[Term] = ()) -> Algebra:
    """The first of these certificates that fits the line. If none does, the checker will reject the step.

    1. Zero, or one of the hints.
    2. For a line such as xz > 0, its own left side, with the known lines x > 0 and z > 0 in the place of its parts.
    3. A sum of rational multiples of hints, of known lines and of 1.

    A hint or an equation that cites a line which is not known here is passed over.
    """
    known, zero = _DRAFT.get().known, zero_like(line)
    if line in known:
        return Algebra(line)
    equations = [each for each in substituting if each in known]
    usable = [each for each in hints if all(part in known for part in each.subterms if part.op in RELATIONS)]
    summands = [each for each in (*usable, *reversed(known), _ONE) if each.shape == line.shape]
    signed = {each.args[0]: each for op in "≥>" for each in known if each.op == op and each.args[1] is zero_like(each)}
    candidates = chain(
        [zero, *usable, _with_signs(rewrite_all(line, equations).args[0], signed)],
        _combinations(line, summands, equations),
    )
    for certificate in candidates:
        has_sign = certificate.shape == line.shape and sign(certificate, known).implies(ASSERTED[line.op])
        if has_sign and expands_to(line, certificate, equations, positive_among(known)):
            stages = list(accumulate(equations, rewrite, initial=line - certificate))
            # A reader is shown only the equations that change something.
            return Algebra(certificate, tuple(compress(equations, map(is_not, stages, stages[1:]))))
    return Algebra(zero)


def _with_signs(term: Term, signed: Mapping[Term, Term]) -> Term:
    """The term, with each part t replaced by its line t > 0 or t ≥ 0, which has the same value and a plain sign."""
    if term in signed or term.op in ("symbol", "index", "squared norm"):
        return signed.get(term, term)
    if term.op == "defined":
        return _with_signs(term.body, signed)
    return make(term.op, *(_with_signs(part, signed) for part in term.args), data=term.data)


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
            last = max(monomials)
            waiting += ([_eliminated(row, pivot, last) for row in system] for pivot in rows if last in pivot)
        else:
            yield reduce(add, map(_multiple, rest, rest.values()))


def _eliminated(row: _Row, pivot: _Row, monomial: object) -> _Row:
    if monomial not in row:
        return row
    factor = Fraction(row[monomial], pivot[monomial])
    return {key: value for key in row | pivot if (value := row.get(key, 0) - factor * pivot.get(key, 0))}


def _multiple(summand: Term, weight: Fraction) -> Term:
    if summand is _ONE:
        return as_term(weight)
    return summand if weight == 1 else -summand if weight == -1 else weight * summand
