"""When a theorem about finitely many outcomes holds under any distribution.

The rules treat an expectation as a finite weighted mean. But the mean of finitely many integrable functions lies in
the convex hull of their values (Richter's theorem). So finitely many outcomes, with any one chosen outcome among them
at weight 0, reproduce every expectation in a statement, and a counterexample under some distribution would give a
finite one. That needs the three things which `require_any_distribution` checks.
"""

import math
from collections.abc import Collection, Iterable

from .facts import FACT_NAMES
from .language.terms import Term, is_size, require
from .proofs import Statement


def require_any_distribution(statement: Statement, shown: Collection[Term]) -> None:
    """Raise `Rejected` unless finite second moments of `statement.square_integrable` are all that its lines need.

    1. No line says how the outcomes are distributed, for the finite stand-in is distributed otherwise.
    2. The lines hold finitely many expectations.
    3. Each exists: its body is at most quadratic in the square-integrable terms. In a conclusion it may instead lie
       between two such bodies, by lines in `shown`, which hold under any distribution by this same argument.
    """
    variables = statement.square_integrable
    for mean in _expectations(statement.assumptions):
        require(_is_quadratic(mean, variables), "an assumption holds an expectation that may not exist")
    for mean in _expectations(statement.conclusions):
        require(
            _is_quadratic(mean, variables) or _is_between_quadratics(mean, shown, variables),
            "a conclusion holds an expectation that may not exist: bound its body on both sides",
        )


def _expectations(lines: Iterable[Term]) -> list[Term]:
    """Those in the lines, which must meet conditions 1 and 2."""
    terms = _inside(lines)
    about_draws = _inside(
        premise for fact in FACT_NAMES if _has_outcomes(fact.conclusions) for premise in fact.assumptions
    )
    require(not _fixed_symbols(terms) & _fixed_symbols(about_draws), "it says how the outcomes are distributed")
    means = [term for term in terms if term.op == "sum" and term.args[1].args[0].op == "outcomes"]
    require(
        all(is_size(index.args[0]) for mean in means for index in mean.free),
        "an expectation that varies with a step or another outcome is proved for finitely many outcomes only",
    )
    return means


def _inside(lines: Iterable[Term]) -> set[Term]:
    return {term for line in lines for term in line.subterms}


def _has_outcomes(lines: Iterable[Term]) -> bool:
    return any(term.op == "outcomes" for term in _inside(lines))


def _fixed_symbols(terms: Iterable[Term]) -> set[object]:
    return {term.data for term in terms if term.op == "symbol" and term.data.meaning}


def _is_quadratic(mean: Term, variables: Collection[Term]) -> bool:
    body, outcome = mean.args
    return _degree(body, outcome, variables) <= 2


def _is_between_quadratics(mean: Term, shown: Collection[Term], variables: Collection[Term]) -> bool:
    body, outcome = mean.args

    def is_bound(term: Term) -> bool:
        return _degree(term, outcome, variables) <= 2 and all(
            _is_quadratic(inner, variables) for inner in _expectations([term])
        )

    ordered = [line.args if line.op == "≤" else line.args[::-1] for line in shown if line.op in ("≤", "≥")]
    above = any(low is body and is_bound(high) for low, high in ordered)
    return above and any(high is body and is_bound(low) for low, high in ordered)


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
            return (term.data or 2) * _degree(term.args[0], outcome, variables)
    return math.inf
