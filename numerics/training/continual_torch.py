"""Continual training through torch: of a testbed's network, or of the user's own model, tasks and training function."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..activations import activation_module
from ..generators import globally_seeded, intercepting
from ..perceptrons import random_layer
from ..problem.copying import Copier
from ..problem.data import OpenData, open_data
from ..problem.inspection import open_problem
from ..problem.losses import LossLike, hits, make_objective
from ..problem.problem import Problem
from ..problem.tensors import all_finite, leaves
from ..remedies.remedy import Remedy
from ..seeds import Purpose, Rows, derived_seed, generator
from ..testbeds.tasks import TaskStream, as_labels, held_out_arrays
from ..torch_compat import one_thread, usable_device
from .continual import State, Trainer, TrainingSettings, stacked_states
from .loop import descend, shuffled_batches
from .optimizers import OptimizerLike, Stepper, UpdateRule, build_optimizer

_KEYS = ("remedy", "run", "task")
_CHECKED_ROWS = 256


class Batches(NamedTuple):
    """A training task."""

    data: OpenData
    rows: Rows
    """(steps, batch size)."""


class TorchTrainee(NamedTuple):
    """A `Trainee` of one run."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    learn: Callable[[Any, int], dict[str, float]]
    end_task: Callable[[], None]

    def weights(self) -> State:
        return stacked_states([model_state(self.model)])

    def optimizer_state(self) -> State:
        states = {name: self.optimizer.state.get(weight, {}) for name, weight in self.model.named_parameters()}
        named = {f"{name}.{key}": value for name, state in states.items() for key, value in state.items()}
        return stacked_states([_as_arrays(named)])


@dataclass(frozen=True)
class TorchTrainer(Trainer):
    """Learns each task's `Batches` on a copy of the model, in at least float32."""

    settings: TrainingSettings
    loss: LossLike
    optimizer: OptimizerLike
    runs_per_job = 1

    @abstractmethod
    def held_out(self, run: int, index: int) -> OpenData:
        """A task on which checkpoints are measured, with its examples in a random order."""

    @abstractmethod
    def test_data(self, run: int) -> Iterator[OpenData]:
        """That of each training task."""

    @property
    def lr(self) -> float | None:
        return self.settings.train_lr if takes_step_size(self.optimizer) else None

    def rule(self, problem: Problem) -> UpdateRule:
        return UpdateRule(problem.model, self.optimizer, self.lr)

    def module(self, run: int, state: State) -> nn.Module:
        """Built as the run's own was, since a model may hold random values that its state dict lacks."""
        return in_state(next(self.networks([run])), state)

    @contextmanager
    def start(self, network: nn.Module, runs: Sequence[int], task: Any, remedy: Remedy) -> Iterator[TorchTrainee]:
        with one_thread(), open_problem(network, task.data, self.loss, train=True) as problem, intercepting(False):
            stepper, model = self.rule(problem).start(problem.model.weights), problem.model.module
            end_task = self._attach(remedy, runs[0], model, stepper.optimizer, problem)
            yield TorchTrainee(model, stepper.optimizer, partial(self._learn, runs[0], problem, stepper), end_task)

    def _attach(self, remedy: Remedy, run: int, model: nn.Module, optimizer: Any, problem: Problem | None) -> Any:
        """Returns what ends a task. The problem shows how such a model is called."""
        if type(remedy) is Remedy:
            return lambda: None
        call = problem and problem.model.caller(problem.take(problem.trial_rows).inputs, next(model.parameters()).dtype)
        with globally_seeded(seed := derived_seed(self.settings.seed, Purpose.REMEDY, run)):
            attached, seeds = remedy.attach(model, optimizer, call, seed=seed), np.random.default_rng(seed)

        def end_task() -> None:
            with globally_seeded(int(seeds.integers(2**62))):
                attached.end_task()

        return end_task

    def _learn(self, run: int, first: Problem, stepper: Stepper, task: Batches, age: int) -> dict[str, float]:
        """Each batch is scored before the step on it. Once learning has diverged, the scores are NaN."""
        problem, seed = first.on(task.data), derived_seed(self.settings.seed, Purpose.TRAINING_STEPS, run, age)
        scored, counted = None, 0
        right: Any = 0

        def loss_of_rows(rows: Rows) -> Tensor:
            nonlocal scored, right, counted
            inputs, labels = problem.take(rows)
            outputs = problem.outputs(inputs, keep_state=True)
            # L-BFGS evaluates the loss several times in a step, each time with the same array of rows.
            if rows is not scored and problem.labelled:
                scored, found = rows, hits(problem.objective, outputs, labels, problem.read_outputs(outputs))
                if found is not None:
                    right, counted = right + found.sum(), counted + found.numel()
            return problem.loss_of(outputs, labels)[0]

        with problem.model.seeded(seed), globally_seeded(seed):
            loss = float(descend(stepper, loss_of_rows, task.rows).mean())
            if not math.isfinite(loss) and not _data_is_finite(task.data):
                raise ValueError(f"tasks({run}, {age}) holds NaN or infinity")
        return {"loss": loss} | ({"accuracy": loss if math.isnan(loss) else int(right) / counted} if counted else {})


