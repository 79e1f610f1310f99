"""The trainer, the measurer and the remedies that some settings describe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from trainability.numerics.measuring.engine_measurer import EngineMeasurer
from trainability.numerics.measuring.measurements import Measurements, Measurer
from trainability.numerics.perceptrons import Architecture
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.testbeds.table import TESTBEDS
from trainability.numerics.testbeds.tasks import DataSource, Location, TaskStream, held_out_arrays
from trainability.numerics.training.continual import Checkpoint, Checkpoints, State, Trainer
from trainability.numerics.training.engine_trainer import EngineTrainer, as_states

from ..scheduling.job_runner import JobRunner
from ..settings.flat import Settings
from ..storage.folder import Folder
from ..storage.records import Experiment
from .estimates import engine_seconds

if TYPE_CHECKING:
    from torch import nn

JOB_BYTES = 8 * 2**30
"""The most memory that one job may need."""


class MetricCase(NamedTuple):
    """What a user's metric is called with."""

    model: "nn.Module"
    inputs: Any
    labels: Any
    loss: Callable[[Any, Any], Any]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that a job needs. It travels to the workers."""

    settings: Settings
    data: DataSource
    loss_name: str
    remedies: Mapping[str, list[Remedy]]
    """Each label's candidates: several if it is to be tuned. A user's own is absent unless this call names it."""
    trainer: Trainer
    measurer: Measurer
    hessian_method: str
    """How `hessian_rank` is found: "exact", or "gram" from per-example gradients."""
    estimate_seconds: Callable[[], tuple[float, float]] | None = None
    """Of one training job and one measuring job. Without it, the time left is learnt from the jobs that finish."""
    seeds_global_generators: ClassVar[bool] = False
    """Whether the user's code runs with the global generators seeded, and not with private ones."""

    def remedy(self, label: str, candidate: int) -> Remedy:
        if label not in self.remedies:
            raise ValueError(f"{label} has training left to do, and is a remedy of your own: name the remedies again")
        return self.remedies[label][candidate]

    def trainer_for(self, remedy: Remedy) -> Trainer:
        return self.trainer

    def trial_trainer(self, remedy: Remedy) -> Trainer:
        """For tuning, which needs no checkpoints."""
        tasks = self.settings.trial_tasks
        shorter = self.settings.model_copy(update={"train_tasks": tasks, "checkpoint_every": tasks})
        return replace(self.trainer_for(remedy), settings=shorter)  # type: ignore[type-var]

    def measure(self, run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        return self.measurer.measure(run, task, checkpoints)

    def user_code(self) -> list[Any]:
        return [each for tried in self.remedies.values() for each in tried if type(each) not in REMEDIES.values()]

    def metric_case(self, run: int, task: int, checkpoint: Checkpoint) -> MetricCase:
        raise NotImplementedError

    def check_tasks(self, folder: Folder, held: Experiment, wanted: Experiment, runner: JobRunner) -> None:
        """Refuse a folder whose runs were trained on other tasks, where the experiment's record cannot show that."""

    def as_states(self, vectors: np.ndarray) -> State:
        """Format 1 held each checkpoint as one vector."""
        raise ValueError("format 1 holds only the testbeds' networks")


@dataclass(frozen=True, kw_only=True)
class EngineSetup(Setup):
    stream: TaskStream
    trainer: EngineTrainer
    measurer: Measurer

    @property
    def trains_through_torch(self) -> bool:
        """Under any of the remedies."""
        return not all(self._is_on_engine(each) for tried in self.remedies.values() for each in tried)

    def _is_on_engine(self, remedy: Remedy) -> bool:
        return (remedy.on_engine or type(remedy) is Remedy) and not self.settings.needs_torch

    def trainer_for(self, remedy: Remedy) -> Trainer:
        if self._is_on_engine(remedy):
            return self.trainer
        from trainability.numerics.training.any_model.testbed_route import through_torch  # torch is slow to import.

        return through_torch(self.trainer)

    def metric_case(self, run: int, task: int, checkpoint: Checkpoint) -> MetricCase:
        import torch

        from trainability.numerics.problem.losses import NamedLoss

        inputs, labels = map(torch.tensor, held_out_arrays(self.stream, run, task))
        return MetricCase(self.trainer_for(Remedy()).module(checkpoint), inputs, labels, NamedLoss(self.stream.loss))

    def as_states(self, vectors: np.ndarray) -> State:
        return as_states(self.trainer.network, vectors)


def open_stream(settings: Settings, preset: str = "quick", data_dir: Location | None = None) -> TaskStream:
    testbed = TESTBEDS[settings.testbed]
    return testbed.open_stream(settings.only(testbed.settings), preset, data_dir)


def engine_setup(
    settings: Settings, stream: TaskStream, device: str = "cpu", remedies: Mapping[str, list[Remedy]] | None = None
) -> EngineSetup:
    """Refuses a remedy that cannot work, and settings whose jobs would not fit in memory."""
    trainer = EngineTrainer(settings, stream)
    remedies = {label: [settings.remedy(label)] for label in settings.remedies} if remedies is None else remedies
    for candidates in remedies.values():
        for remedy in candidates:
            trainer.check(remedy)
    require_job_fits(_memory_needs(settings, stream, trainer.network))
    measurer = EngineMeasurer(settings, stream, trainer.network, settings.checkpoint_count, trainer.optimizer, device)
    setup = EngineSetup(
        settings=settings,
        data=stream.data,
        loss_name=stream.loss,
        remedies=remedies,
        trainer=trainer,
        measurer=measurer,
        hessian_method=measurer.hessian_method,
        estimate_seconds=partial(engine_seconds, trainer, measurer if settings.held_out_tasks else None, settings.runs),
        stream=stream,
    )
    if not settings.needs_torch:
        return setup
    module = setup.trainer_for(Remedy()).module
    in_torch = replace(measurer.through_torch(device), module=lambda run, checkpoint: module(checkpoint))
    return replace(setup, measurer=in_torch, estimate_seconds=None)


def require_job_fits(needs: Mapping[str, int]) -> None:
    if sum(needs.values()) > JOB_BYTES:
        raise ValueError(
            f"one job would need about {sum(needs.values()) // 2**30:,} GB of memory, and the limit is "
            f"{JOB_BYTES // 2**30} GB; reduce {max(needs, key=needs.__getitem__)}"
        )


def _memory_needs(settings: Settings, stream: TaskStream, network: Architecture) -> dict[str, int]:
    """Bytes in the arrays that grow with the settings, under the names of the settings that they grow with."""
    runs, checkpoints, units = network.learners_at_once, settings.checkpoint_count, sum(network.sizes)
    drawn = max(settings.sampled_batches * settings.batch_size, settings.subsample_batches)
    products = min(stream.held_out_rows**2, drawn * settings.batch_size)
    weights = 4 * network.parameter_count * (checkpoints * max(runs, 6) + 16)
    batches = 16 * settings.batch_size * (settings.rollouts * max(settings.steps) + units)
    losses = 8 * checkpoints * settings.rollouts * (len(settings.steps) + 6)
    sampled = 16 * (drawn + min(drawn, products) * units + products * len(network.sizes))
    learning = settings.held_out_examples * (24 + 4 * runs * (network.is_narrow * stream.inputs + 10 * stream.outputs))
    return {
        "widths, or the number of checkpoints": weights,
        "train_tasks": 32 * runs * settings.train_tasks,
        "train_examples": 48 * runs * settings.train_examples * stream.outputs,
        "held_out_examples or widths": learning + 24 * stream.held_out_rows * units,
        "rollouts, steps or batch_size": batches,
        "rollouts, or the number of steps or checkpoints": losses,
        "sampled_batches, subsample_batches or batch_size": sampled,
    }
