"""The study on one of the paper's testbeds."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from trainability.numerics.arguments import Progress, shown
from trainability.numerics.intervals import Interval
from trainability.numerics.perceptrons import Architecture
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.remedies.weight_rules import NormalizeProject, WeightDecay
from trainability.numerics.testbeds.tasks import Location, TaskStream
from trainability.numerics.training.continual import train_runs
from trainability.numerics.training.engine_trainer import EngineTrainer

from .claims import BASELINES
from .results import Results
from .run import Metrics, Study, remedies_of
from .scores import within_tasks
from .settings import TESTBEDS, Candidates, Settings, candidates, given_settings, settings_of
from .setup import Setup, require_job_fits
from .store import open_folders
from .workers import Runner

_TIMED_TASKS = 6
# A coarse clock can miss a whole trial.
_LEAST_SECONDS = 1e-3


def bench(
    testbed: str,
    preset: str | None = None,
    *,
    out: Location,
    from_dir: Location | None = None,
    seed: int | None = None,
    config: Location | None = None,
    metrics: Metrics = None,
    data_dir: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    figures: bool = True,
    progress: Progress | None = None,
    announce: Callable[[str], None] | None = None,
    **settings: Any,
) -> Results:
    """Train continually, compare remedies, and score how well each diagnostic ranks the checkpoints.

    Finished work in `out` is never done again, and a folder that holds another experiment is refused. The numbers
    do not depend on `workers`, on `scheduler`, or on how often the call was interrupted.

    Args:
        testbed: "scr" (Slowly-Changing Regression) or "pmnist" (Permuted MNIST).
        preset: "quick" (the default), "standard", "paper", or for "pmnist" "dohare". With no preset and no setting,
            `out` keeps its own.
        out: The results folder: new, empty, or one to resume.
        from_dir: Another results folder, whose checkpoints are measured in place of training. It is left as it is.
            Its settings stand in for the preset. You may change the measuring, and take fewer runs or remedies.
        seed: The seed of everything random; 0 by default.
        config: A TOML file of settings that change the preset.
        metrics: Your own functions `(model, inputs, labels, loss)` to score too: one, several, or a mapping by name.
        data_dir: For "pmnist", a folder with MNIST's IDX files, torchvision's MNIST/raw or Keras's mnist.npz.
        workers: How many processes to use; by default up to one for each core.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        device: The torch device for gains and diagnostics. Training and the outcome stay on the CPU.
        figures: Whether to draw the figures.
        progress: Called with a label, the work done and the work in all. By default a terminal shows a line.
        announce: Called with an estimate of the time, in words, before the work starts.
        **settings: Single settings, such as `runs=3` or `remedies=["none", "redo(threshold=0.025)", Mine()]`, which
            override the preset and `config`.
    """
    given = given_settings(config, settings if seed is None else settings | {"seed": seed})
    folder, source = open_folders(out, from_dir, testbed)
    held, stored = folder.experiment(), source.experiment() if source else None
    if held and held.settings.testbed == testbed and preset is None and config is None and not given:
        preset, chosen = held.preset, held.settings
    else:
        in_file = given.pop("preset", stored.preset if stored else "quick")
        preset = in_file if preset is None else preset
        chosen = settings_of(testbed, preset, given, stored.settings if stored and stored.preset == preset else None)
    stream = TESTBEDS[testbed].open_stream(chosen, preset, data_dir)
    setup = setup_of(chosen, stream, remedies_of(chosen, given, held or stored), device)
    wanted = setup.experiment(preset, stream.data)
    estimate = None if chosen.needs_torch else partial(estimated_seconds, setup)
    with shown(progress) as progress:
        runner = Runner(workers, scheduler, device, progress, announce)
        return Study(folder, setup, wanted, runner, estimate).run(source, metrics, figures=figures)


def setup_of(
    settings: Settings, stream: TaskStream | None = None, remedies: Candidates | None = None, device: str = "cpu"
) -> Setup:
    """Refuses a remedy that cannot work, and settings whose jobs would not fit in memory."""
    stream = stream or TESTBEDS[settings.testbed].open_stream(settings, "quick", None)
    engine, remedies = EngineTrainer(settings, stream), candidates(settings) if remedies is None else remedies
    for remedy in (each for tried in remedies.values() for each in tried):
        if isinstance(remedy, WeightDecay) and remedy.weight_decay * settings.train_lr >= 1:
            raise ValueError("weight_decay × train_lr must be below 1, or one step would wipe out the weights")
        if isinstance(remedy, NormalizeProject) and settings.normalization == "none":
            raise ValueError("normalize_project acts only on layers that are normalised: set normalization to layer")
        if remedy.reads and settings.activation == "crelu":
            raise ValueError("CReLU's units come in pairs that cannot die, so no remedy can reset them")
    require_job_fits(_memory_needs(settings, stream, engine.network))
    return Setup(settings, remedies, stream.loss == "mse", device, engine)


def _memory_needs(settings: Any, stream: TaskStream, network: Architecture) -> dict[str, int]:
    """The bytes in a job's large arrays, under the settings that they grow with."""
    runs, checkpoints, units = network.learners_at_once, settings.checkpoint_count, sum(network.sizes)
    batch, drawn = settings.batch_size, max(settings.sampled_batches * settings.batch_size, settings.subsample_batches)
    products = min(stream.held_out_rows**2, drawn * batch)
    return {
        "widths, or the number of checkpoints": 4 * network.parameter_count * (checkpoints * max(runs, 6) + 16),
        "train_examples": 48 * runs * settings.train_examples * stream.outputs,
        "held_out_examples or widths": (24 + 4 * runs) * settings.held_out_examples * units,
        "rollouts, steps or batch_size": 16 * settings.rollouts * (batch * max(settings.steps) + 5 * checkpoints),
        "sampled_batches, subsample_batches or batch_size": 16 * (drawn * units + products * len(network.sizes)),
    }


