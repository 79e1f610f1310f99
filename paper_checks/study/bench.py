"""The study on one of the paper's testbeds."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainability.numerics.arguments import Progress, silent
from trainability.numerics.testbeds.tasks import Location

from .driver import Metrics, run_study
from .execution.experiment import new_experiment, remedies_of
from .execution.setup import engine_setup, open_stream
from .execution.stored_runs import StoredRuns
from .reporting.results import Results
from .scheduling.job_runner import JobRunner
from .settings.presets import choose_settings, given_settings
from .storage.folder import Folder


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
    progress: Progress = silent,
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
            Its settings stand in for the preset, and one that would have changed its training is refused.
        seed: The seed of everything random; 0 by default.
        config: A TOML file of settings that change the preset.
        metrics: Your own functions `(model, inputs, labels, loss)` to score too: one, several, or a mapping by name.
        data_dir: MNIST's folder, for "pmnist".
        workers: How many processes to use; by default up to one for each core.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        device: The torch device for gains and diagnostics. Training and the outcome stay on the CPU.
        figures: Whether to draw the figures.
        progress: Called with a label, the work done and the work in all.
        announce: Called with an estimate of the time, in words, before the work starts.
        **settings: Single settings, such as `runs=3` or `remedies=["none", "redo(threshold=0.025)", Mine()]`, which
            override the preset and `config`.
    """
    folder = Folder(Path(out).expanduser().absolute())
    given, held = given_settings(config, settings if seed is None else settings | {"seed": seed}), folder.experiment()
    source = None if from_dir is None else StoredRuns.open(Path(from_dir).expanduser().absolute(), testbed, folder)
    if held and held.settings.testbed == testbed and preset is None and config is None and not given:
        preset, chosen = held.preset, held.settings
    else:
        stored = (source.experiment.preset, source.experiment.settings) if source else None
        preset, chosen = choose_settings(testbed, preset, given, stored)
    runner = JobRunner(workers, scheduler, device, progress, announce)
    remedies = remedies_of(chosen, given, held or (source.experiment if source else None))
    setup = engine_setup(chosen, open_stream(chosen, preset, data_dir), device, remedies)
    runner = replace(runner, seeds_global_generators=setup.trains_through_torch)
    return run_study(folder, setup, new_experiment(preset, setup, device), source, metrics, runner, figures=figures)
