"""What a step may do. `check` returns only if every step follows and the last one is the statement."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from . import proofs
from .expansion import is_zero
from .facts import FACT_NAMES
from .proofs import ASSERTED, Algebra, ProofStep, Statement, Theorem, positive_among, sign
from .terms import RELATIONS, SCALAR, Rejected, Term, as_term, require, rewrite_all, substitute, walk

_ABOUT_DRAWS = {
    term.data
    for fact in FACT_NAMES
    if any(term.op == "outcomes" for term in walk(fact.conclusions))
    for term in walk(fact.assumptions)
    if term.op == "symbol" and term.data.meaning
}
"""The fixed symbols through which a fact's assumptions say how outcomes are distributed."""


@dataclass(frozen=True)
class Context:
    known: tuple[Term, ...] = ()
    fixed: frozenset[Term] = frozenset()
    """The index of an induction under way: what is known holds at this one value of it, not at all values."""

    def knowing(self, lines: Iterable[Term]) -> "Context":
        lines = tuple(lines)
        require(all(line.op in RELATIONS for line in lines), "a line must be a relation")
        return replace(self, known=self.known + lines)


def expands_to(line: Term, certificate: Term, equations: Sequence[Term], positive: Sequence[Term]) -> bool:
    """Whether the line's greater side minus its lesser side is the certificate, with the equations substituted."""
    rewritten = [rewrite_all(each, equations) for each in positive]
    return is_zero(rewrite_all(line - certificate, equations), [*positive, *rewritten])


@cache
def check(theorem: Theorem) -> None:
    """Raise `Rejected` unless the steps prove the statement."""
    statement = theorem.statement
    try:
        shown = _follow(theorem.steps, Context().knowing(statement.assumptions))
        last = theorem.steps[-1].lines if theorem.steps else None
        require(last == statement.conclusions, "the last step is not the statement")
        if statement.square_integrable:
            require_any_distribution(statement, shown.known)
    except Rejected as error:
        raise Rejected(f"{statement.title}: {error}") from None


def _follow(steps: Iterable[ProofStep], context: Context) -> Context:
    for number, step in enumerate(steps, start=1):
        try:
            after = context.knowing(step.lines)
            _justify(step, context)
        except Rejected as error:
            raise Rejected(f"step {number}: {error}") from None
        context = after
    return context


def _justify(step: ProofStep, context: Context) -> None:
    match step.reason:
        case Algebra() as algebra:
            for line in step.lines:
                _by_algebra(line, algebra, context)
        case proofs.Instantiation(line, values):
            require(line in context.known, "it cites a line that is neither an assumption nor an earlier step")
            require(all(key.op == "index" for key in values), "only an index stands for all of its values")
            require(context.fixed.isdisjoint(values), "the induction's index is fixed here")
            _require_among(step.lines, [substitute(line, values)], context)
        case proofs.Application() as application:
            _require_among(step.lines, _conclusions(application, context), context)
        case proofs.Induction() as induction:
            _by_induction(step.lines, induction, context)
        case proofs.Cases(scalar, if_positive, otherwise):
            is_one_number = scalar.shape == SCALAR and scalar.free <= context.fixed
            require(is_one_number, "cases need a scalar with no free index but the induction's")
            for condition, steps in (scalar > 0, if_positive), (scalar <= 0, otherwise):
                reached = _follow(steps, context.knowing([condition])).known
                require(all(line in reached for line in step.lines), "a case does not reach the line")
        case proofs.Gathering():
            require(all(line in context.known for line in step.lines), "it gathers a line that was never shown")
        case _:
            raise Rejected("it gives no reason")


def _by_algebra(line: Term, algebra: Algebra, context: Context) -> None:
    needed = ASSERTED[line.op]
    require(sign(algebra.certificate, context.known).implies(needed), "its certificate lacks the sign that it needs")
    require(all(each in context.known for each in algebra.equations), "it substitutes an equation that was never shown")
    positive = positive_among(context.known)
    require(
        expands_to(line, algebra.certificate, algebra.equations, positive),
        "its certificate leaves a remainder (a divisor cancels only once it is shown to be positive or negative)",
    )


def _conclusions(application: proofs.Application, context: Context) -> list[Term]:
    source = application.source
    if isinstance(source, Theorem):
        check(source)
        source = source.statement
    else:
        require(source in FACT_NAMES, f"{source.title!r} is not a listed fact")
    require(len(application.certificates) == len(source.assumptions), "each premise needs one certificate")
    for premise, certificate in zip(source.assumptions, application.certificates, strict=True):
        ranging = application.indices_of(premise)
        require(context.fixed.isdisjoint(ranging), "a premise must hold at every step, but the step is fixed here")
        _by_algebra(substitute(premise, application.values, for_all=premise.free), Algebra(certificate), context)
    return [substitute(conclusion, application.values) for conclusion in source.conclusions]


