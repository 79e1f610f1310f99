"""What descent says about a pair, whether a metric agrees, and the witness that a pair is if the metric does not."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from os import PathLike
from statistics import mean, stdev
from typing import Any, TypeVar

import torch
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt
from torch import Tensor, nn

from trainability.numerics.arguments import one_of, silent, whole_number
from trainability.numerics.diagnostics.diagnose import diagnose
from trainability.numerics.diagnostics.k_step_gain import k_step_gain
from trainability.numerics.diagnostics.table import DIAGNOSTICS
from trainability.numerics.instances.storing import FORMAT, load_folder, save_folder, stored_case
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.problem.tensors import map_tensors
from trainability.numerics.torch_compat import one_thread

from ..user_metric import Metric, declared_settings, evaluate_metric, metric_name
from .pairs import SPACES, TARGETS, Pair, WitnessCase

ROLLOUTS = 256
_LEAST_GAP, _LEAST_LOSS_RATIO, _LEAST_STANDARD_ERRORS = 0.25, 1.5, 5
_TIE = 1e-11
"""Two values of a metric this close, for their size, differ only by rounding."""
_CHANGE = 1e-4
"""A smaller relative change under y → cy is put down to a guard such as L + 1e-8."""
_CLEAR_STANDARD_ERRORS = 30
_BUILT_IN = [name for name in (*DIAGNOSTICS, *TARGETS) if name not in ("age", "probe")]
"""Age needs a training run, and the probe a far larger task."""

RECORD, TENSORS = "witness.json", "witness.safetensors"
_PREFIXES = {
    "gain": [("model.", "first."), ("model.", "second.")],
    "outcome": [("first.model.", "first."), ("second.model.", "second.")],
}
"""Under which each case's weights and data are stored. A checkpoint that both cases share is stored once."""

AnyPair = TypeVar("AnyPair", bound=Pair)


@contextmanager
def small_work() -> Iterator[None]:
    """One thread, and gradients on whatever the caller's mode."""
    with one_thread(), torch.inference_mode(False), torch.enable_grad():
        yield


def with_gains(pair: AnyPair, rollouts: int, seed: int) -> AnyPair:
    """The pair with its gains measured. Where a rollout diverged the standard error is NaN."""

    def measured(case: WitnessCase) -> WitnessCase:
        settings = case.loss, pair.steps, pair.lr, pair.batch_size, rollouts, seed
        gain = k_step_gain(case.model, (case.inputs, case.labels), *settings, progress=silent)[pair.steps]
        return case._replace(gain=gain.mean, stderr=gain.stderr)

    return replace(pair, cases=tuple(map(measured, pair.cases)))


def _targets(pair: Pair) -> list[tuple[float, float]]:
    """What the metric should predict of each case, the gain or the final loss, with its standard error."""
    if pair.target == "gain":
        return [(case.gain, case.stderr) for case in pair.cases]
    return [(case.final_loss, case.initial_loss * case.stderr) for case in pair.cases]


def decisive(pair: Pair) -> bool:
    """Whether the first case clearly does better by the pair's target, or for "scale" gains the same."""
    (first, second), errors = zip(*_targets(pair), strict=True)
    if pair.kind == "scale":
        return math.isclose(first, second, abs_tol=1e-12)
    if pair.target == "outcome" and second < _LEAST_LOSS_RATIO * first:
        return False
    gap = first - second if pair.target == "gain" else second - first
    # Adding the errors is safe whatever the correlation that shared batches bring.
    return gap >= _LEAST_GAP and gap >= _LEAST_STANDARD_ERRORS * sum(errors)


def with_scores(pair: AnyPair, metric: Metric, seed: int, counts: Sequence[int] = (2, 8, 32)) -> AnyPair:
    """The pair with the metric's means over more and more seeds, until it shows no randomness or a clear lead."""
    settings: dict[str, Any] = {"batch_size": pair.batch_size, "lr": pair.lr, "steps": pair.steps}
    trials: list[tuple[float, ...]] = []
    for count in counts:
        for own in range(seed + len(trials), seed + count):
            trials.append(tuple(evaluate_metric(metric, *case[:4], **settings, seed=own) for case in pair.cases))
        leads, is_random = [first - second for first, second in trials], len(set(trials)) > 1
        stderr = stdev(leads) / math.sqrt(count) if is_random else 0.0
        if not is_random or (count > 2 and abs(mean(leads)) >= _CLEAR_STANDARD_ERRORS * stderr):
            break
    cases = tuple(case._replace(score=mean(scores)) for case, *scores in zip(pair.cases, *trials, strict=True))
    return replace(pair, cases=cases, score_stderr=stderr)


def misjudged(pair: Pair, allowance: float = 0) -> bool:
    """Whether the metric ties or misorders the cases, or for "scale" changes.

    `allowance` is how many standard errors a random metric may lead by and still count as tied.
    """
    first, second = (case.score for case in pair.cases)
    lead, size = first - second, max(abs(first), abs(second))
    if pair.kind == "scale":
        return abs(lead) > _CHANGE * size + _LEAST_STANDARD_ERRORS * pair.score_stderr
    return lead <= _TIE * size + allowance * pair.score_stderr


