"""What a step may do. `check` returns only if every step follows and the last one is the statement."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, reduce

from .certificates import ASSERTED, Sign, sign
from .distributions import require_any_distribution
from .expansion import is_zero
from .facts import FACT_NAMES
from .language.substitution import rewrite, substitute
from .language.terms import RELATIONS, SCALAR, Rejected, Term, as_term, make, require
from .proofs import (
    Algebra,
    Application,
    Cases,
    Gathering,
    HorizonInduction,
    Induction,
    Instantiation,
    ProofStep,
    Theorem,
)
from .second_opinion import confirm


@dataclass(frozen=True)
class Context:
    known: tuple[Term, ...] = ()
    fixed: frozenset[Term] = frozenset()
    """The index of an induction under way: what is known holds at this one value of it, not at all values."""

    def knowing(self, lines: Iterable[Term]) -> "Context":
        lines = tuple(lines)
        require(all(line.op in RELATIONS for line in lines), "a line must be a relation")
        return replace(self, known=self.known + lines)

    @property
    def positive(self) -> list[Term]:
        return [line for line in self.known if ASSERTED[line.op] is Sign.POSITIVE and line.shape == SCALAR]

    def restates(self, line: Term, others: Iterable[Term]) -> bool:
        """Whether the line says no more than one of the others, written out."""
        return any(
            other.shape == line.shape
            and ASSERTED[other.op].implies(ASSERTED[line.op])
            and is_zero(line - other, self.positive)
            for other in others
        )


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
        case Instantiation(line, values):
            require(line in context.known, "it cites a line that is neither an assumption nor an earlier step")
            require(all(key.op == "index" for key in values), "only an index stands for all of its values")
            require(context.fixed.isdisjoint(values), "the induction's index is fixed here")
            _require_among(step.lines, [substitute(line, values)], context)
        case Application() as application:
            _require_among(step.lines, _conclusions(application, context), context)
        case HorizonInduction() as induction:
            _up_to_horizon(step.lines, induction, context)
        case Induction() as induction:
            _by_induction(step.lines, induction, context)
        case Cases(scalar, if_positive, otherwise):
            require(scalar.shape == SCALAR and not scalar.free, "cases need a scalar with no free index")
            for condition, steps in (scalar > 0, if_positive), (scalar <= 0, otherwise):
                reached = _follow(steps, context.knowing([condition])).known
                require(all(line in reached for line in step.lines), "a case does not reach the line")
        case Gathering():
            require(all(line in context.known for line in step.lines), "it gathers a line that was never shown")
        case _:
            raise Rejected("it gives no reason")


def _by_algebra(line: Term, algebra: Algebra, context: Context) -> None:
    needed = ASSERTED[line.op]
    require(sign(algebra.certificate, context.known).implies(needed), "its certificate lacks the sign that it needs")
    require(all(each in context.known for each in algebra.equations), "it substitutes an equation that was never shown")
    remainder = reduce(rewrite, algebra.equations, line - algebra.certificate)
    rewritten = [reduce(rewrite, algebra.equations, each) for each in context.positive]
    require(
        is_zero(remainder, context.positive + rewritten),
        "its certificate leaves a remainder (a divisor cancels only once it is shown to be positive or negative)",
    )
    if needed is not Sign.ZERO:
        confirm(line, algebra, context.known, context.positive)


def _conclusions(application: Application, context: Context) -> list[Term]:
    source = application.source
    if isinstance(source, Theorem):
        check(source)
        source = source.statement
    else:
        require(source in FACT_NAMES, f"{source.title!r} is not a listed fact")
    require(len(application.certificates) == len(source.assumptions), "each premise needs one certificate")
    for premise, certificate in zip(source.assumptions, application.certificates, strict=True):
        ranging = [make("index", substitute(each.args[0], application.values), data=each.data) for each in premise.free]
        require(context.fixed.isdisjoint(ranging), "a premise must hold at every step, but the step is fixed here")
        _by_algebra(substitute(premise, application.values, for_all=premise.free), Algebra(certificate), context)
    return [substitute(conclusion, application.values) for conclusion in source.conclusions]


def _by_induction(lines: tuple[Term, ...], induction: Induction, context: Context) -> None:
    k = induction.index
    require(k.op == "index" and k.args[0].op == "steps", "induction needs an index over steps")
    _start_and_step(induction, lambda steps: [substitute(line, {k: steps}) for line in lines], context)


def _up_to_horizon(lines: tuple[Term, ...], induction: HorizonInduction, context: Context) -> None:
    k = induction.index
    require(k.op == "index" and k.args[0].op == "horizon", "this induction needs an index below a horizon")
    require(induction.letter.op == "symbol" and not induction.letter.data.arity, "the invariant needs a plain letter")
    require(all(k not in line.free for line in induction.invariant), "the invariant holds the induction's index")
    _start_and_step(induction, induction.at, context)
    _require_among(lines, induction.at(k.args[0].args[0]), context)


def _start_and_step(induction: Induction, at: Callable[[Term], list[Term]], context: Context) -> None:
    k = induction.index
    require(not context.fixed, "inductions do not nest")
    _require_among(at(as_term(0)), context.known, context)
    after = _follow(induction.steps, replace(context.knowing(at(k)), fixed=frozenset([k])))
    _require_among(at(k + 1), after.known, after)


def _require_among(lines: Iterable[Term], shown: Iterable[Term], context: Context) -> None:
    shown = tuple(shown)
    require(all(line in shown or context.restates(line, shown) for line in lines), "its line is not what was shown")