def _by_induction(lines: tuple[Term, ...], induction: proofs.Induction, context: Context) -> None:
    k = induction.index
    if isinstance(induction, proofs.HorizonInduction):
        require(k.over == "horizon", "this induction needs an index below a horizon")
        require(induction.letter.is_letter, "the invariant needs a plain letter")
        require(all(k not in line.free for line in induction.invariant), "the invariant holds the induction's index")
        _require_among(lines, induction.at(k.args[0].args[0]), context)
    else:
        require(k.over == "steps", "induction needs an index over steps")
    require(not context.fixed, "inductions do not nest")
    _require_among(induction.supposed(lines, as_term(0)), context.known, context)
    after = _follow(induction.steps, replace(context.knowing(induction.supposed(lines, k)), fixed=frozenset([k])))
    _require_among(induction.supposed(lines, k + 1), after.known, after)


def _require_among(lines: Iterable[Term], shown: Collection[Term], context: Context) -> None:
    require(all(stronger(line, shown, context.known) in shown for line in lines), "its line is not what was shown")


def stronger(line: Term, shown: Collection[Term], known: Iterable[Term]) -> Term:
    """One of those shown that says as much as the line, once both are written out. If none does, the line itself."""
    if line in shown:
        return line
    alike = (each for each in shown if each.shape == line.shape and ASSERTED[each.op].implies(ASSERTED[line.op]))
    return next((each for each in alike if is_zero(line - each, positive_among(known))), line)


def require_any_distribution(statement: Statement, shown: Collection[Term]) -> None:
    """Raise `Rejected` unless finite second moments of `statement.square_integrable` are all that its lines need.

    The rules treat an expectation as a finite weighted mean. But the mean of finitely many integrable functions lies in
    the convex hull of their values (Richter's theorem). So finitely many outcomes, with any one chosen outcome among
    them at weight 0, reproduce every expectation in a statement, and a counterexample under some distribution would
    give a finite one. That needs three things:

    1. No line says how the outcomes are distributed, for the finite stand-in is distributed otherwise.
    2. The lines hold finitely many expectations.
    3. Each exists: its body is at most quadratic in the square-integrable terms. In a conclusion it may instead lie
       between two such bodies, by lines in `shown`, which hold under any distribution by this same argument.
    """
    variables = statement.square_integrable
    for mean in _expectations(statement.assumptions):
        require(_is_quadratic(mean, variables), "an assumption holds an expectation that may not exist")
    for mean in _expectations(statement.conclusions):
        exists = _is_quadratic(mean, variables) or _is_between_quadratics(mean, shown, variables)
        require(exists, "a conclusion holds an expectation that may not exist: bound its body on both sides")


def _expectations(lines: Iterable[Term]) -> list[Term]:
    """Those in the lines, which must meet conditions 1 and 2."""
    terms = walk(lines)
    require(_ABOUT_DRAWS.isdisjoint(term.data for term in terms), "it says how the outcomes are distributed")
    means = [term for term in terms if term.op == "sum" and term.args[1].over == "outcomes"]
    require(
        all(index.over == "size" for mean in means for index in mean.free),
        "an expectation that varies with a step or another outcome is proved for finitely many outcomes only",
    )
    return means


def _is_quadratic(mean: Term, variables: Collection[Term]) -> bool:
    body, outcome = mean.args
    return _degree(body, outcome, variables) <= 2


def _is_between_quadratics(mean: Term, shown: Collection[Term], variables: Collection[Term]) -> bool:
    body, outcome = mean.args

    def is_bound(term: Term) -> bool:
        return _degree(term, outcome, variables) <= 2 and all(
            _is_quadratic(inner, variables) for inner in _expectations([term])
        )

    sides = [line.sides for line in shown if line.op in ("≤", "≥")]
    above = any(low is body and is_bound(high) for high, low in sides)
    return above and any(high is body and is_bound(low) for high, low in sides)


def _degree(term: Term, outcome: Term, variables: Collection[Term]) -> float:
    """As a polynomial in the variables, with coefficients that do not depend on the outcome; infinite if it is none."""
    if outcome not in term.free:
        return 0
    if term in variables:
        return 1
    match term.op:
        case "defined" | "transpose" | "trace" | "entry" | "table" | "sum":
            return _degree(term.parts[0], outcome, variables)
        case "plus":
            return max(_degree(part, outcome, variables) for part in term.args)
        case "times" | "product":
            return sum(_degree(part, outcome, variables) for part in term.args)
        case "power" | "squared norm":
            return (term.data if term.op == "power" else 2) * _degree(term.args[0], outcome, variables)
    return math.inf
