"""A bound that is a statement of the proof language. A step counts only if it meets every assumption."""

from typing import Any, NamedTuple

import numpy as np

from trainability.numerics.quantities import ratio
from trainability.numerics.smooth.steps import Step
from trainability.numerics.smooth.strategies import MOST_BATCHES, problems_for
from trainability.theory.checker.facts import below, loss, smooth
from trainability.theory.checker.printing import written
from trainability.theory.checker.proofs import Statement
from trainability.theory.checker.terms import Term

from .cases import BoundCase, BoundTest, slack_of, varying
from .evaluation import Letters, StepValues
from .rounding import minus

_UNCLEAR = 1e-6
"""Sides that agree only to within more rounding than this, for their size, settle nothing."""


def statement_test(statement: Statement) -> BoundTest:
    assumptions, conclusions = statement.assumptions, statement.conclusions
    letters = Letters(assumptions, conclusions)
    _require_testable(statement, letters)
    texts = {line: written(line).text for line in (*assumptions, *conclusions)}
    independent_batches = max(len(term.free_over("outcomes")) for term in letters.terms)
    options = varying(letters.roles.values())
    if "preconditioner" in options:
        options["preconditioner"] = "any"
    if independent_batches > 1:
        options.update(problems=problems_for(independent_batches), max_batch_size=1)

    @np.errstate(all="ignore")
    def case(step: Step) -> BoundCase | str:
        """That of a conclusion that is broken, or else of the tightest."""
        values = StepValues(letters, step)
        if any(values.sizes.count(size) != step.problem.parameters.size for size in letters.parameter_sizes):
            return "the number of parameters"
        if len(values.chances) ** independent_batches > MOST_BATCHES:
            raise ValueError(f"the statement has over {MOST_BATCHES:,} sequences of batches on these steps: draw fewer")
        for line in assumptions:
            if not ((found := _compared(line, values)) and found.is_met):
                return texts[line]
        clear = [(texts[line], found) for line in conclusions if (found := _compared(line, values))]
        chosen = {each.name: values[each].value.squeeze().tolist() for each in letters.plain} | values.estimates
        cases = [BoundCase(**vars(step) | each.worst, conclusion=text, letters=chosen) for text, each in clear]
        if len(cases) < len(conclusions) and not any(each.refutes for each in cases):
            return "a conclusion that rounding leaves clear"
        return min(cases, key=lambda each: (not each.refutes, each.relation == "=", each.relative_slack))

    return BoundTest(statement.title, options, case)


def _require_testable(statement: Statement, letters: Letters) -> None:
    if any(term.op in ("steps", "horizon") for term in letters.terms):
        raise ValueError("check_bound has no value for an index over steps: give a function of horizon")
    if any(line.args[0].data is smooth for line in statement.conclusions):
        raise ValueError("smoothness can be assumed but not tested: a problem's β is only known to be large enough")
    for line in statement.assumptions:
        left = line.args[0]
        # An equation that holds at a random point holds everywhere, but for chance; an inequality need not.
        confirmable = line.op == "=" or left.data is smooth or (left.data is loss and line is (left >= 0))
        if line.free_over("everything") and not confirmable:
            raise ValueError(
                f"trying a few values cannot confirm the assumption {written(line).text} for all: state it at the "
                "points where it is needed, or with smooth(), below() or definite()"
            )


class _Comparison(NamedTuple):
    is_met: bool
    worst: dict[str, Any]
    """The fields of a case, at the batch and the entry with the least slack."""


def _compared(line: Term, values: StepValues) -> _Comparison | None:
    """A relation at each batch, and entry by entry. None if floating point leaves it unclear anywhere."""
    # These two properties hold also where their margin is 0.
    relation = "≥" if line.args[0].data in (smooth, below) else line.op
    try:
        with np.errstate(over="raise"):
            left, right = (values[side] for side in line.args)
    except (FloatingPointError, np.linalg.LinAlgError):
        return None
    gap, rounding = minus(left, right)
    slack, size = slack_of(gap, relation), np.maximum(abs(left.value), abs(right.value))
    if not (np.isfinite(slack) & ((abs(slack) > rounding) | (rounding <= _UNCLEAR * size.clip(1)))).all():
        return None
    place = ratio(slack + rounding, size + rounding).argmin()
    figures = {"value": left.value, "bound": right.value, "rounding": rounding}
    worst = {name: np.broadcast_to(each, rounding.shape).item(place) for name, each in figures.items()}
    is_met = slack > rounding if relation in "<>" else slack >= -rounding
    return _Comparison(is_met.all(), worst | {"relation": relation})
