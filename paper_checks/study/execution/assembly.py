"""The testbed that some settings describe."""

from trainability.numerics.testbeds.interface import Images, Testbed
from trainability.numerics.testbeds.pmnist import PermutedImages
from trainability.numerics.testbeds.scr import SlowlyChangingRegression
from trainability.numerics.testbeds.settings import Settings
from trainability.numerics.testbeds.tasks import TaskSource
from trainability.paper_checks.study.execution.testbed import EngineTestbed

JOB_BYTES = 8 * 2**30
"""The most memory that one job may need."""


def make_testbed(settings: Settings, images: Images | None = None) -> Testbed:
    """Permuted MNIST needs `images`. Settings whose jobs would not fit in memory are refused."""
    if "weight_decay" in settings.remedies and settings.weight_decay * settings.train_lr >= 1:
        raise ValueError("weight_decay × train_lr must be below 1, or one step would wipe out the weights")
    source: TaskSource
    if settings.testbed == "scr":
        source = SlowlyChangingRegression(settings)
    elif images is None:
        raise ValueError("the pmnist testbed needs images")
    else:
        source = PermutedImages(settings, images)
    testbed = EngineTestbed(settings, source)
    needs = _memory_needs(testbed, source)
    if sum(needs.values()) > JOB_BYTES:
        raise ValueError(
            f"one job would need about {sum(needs.values()) // 2**30:,} GB of memory, and the limit is "
            f"{JOB_BYTES // 2**30} GB; reduce {max(needs, key=needs.__getitem__)}"
        )
    return testbed


def _memory_needs(testbed: EngineTestbed, source: TaskSource) -> dict[str, int]:
    """Bytes in the arrays that grow with the settings, under the names of the settings that they grow with."""
    settings, network, runs = testbed.settings, testbed.network, testbed.runs_per_job
    checkpoints, units = settings.checkpoint_count, sum(network.sizes)
    drawn = max(settings.sampled_batches * settings.batch_size, settings.subsample_batches)
    products = min(source.held_out_rows**2, drawn * settings.batch_size)
    weights = 4 * network.parameter_count * (checkpoints * max(runs, 6) + 16)
    batches = 16 * settings.batch_size * (settings.rollouts * max(settings.steps) + units)
    losses = 8 * checkpoints * settings.rollouts * (len(settings.steps) + 6)
    sampled = 16 * (drawn + min(drawn, products) * units + products * len(network.sizes))
    return {
        "widths, or the number of checkpoints": weights,
        "train_tasks": 32 * runs * settings.train_tasks,
        "train_examples": 48 * runs * settings.train_examples * source.outputs,
        "held_out_examples or widths": 24 * settings.held_out_examples + 24 * source.held_out_rows * units,
        "rollouts, steps or batch_size": batches,
        "rollouts, or the number of steps or checkpoints": losses,
        "sampled_batches, subsample_batches or batch_size": sampled,
    }
