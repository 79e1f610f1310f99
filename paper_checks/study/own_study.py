"""The study on the user's own model and tasks."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from trainability.numerics.arguments import Progress, one_of, shown
from trainability.numerics.files.ages import by_age, is_checkpoint
from trainability.numerics.files.checkpoints import load_checkpoint
from trainability.numerics.generators import globally_seeded
from trainability.numerics.problem.data import OpenData
from trainability.numerics.problem.inspection import open_problem
from trainability.numerics.problem.losses import LossLike, make_objective
from trainability.numerics.problem.tensors import leaves, tensors
from trainability.numerics.quantities import Floats
from trainability.numerics.testbeds.tasks import DataSource, Location
from trainability.numerics.torch_compat import one_thread
from trainability.numerics.training.continual import Checkpoints, TrainedRun, stacked_states
from trainability.numerics.training.continual_torch import Batches, OwnTrainer, model_state, takes_step_size
from trainability.numerics.training.optimizers import OPTIMIZERS, build_optimizer

from ..user_metric import declared_keywords
from .fingerprint import sketch, sketches_agree, source_digest
from .results import Results
from .run import Metrics, Study, remedies_of
from .settings import OWN, Settings, changed_settings, given_settings, refuse_unused, with_subsamples_up_to
from .setup import Setup, require_job_fits
from .store import Experiment, Folder, OwnRecord, open_folders, whole_part
from .workers import Runner

SKETCHED_EXAMPLES = 1024
# Smaller than those of the testbeds, since torch is slower than the engine.
_DEFAULTS = {
    "testbed": OWN,
    "runs": 3,
    "train_tasks": 20,
    "checkpoint_every": 1,
    "train_lr": 0.001,
    "train_examples": None,
    "held_out_tasks": 2,
    "rollouts": 8,
    "sampled_batches": 32,
    "subsample_sizes": (),
    "measure": ("gain", "ranks", "outcome", "probe"),
}
_OFFERED = ("run", "index", "state")
_OF_OUR_NETWORKS = {"widths", "activation", "normalization", "init", "hessian_examples", "test_examples"}
_OF_TRAINING = {"train_examples", "train_tasks", "checkpoint_every", "remedies", "tune"}

SavedRun = dict[int, Path]
"""Each checkpoint's file or Hugging Face folder, by age."""


