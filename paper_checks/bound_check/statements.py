"""A bound that is a statement of the proof language. A step counts only if it meets every assumption."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trainability.numerics.smooth.steps import Step
from trainability.numerics.smooth.strategies import MOST_BATCHES, problems_for
from trainability.theory.checker.facts import below, loss, smooth
from trainability.theory.checker.printing import written
from trainability.theory.checker.terms import Term

from .evaluation import Letters, StepValues
from .functions import BoundCase, slack_of, varying
from .rounding import minus

_UNCLEAR = 1e-6
"""Sides that agree only to within more rounding than this, for their size, settle nothing."""


@dataclass(frozen=True, eq=False, repr=False)
class StatementCase(BoundCase):
    """A step that meets a statement's assumptions. `value` and `bound` are the two sides of one conclusion."""

    conclusion: str
    letters: dict[str, Any]
    """The value of each plain letter by name, and in words any estimate that is not the batch's own gradient."""

    def _comparison(self) -> str:
        return f"{self.conclusion}, with the sides {self.value:.9g} and {self.bound:.9g}"

    def _settings(self) -> dict[str, Any]:
        return self.letters


class StatementBound:
    def __init__(self, assumptions: Sequence[Term], conclusions: Sequence[Term], name: str) -> None:
        self.assumptions, self.conclusions, self.name = assumptions, conclusions, name
        self.letters = Letters(assumptions, conclusions)
        self.texts = {line: written(line).text for line in (*assumptions, *conclusions)}
        self._require_testable()
        self.unmet: Counter[str] = Counter()
        self.draws = max(len(term.free_over("outcomes")) for term in self.letters.terms)
        """How many independent batches one term depends on."""
        self.options = varying(self.letters.roles.values())
        if "preconditioner" in self.options:
            self.options["preconditioner"] = "any"
        if self.draws > 1:
            self.options.update(problems=problems_for(self.draws), max_batch_size=1)

    def _require_testable(self) -> None:
        if any(term.op in ("steps", "horizon") for term in self.letters.terms):
            raise ValueError("check_bound has no value for an index over steps: give a function of horizon")
        if any(line.args[0].data is smooth for line in self.conclusions):
            raise ValueError("smoothness can be assumed but not tested: a problem's β is only known to be large enough")
        for line in self.assumptions:
            left = line.args[0]
            # An equation that holds at a random point holds everywhere, but for chance; an inequality need not.
            confirmable = line.op == "=" or left.data is smooth or (left.data is loss and line is (left >= 0))
            if line.free_over("everything") and not confirmable:
                raise ValueError(
                    f"trying a few values cannot confirm the assumption {self.texts[line]} for all: state it at the "
                    "points where it is needed, or with smooth(), below() or definite()"
                )

    @np.errstate(all="ignore")
    def case(self, step: Step) -> StatementCase | None:
        """The conclusion that is broken, or else the tightest. None if the step does not meet the assumptions."""
        values = StepValues(self.letters, step)
        if any(size.op == "number" and size.data != count for size, count in values.sizes.items()):
            self.unmet["the number of parameters"] += 1
            return None
        if len(values.chances) ** self.draws > MOST_BATCHES:
            raise ValueError(f"{self.name} has over {MOST_BATCHES:,} sequences of batches on these steps: draw fewer")
        for line in self.assumptions:
            if not ((found := _compared(line, values)) and found.is_met):
                self.unmet[self.texts[line]] += 1
                return None
        clear = {self.texts[line]: found for line in self.conclusions if (found := _compared(line, values))}
        letters = {each.name: values[each].value.squeeze().tolist() for each in self.letters.plain} | values.estimates
        cases = [StatementCase(**vars(step) | clear[text].worst, conclusion=text, letters=letters) for text in clear]
        if broken := [case for case in cases if case.refutes]:
            return broken[0]
        if len(cases) < len(self.conclusions):
            self.unmet["a conclusion that rounding leaves clear"] += 1
            return None
        return min(cases, key=lambda case: (case.relation == "=", case.relative_slack))

    def nothing_checked(self, cases: int) -> str:
        reasons = "; ".join(f"{count:,} lack {what}" for what, count in self.unmet.most_common(3))
        return f"none of {cases:,} cases meets the assumptions of {self.name}, so nothing was checked: {reasons}"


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
    place = ((slack + rounding) / (size + rounding + np.finfo(float).tiny)).argmin()
    figures = {"value": left.value, "bound": right.value, "rounding": rounding}
    worst = {name: np.broadcast_to(each, rounding.shape).item(place) for name, each in figures.items()}
    is_met = slack > rounding if relation in "<>" else slack >= -rounding
    return _Comparison(is_met.all(), worst | {"relation": relation})
