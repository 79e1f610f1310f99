"""The search: steps are drawn until one refutes the bound, and that one is shrunk."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from hypothesis.strategies import SearchStrategy

from trainability.numerics.arguments import Progress, one_of, shown, whole_number
from trainability.numerics.smooth.bounds import NAMED_BOUNDS
from trainability.numerics.smooth.searching import search
from trainability.numerics.smooth.steps import Step
from trainability.numerics.smooth.strategies import sgd_steps
from trainability.theory.checker.proofs import Statement
from trainability.theory.checker.terms import Term
from trainability.theory.search.prove import Answer
from trainability.theory.vocabulary import Proposition

from ..user_code import load_object, result_of
from .functions import FunctionBound
from .results import BoundCase, BoundCheck
from .statements import StatementBound

Bound = Callable[..., float | None] | Proposition | Answer | Statement | Term | str

MOST_EXAMPLES = 1_000_000
_BY_CLAIM = {named.claim: name for name, named in NAMED_BOUNDS.items()}


def check_bound(
    bound: Bound | None = None,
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

    A bound that raises, gives NaN or applies to no case raises a ValueError here.

    Args:
        bound: One of "sharp" (the default), "paper", "upper", "k-step", "preconditioned" and "momentum", or the id
            of its claim. Or a `proofs.Proposition`. Or a function of any of `strength`, `reliability`, `smoothness`,
            `lr`, `readiness`, `batch_size`, `relative_lr`, `least_readiness`, `loss`, `gradient`, `covariance`,
            `adaptive`, `horizon`, `momentum`, `buffer` and `preconditioner`, which returns None where it claims
            nothing. Naming one of the last four makes it vary.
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
    examples, seed = whole_number("examples", examples, most=MOST_EXAMPLES), whole_number("seed", seed, least=0)
    tested = _tested("sharp" if bound is None else bound, upper)
    asked = {"horizon": horizon, "momentum": momentum, "preconditioner": preconditioner, "adaptive": adaptive or None}
    options: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    if isinstance(tested, StatementBound) and (upper or options.keys() & {"horizon", "adaptive"}):
        raise ValueError("a statement gives its own direction and steps, so it takes no upper, horizon or adaptive")
    if steps is None:
        steps = sgd_steps(**tested.options | options)
    elif not isinstance(steps, SearchStrategy):
        raise TypeError(f"steps must be a strategy, such as sgd_steps(), got {steps!r}; the number of steps is horizon")
    elif options:
        raise ValueError(f"with steps, give {' and '.join(options)} to sgd_steps instead")
    families: Counter[str] = Counter()
    tightest: BoundCase | None = None
    seen, shrinking = 0, False

    def refutes(step: Step) -> BoundCase | None:
        """The case, if it refutes the bound. Cases are counted until one does."""
        nonlocal tightest, seen, shrinking
        if not isinstance(step, Step):
            raise TypeError(f"steps must draw steps, as sgd_steps(problems=...) does, but drew {type(step).__name__}")
        case = tested.case(step)
        refuted = case is not None and case.refutes
        if not shrinking:
            seen, shrinking = seen + 1, refuted
            report("cases", seen, examples)
            if case:
                families[step.problem.family] += 1
                if not refuted:
                    tightest = min(tightest or case, case, key=attrgetter("relative_slack"))
        return case if refuted else None

    with shown(progress) as report:
        counterexample, cases = search(steps, refutes, examples=examples, seed=seed)
    if not families:
        raise ValueError(tested.nothing_checked(cases))
    return BoundCheck(tested.name, seed, cases, dict(sorted(families.items())), tightest, counterexample)


def _tested(bound: Any, upper: bool) -> FunctionBound | StatementBound:
    if isinstance(bound, str):
        bound = _BY_CLAIM.get(bound, bound)
        named = NAMED_BOUNDS[one_of("bound", bound, NAMED_BOUNDS)]
        return FunctionBound(named.function, bound, upper or named.upper, named.adaptive)
    if isinstance(bound, Term | Answer):
        bound = Proposition(bound) if isinstance(bound, Term) else bound.proposition
    if isinstance(bound, Proposition | Statement):
        return StatementBound(bound.assumptions, bound.conclusions, bound.title or "the statement")
    if not callable(bound):
        raise TypeError(f"bound must be a function, a Proposition or one of {', '.join(NAMED_BOUNDS)}, got {bound!r}")
    return FunctionBound(bound, getattr(bound, "__name__", type(bound).__name__), upper)


def load_bound(reference: str) -> Bound:
    """What FILE.py:NAME is. A function that names no quantity may build a statement, as one for `verify` does."""
    found = load_object(reference, "NAME")
    file, _, name = reference.rpartition(":")
    if found is None:
        raise ValueError(f"{file} defines no function or statement named {name!r}")
    built = result_of(found, name) if callable(found) and not FunctionBound(found, name, False).arguments else None
    return built if isinstance(built, Term | Proposition | Answer) else found
