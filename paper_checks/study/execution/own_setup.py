"""The trainer and the measurer of the user's own model and tasks, and the record that tells them from edited ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from trainability.numerics.generators import globally_seeded
from trainability.numerics.measuring.measurements import Measurements
from trainability.numerics.measuring.settings import rollout_seed
from trainability.numerics.measuring.torch_measurer import TorchMeasurer
from trainability.numerics.problem.losses import NamedLoss, make_objective
from trainability.numerics.problem.tensors import map_tensors
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.sketches import sketches_agree
from trainability.numerics.testbeds.tasks import DataSource
from trainability.numerics.training.any_model.our_loop import Batches, MakeOptimizer, OurLoop
from trainability.numerics.training.any_model.own_code import OwnCode, sketch_of_data
from trainability.numerics.training.any_model.saved import SavedCheckpoints, SavedRun
from trainability.numerics.training.any_model.their_function import TheirFunction
from trainability.numerics.training.any_model.trainer import TorchTrainer
from trainability.numerics.training.continual import Checkpoint, Checkpoints, Trainer

from ..scheduling.job_runner import JobRunner
from ..settings.flat import Settings
from ..storage.folder import Folder, read_trained
from ..storage.parts import is_whole
from ..storage.records import Experiment
from .setup import MetricCase, Setup


@dataclass(frozen=True, kw_only=True)
class OwnSetup(Setup):
    code: OwnCode
    functions: tuple[Any, ...]
    """The user's `train` and `optimizer`."""
    seeds_global_generators = True

    def user_code(self) -> list[Any]:
        return [
            self.code.make_model,
            self.code.tasks,
            self.code.held_out,
            self.code.loss,
            *self.functions,
            *super().user_code(),
        ]

    def trial_trainer(self, remedy: Remedy) -> Trainer:
        return replace(super().trial_trainer(remedy), fresh_at_end=False)  # type: ignore[type-var]

    def measure(self, run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        with globally_seeded(rollout_seed(self.settings, run, task)):
            return super().measure(run, task, checkpoints)

    def metric_case(self, run: int, task: int, checkpoint: Checkpoint) -> MetricCase:
        model = self.code.module(run, checkpoint).cpu()
        data = self.code.held_out_data(run, task, examples=self.settings.held_out_examples)
        with globally_seeded(rollout_seed(self.settings, run, task)):
            inputs, labels = map_tensors(torch.Tensor.cpu, data.examples.take(np.arange(len(data))))
        dtype = next(model.parameters()).dtype
        inputs = map_tensors(lambda each: each.to(dtype) if each.is_floating_point() else each, inputs)
        return MetricCase(model, inputs, labels, _as_function(self.code.loss))

    def check_tasks(self, folder: Folder, held: Experiment, wanted: Experiment, runner: JobRunner) -> None:
        """If `tasks` was edited, each task behind a stored run is made again. Otherwise two are, for files it reads."""
        assert held.own
        assert wanted.own
        stored = self._stored_sketches(folder, held.settings)
        places = [(run, index) for run, sketches in stored.items() for index in range(len(sketches))]
        if held.own.tasks_code == wanted.own.tasks_code:
            places = places[:1] + places[-1:]
        made = runner.call(partial(_sketches_of_tasks, self.code, places), self.user_code()) if places else []
        for (run, index), sketch in zip(places, made, strict=True):
            if not sketches_agree(stored[run][index], sketch):
                cause = f"tasks({run}, {index}) gives other data than it was trained on"
                raise ValueError(f"{folder.root} holds another experiment ({cause}): name a new folder")

    def _stored_sketches(self, folder: Folder, settings: Settings) -> dict[int, np.ndarray]:
        runs = [(run, folder.run_file(label, run)) for label in settings.remedies for run in range(settings.runs)]
        trials = [
            (settings.runs + run, folder.trial_file(label, number, run))
            for label, candidates in self.remedies.items()
            for number in range(len(candidates))
            for run in range(settings.tuning_runs)
        ]
        found: dict[int, np.ndarray] = {}
        for files in (runs, trials):
            for run, file in files if not found else ():
                if run not in found and is_whole(file) and (sketches := read_trained(file).sketches) is not None:
                    found[run] = sketches
        return found


def own_setup(
    settings: Settings,
    remedies: dict[str, list[Remedy]],
    code: OwnCode,
    optimizer: Callable[..., Any] | None,
    train: Callable[..., Any] | None,
    saved: list[SavedRun] | None,
) -> OwnSetup:
    make_optimizer = optimizer_maker(settings, optimizer)
    trainer: Trainer
    if saved:
        trainer = SavedCheckpoints(code.model, saved)
    elif train:
        theirs = TheirFunction(train, code.loss, make_optimizer, code.example)
        trainer = TorchTrainer(settings, code.models, code.training_tasks, theirs, fresh_at_end=True)
    else:
        sizes = {
            "examples": settings.train_examples,
            "epochs": settings.epochs,
            "batch_size": settings.train_batch_size,
        }
        tasks, ours = partial(code.training_batches, **sizes), OurLoop(code.loss, make_optimizer)
        trainer = TorchTrainer(settings, code.models, tasks, ours, _sketch, fresh_at_end=True)
    held_out = partial(code.held_out_data, examples=settings.held_out_examples)
    measurer = TorchMeasurer(
        settings,
        held_out,
        code.module,
        code.loss,
        code.device,
        make_optimizer,
        settings.train_batch_size,
        settings.epochs,
    )
    return OwnSetup(
        settings=settings,
        data=DataSource("your tasks"),
        loss_name=measurer.loss_name,
        remedies=remedies,
        trainer=trainer,
        measurer=measurer,
        hessian_method="gram",
        code=code,
        functions=(train, optimizer),
    )


def optimizer_maker(settings: Settings, given: Callable[..., Any] | None) -> MakeOptimizer:
    """A class is given `train_lr`. A function chooses its own step size."""
    kind = given or {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[settings.optimizer]
    return partial(kind, lr=settings.train_lr) if isinstance(kind, type) else partial(_checked_optimizer, kind)


def _checked_optimizer(make: Callable[..., Any], parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
    if not isinstance(built := make(parameters), torch.optim.Optimizer):
        raise TypeError(f"the optimizer function must return a torch optimiser, got {type(built).__name__}")
    return built


def _sketches_of_tasks(code: OwnCode, places: list[tuple[int, int]]) -> list[np.ndarray]:
    return [sketch_of_data(code.task_data(*place)) for place in places]


def _sketch(task: Batches) -> np.ndarray:
    return sketch_of_data(task.data)


def _as_function(loss: Any) -> Callable[[Any, Any], torch.Tensor]:
    if not isinstance(loss, str):
        return loss
    objective = make_objective(loss)
    return (
        NamedLoss(loss) if loss != "model" else lambda outputs, labels: objective(objective.reads(outputs), labels)[0]
    )
