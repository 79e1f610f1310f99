"""SGD on the exact quadratics, along every sequence of batches up to a horizon."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import product

from trainability.theory.checker import facts as probability
from trainability.theory.checker.notation import K, omega, power
from trainability.theory.evaluation import Example, Values
from trainability.theory.theorems.bounds import many_steps

from .smooth import Array, Quadratic, smooth_values

BatchSequence = tuple[int, ...]
"""The number of the batch that each step takes."""


def every_sequence(problem: Quadratic, horizon: int) -> list[BatchSequence]:
    return list(product(range(len(problem.batches)), repeat=horizon))


@dataclass(frozen=True, eq=False)
class ListedRuns:
    """Equally likely runs of SGD, whose step size is a function of the iterate."""

    problem: Quadratic
    sequences: list[BatchSequence]
    step_size: Callable[[Array], Fraction]

    @cached_property
    def iterates(self) -> dict[BatchSequence, Array]:
        """By the batches taken so far."""
        found: dict[BatchSequence, Array] = {(): self.problem.start}
        for taken in sorted({run[: steps + 1] for run in self.sequences for steps in range(len(run))}):
            at = found[taken[:-1]]
            found[taken] = at - self.step_size(at) * self.problem.estimate(at, taken[-1])
        return found

    def are_fresh(self, horizon: int) -> bool:
        """Whether, at each step and each iterate, every batch is equally likely to come next."""
        next_batches: dict[object, Counter[int]] = defaultdict(Counter)
        for run, steps in product(self.sequences, range(horizon)):
            next_batches[steps, tuple(self.iterates[run[:steps]])][run[steps]] += 1
        return all(
            len(counts) == len(self.problem.batches) and len(set(counts.values())) == 1
            for counts in next_batches.values()
        )

    @property
    def values(self) -> Values:
        return {
            **smooth_values(self.problem),
            K: len(self.sequences[0]),
            omega: len(self.sequences),
            probability.iterate: lambda steps, run: self.iterates[self.sequences[run][: int(steps)]],
            probability.batch_used: lambda steps, run: self.sequences[run][int(steps)],
            probability.fresh_batches: lambda horizon, _: self.are_fresh(horizon),
        }


def adapted_runs(problem: Quadratic, horizon: int) -> Example:
    """Steps of size R/β. ρ is the least readiness that a run meets before the horizon."""
    runs = ListedRuns(
        problem, every_sequence(problem, horizon), lambda at: problem.reliability(at) / problem.smoothness
    )
    before = [at for taken, at in runs.iterates.items() if len(taken) < horizon]
    least = min((problem.gradient(at) ** 2).sum() / problem.loss(at) * problem.reliability(at) for at in before)
    description = (
        f"{problem.description}, over all {len(runs.sequences)} runs of {horizon} steps on fresh batches, where "
        f"R ≤ {float(max(map(problem.reliability, before))):.2f} and ρ = {float(least):.2f}"
    )
    return Example(description, {**runs.values, many_steps.rho: least, power: pow})
