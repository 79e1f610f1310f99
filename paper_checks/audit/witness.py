"""A pair that fooled a metric, with the figures that show it.

On disk it is a JSON record, and one safetensors file with the weights and data of both cases.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt
from safetensors import SafetensorError
from torch import Tensor, nn

from trainability.numerics.activations import ACTIVATIONS
from trainability.numerics.arguments import one_of, whole_number
from trainability.numerics.files.storage import (
    JsonFormat,
    file_checksum,
    parse,
    require_empty,
    verify_files,
    with_checksums,
    write_file,
)
from trainability.numerics.instances.counterexample import network
from trainability.numerics.problem.losses import NamedLoss

from ..user_metric import Metric, MetricFailure, metric_name
from .judging import (
    LEAST_STANDARD_ERRORS,
    Estimate,
    PairScores,
    as_metric,
    decisive,
    final_losses,
    measure_gains,
    score_carefully,
    wrong,
)
from .pairs import Case, Pair, small_work
from .recipes import SPACES

ROLLOUTS = 256
FORMAT = JsonFormat(version=2)
RECORD, TENSORS = "witness.json", "witness.safetensors"
_SIDES = ("first", "second")
_MODEL_PREFIXES = {"gain": ("model.", "model."), "outcome": ("first.model.", "second.model.")}
"""A checkpoint that both cases share is stored once. Format 1 had only those."""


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
    gains: list[Estimate]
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
        return decisive(self.pair, self.gains) and wrong(self.kind, self.scores, allowance=LEAST_STANDARD_ERRORS)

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
        target = Path(folder).expanduser()
        require_empty(target)
        target.mkdir(parents=True, exist_ok=True)
        tensors: dict[str, Tensor] = {}
        for side, prefix, (model, inputs, labels) in zip(
            _SIDES, _MODEL_PREFIXES[self.target], self.pair.cases, strict=True
        ):
            tensors |= {**model.state_dict(prefix=prefix), f"{side}.inputs": inputs, f"{side}.labels": labels}
        # Copies, because the two tasks may share their inputs, and safetensors refuses shared memory.
        copies = {name: each.clone().contiguous() for name, each in tensors.items()}
        write_file(target / TENSORS, safetensors.torch.save(copies))
        # The record comes last, so a folder that has one is complete.
        FORMAT.write(target / RECORD, with_checksums(self._record(), {TENSORS: file_checksum(target / TENSORS)}))

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return self._record() | {
            "target": self.target,
            "initial_losses": self.pair.initial_losses,
            "final_losses": [case.final_loss for case in self.cases],
            "fooled": self.fooled,
        }

    def _record(self) -> dict[str, Any]:
        means, stderrs = zip(*self.gains, strict=True)
        return _Record(
            **vars(self.pair),
            metric=self.name,
            built_in=isinstance(self.metric, str),
            seed=self.seed,
            gains=means,
            gain_stderrs=stderrs,
            scores=self.scores[:2],
            score_stderr=self.scores.stderr,
        ).model_dump(mode="json")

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
            f"({pair.source}, {pair.activation}, {pair.loss}, n = {len(pair.cases[0].inputs)}, {batch}, "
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
    path = Path(folder).expanduser() / RECORD
    if not path.is_file():
        raise ValueError(f"{path.parent} is not a witness's folder: {RECORD} is missing")
    document = FORMAT.read(path)
    record = parse(_Record, document, path)
    prefixes = _MODEL_PREFIXES[SPACES[one_of("kind", record.kind, SPACES)].target]
    activation = one_of("activation", record.activation, ACTIVATIONS)
    try:
        tensors = safetensors.torch.load(path.with_name(TENSORS).read_bytes())
        models = {prefix: _stored_model(tensors, prefix, activation) for prefix in prefixes}
        cases = tuple(
            Case(models[prefix], tensors[f"{side}.inputs"], tensors[f"{side}.labels"])
            for side, prefix in zip(_SIDES, prefixes, strict=True)
        )
        pair = Pair(cases, **record.model_dump(include={field.name for field in fields(Pair)}))
        _ = pair.initial_losses  # Fails if the weights do not fit the data.
    except (SafetensorError, FileNotFoundError, KeyError, RuntimeError, ValueError) as error:
        raise ValueError(f"{path.with_name(TENSORS)} is missing or damaged: {error!r}") from None
    verify_files(document, path, TENSORS)
    gains = list(map(Estimate, record.gains, record.gain_stderrs))
    scores = PairScores(*record.scores, record.score_stderr)
    return Witness(pair, record.metric if record.built_in else None, record.metric, record.seed, gains, scores)


def load_witnesses(folder: Path) -> list[Witness]:
    """The witness in this folder, or else those in the folders beneath it."""
    found = sorted(path.parent for pattern in ("", "*/") for path in folder.glob(pattern + RECORD))
    if not found:
        raise ValueError(f"{folder} holds no saved witness: no {RECORD} was found")
    return list(map(load_witness, found))


def _stored_model(tensors: dict[str, Tensor], prefix: str, activation: str) -> nn.Sequential:
    layers = max(1, sum(name.startswith(prefix) and not name.endswith(".bias") for name in tensors))
    weights = [tensors[f"{prefix}{2 * layer}.weight"] for layer in range(layers)]
    return network(weights, activation, tensors.get(f"{prefix}{2 * layers - 2}.bias"))
