"""Hypothesis strategies for the smooth problems and for steps on them.

A problem shrinks to its smallest, cleanest case, and a step to one full-batch step of size 1/β.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from numpy.random import Generator

from ..arguments import non_negative, one_of, whole_number
from ..quantities import Floats
from .problems import LeastSquares, LogisticRegression, Problem, RobustRegression, SoftmaxRegression, TanhNetwork, build
from .searching import SEEDS, choose, drawn_by
from .steps import Method, Step, count_batches, take_step

_LARGEST_SIZE = 256
MOST_BATCHES = 100_000
MOST_HORIZON = 12
_USUAL_SEQUENCES = 2**MOST_HORIZON
"""Over several steps, batches and the default problems are kept small enough for this many sequences."""
_MOST_PRECONDITIONED = 1024
_LARGEST_ROUNDING = 1e-4
_NORMS = (1.0, 4.0, 0.25, 1.0)
_LANDMARK_STEPS = (1.0, 0.5, 2.0, 0.25, 1.5, 4.0, 0.1, 0.01)
_BUFFERS = (1, None, -1, 0)
"""Multiples of g, and None for a random vector."""
_PRECONDITIONERS = {
    "diagonal": ("adam", "diagonal"),
    "definite": ("adam", "diagonal", "definite", "definite"),
    "any": ("adam", "diagonal", "definite", "symmetric", "any"),
}


class Bounds(TypedDict, total=False):
    """The keyword-only bounds of every problem strategy. The defaults are those of `_problems`."""

    min_dimension: int
    max_dimension: int
    min_examples: int
    max_examples: int
    max_condition: float
    max_noise: float


def least_squares_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Linear regression with the loss (θ·x − y)², within the `bounds`. For n inputs X, β = 2‖X‖²/n."""
    return _problems(LeastSquares, **bounds)


def logistic_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Logistic regression with labels ±1, within the `bounds`. For n inputs X, β = ‖X‖²/4n."""
    return _problems(LogisticRegression, **bounds)


def softmax_problems(*, max_classes: int = 5, **bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Softmax regression with up to `max_classes` classes, within the `bounds`. For n inputs X, β = ‖X‖²/2n."""
    return _problems(SoftmaxRegression, _sizes("classes", 2, max_classes), **bounds)


def nonconvex_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Robust regression with the loss log(1 + (θ·x − y)²), within the `bounds`. For n inputs X, β = 2‖X‖²/n."""
    return _problems(RobustRegression, **bounds)


def network_problems(*, max_width: int = 4, **bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Regression with a layer of up to `max_width` tanh units, within the `bounds`. Its β holds only on a ball."""
    return _problems(TanhNetwork, _sizes("width", 1, max_width), **bounds)