@np.errstate(all="ignore")
def estimated_seconds(setup: Setup) -> tuple[float, float]:
    """The time on one core of one training job and of one measuring job, from short trials on a young network.

    It runs high where many units die later.
    """
    settings, engine, stamps = setup.settings, setup.engine, []
    assert engine
    tasks = min(_TIMED_TASKS, settings.train_tasks) + 1
    short = settings.model_copy(update={"train_tasks": tasks, "checkpoint_every": tasks})
    runs = range(min(engine.runs_per_job, settings.runs))
    young = train_runs(engine, short, runs, Remedy(), lambda *_: stamps.append(time.thread_time()))[0].checkpoints
    # The first task, which compiles, is not timed. The next few are slow too, until units have begun to die.
    training = np.diff(stamps)[(tasks - 1) // 2 :].mean() * (settings.train_tasks + settings.checkpoint_count)
    # The first trial compiles. Narrow networks are measured many at a time.
    measuring, timed = 0.0, min(64 if engine.network.is_narrow else 2, settings.checkpoint_count)
    for count in (1, timed) if settings.held_out_tasks else ():
        started = time.thread_time()
        setup.measure_on_engine(setup.columns(), 0, settings.repeated_tasks, young.take([-1] * count))
        measuring = (time.thread_time() - started) * settings.checkpoint_count / count
    return max(float(training), _LEAST_SECONDS), max(measuring, _LEAST_SECONDS)


@dataclass(frozen=True)
class SmallRun:
    description: str
    accuracy: dict[str, dict[int, Interval]]
    """`accuracy[name][k]` has `mean`, `low` and `high`."""


def small_scr_run() -> SmallRun:
    """A run of Slowly-Changing Regression that is quick enough to end `verify` with. Nothing is stored."""
    runs, tasks = 4, 4
    sizes = {"runs": runs, "train_tasks": 200, "checkpoint_every": 10, "held_out_tasks": tasks, "rollouts": 32}
    setup = setup_of(settings_of("scr", "quick", sizes | {"subsample_sizes": (), "measure": "ranks"}))
    trained = setup.train(runs=range(runs), label="none")
    parts = [
        setup.measure(run=run, task=task, checkpoints=trained[run].checkpoints)
        for run, task in product(range(runs), range(tasks))
    ]

    def column(name: str) -> np.ndarray:
        return np.reshape([part[f"cells/{name}"] for part in parts], (runs, tasks, -1))

    return SmallRun(
        "A small run of Slowly-Changing Regression, far below the paper's size: 4 runs of 200 tasks, 21 checkpoints, "
        "4 held-out tasks and 32 rollouts.",
        {
            name: {k: within_tasks(column(name), column(f"gain_{k}")) for k in setup.settings.steps}
            for name in ("readiness", *BASELINES)
        },
    )
