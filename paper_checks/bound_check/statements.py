"""A bound that is a statement of the proof language. A step counts only if it meets every assumption."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from trainability.numerics.quantities import Floats
from trainability.numerics.smooth.steps import Step
from trainability.numerics.smooth.strategies import MOST_BATCHES, problems_for
from trainability.theory.checker.printing import written
from trainability.theory.checker.terms import Term, as_term

from .evaluation import FUNCTIONS, OF_THE_LOSS, Enclosure, StepValues, is_outcome
from .functions import varying
from .letters import Letters
from .results import StatementCase, slack_of

_PROPERTIES = ("smooth", "below", "definite")
_UNCLEAR = 1e-6
"""Sides that agree only to within more rounding than this, for their size, settle nothing."""


class _Comparison(NamedTuple):
    """A relation at each of its places: at each batch, and entry by entry."""

    relation: str
    left: Floats
    right: Floats
    slack: Floats
    rounding: Floats

    @property
    def size(self) -> Floats:
        return np.maximum(np.abs(self.left), np.abs(self.right))

    @property
    def is_clear(self) -> bool:
        precise = self.rounding <= _UNCLEAR * np.maximum(self.size, 1)
        return bool((np.isfinite(self.slack) & ((np.abs(self.slack) > self.rounding) | precise)).all())

    @property
    def is_met(self) -> bool:
        met = self.slack > self.rounding if self.relation in "<>" else self.slack >= -self.rounding
        return bool(met.all()) and self.is_clear


class StatementBound:
    def __init__(self, assumptions: Sequence[Term], conclusions: Sequence[Term], name: str) -> None:
        self.assumptions, self.conclusions, self.name = assumptions, conclusions, name
        self.letters = Letters(assumptions, conclusions)
        _require_testable(assumptions, conclusions, self.letters.terms)
        indices = [term for term in self.letters.terms if term.op == "index"]
        self.axes = {index: -3 - place for place, index in enumerate(sorted(indices, key=lambda index: index.data))}
        self.texts = {line: written(line).text for line in (*assumptions, *conclusions)}
        self.unmet: Counter[str] = Counter()
        self.draws = max(sum(map(is_outcome, term.free)) for term in self.letters.terms)
        """How many independent batches one term depends on."""

    @property
    def options(self) -> dict[str, Any]:
        roles = self.letters.roles.values()
        options = {key: value for role in roles for key, value in varying(role).items()}
        options |= {"preconditioner": "any"} if "preconditioner" in roles else {}
        if self.draws > 1:
            options |= {"problems": problems_for(self.draws), "max_batch_size": 1}
        return options

    @np.errstate(all="ignore")
    def case(self, step: Step) -> StatementCase | None:
        """The conclusion that is broken, or else the tightest. None if the step does not meet the assumptions."""
        if any(
            size.op == "number" and size.data != step.problem.parameters.size for size in self.letters.parameter_sizes
        ):
            self.unmet["the number of parameters"] += 1
            return None
        values = StepValues(self.letters, self.axes, step)
        if len(values.chances) ** self.draws > MOST_BATCHES:
            raise ValueError(f"{self.name} has over {MOST_BATCHES:,} sequences of batches on these steps: draw fewer")
        for line in self.assumptions:
            is_smoothness = _property(line) == "smooth"
            if not (values.is_smooth(*line.args[0].args[2:]) if is_smoothness else _compared(line, values).is_met):
                self.unmet[self.texts[line]] += 1
                return None
        compared = {line: _compared(line, values) for line in self.conclusions}
        letters = {each.data.name: np.squeeze(values(each).value).tolist() for each in self.letters.plain}
        letters |= values.estimates
        cases = [self._worst_place(step, line, each, letters) for line, each in compared.items() if each.is_clear]
        if broken := next((case for case in cases if case.refutes), None):
            return broken
        if len(cases) < len(compared):
            self.unmet["a conclusion that rounding leaves clear"] += 1
            return None
        return min(cases, key=lambda case: (case.relation == "=", case.relative_slack))

    def nothing_checked(self, cases: int) -> str:
        reasons = "; ".join(f"{count:,} lack {what}" for what, count in self.unmet.most_common(3))
        return f"none of {cases:,} cases meets the assumptions of {self.name}, so nothing was checked: {reasons}"

    def _worst_place(self, step: Step, line: Term, found: _Comparison, letters: dict[str, Any]) -> StatementCase:
        worst = np.argmin(np.nan_to_num((found.slack + found.rounding) / (found.size + found.rounding)))
        left, right, _, rounding = (float(each.flat[worst]) for each in found[1:])
        return StatementCase(
            **vars(replace(step, rounding=rounding)),
            bound=right,
            relation=found.relation,
            conclusion=self.texts[line],
            left_side=left,
            letters=letters,
        )


def _property(line: Term) -> str | None:
    """The name of the property, such as smoothness, that this line asserts."""
    subject = line.args[0]
    asserted = line.op == ">" and line.args[1] is as_term(0) and subject.op == "symbol" and subject.data.meaning
    return subject.data.name if asserted and subject.data.name in _PROPERTIES else None


def _compared(line: Term, values: StepValues) -> _Comparison:
    if name := _property(line):
        first, *rest = map(values, line.args[0].args[2:])
        matrix = rest[0] - first if rest else first
        is_finite = np.isfinite(matrix.value).all()
        left = matrix.least_eigenvalue() if is_finite else Enclosure.exact([[np.nan]])
        relation, right = ">" if name == "definite" else "≥", Enclosure.exact([[0]])
    else:
        relation, (left, right) = line.op, map(values, line.args)
    gap = left - right
    slack = slack_of(gap.value, relation)
    return _Comparison(relation, *np.broadcast_arrays(left.value, right.value, slack, gap.error))


def _require_testable(assumptions: Sequence[Term], conclusions: Sequence[Term], terms: set[Term]) -> None:
    known = {*FUNCTIONS, *OF_THE_LOSS, *_PROPERTIES}
    if unknown := sorted({term.data.name for term in terms if term.op == "symbol" and term.data.meaning} - known):
        raise ValueError(f"check_bound has no value for {', '.join(unknown)}")
    if any(term.op in ("steps", "horizon") for term in terms):
        raise ValueError("check_bound has no value for an index over steps: give that bound as a function of horizon")
    if any(_property(line) == "smooth" for line in conclusions):
        raise ValueError("smoothness can be assumed but not tested: the problems' β is only known to be large enough")
    for line in assumptions:
        subject = line.args[0]
        is_sign = subject.op == "symbol" and subject.data.name == "L" and line is (subject >= 0)
        # An equation that holds at a random point holds everywhere, but for chance; an inequality need not.
        confirmable = line.op == "=" or is_sign or _property(line) == "smooth"
        if not confirmable and any(index.args[0].op == "everything" for index in line.free):
            raise ValueError(
                f"trying a few values cannot confirm the assumption {written(line).text} for all: state it at the "
                "points where it is needed, or with smooth(), below() or definite()"
            )