def as_metric(metric: Metric | str) -> Metric:
    """A user's function as it is. A built-in diagnostic, or the measured gain or outcome, in the same form."""
    if not isinstance(metric, str):
        declared_settings(metric)
        return metric

    def built_in(model: nn.Module, *task: Any, batch_size: int | None, lr: float, steps: int, seed: int) -> float:
        case = model, task[:2], task[2]
        if name in TARGETS:
            gains = k_step_gain(*case, steps, lr, batch_size, seed=seed, progress=silent)
            return gains[steps].mean if name == "gain" else gains[steps].fall - gains.loss
        value = diagnose(*case, batch_size, lr=lr, steps=steps, diagnostics=name, seed=seed, progress=silent)[name]
        return DIAGNOSTICS[name].sign * value

    name = built_in.__name__ = one_of("metric", metric, _BUILT_IN)
    return built_in


class _Record(BaseModel):
    """What witness.json holds."""

    format_version: int = FORMAT.version
    metric: str
    built_in: bool
    kind: str
    source: str
    activation: str
    loss: NamedLoss
    lr: FiniteFloat = Field(gt=0)
    batch_size: int | None = Field(ge=1, le=1000)
    steps: int = Field(ge=1, le=1000)
    seed: NonNegativeInt
    gains: tuple[float, float]
    gain_stderrs: tuple[float, float]
    scores: tuple[float, float]
    score_stderr: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Witness(Pair):
    """Two cases that a metric ties or misorders."""

    metric: Metric | str | None
    """The function, a built-in's name, or None for a user's function after loading."""
    name: str
    seed: int

    @property
    def fooled(self) -> bool:
        """Always true of a witness that an audit found; after `replay`, whether it still is one."""
        return decisive(self) and misjudged(self, allowance=_LEAST_STANDARD_ERRORS)

    def replay(self, metric: Metric | str | None = None, *, seed: int | None = None) -> "Witness":
        """Measure the gains and the metric again.

        Args:
            metric: Another metric, to see whether this pair fools it too. A loaded witness of your own needs it.
            seed: Another seed for the batches and for the metric's random numbers.
        """
        metric = self.metric if metric is None else metric
        if metric is None:
            raise ValueError(f"a saved witness holds no code: name the metric ({self.name}) to replay it")
        seed = self.seed if seed is None else whole_number("seed", seed, least=0)
        function = as_metric(metric)
        with small_work():
            measured = with_scores(with_gains(self, ROLLOUTS, seed), function, seed)
        return replace(measured, metric=metric, name=metric_name(function), seed=seed)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write to a new or empty `folder`.

        `witness.json` holds the settings, the gains and the scores, with the `format_version` and the `checksums`.
        `witness.safetensors` holds `first.inputs`, `first.labels` and the same for `second`, and the state dict under
        `model.`, or for the outcome under `first.model.` and `second.model.`. Neither holds any code.
        """
        tensors: dict[str, Tensor] = {}
        for (model, data), case in zip(_PREFIXES[self.target], self.cases, strict=True):
            tensors |= case.model.state_dict(prefix=model) | {
                f"{data}inputs": case.inputs,
                f"{data}labels": case.labels,
            }
        # Copies, because the two cases may share their data, and safetensors refuses shared memory.
        save_folder(folder, RECORD, self._record(), {TENSORS: map_tensors(Tensor.clone, tensors)})

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return self._record() | {
            "target": self.target,
            "initial_losses": [case.initial_loss for case in self.cases],
            "final_losses": [case.final_loss for case in self.cases],
            "fooled": self.fooled,
        }

    def _record(self) -> dict[str, Any]:
        *_, (loss, _), gains, stderrs, scores = zip(*self.cases, strict=True)
        own: Any = vars(self) | {"metric": self.name, "built_in": isinstance(self.metric, str)}
        return _Record(**own, loss=loss, gains=gains, gain_stderrs=stderrs, scores=scores).model_dump(mode="json")

    def __repr__(self) -> str:
        first, second = self.cases
        measured = " and ".join(f"{value:z.3f} ± {error:.3f}" for value, error in _targets(self))
        return (
            f"{'gains' if self.target == 'gain' else 'final losses'} {measured}, scored {first.score:.6g} and "
            f"{second.score:.6g} ({self.source}, {self.activation}, {first.loss}, n = {len(first.inputs)})"
        )


def load_witness(folder: str | PathLike[str]) -> Witness:
    """The witness that `Witness.save` wrote, with its figures as they were stored.

    Args:
        folder: One witness's folder, such as `labels` within an audit's. One that was damaged or edited is refused.
    """
    record, tensors = load_folder(folder, _Record, RECORD, TENSORS)
    prefixes = _PREFIXES[SPACES[one_of("kind", record.kind, SPACES)].target]
    cases = tuple(
        WitnessCase(*stored_case(tensors, record.activation, *own), record.loss, *figures)
        for own, *figures in zip(prefixes, record.gains, record.gain_stderrs, record.scores, strict=True)
    )
    own = record.model_dump(include={each.name for each in fields(Witness)}, exclude={"metric"})
    return Witness(cases, **own, metric=record.metric if record.built_in else None, name=record.metric)