class CReLU(nn.Module):
    """Both relu(z) and relu(−z) (Shang et al., 2016), so a unit cannot die. The next layer has twice the inputs."""

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([values, -values], dim=-1).relu()


@dataclass(frozen=True)
class TestbedTrainer(TorchTrainer):
    """With the engine's initial weights and order of examples, so that runs stay paired across remedies."""

    stream: TaskStream

    def networks(self, runs: Sequence[int]) -> Iterator[nn.Module]:
        settings, sizes = self.settings, (self.stream.inputs, *self.settings.widths, self.stream.outputs)
        is_crelu = settings.activation == "crelu"
        initial = generator(settings.seed, Purpose.INITIAL_WEIGHTS, *runs)
        fresh = generator(settings.seed, Purpose.FRESH_WEIGHTS, *runs)
        for random in chain([initial], repeat(fresh)):
            network = nn.Sequential()
            for below, above in pairwise(sizes):
                if len(network):
                    if settings.normalization == "layer":
                        network.append(nn.LayerNorm(below, device="cpu"))
                    network.append(CReLU() if is_crelu else activation_module(settings.activation))
                    below *= 2 if is_crelu else 1
                drawn = torch.from_numpy(random_layer((below + 1, above), settings.init, random))
                network.append(linear := nn.Linear(below, above, device="meta"))
                linear.load_state_dict({"weight": drawn[:-1].T.contiguous(), "bias": drawn[-1].clone()}, assign=True)
            yield network

    def tasks(self, runs: Sequence[int]) -> Iterator[Batches]:
        for (inputs, targets), picks in self.stream.training_tasks(runs):
            size = self.settings.train_batch_size
            rows = picks[0, : picks.size // size * size].reshape(-1, size)
            yield Batches(open_data((inputs, as_labels(self.stream.loss, targets))), rows)

    def held_out(self, run: int, index: int) -> OpenData:
        return open_data(held_out_arrays(self.stream, run, index))

    def test_data(self, run: int) -> Iterator[OpenData]:
        for (inputs, targets), picks in self.stream.test_tasks(run):
            yield open_data((inputs[picks], as_labels(self.stream.loss, targets[picks])))


@dataclass(frozen=True)
class OwnTrainer(TorchTrainer):
    """The user's functions. Each call of one has the global generators seeded from its purpose and its arguments."""

    make_model: Callable[..., nn.Module]
    make_task: Any
    make_held_out: Any
    make_test: Any
    train: Any
    train_keywords: Sequence[str]
    """Which of run, index and state it takes."""
    device: str = "cpu"
    copies_models: bool = False
    """For a `make_model` that hands out tensors which the user holds."""
    default_dtype: torch.dtype = field(default_factory=torch.get_default_dtype)
    """Of the calling process, which a worker takes over."""

    def model(self, run: int, *fresh: int) -> nn.Module:
        """The run's initial model, or with a number one of its fresh networks."""
        parameters = inspect.signature(self.make_model).parameters.values()
        takes_run = any(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters)
        with self._seeded(Purpose.FRESH_WEIGHTS if fresh else Purpose.INITIAL_WEIGHTS, run, *fresh):
            model = self.make_model(run) if takes_run else self.make_model()
        if not isinstance(model, nn.Module):
            raise TypeError(f"make_model must return a torch.nn.Module, got {type(model).__name__}")
        return (Copier(everything=True)(model) if self.copies_models else model).to(usable_device(self.device))

    def networks(self, runs: Sequence[int]) -> Iterator[nn.Module]:
        return chain([self.model(*runs)], map(partial(self.model, *runs), count()))

    def tasks(self, runs: Sequence[int]) -> Iterator[Any]:
        return map(partial(self._task if self.train else self._batches, *runs), count())

    def task_data(self, run: int, index: int) -> OpenData:
        return self._opened(self.make_task, "tasks", Purpose.TRAINING, run, index)

    def held_out(self, run: int, index: int) -> OpenData:
        return self.held_out_data(run, index, most=self.settings.held_out_examples)

    def test_data(self, run: int) -> Iterator[OpenData]:
        # Seeded as the training task is, so that both can draw the same permutation, say.
        return map(partial(self._opened, self.make_test, "test", Purpose.TRAINING, run), count())

    def held_out_data(self, run: int, index: int, most: int | None = None) -> OpenData:
        """At `most` so many of a held-out task's examples, in a random order."""
        data = self._opened(self.make_held_out, "held_out", Purpose.HELD_OUT, run, index)
        random = generator(self.settings.seed, Purpose.HELD_OUT_ORDER, run, index)
        return data.part(random.permutation(len(data))[:most])

    def start(self, network: nn.Module, runs: Sequence[int], task: Any, remedy: Remedy) -> Any:
        if self.train:
            return self._start_function(network, runs[0], remedy)
        return super().start(network, runs, task, remedy)

    @contextmanager
    def _start_function(self, model: nn.Module, run: int, remedy: Remedy) -> Iterator[TorchTrainee]:
        """The user's `train` works on the model itself."""
        trainable = [each for each in model.parameters() if each.requires_grad]
        optimizer = build_optimizer(self.optimizer, trainable, self.lr)
        state: dict[str, Any] = {}

        def learn(task: Any, age: int) -> dict[str, float]:
            if not _is_finite(task):
                raise ValueError(f"tasks({run}, {age}) holds NaN or infinity")
            offered = {"run": run, "index": age, "state": state}
            keywords = {key: offered[key] for key in self.train_keywords}
            with self._seeded(Purpose.TRAINING_STEPS, run, age), torch.enable_grad():
                return _scores(self.train(model.train(), optimizer, task, **keywords))

        data = None if type(remedy) is Remedy else self._example(run)
        if data is None and remedy.reads:
            raise ValueError(f"{type(remedy).__name__} finds the model's hidden units on some data: give held_out")
        with one_thread():
            opened = nullcontext() if data is None else open_problem(model, data, self.loss)
            with opened as problem, intercepting(False):
                end_task = self._attach(remedy, run, model, optimizer, problem)
            yield TorchTrainee(model, optimizer, learn, end_task)

    def _example(self, run: int) -> OpenData | None:
        """Some data that the model takes, unless the tasks are of another kind and none is held out."""
        if self.make_held_out:
            return self.held_out_data(run, 0)
        try:
            return self.task_data(run, 0)
        except (TypeError, ValueError):
            return None

    def _task(self, run: int, index: int) -> Any:
        with self._seeded(Purpose.TRAINING, run, index):
            return self.make_task(run, index)

    def _batches(self, run: int, index: int) -> Batches:
        """Each epoch has `train_examples`, by default all. If the task has more, they are the same ones in each."""
        settings, data = self.settings, self.task_data(run, index)
        random = generator(settings.seed, Purpose.TRAINING_ORDER, run, index)
        rows = random.permutation(len(data))[: settings.train_examples]
        steps = (settings.train_examples or len(rows)) // min(settings.train_batch_size, len(rows))
        return Batches(data, shuffled_batches(rows, settings.epochs * steps, settings.train_batch_size, random))

    def _opened(self, make: Any, function: str, purpose: Purpose, run: int, index: int) -> OpenData:
        """The data that one of the user's functions makes."""
        with self._seeded(purpose, run, index):
            data = make(run, index)
        try:
            with self._seeded(purpose, run, index, 0):
                opened = open_data(data, make_objective(self.loss).needs_labels)
                # A training task may be far larger than its part that is learnt, so it waits for a loss of NaN.
                if function != "tasks" and not _data_is_finite(opened):
                    raise ValueError("it holds NaN or infinity")
                return opened
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{function}({run}, {index}) returned what cannot be used: {error}") from error

    def _seeded(self, purpose: Purpose, *indices: int) -> Any:
        torch.set_default_dtype(self.default_dtype)
        return globally_seeded(derived_seed(self.settings.seed, purpose, *indices))


def takes_step_size(optimizer: OptimizerLike) -> bool:
    """Whether it is a name, a class, or a function that must be given `lr`. Another function chooses its own."""
    if isinstance(optimizer, str | type) or not callable(optimizer):
        return True
    lr = inspect.signature(optimizer).parameters.get("lr")
    return lr is not None and lr.default is lr.empty


def _is_finite(tree: Any) -> bool:
    arrays = [each for each in leaves(tree) if isinstance(each, np.ndarray) and each.dtype.kind == "f"]
    return all_finite(tree) and all(np.isfinite(each).all() for each in arrays)


def _data_is_finite(data: OpenData) -> bool:
    parts = np.array_split(np.arange(len(data)), -(-len(data) // _CHECKED_ROWS))
    return all(map(all_finite, map(data.examples.take, parts)))


def _scores(returned: Any) -> dict[str, float]:
    """From what the user's `train` returned: nothing, the loss, or a dict of scores."""
    if returned is None or isinstance(returned, nn.Module):
        return {}
    named = returned if isinstance(returned, Mapping) else {"loss": returned}
    for name in named:
        if not (isinstance(name, str) and name.isidentifier()) or name in _KEYS or name.startswith("fresh_"):
            raise ValueError(f"train cannot name a score {name!r}: use an identifier but {', '.join(_KEYS)} or fresh_…")
    try:
        return {name: _mean(value) for name, value in named.items()}
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            'train must return nothing, its online loss, a list of losses, or a dict such as {"loss": 0.5, '
            f'"accuracy": 0.9}}, got {returned!r:.80}'
        ) from None


def _mean(value: Any) -> float:
    if isinstance(value, tuple):
        raise TypeError("a tuple may hold scores of different kinds")
    if isinstance(value, list):
        return float(np.mean([*map(_mean, value)])) if value else math.nan
    return float(np.mean(value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value))


def model_state(model: nn.Module) -> State:
    """Its dense tensors. Whatever else a state dict holds is taken to be the same whenever the model is built."""
    return _as_arrays(model.state_dict())


def in_state(model: nn.Module, state: State) -> nn.Module:
    """The same model, with these weights and buffers, in eval mode."""
    model.load_state_dict(model.state_dict() | {name: torch.tensor(each, device="cpu") for name, each in state.items()})
    return model.eval()


def _as_arrays(values: Mapping[str, Any]) -> State:
    """Copies of the dense tensors among them. numpy has no bfloat16, and float32 holds it exactly."""
    dense = {name: each for name, each in values.items() if isinstance(each, Tensor) and each.layout == torch.strided}
    return {
        name: np.array((each.float() if each.is_floating_point() and each.itemsize < 4 else each).numpy(force=True))
        for name, each in dense.items()
    }