def study(
    make_model: Callable[..., nn.Module],
    tasks: Callable[[int, int], Any] | None,
    held_out: Callable[[int, int], Any] | None,
    loss: LossLike,
    *,
    out: Location,
    train: Callable[..., Any] | None = None,
    test: Callable[[int, int], Any] | None = None,
    checkpoints: Any = None,
    from_dir: Location | None = None,
    config: Location | None = None,
    metrics: Metrics = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    figures: bool = True,
    progress: Progress | None = None,
    **settings: Any,
) -> Results:
    """Train your model on task after task, compare remedies, and score how each diagnostic ranks its checkpoints.

    Finished work in `out` is never done again. A folder that was filled by other settings, code or data is refused.
    Your functions run with the global random generators seeded for that call, and the generators are then put back.

    Args:
        make_model: Builds the model. It takes no argument, or the run's number.
        tasks: `tasks(run, index)` gives a training task: any data that `readiness` takes, or whatever your `train`
            takes. Pass None with `checkpoints`.
        held_out: `held_out(run, index)` gives data on which checkpoints are measured. None only compares the remedies.
        loss: The name of a loss, such as "cross_entropy", or a function of the outputs and the labels.
        out: The results folder: new, empty, or one to resume.
        train: Your own `train(model, optimizer, task)`, which learns one task. It may return its online loss, or a
            dict of scores, and may take keyword-only `run`, `index` and `state`, a dict that lasts for the run.
        test: `test(run, index)` gives the data on which the model is scored after that training task,
            as `test_loss` and `test_accuracy`. It is seeded as `tasks` is, so both can draw the same permutation.
        checkpoints: Saved state dicts to measure in place of training: for one run a folder, a glob pattern, a list
            of files or a dict of files by age, and for several runs a list of these. Ages are read from the names.
        from_dir: Another results folder of this model and these tasks, whose checkpoints are measured again.
        config: A TOML file of settings.
        metrics: Your own functions `(model, inputs, labels, loss)` to score too: one, several, or a mapping by name.
        workers: How many processes to use; by default up to one for each core. With 1, all runs in this one.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        device: The torch device to train and measure on.
        figures: Whether to draw the figures.
        progress: Called with a label, the work done and the work in all. By default a terminal shows a line.
        **settings: Those of `bench`, such as `runs`, `train_tasks`, `train_lr`, `batch_size` and `remedies`, and also
            `epochs`. `optimizer` may be a torch optimiser's class, or a function from parameters to an optimiser.
            If that function needs `lr`, it is given `train_lr`, which can then be tuned. By default there are 3 runs
            of 20 tasks, learnt whole by Adam at 0.001 in batches of `batch_size`, with a checkpoint after each tenth.
            Each run has 2 held-out tasks, each gain has 8 rollouts, and there is no forecast.
    """
    _check_functions(make_model, tasks, held_out, test, train, checkpoints)
    keywords = [] if train is None else declared_keywords(train, "train", ("model", "optimizer", "task"), _OFFERED)
    is_mse, given = make_objective(loss).name == "mse", given_settings(config, settings)
    optimizer, saved = _own_optimizer(given), [] if checkpoints is None else _saved_runs(checkpoints)
    folder, source = open_folders(out, from_dir, OWN)
    stored = source.experiment() if source else None
    if train:
        refuse_unused({"train_examples"} & given.keys(), "your function does the training")
    chosen = _own_settings(given, stored.settings if stored else None, saved, measures=held_out is not None)
    own = OwnTrainer(chosen, loss, optimizer or chosen.optimizer, make_model, tasks, held_out, test, train, keywords)
    with shown(progress) as progress:
        runner = Runner(workers, scheduler, device, progress)
        described, sketches, sizes, shares_weights = runner.call(_survey, own, [own])
        chosen = with_subsamples_up_to(chosen, min(sizes), given)
        chosen = chosen.model_copy(update={"held_out_examples": min(chosen.held_out_examples, max(sizes))})
        own = replace(own, settings=chosen, device=device, copies_models=shares_weights)
        read = partial(_read_saved, own, saved) if saved else None
        setup = Setup(chosen, remedies_of(chosen, given, stored), is_mse, device, None, own, _sketch_of_task, read)

        # Data is recognised by a few numbers made from it, but a task for `train` may be anything.
        code: dict[str, Any] = {"make_model": make_model, "loss": loss, "train": train, "optimizer": optimizer}
        code |= {"tasks": tasks if train else None, "test": test}
        named = "function" if optimizer else chosen.optimizer
        record = OwnRecord(
            **described,
            training="saved" if saved else "function" if train else "ours",
            optimizer=optimizer.__name__ if isinstance(optimizer, type) else named,
            code={name: source_digest(each) for name, each in code.items()},
            sketches=sketches,
        )
        wanted = setup.experiment(OWN, DataSource("your tasks"), record)
        check = partial(_check_tasks, own, runner)
        return Study(folder, setup, wanted, runner, check_tasks=check).run(source, metrics, figures=figures)


def _check_functions(make_model: Any, tasks: Any, held_out: Any, test: Any, train: Any, checkpoints: Any) -> None:
    if isinstance(make_model, nn.Module) or not callable(make_model):
        raise TypeError(f"make_model must be a function that builds the model, got a {type(make_model).__name__}")
    for name, function in {"tasks": tasks, "held_out": held_out, "test": test}.items():
        if function is not None:
            declared_keywords(function, name, ("run", "index"))
    if checkpoints is None and tasks is None:
        raise ValueError("give tasks to train on, or else checkpoints to measure")
    if checkpoints is not None and (tasks or train or test or not held_out):
        raise ValueError("saved checkpoints are only measured: give held_out, None for tasks, and no train or test")


def _own_optimizer(given: dict[str, Any]) -> Any:
    """Takes the optimiser out of the settings, unless it is one that the settings have a name for."""
    optimizer = given.pop("optimizer", None)
    if isinstance(optimizer, str):
        optimizer = OPTIMIZERS[one_of("optimizer", optimizer, OPTIMIZERS)]
    for name in ("adam", "sgd"):
        if optimizer is OPTIMIZERS[name]:
            given["optimizer"] = name
            return None
    if optimizer is not None and not callable(optimizer):
        raise TypeError("optimizer must be a name, a class or a function that makes one: each run needs its own")
    if not takes_step_size(optimizer):
        refuse_unused({"train_lr", "tuning_lrs"} & given.keys(), "your optimizer function sets the step size")
    return optimizer


