"""What descent says about a pair, and whether a metric agrees."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from trainability.numerics.arguments import one_of, silent
from trainability.numerics.diagnostics.diagnose import diagnose
from trainability.numerics.diagnostics.k_step_gain import k_step_gain
from trainability.numerics.diagnostics.table import DIAGNOSTICS, OF_A_CHECKPOINT, Need
from trainability.numerics.problem.losses import NamedLoss

from ..user_metric import Metric, declared_settings, evaluate_metric
from .pairs import Pair
from .recipes import KINDS

LEAST_GAP = 0.25
LEAST_RATIO = 1.5
"""Of two final losses."""
LEAST_STANDARD_ERRORS = 5
TIE = 1e-11
"""Two values of a metric this close, for their size, differ only by rounding."""
CHANGE = 1e-4
"""A smaller relative change under y → cy is put down to a guard such as L + 1e-8."""
REPEATS = (2, 8, 32)
"""A random metric is called this many times, until the comparison is clear."""
_CLEAR_STANDARD_ERRORS = 30
BUILT_IN = (*(name for name in OF_A_CHECKPOINT if Need.LEARNING not in DIAGNOSTICS[name].needs), *KINDS)


class Estimate(NamedTuple):
    mean: float
    stderr: float


class PairScores(NamedTuple):
    """A metric's mean values on the two cases, and the standard error of their difference if the metric is random."""

    first: float
    second: float
    stderr: float = 0.0


def measure_gains(pair: Pair, rollouts: int, seed: int) -> list[Estimate]:
    """Where a rollout diverged the standard error is NaN, and the pair is then not decisive."""
    settings = pair.loss, pair.steps, pair.lr, pair.batch_size, rollouts, seed
    gains = (k_step_gain(case.model, case[1:], *settings, progress=silent)[pair.steps] for case in pair.cases)
    return [Estimate(gain.mean, gain.stderr) for gain in gains]


def final_losses(pair: Pair, gains: Sequence[Estimate]) -> list[Estimate]:
    """E L(θ_k) = L(θ)(1 − G_k)."""
    starts = zip(pair.initial_losses, gains, strict=True)
    return [Estimate(loss * (1 - gain.mean), loss * gain.stderr) for loss, gain in starts]


def decisive(pair: Pair, gains: Sequence[Estimate]) -> bool:
    """Whether the first case clearly does better by the pair's target, or for "scale" gains the same."""
    if pair.kind == "scale":
        return math.isclose(gains[0].mean, gains[1].mean, rel_tol=1e-9, abs_tol=1e-12)
    if pair.target == "gain":
        return _clearly_above(*gains)
    lower, higher = final_losses(pair, gains)
    return _clearly_above(higher, lower) and higher.mean >= LEAST_RATIO * lower.mean


def _clearly_above(first: Estimate, second: Estimate) -> bool:
    gap = first.mean - second.mean
    # Adding the errors is safe whatever the correlation that shared batches bring.
    return gap >= LEAST_GAP and gap >= LEAST_STANDARD_ERRORS * (first.stderr + second.stderr)


def score_once(metric: Metric, pair: Pair, seed: int) -> PairScores:
    first, second = (
        evaluate_metric(metric, *case, pair.loss, batch_size=pair.batch_size, lr=pair.lr, steps=pair.steps, seed=seed)
        for case in pair.cases
    )
    return PairScores(first, second)


def score_carefully(metric: Metric, pair: Pair, seed: int) -> PairScores:
    """Averaged over seeds, so that one unlucky draw does not count against a metric that samples."""
    trials: list[PairScores] = []
    for count in REPEATS:
        trials += [score_once(metric, pair, seed + repeat) for repeat in range(len(trials), count)]
        if len(set(trials)) == 1:
            return trials[0]
        first, second, _ = np.array(trials).T
        stderr = float(np.std(first - second, ddof=1)) / math.sqrt(count)
        if count > REPEATS[0] and abs(np.mean(first - second)) >= _CLEAR_STANDARD_ERRORS * stderr:
            break
    return PairScores(float(first.mean()), float(second.mean()), stderr)


def wrong(kind: str, scores: PairScores, *, allowance: float = 0) -> bool:
    """Whether the metric ties or misorders a decisive pair, or for "scale" changes.

    `allowance` is how many standard errors a random metric may lead by and still count as tied.
    """
    lead, size = scores.first - scores.second, max(abs(scores.first), abs(scores.second))
    if kind == "scale":
        return abs(lead) > CHANGE * size + LEAST_STANDARD_ERRORS * scores.stderr
    return lead <= TIE * size + allowance * scores.stderr


def as_metric(metric: Metric | str) -> Metric:
    """A user's function as it is. A built-in diagnostic, or the measured gain or outcome, in the same form."""
    if not isinstance(metric, str):
        declared_settings(metric)
        return metric
    if metric == "age":
        raise ValueError("age counts the tasks of a training run, so it has no value on the audit's checkpoints")
    if metric == "probe":
        raise ValueError("probe trains on a tenth of a task, and the audit's tasks are too small to have one")
    return _built_in(one_of("metric", metric, BUILT_IN))


def _built_in(name: str) -> Metric:
    def metric(
        model: nn.Module,
        inputs: Tensor,
        labels: Tensor,
        loss: NamedLoss,
        *,
        batch_size: int | None,
        lr: float,
        steps: int,
        seed: int,
    ) -> float:
        case = model, (inputs, labels), loss
        if name in KINDS:  # The controls: the targets themselves.
            gains = k_step_gain(*case, steps, lr, batch_size, seed=seed, progress=silent)
            return gains[steps].mean if name == "gain" else gains[steps].fall - gains.loss
        value = diagnose(*case, batch_size, lr=lr, steps=steps, diagnostics=name, seed=seed, progress=silent)[name]
        return DIAGNOSTICS[name].sign * value

    metric.__name__ = name
    return metric
