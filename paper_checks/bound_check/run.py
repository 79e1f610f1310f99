"""`check_bound`: steps are drawn until one refutes the bound, and that one is shrunk."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from hypothesis.strategies import SearchStrategy

from trainability.numerics.arguments import Progress, one_of, shown, whole_number
from trainability.numerics.result import Result, frame
from trainability.numerics.smooth.bounds import NAMED_BOUNDS, NAMES_OF_CLAIMS
from trainability.numerics.smooth.searching import search
from trainability.numerics.smooth.steps import Step
from trainability.numerics.smooth.strategies import sgd_steps
from trainability.theory.checker.proofs import Statement
from trainability.theory.checker.terms import Term
from trainability.theory.search.prove import Answer
from trainability.theory.vocabulary import Proposition

from ..user_code import load_object, result_of
from .cases import BoundCase, BoundTest, listed
from .functions import USUAL_ARGUMENTS, arguments_of, function_test
from .statements import statement_test

if TYPE_CHECKING:
    from pandas import DataFrame

Stated = Proposition | Answer | Statement | Term


@dataclass(frozen=True, repr=False)
class BoundCheck(Result):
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
        """Whether no counterexample was found. That is evidence, not a proof."""
        return self.counterexample is None

    @property
    def skipped(self) -> int:
        """The cases in which the bound made no claim, or that did not meet its assumptions."""
        return self.cases - sum(self.families.values())

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        own = {name: each.to_dict() if isinstance(each, BoundCase) else each for name, each in vars(self).items()}
        return {"bound": own.pop("name"), "holds": self.holds, "skipped": self.skipped, **own}

    def to_frame(self) -> "DataFrame":
        """A row for the tightest case and one for the counterexample, as far as there are any."""
        rows = {name: each.to_dict() for name, each in vars(self).items() if isinstance(each, BoundCase)}
        return frame(rows, "case", ["family", "value", "relation", "bound", "slack", *USUAL_ARGUMENTS, "horizon"])

    def _headline(self) -> list[str]:
        found = f"no counterexample in {self.cases:,} cases" if self.holds else f"refuted at case {self.cases:,}"
        return [f"{self.name}: {found} (seed {self.seed})"]

    def _rows(self) -> list[str]:
        if found := self.counterexample:
            return [f"counterexample: {found}", f"  {listed(vars(found.problem))}"]
        return [f"  {listed(self.families)}; {self.skipped:,} skipped", f"tightest: {self.tightest}"]


def check_bound(
    bound: Callable[..., float | None] | Stated | str | None = None,
    examples: int = 1000,
    seed: int = 0,
    *,
    upper: bool = False,
    horizon: int | Iterable[int] | None = None,
    momentum: float | Iterable[float] | None = None,
    preconditioner: str | None = None,
    adaptive: bool = False,
    steps: SearchStrategy[Step] | None = None,
    progress: Progress | None = None,
) -> BoundCheck:
    """Search `examples` cases for one whose exact gain breaks the bound by more than rounding, and shrink it.

    A bound that raises, gives NaN or applies to no case raises a ValueError here. The search loads no torch and writes
    no file, and a seed gives the same cases here and on the command line.

    Args:
        bound: One of "sharp" (the default), "paper", "upper", "k-step", "preconditioned" and "momentum", or the id
            of its claim. Or a `proofs.Proposition`. Or a function of any of `strength`, `reliability`, `smoothness`,
            `lr`, `readiness`, `batch_size`, `relative_lr`, `least_readiness`, `loss`, `gradient`, `covariance`,
            `adaptive`, `horizon`, `momentum`, `buffer` and `preconditioner`, which `strategies.Step` describes.
            `**kwargs` receives the first four, and naming one of the last four makes it vary. The function claims
            nothing where it returns None or fails a `hypothesis.assume`.
        examples: How many cases to try.
        seed: The seed of the search.
        upper: Whether the function is an upper bound on the gain.
        horizon: The number of steps, or several to choose from.
        momentum: The heavy ball's γ, or several to choose from.
        preconditioner: The matrices P to try: "diagonal", "definite" or "any".
        adaptive: Whether each step takes η = R/β at its own iterate.
        steps: In place of the four above, a strategy such as `sgd_steps(problems=logistic_problems(), horizon=2)`.
        progress: Called with a label, the work done and the work in all.

    >>> check_bound(lambda *, strength, lr: lr * strength, examples=10).holds
    False
    """
    examples, seed = whole_number("examples", examples, most=1_000_000), whole_number("seed", seed, least=0)
    test = _test("sharp" if bound is None else bound, upper)
    asked = {"horizon": horizon, "momentum": momentum, "preconditioner": preconditioner, "adaptive": adaptive or None}
    options: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    if isinstance(bound, Stated) and (upper or adaptive or horizon):
        raise ValueError("a statement gives its own direction and steps, so it takes no upper, horizon or adaptive")
    if steps is None:
        steps = sgd_steps(**test.options | options)
    elif not isinstance(steps, SearchStrategy):
        raise TypeError(f"steps must be a strategy, such as sgd_steps(), got {steps!r}; the number of steps is horizon")
    elif options:
        raise ValueError(f"with steps, give {' and '.join(options)} to sgd_steps instead")
    families, lacking = Counter[str](), Counter[str]()
    tightest: BoundCase | None = None
    cases, refuted = 0, False

    def refutation(step: Step) -> BoundCase | None:
        """The case, if it refutes the bound. Cases are counted until one does."""
        nonlocal tightest, cases, refuted
        if not isinstance(step, Step):
            raise TypeError(f"steps must draw steps, as sgd_steps(problems=...) does, but drew {type(step).__name__}")
        report("cases", cases := cases + (not refuted), examples)
        if isinstance(case := test.case(step), str):
            lacking[case] += 1
            return None
        if not refuted:
            families[step.problem.family] += 1
            if not (refuted := case.refutes):
                tightest = min(tightest or case, case, key=attrgetter("relative_slack"))
        return case if case.refutes else None

    with shown(progress) as report:
        counterexample = search(steps, refutation, examples=examples, seed=seed)
    if not families:
        reasons = "; ".join(f"{count:,} lack {what}" for what, count in lacking.most_common(3))
        raise ValueError(f"{test.name} made no claim in any of {cases:,} cases, so nothing was checked: {reasons}")
    return BoundCheck(test.name, seed, cases, dict(families), tightest, counterexample)


def _test(bound: Any, upper: bool) -> BoundTest:
    if isinstance(bound, str):
        name = one_of("bound", NAMES_OF_CLAIMS.get(bound, bound), NAMED_BOUNDS)
        return function_test(NAMED_BOUNDS[name], name, upper or name == "upper", adaptive=name == "k-step")
    if isinstance(bound, Term | Answer):
        bound = Proposition(bound) if isinstance(bound, Term) else bound.proposition
    if isinstance(bound, Proposition | Statement):
        return statement_test(bound.statement if isinstance(bound, Proposition) else bound)
    if not callable(bound):
        raise TypeError(f"bound must be a function, a Proposition or the name of a bound, got {bound!r}")
    return function_test(bound, getattr(bound, "__name__", "the bound"), upper)


def load_bound(reference: str) -> Any:
    """What FILE.py:NAME is. A function that names no quantity may build a statement, as one for `verify` does."""
    if (found := load_object(reference, "NAME")) is None:
        raise ValueError(f"{reference}: that file defines no function or statement of that name")
    built = result_of(found, reference) if callable(found) and not arguments_of(found, reference) else None
    return built if isinstance(built, Stated) else found