def _own_settings(given: dict[str, Any], stored: Settings | None, saved: list[SavedRun], *, measures: bool) -> Settings:
    """`held_out_examples` is as yet only a limit, since the tasks' sizes are not known."""
    refuse_unused(_OF_OUR_NETWORKS & given.keys(), "it is a setting of bench's networks")
    implied: dict[str, Any] = {"held_out_examples": 2**62} | ({} if measures else {"held_out_tasks": 0})
    if saved:
        refuse_unused(_OF_TRAINING & given.keys(), "the checkpoints are already trained")
        implied |= {} if stored else {"runs": len(saved), "train_tasks": len(saved[0]) - 1}
    settings = changed_settings(_DEFAULTS, implied | given, stored)
    if settings.held_out_tasks and not measures:
        raise ValueError("held_out_tasks would have no effect: held_out is None")
    if 0 < len(saved) < settings.runs:
        raise ValueError(f"runs is {settings.runs}, but the checkpoints are of {len(saved)}: give one entry a run")
    every = 1 if saved else max(settings.train_tasks // 10, 1)
    derived = {"checkpoint_every": every, "train_batch_size": settings.batch_size}
    return settings if stored else settings.model_copy(update={name: derived[name] for name in derived.keys() - given})


def _survey(own: OwnTrainer, progress: Progress) -> tuple[dict[str, Any], dict[str, Any], list[int], bool]:
    """Try the user's functions before any long work: that they run, that they repeat, and what they give.

    Returns the model's name and size, the sketches by what they speak of, the held-out tasks' sizes, and whether
    `make_model` hands out tensors that it has handed out before.
    """
    settings: Any = own.settings

    def repeatable(name: str, make: Callable[[], Floats]) -> Floats:
        if not sketches_agree(first := make(), make()):
            raise ValueError(
                f"{name} gave two different results for the same arguments, so runs could be neither paired nor "
                "resumed: draw from the global generators, which are seeded for each call, or seed your own from the "
                "arguments"
            )
        return first

    def first_loss(data: OpenData) -> list[float]:
        """This also makes sure that the model and the loss take the data."""
        with globally_seeded(0), open_problem(own.model(0), data, own.loss, train=True) as problem, torch.no_grad():
            loss = problem.loss(problem.take(problem.trial_rows))[0].item()
            problem.require_finite("the loss", loss)
        # A loss gathers the rounding of every layer.
        return [loss, 10 * max(abs(loss), 1e-3)]

    with one_thread():
        model, twin = own.model(0), own.model(0)
        shares_weights = not set(model.parameters()).isdisjoint(twin.parameters())
        own, sketches = replace(own, copies_models=shares_weights), {}
        if own.make_task and not own.train:
            repeatable("tasks", lambda: _sketch_of_data(own.task_data(0, 0)))
            sketches["the loss of make_model on the first of the tasks"] = [first_loss(own.task_data(0, 0))]
        if own.lr is None:
            groups = build_optimizer(own.optimizer, [*twin.parameters()]).param_groups
            sketches["optimizer"] = [[each, abs(each)] for each in leaves(groups) if isinstance(each, float)]
        if own.make_test:
            repeatable("test", lambda: _sketch_of_data(next(own.test_data(0))))
            tests = islice(own.test_data(0), settings.train_tasks)
            sketches["test"] = np.vstack([*map(_sketch_of_data, tests)]).tolist()
        places = np.ndindex(settings.runs, settings.held_out_tasks)
        if held_out := [_sketch_of_data(own.held_out_data(*place)) for place in places]:
            repeatable("held_out", lambda: _sketch_of_data(own.held_out_data(0, 0)))
            sketches["held_out"] = np.vstack([*held_out, first_loss(own.held_out_data(0, 0))]).tolist()
        sketches["make_model"] = [repeatable("make_model", lambda: sketch(model_state(own.model(0)).values())).tolist()]
    state_bytes = sum(each.nbytes for each in model_state(model).values())
    require_job_fits({"the number of checkpoints": 3 * state_bytes * settings.checkpoint_count})
    described = {"model": type(model).__name__, "parameters": sum(map(torch.numel, model.parameters()))}
    return described, sketches, [int(each[0, 0]) for each in held_out] or [1], shares_weights


def _sketch_of_data(data: OpenData) -> Floats:
    """Of its size, its inputs and its labels, on examples spread evenly through it."""
    rows = np.unique(np.linspace(0, len(data) - 1, SKETCHED_EXAMPLES).round().astype(np.int64))
    with globally_seeded(0):
        batches = map(data.examples.take, np.array_split(rows, -(-len(rows) // 64)))
        found = [
            [sketch([each.to_dense().cpu().double().numpy() for each in tensors(part)], number) for part in batch]
            for number, batch in enumerate(batches)
        ]
    return np.array([[len(data), 0], *np.mean(found, axis=0)])


def _sketch_of_task(task: Any) -> Floats:
    """A task for the user's `train` is known by entries spread through the dense arrays in its containers."""
    if isinstance(task, Batches):
        return _sketch_of_data(task.data)
    arrays = [each for each in leaves(task) if isinstance(each, np.ndarray) and each.dtype.kind in "biuf"]
    arrays += [each for each in leaves(task) if getattr(each, "layout", None) is torch.strided]
    return sketch(np.array(each.ravel()[:: len(each.ravel()) // SKETCHED_EXAMPLES + 1].tolist()) for each in arrays)


def _check_tasks(own: OwnTrainer, runner: Runner, folder: Folder, held: Experiment) -> None:
    """Make every task behind a stored run again, since `tasks` or a file that it reads may have been edited."""
    stored: dict[int, Any] = {}
    # A folder that took fewer runs from another has that one's trials, which are numbered otherwise.
    has_runs = any(folder.root.glob("runs/*.safetensors"))
    for files in (folder.run_files if has_runs else folder.trial_files)(held).values():
        for run, file in files.items():
            if run not in stored and (part := whole_part(file)):
                stored[run] = part.arrays.get("tasks/sketches", ())

    def compare(own: OwnTrainer, progress: Progress) -> None:
        for run, sketches in stored.items():
            for index, (before, task) in enumerate(zip(sketches, own.tasks([run]), strict=False)):
                if not sketches_agree(before, made := _sketch_of_task(task)):
                    again = next(islice(own.tasks([run]), index, None))
                    if own.train and not sketches_agree(made, _sketch_of_task(again)):
                        return  # Tasks for `train` need not repeat, and are then known by their code alone.
                    raise folder.refusal(f"tasks({run}, {index}) gives other data than it was trained on")

    if stored:
        runner.call(compare, own, [own])


def _saved_runs(given: Any) -> list[SavedRun]:
    """From one run or a list of them. A run is a folder, a glob pattern, a list of files, or a dict of them by age."""
    entries = given if isinstance(given, list | tuple) else ()
    has_file = any(is_checkpoint(Path(each).expanduser()) for each in entries if isinstance(each, str | PathLike))
    runs = [_saved_run(each) for each in ([given] if has_file or not entries else given)]
    for number, run in enumerate(runs):
        if len(run) < 2:
            raise ValueError(f"run {number} has {len(run)} checkpoints, and it takes at least 2 to rank them")
        if list(run) != list(runs[0]):
            raise ValueError(f"the runs must have checkpoints of equal ages, not {list(runs[0])} and {list(run)}")
    return runs


def _saved_run(given: Any) -> SavedRun:
    """The files of a list are all measured. If their names do not give each an age, they count 0, 1, 2 and so on."""
    if isinstance(given, list | tuple):
        with suppress(ValueError):
            if len((run := by_age(given)).paths) == len(given):
                given = run.paths
        given = given if isinstance(given, dict) else dict(enumerate(given))
    run = by_age(given)
    if run.left_out:
        warnings.warn(f"left out, for want of an age of their own: {', '.join(run.left_out)}", stacklevel=5)
    return {age: path.absolute() for age, path in run.paths.items()}


def _read_saved(own: OwnTrainer, saved: list[SavedRun], run: int) -> TrainedRun:
    model = own.model(run)
    states = [model_state(load_checkpoint(model, path)) for path in saved[run].values()]
    return TrainedRun(Checkpoints(np.array(list(saved[run])), stacked_states(states)), {}, {})
