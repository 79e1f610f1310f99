"""The study on the user's own model and tasks."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainability.numerics.arguments import Progress, silent
from trainability.numerics.problem.losses import LossLike, make_objective
from trainability.numerics.testbeds.tasks import Location
from trainability.numerics.training.any_model.own_code import OwnCode
from trainability.numerics.training.any_model.saved import checksums, saved_runs

from .driver import Metrics, run_study
from .execution.experiment import new_experiment, remedies_of
from .execution.own_setup import own_setup
from .execution.setup import require_job_fits
from .execution.stored_runs import StoredRuns
from .reporting.results import Results
from .scheduling.job_runner import JobRunner
from .settings.flat import OWN
from .settings.own import fitted_to_held_out, own_settings
from .settings.presets import given_settings
from .storage.folder import Folder
from .storage.records import OwnRecord, TrainedBy
from .user_code.fingerprint import Fingerprint
from .user_code.survey import survey

_NAMED_OPTIMIZERS = {torch.optim.Adam: "adam", torch.optim.SGD: "sgd"}


def study(
    make_model: Callable[..., nn.Module],
    tasks: Callable[[int, int], Any] | None,
    held_out: Callable[[int, int], Any] | None,
    loss: LossLike,
    *,
    out: Location,
    train: Callable[..., Any] | None = None,
    checkpoints: Any = None,
    from_dir: Location | None = None,
    config: Location | None = None,
    metrics: Metrics = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    figures: bool = True,
    progress: Progress = silent,
    **settings: Any,
) -> Results:
    """Train your model on task after task, compare remedies, and score how each diagnostic ranks its checkpoints.

    Finished work in `out` is never done again. A folder that was filled by other settings, code or data is refused.
    Your functions run with the global random generators seeded for that call, and the generators are then put back.

    Args:
        make_model: Builds the model. It takes no argument, or the run's number.
        tasks: From the run's number and the task's, a training task: any data that `readiness` takes, or whatever
            your `train` does. None with `checkpoints`.
        held_out: Likewise, the data of a task on which checkpoints are measured. None only compares the remedies.
        loss: The name of a loss, such as "cross_entropy", or a function of the outputs and the labels.
        out: The results folder: new, empty, or one to resume.
        train: Your own `train(model, optimizer, task)`, which learns one task. It may return its online loss, or a
            dict of scores, and may take keyword-only `run`, `index` and `state`, a dict that lasts for the run.
        checkpoints: Saved state dicts to measure in place of training: for one run a folder, a glob pattern, a list
            of files or a dict of files by age, and for several runs a list of these.
        from_dir: Another results folder of this model and these tasks, whose checkpoints are measured again.
        config: A TOML file of settings.
        metrics: Your own functions `(model, inputs, labels, loss)` to score too: one, several, or a mapping by name.
        workers: How many processes to use; by default up to one for each core. With 1, all runs in this one.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        device: The torch device to train and measure on.
        figures: Whether to draw the figures.
        progress: Called with a label, the work done and the work in all.
        **settings: Those of `bench`, such as `runs`, `train_tasks`, `train_lr`, `batch_size` and `remedies`, and also
            `epochs` and `train_batch_size`. `optimizer` may be a torch optimiser's class, or a function from
            parameters to an optimiser.
    """
    _check_functions(make_model, tasks, held_out, train, checkpoints)
    make_objective(loss)
    folder, given = Folder(Path(out).expanduser().absolute()), given_settings(config, settings)
    optimizer = _own_optimizer(given)
    saved = None if checkpoints is None else saved_runs(checkpoints)
    source = None if from_dir is None else StoredRuns.open(Path(from_dir).expanduser().absolute(), OWN, folder)
    stored = source.experiment if source else None
    folder.experiment()  # Refuses a folder in another use, before any work.
    training: TrainedBy = "saved" if saved else "function" if train else "ours"
    shape = (len(saved), len(saved[0])) if saved else None
    chosen = own_settings(given, stored.settings if stored else None, training, shape, measures=held_out is not None)
    runner = JobRunner(workers, scheduler, device, progress, None, seeds_global_generators=True)

    functions: dict[str, Any] = {"make_model": make_model, "loss": loss, "train": train, "optimizer": optimizer}
    code = OwnCode(make_model, tasks, held_out, loss, chosen.seed, device)
    trial = partial(
        survey, replace(code, device="cpu"), chosen.runs, chosen.held_out_tasks, tasks_are_data=training == "ours"
    )
    found = runner.call(trial, [make_model, tasks, held_out, loss])
    chosen = fitted_to_held_out(chosen, given, found.held_out_sizes)
    require_job_fits({"the number of checkpoints": 3 * found.state_bytes * chosen.checkpoint_count})
    remedies = remedies_of(chosen, given, stored)
    setup = own_setup(chosen, remedies, replace(code, same_model=found.same_model), optimizer, train, saved)

    # Data is recognised by a few numbers made from it, and any other kind of task by its code.
    functions |= {"tasks": tasks if train else None, "checkpoints": [*map(checksums, saved)] if saved else None}
    own = OwnRecord(
        found.model_name,
        found.parameters,
        training,
        chosen.optimizer if optimizer is None else optimizer.__name__ if isinstance(optimizer, type) else "function",
        {name: Fingerprint(each).hex for name, each in functions.items()},
        Fingerprint(tasks).hex,
        found.sketches,
    )
    return run_study(folder, setup, new_experiment(OWN, setup, device, own), source, metrics, runner, figures=figures)


def _check_functions(make_model: Any, tasks: Any, held_out: Any, train: Any, checkpoints: Any) -> None:
    if isinstance(make_model, nn.Module) or not callable(make_model):
        raise TypeError(f"make_model must be a function that builds the model, got a {type(make_model).__name__}")
    for name, function in {"tasks": tasks, "held_out": held_out}.items():
        if function is not None:
            try:
                inspect.signature(function).bind(0, 0)
            except TypeError as error:
                raise TypeError(f"{name} must be a function of (run, index) that returns data: {error}"[:300]) from None
    if checkpoints is None and tasks is None:
        raise ValueError("give tasks to train on, or else checkpoints to measure")
    if checkpoints is not None and (tasks or train or not held_out):
        raise ValueError("saved checkpoints are only measured: give held_out, None for tasks, and no train")


def _own_optimizer(given: dict[str, Any]) -> Callable[..., Any] | None:
    """Taken out of the settings, unless it has a name there."""
    optimizer = given.get("optimizer", "adam")
    if isinstance(optimizer, str):
        return None
    if not callable(optimizer):
        raise TypeError(
            "optimizer must be a name, a class, or a function from parameters to an optimiser: each run needs its own"
        )
    del given["optimizer"]
    if isinstance(optimizer, type) and optimizer in _NAMED_OPTIMIZERS:
        given["optimizer"] = _NAMED_OPTIMIZERS[optimizer]
        return None
    if "train_lr" in given and not isinstance(optimizer, type):
        raise ValueError("train_lr would have no effect: your optimizer function sets the step size")
    return optimizer