def smooth_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Problems of all five families, within the `bounds` that `tr.strategies` lists."""
    families = (least_squares_problems, logistic_problems, softmax_problems, nonconvex_problems, network_problems)
    strategies = [family(**bounds) for family in families]
    return drawn_by(lambda draw: draw(choose(draw, strategies)))


def _problems(
    family: type[Problem],
    units: Sequence[int] = (1,),
    *,
    min_dimension: int = 1,
    max_dimension: int = 8,
    min_examples: int = 1,
    max_examples: int = 8,
    max_condition: float = 1e6,
    max_noise: float = 10.0,
) -> st.SearchStrategy[Problem]:
    if non_negative("max_condition", max_condition) < 1:
        raise ValueError(f"max_condition must be at least 1, got {max_condition}")
    noise = non_negative("max_noise", max_noise)
    options: dict[str, Sequence[Any]] = {
        "examples": _sizes("examples", min_examples, max_examples),
        "dimension": _sizes("dimension", min_dimension, max_dimension),
        "units": units,
        "condition": sorted({max_condition**power for power in (0, 1 / 12, 1 / 3, 1)}),
        "noise": sorted({0.0, noise / 100, noise / 10, noise}),
        "input_scale": (1.0, 0.1, 10.0, 0.01),
        "output_scale": (1.0, 0.1, 3.0, 0.001),
        "warm_up": (0, 1, 3),
    }

    def draw_problem(draw: st.DrawFn) -> Problem:
        chosen = {name: choose(draw, each) for name, each in options.items()}
        return build(family, generator_of(*chosen.values(), choose(draw, SEEDS)), **chosen)

    return drawn_by(draw_problem)


def generator_of(*numbers: float) -> Generator:
    """A generator that these numbers seed, so that two cases which differ in any of them share no random data."""
    return np.random.default_rng(np.array(numbers, dtype=np.float64).view(np.uint32))


def _sizes(name: str, least: int, most: int) -> range:
    least = whole_number(f"min_{name}", least, most=_LARGEST_SIZE)
    return range(least, whole_number(f"max_{name}", most, least=least, most=_LARGEST_SIZE) + 1)


def sgd_steps(
    *,
    problems: st.SearchStrategy[Problem] | None = None,
    max_batch_size: int = 4,
    min_step: float = 1e-3,
    max_step: float = 16.0,
    horizon: int | Iterable[int] = 1,
    momentum: float | Iterable[float] = 0.0,
    with_buffer: bool = False,
    preconditioner: str | None = None,
    adaptive: bool = False,
) -> st.SearchStrategy[Step]:
    """Steps of v ← γv + ĝ and θ ← θ − ηPv, with their S, R, β and exact gain. The first gradient is never zero.

    A problem with more than 100,000 different batches is refused. Over several steps, batches and the default problems
    are kept small enough for 4,096 sequences, and a case whose `rounding` passes 10⁻⁴·(1 + |gain|) is not drawn.

    Args:
        problems: A strategy for the problems; by default all five families.
        max_batch_size: The largest mini-batch. The full batch is drawn too.
        min_step: η is at least this times either R/β, the unit of the bounds, or 1/β.
        max_step: And at most this times the same.
        horizon: The number of steps, up to 12, or several to choose from.
        momentum: γ, from 0 to 1, or several to choose from.
        with_buffer: Whether v may start as something other than 0.
        preconditioner: The matrices P: "diagonal" and positive, "definite" and symmetric, or "any". By default P = I.
        adaptive: Whether each step takes η = R/β at its own iterate, in place of a drawn η.
    """
    if problems is not None and not isinstance(problems, st.SearchStrategy):
        raise TypeError(f"problems must be a strategy, such as smooth_problems(), got {problems!r}")
    horizons = [whole_number("horizon", each, most=MOST_HORIZON) for each in _options("horizon", horizon)]
    momenta = [non_negative("momentum", each) for each in _options("momentum", momentum)]
    if max(momenta) > 1:
        raise ValueError(f"momentum must be at most 1, got {max(momenta)}")
    matrices = _PRECONDITIONERS[one_of("preconditioner", preconditioner, _PRECONDITIONERS)] if preconditioner else ()
    sources = {steps: problems_for(steps) if problems is None else problems for steps in horizons}
    batch_sizes = [None, *_sizes("batch_size", 1, max_batch_size)]
    ladders = _step_ladders(non_negative("min_step", min_step), non_negative("max_step", max_step))

    def draw_step(draw: st.DrawFn) -> Step:
        # The choices of fixed length come first, so that shrinking the problem does not shift them.
        size = 1.0 if adaptive else choose(draw, choose(draw, ladders))
        batch_size = choose(draw, batch_sizes)
        over_reliability = batch_size is None or adaptive or choose(draw, (True, False))
        steps, decay = choose(draw, horizons), choose(draw, momenta)
        buffer = (choose(draw, _BUFFERS), choose(draw, _NORMS)) if with_buffer else None
        matrix = (choose(draw, matrices), choose(draw, _NORMS)) if matrices else None
        problem = draw(sources[steps])
        batch_size = _enumerable(len(problem.inputs), batch_size, max_batch_size, steps)
        rng = generator_of(*problem.parameters[:4])
        start, scaling = buffer and _buffer(problem, rng, *buffer), matrix and _preconditioner(problem, rng, *matrix)
        method = Method(horizon=steps, momentum=decay, buffer=start, preconditioner=scaling, adaptive=adaptive)
        step = take_step(problem, batch_size, size, over_reliability=over_reliability, method=method)
        assume(step.readiness > 0 and math.isfinite(step.gain))
        assume(steps == 1 or step.rounding <= _LARGEST_ROUNDING * (1 + abs(step.gain)))
        return step

    return drawn_by(draw_step)


def problems_for(horizon: int) -> st.SearchStrategy[Problem]:
    """Problems with few enough examples that this many draws of one can be enumerated quickly."""
    return smooth_problems(max_examples=min(8, int(2 ** (MOST_HORIZON / horizon))))


def _options(name: str, given: Any) -> list[Any]:
    if not (options := list(given) if isinstance(given, Iterable) else [given]):
        raise ValueError(f"{name} is empty")
    return options


def _enumerable(examples: int, size: int | None, max_batch_size: int, horizon: int) -> int | None:
    """The batch size, lowered if several steps would otherwise have too many sequences."""
    if (count_batches(examples, max_batch_size) if horizon == 1 else examples**horizon) > MOST_BATCHES:
        raise ValueError(
            f"{examples} examples give more than {MOST_BATCHES:,} sequences of batches to enumerate: "
            "lower max_examples, max_batch_size or horizon"
        )
    while horizon > 1 and size and size > 1 and count_batches(examples, size) ** horizon > _USUAL_SEQUENCES:
        size -= 1
    return size


def _step_ladders(least: float, most: float) -> list[Sequence[float]]:
    """The round sizes at which bounds turn, and a fine geometric grid of the whole range, nearest to 1 first."""
    if not 0 < least <= most <= 1e6:
        raise ValueError(f"need 0 < min_step ≤ max_step ≤ 1e6, got {least} and {most}")
    grid = sorted(np.geomspace(least, most, 512), key=lambda size: abs(math.log(size)))
    return [[size for size in _LANDMARK_STEPS if least <= size <= most] or grid, grid]


def _buffer(problem: Problem, rng: Generator, multiple: float | None, scale: float) -> Floats:
    gradients = problem.gradients()
    if multiple is None:
        return rng.normal(0, scale * np.sqrt(np.mean(gradients**2)), problem.parameters.size)
    return scale * multiple * gradients.mean(axis=0)


def _preconditioner(problem: Problem, rng: Generator, kind: str, norm: float) -> Floats:
    if (size := problem.parameters.size) > _MOST_PRECONDITIONED:
        raise ValueError(f"a preconditioner takes problems of at most {_MOST_PRECONDITIONED:,} parameters")
    if kind == "adam":  # The inverse root of each weight's second moment.
        roots = np.linalg.norm(problem.gradients(), axis=0)
        matrix = np.diag(1 / (roots + 1e-8 * (roots.max() or 1)))
    else:
        matrix = square_matrices(rng.standard_normal((size, size)))[kind]
    return norm * matrix / np.linalg.norm(matrix, 2)


def square_matrices(noise: Floats) -> dict[str, Floats]:
    """A matrix of each kind, from one with standard normal entries."""
    diagonal = np.diag(np.exp(1.5 * noise[0]))
    return {"diagonal": diagonal, "definite": noise @ noise.T, "symmetric": noise + noise.T, "any": noise}
