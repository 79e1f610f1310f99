"""A pair that fooled a metric, with the figures that show it."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainability.numerics.arguments import whole_number
from trainability.numerics.backend.losses.named import NamedLoss

from ..user_metric import Metric, MetricFailure, metric_name
from . import storage
from .judging import (
    LEAST_STANDARD_ERRORS,
    MeanGain,
    PairScores,
    decisive,
    final_losses,
    measure_gains,
    score_carefully,
    wrong,
)
from .metrics import as_metric
from .pairs import Pair, small_work

ROLLOUTS = 256


class WitnessCase(NamedTuple):
    """A network on a task, with its measured gain."""

    model: nn.Sequential
    inputs: Tensor
    labels: Tensor
    loss: NamedLoss
    gain: float
    stderr: float
    score: float
    """The metric's value."""

    @property
    def initial_loss(self) -> float:
        with torch.no_grad():
            return self.loss(self.model(self.inputs), self.labels).item()

    @property
    def final_loss(self) -> float:
        """The mean loss after the witness's steps."""
        return self.initial_loss * (1 - self.gain)


@dataclass(frozen=True, eq=False, repr=False)
class Witness:
    """Two cases that a metric ties or misorders."""

    pair: Pair
    metric: Metric | str | None
    """The function, a built-in's name, or None for a user's function after loading."""
    name: str
    seed: int
    gains: tuple[MeanGain, MeanGain]
    scores: PairScores

    @property
    def kind(self) -> str:
        return self.pair.kind

    @property
    def target(self) -> str:
        return self.pair.target

    @property
    def lr(self) -> float:
        return self.pair.lr

    @property
    def batch_size(self) -> int | None:
        return self.pair.batch_size

    @property
    def steps(self) -> int:
        return self.pair.steps

    @property
    def cases(self) -> tuple[WitnessCase, ...]:
        """The two cases, first the one with the greater gain, or for the outcome the lower final loss."""
        figures = zip(self.pair.cases, self.gains, self.scores[:2], strict=True)
        return tuple(WitnessCase(*case, self.pair.loss, *gain, score) for case, gain, score in figures)

    @property
    def fooled(self) -> bool:
        """Always true of a witness that an audit found; after `replay`, whether it still is one."""
        return decisive(self.pair, *self.gains) and wrong(self.kind, self.scores, allowance=LEAST_STANDARD_ERRORS)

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
        try:
            with small_work():
                gains, scores = measure_gains(self.pair, ROLLOUTS, seed), score_carefully(function, self.pair, seed)
        except MetricFailure as failure:
            raise ValueError(str(failure)) from failure
        return Witness(self.pair, metric, metric_name(function), seed, gains, scores)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write to a new or empty `folder`."""
        storage.write_witness(Path(folder).expanduser(), self.pair, self._record())

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return self._record().model_dump(mode="json") | {
            "target": self.target,
            "initial_losses": self.pair.initial_losses,
            "final_losses": [case.final_loss for case in self.cases],
            "fooled": self.fooled,
        }

    def _record(self) -> storage.WitnessRecord:
        pair = self.pair
        return storage.WitnessRecord(
            metric=self.name,
            built_in=isinstance(self.metric, str),
            kind=pair.kind,
            source=pair.source,
            activation=pair.activation,
            loss=pair.loss,
            lr=pair.lr,
            batch_size=pair.batch_size,
            steps=pair.steps,
            seed=self.seed,
            gains=(self.gains[0].mean, self.gains[1].mean),
            gain_stderrs=(self.gains[0].stderr, self.gains[1].stderr),
            scores=(self.scores.first, self.scores.second),
            score_stderr=self.scores.stderr,
        )

    def __repr__(self) -> str:
        pair = self.pair
        batch = "full batch" if self.batch_size is None else f"batch {self.batch_size}"
        if self.target == "gain":
            measured = f"gains {_both(self.gains)}"
        else:
            starts = _both((loss, 0) for loss in pair.initial_losses)
            measured = f"final losses {_both(final_losses(pair, self.gains))} from {starts}"
        return (
            f"{measured}, scored {self.scores.first:.6g} and {self.scores.second:.6g} "
            f"({pair.source}, {pair.activation}, {pair.loss}, n = {len(pair.tasks[0].inputs)}, {batch}, "
            f"lr = {self.lr:.3g}, k = {self.steps})"
        )


def _both(estimates: Iterable[tuple[float, float]]) -> str:
    return " and ".join(
        f"{round(mean, 12) + 0:.3g}" + (f" ± {stderr:.2g}" if stderr > 1e-12 else "") for mean, stderr in estimates
    )


def load_witness(folder: str | PathLike[str]) -> Witness:
    """The witness that `Witness.save` wrote, with its figures as they were stored.

    Args:
        folder: One witness's folder, such as `labels` within an audit's. One that was damaged or edited is refused.
    """
    pair, record = storage.read_witness(Path(folder).expanduser())
    first, second = map(MeanGain, record.gains, record.gain_stderrs)
    metric = record.metric if record.built_in else None
    scores = PairScores(*record.scores, record.score_stderr)
    return Witness(pair, metric, record.metric, record.seed, (first, second), scores)
