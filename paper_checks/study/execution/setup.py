"""The stream of tasks, the trainer and the measurer that some settings describe."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from trainability.numerics.engine.network import Architecture
from trainability.numerics.measuring.engine_measurer import EngineMeasurer
from trainability.numerics.measuring.measurements import Measurer
from trainability.numerics.testbeds.table import TESTBEDS
from trainability.numerics.testbeds.tasks import Location, TaskStream
from trainability.numerics.training.checkpoints import Trainer
from trainability.numerics.training.engine_trainer import EngineTrainer
from trainability.paper_checks.study.execution.estimates import engine_seconds
from trainability.paper_checks.study.settings.flat import Settings

JOB_BYTES = 8 * 2**30
"""The most memory that one job may need."""


@dataclass(frozen=True)
class Setup:
    settings: Settings
    stream: TaskStream
    trainer: Trainer
    measurer: Measurer
    hessian_method: str
    """How `hessian_rank` is found: "exact", or "gram" from per-example gradients."""
    estimate_seconds: Callable[[], tuple[float, float]] | None = None
    """Of one training job and one measuring job. Without it, the time left is learnt from the jobs that finish."""


def open_stream(settings: Settings, preset: str = "quick", data_dir: Location | None = None) -> TaskStream:
    testbed = TESTBEDS[settings.testbed]
    return testbed.open_stream(settings.only(testbed.settings), preset, data_dir)


def engine_setup(settings: Settings, stream: TaskStream, device: str = "cpu") -> Setup:
    """Refuses a remedy that cannot work, and settings whose jobs would not fit in memory."""
    trainer = EngineTrainer(settings, stream)
    for label in settings.remedies:
        trainer.check(settings.remedy(label))
    needs = _memory_needs(settings, stream, trainer.network)
    if sum(needs.values()) > JOB_BYTES:
        raise ValueError(
            f"one job would need about {sum(needs.values()) // 2**30:,} GB of memory, and the limit is "
            f"{JOB_BYTES // 2**30} GB; reduce {max(needs, key=needs.__getitem__)}"
        )
    measurer = EngineMeasurer(settings, stream, trainer.network, settings.checkpoint_count, trainer.optimizer, device)
    estimate = partial(engine_seconds, trainer, measurer, settings.runs)
    return Setup(settings, stream, trainer, measurer, measurer.hessian_method, estimate)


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
