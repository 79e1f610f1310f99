"""Trying to refute a lower bound on the one-step gain, on problems whose β and G₁ are known for certain."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from hypothesis.errors import UnsatisfiedAssumption
from hypothesis.strategies import SearchStrategy

from trainability.numerics.arguments import one_of, whole_number
from trainability.numerics.progress import Progress, silent
from trainability.numerics.smooth.bounds import NAMED_BOUNDS
from trainability.numerics.smooth.step import Step
from trainability.numerics.smooth.strategies import sgd_steps
from trainability.paper_checks.search import search

Bound = Callable[..., float | None]

MOST_EXAMPLES = 1_000_000
_ARGUMENTS = ("strength", "reliability", "smoothness", "lr")
_EXTRA_ARGUMENTS = ("readiness", "batch_size")


@dataclass(frozen=True, eq=False, repr=False)
class BoundCase(Step):
    """A step, and the gain that the bound promised for it."""

    bound: float

    @property
    def slack(self) -> float:
        return self.gain - self.bound

    @property
    def relative_slack(self) -> float:
        """How closely the gain is known to meet the bound, as a share of the larger. Rounding counts against it."""
        return (abs(self.slack) + self.rounding) / (max(abs(self.gain), abs(self.bound)) + self.rounding)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "slack": self.slack}

    def __repr__(self) -> str:
        examples, dimension = self.problem.inputs.shape
        batch = "full batch" if self.batch_size is None else f"batch of {self.batch_size}"
        return (
            f"gain {self.gain:.9g} against a bound of {self.bound:.9g} (slack {self.slack:.2g}, rounding "
            f"{self.rounding:.1g})\n  {self.problem.family}, n = {examples}, dimension {dimension}, {batch}\n"
            f"  {_call(self, _ARGUMENTS)}"
        )


@dataclass(frozen=True, repr=False)
class BoundCheck:
    """What `check_bound` found."""

    name: str
    seed: int
    cases: int
    """Steps tried, up to the first that refutes the bound. Those tried while shrinking do not count."""
    families: dict[str, int]
    """In how many of them the bound made a claim, for each family of problems."""
    tightest: BoundCase | None
    """Of those in which the bound held, the one with the least slack for its size."""
    counterexample: BoundCase | None

    @property
    def holds(self) -> bool:
        return self.counterexample is None

    @property
    def skipped(self) -> int:
        """The cases in which the bound made no claim."""
        return self.cases - sum(self.families.values())

    def to_dict(self) -> dict[str, Any]:
        return {
            "bound": self.name,
            "holds": self.holds,
            "seed": self.seed,
            "cases": self.cases,
            "skipped": self.skipped,
            "families": self.families,
            "tightest": self.tightest and self.tightest.to_dict(),
            "counterexample": self.counterexample and self.counterexample.to_dict(),
        }

    def __repr__(self) -> str:
        if self.counterexample:
            problem = self.counterexample.problem
            arrays = [f"  {name} = {array.tolist()}" for name, array in vars(problem).items()]
            headline = f"{self.name}: refuted at case {self.cases:,} (seed {self.seed})"
            return "\n".join([headline, f"shrunken counterexample: {self.counterexample}", *arrays])
        counts = [f"{family} {count:,}" for family, count in self.families.items()]
        counts += [f"no claim made {self.skipped:,}"] if self.skipped else []
        return (
            f"{self.name}: no counterexample in {self.cases:,} cases (seed {self.seed})\n"
            f"  {', '.join(counts)}\ntightest: {self.tightest}"
        )


def check_bound(
    bound: Bound | str | None = None,
    examples: int = 1000,
    seed: int = 0,
    *,
    steps: SearchStrategy[Step] | None = None,
    progress: Progress = silent,
) -> BoundCheck:
    """Search `examples` steps for one whose exact gain G₁ is below the bound by more than rounding, and shrink it.

    A bound that raises or gives NaN raises a ValueError here.

    Args:
        bound: "sharp" (the default), "paper", or a function of any of `strength`, `reliability`, `smoothness`, `lr`,
            `readiness` and `batch_size`. It returns None where it claims nothing.
        examples: How many steps to try.
        seed: The seed of the search.
        steps: A strategy that narrows the search, such as `sgd_steps(problems=logistic_problems())`.
        progress: Called with a label, the work done and the work in all.

    >>> check_bound(lambda *, strength, lr: lr * strength, examples=10).holds
    False
    """
    examples, seed = whole_number("examples", examples, most=MOST_EXAMPLES), whole_number("seed", seed, least=0)
    if steps is not None and not isinstance(steps, SearchStrategy):
        raise TypeError(f"steps must be a strategy, such as sgd_steps(), got {steps!r}")
    if bound is None or isinstance(bound, str):
        bound = NAMED_BOUNDS[one_of("bound", "sharp" if bound is None else bound, NAMED_BOUNDS)]
    judge = _Judge(bound, lambda done: progress("cases", done, examples))
    counterexample, cases = search(sgd_steps() if steps is None else steps, judge.refutes, examples=examples, seed=seed)
    if not judge.families:
        raise ValueError(f"{judge.name} made no claim in any of {cases:,} cases, so nothing was checked")
    return BoundCheck(judge.name, seed, cases, dict(sorted(judge.families.items())), judge.tightest, counterexample)


class _Judge:
    """Compares a bound with one step after another, and counts the cases until one refutes it."""

    def __init__(self, bound: Bound, report: Callable[[int], None]) -> None:
        self.bound, self.report = bound, report
        self.name = getattr(bound, "__name__", type(bound).__name__)
        self.arguments = _arguments_of(bound, self.name)
        self.families: Counter[str] = Counter()
        self.tightest: BoundCase | None = None
        self.seen, self.shrinking = 0, False

    def refutes(self, step: Step) -> BoundCase | None:
        promised = self._promise(step)
        case = None if promised == -math.inf else BoundCase(**vars(step), bound=promised)
        refuted = case is not None and case.slack < -case.rounding
        if not self.shrinking:
            self.seen, self.shrinking = self.seen + 1, refuted
            self.report(self.seen)
            if case:
                self.families[step.problem.family] += 1
                if not refuted and (self.tightest is None or case.relative_slack < self.tightest.relative_slack):
                    self.tightest = case
        return case if refuted else None

    def _promise(self, step: Step) -> float:
        """The bound's value, and −∞ where it claims nothing."""
        if not isinstance(step, Step):
            raise TypeError(f"steps must draw steps, as sgd_steps(problems=...) does, but drew {type(step).__name__}")
        try:
            value: Any = self.bound(**{name: getattr(step, name) for name in self.arguments})
        except UnsatisfiedAssumption:
            return -math.inf
        except (Exception, SystemExit) as error:
            raise ValueError(self._complaint(f"raised {type(error).__name__} ({error})", step)) from error
        if value is None:
            return -math.inf
        number = value.item() if hasattr(value, "item") and np.ndim(value) == 0 else value
        if isinstance(number, bool) or not isinstance(number, Real) or math.isnan(number):
            raise ValueError(self._complaint(f"returned {number!r}, which is not a real number,", step))
        return float(number)

    def _complaint(self, event: str, step: Step) -> str:
        return f"{self.name} {event} at {_call(step, self.arguments)}; return None where the bound claims nothing"


def _arguments_of(bound: Bound, name: str) -> list[str]:
    """The quantities that the bound names. `**kwargs` stands for the usual four."""
    if not callable(bound):
        raise TypeError(f"bound must be a function or one of {', '.join(NAMED_BOUNDS)}, got {bound!r}")
    signature = inspect.signature(bound)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    offered = _ARGUMENTS + _EXTRA_ARGUMENTS
    arguments = [each for each in offered if each in signature.parameters or (takes_all and each in _ARGUMENTS)]
    try:
        signature.bind(**dict.fromkeys(arguments))
    except TypeError as error:
        raise TypeError(f"{name} can take only {', '.join(offered)}, by keyword: {error}") from None
    return arguments


def _call(step: Step, arguments: Sequence[str]) -> str:
    return ", ".join(f"{name}={getattr(step, name)!r}" for name in arguments)
