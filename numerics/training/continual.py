"""Continual training: task after task on one network, with checkpoints, and a fresh network to compare with.

One loop drives the engine and torch alike. It leaves numpy arrays, which load and travel without torch.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveInt

from ..activations import ACTIVATIONS
from ..arguments import Progress, silent
from ..engine.learners import OptimizerName
from ..quantities import Columns, Floats
from ..remedies.remedy import Remedy
from ..settings import Rate
from ..testbeds.tasks import TaskSettings

if TYPE_CHECKING:
    Activation = str
else:
    Activation = Literal[(*ACTIVATIONS, "crelu")]

State = dict[str, np.ndarray]
Test = Callable[[State], Mapping[str, float]]
"""Scores a state dict on the test data of one task."""
_SAMPLED_WEIGHTS = 64


class TrainingSettings(TaskSettings):
    # None is for the user's own tasks, and means all that each has.
    train_examples: PositiveInt | None = Field(1000, description="Examples in a training task.")  # type: ignore[assignment]
    widths: tuple[PositiveInt, ...] = Field((5, 5), min_length=1, description="Width of each hidden layer.")
    activation: Activation = Field("relu", description="The hidden layers' activation.")
    normalization: Literal["none", "layer"] = Field("none", description="A layer norm before each activation.")
    init: Literal["kaiming", "torch"] = Field(
        "kaiming", description="Initial weights: Kaiming-uniform with zero biases, or torch's default."
    )
    optimizer: OptimizerName = Field("adam", description="Optimiser of the continual training.")
    train_lr: Rate = Field(0.01, description="Step size of the continual training.")
    train_tasks: PositiveInt = Field(1000, description="Training tasks in a run.")
    checkpoint_every: PositiveInt = Field(5, description="Training tasks between checkpoints.")
    train_batch_size: PositiveInt = Field(1, description="Mini-batch of the training and of the outcome.")
    epochs: PositiveInt = Field(1, description="Passes over each task, in the training and for the outcome.")

    @property
    def needs_torch(self) -> bool:
        """Whether the network is one that the engine does not have."""
        return self.normalization != "none" or self.activation not in ACTIVATIONS

    @property
    def checkpoint_count(self) -> int:
        """Checkpoints in a run, with the one before training."""
        return self.train_tasks // self.checkpoint_every + 1


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one run, stacked along a first axis so that the engine can measure them together."""

    ages: NDArray[np.int64]
    """How many tasks each has been trained on."""
    model: State
    """The model's state dict: parameters and buffers."""
    optimizer: State = field(default_factory=dict)
    """Under names such as `0.weight.exp_avg`. Of the last checkpoint only, since Adam's is twice the weights' size."""

    def __len__(self) -> int:
        return len(self.ages)

    def take(self, rows: int | list[int]) -> "Checkpoints":
        """Some of them, or one without the first axis. The optimiser's state is left behind."""
        return Checkpoints(self.ages[rows], _at(self.model, rows))

    __getitem__ = take


@dataclass(frozen=True)
class TrainedRun:
    checkpoints: Checkpoints
    online: Columns
    """For each training task `loss` and `fresh_loss`, and for a classifier `accuracy` and `fresh_accuracy`.
    With test data, also `test_loss` and so on. The fresh network's are NaN on the tasks that it did not learn."""
    cost: Columns
    """For each training task the `seconds` of one core that this run and its remedy took. Empty if not measured."""
    sketches: Floats | None = None
    """For each training task, numbers that tell it from another, if the user's code made it."""
    first_moves: Floats | None = None
    """How far the first task and the remedy after it moved some of the weights: enough to tell other training."""


class Trainee(Protocol):
    """The networks of some runs, with their optimisers and their remedy. Every array's first axis is the runs."""

    def learn(self, task: Any, age: int) -> Mapping[str, ArrayLike]:
        """Train on one task, and return the online scores."""

    def end_task(self) -> None:
        """Let the remedy act between two tasks."""

    def weights(self) -> State:
        """A copy of the state dict."""

    def optimizer_state(self) -> State:
        """A copy, under torch's names."""


class Trainer(Protocol):
    """Where a run's tasks and networks come from. They depend on the seed and the run's number alone."""

    @property
    def runs_per_job(self) -> int:
        """The most runs that it trains at once."""

    def tasks(self, runs: Sequence[int]) -> Iterator[Any]: ...

    def networks(self, runs: Sequence[int]) -> Iterator[Any]:
        """The initial network, and then fresh ones without end."""

    def start(self, network: Any, runs: Sequence[int], task: Any, remedy: Remedy) -> AbstractContextManager[Trainee]:
        """Make a network ready to learn tasks like this one."""


@np.errstate(all="ignore")  # Divergence is an outcome, and shows in the results.
def train_runs(
    trainer: Trainer,
    settings: TrainingSettings,
    runs: Sequence[int],
    remedy: Remedy,
    progress: Progress = silent,
    *,
    fresh: Mapping[int, Trainer] = {},
    tests: Sequence[Iterator[Test]] = (),
    sketch: Callable[[Any], Floats] | None = None,
) -> list[TrainedRun]:
    """Train these runs under the remedy. Their tasks and initial weights are the same under every remedy.

    A fresh network, without a remedy, also learns each task in `fresh`, from the trainer given there. `tests` has each
    run's test of each task, and `sketch` gives the numbers by which a task is recognised later.
    """
    count, every = settings.train_tasks, settings.checkpoint_every
    ages, networks, tasks = np.arange(0, count + 1, every), trainer.networks(runs), trainer.tasks(runs)
    online: Columns = defaultdict(lambda: np.full((len(runs), count), np.nan))
    seconds, sketches, moments = np.zeros(count), [], {}

    def timed(work: Callable[..., Any], *arguments: Any) -> Any:
        started = time.thread_time()
        result = work(*arguments)
        seconds[age] += (time.thread_time() - started) / len(runs)
        return result

    def record(prefix: str, trainee: Trainee, scores: Mapping[str, ArrayLike]) -> None:
        for name, values in scores.items():
            online[prefix + name][:, age] = values
        for row, test in enumerate(tests_of_task):
            for name, value in test(_at(trainee.weights(), row)).items():
                online[f"{prefix}test_{name}"][row, age] = value

    with trainer.start(next(networks), runs, task := next(tasks), remedy) as trainee:
        states = [trainee.weights()]
        for age in range(count):
            task, tests_of_task = next(tasks) if age else task, [*map(next, tests)]
            if sketch:
                sketches.append(sketch(task))
            record("", trainee, timed(trainee.learn, task, age))
            if online and age in fresh:
                with fresh[age].start(next(networks), runs, task, Remedy()) as new:
                    record("fresh_", new, new.learn(task, age))
            if (age + 1) % every == 0:
                states.append(trainee.weights())
            if age + 1 == ages[-1]:
                moments = trainee.optimizer_state()
            timed(trainee.end_task)
            if not age:
                moves = _sampled(trainee.weights()) - _sampled(states[0])
            progress("training", age + 1, count)
    weights = stacked_states(states)
    return [
        TrainedRun(
            Checkpoints(ages, _at(weights, np.s_[:, run]), _at(moments, [run])),
            _at(online, run),
            {"seconds": seconds},
            np.array(sketches) if sketch else None,
            moves[run],
        )
        for run in range(len(runs))
    ]


def last_tenth(tasks: int) -> range:
    """The training tasks over which remedies are compared: at least one."""
    return range(tasks - max(tasks // 10, 1), tasks)


def stacked_states(states: Sequence[State]) -> State:
    """Each tensor of several state dicts, along a new first axis."""
    shapes = [{(name, each.shape) for name, each in state.items()} for state in states]
    if changed := set.union(*shapes) - set.intersection(*shapes):
        raise ValueError(f"the checkpoints of a run must have the same tensors, but {min(changed)[0]} changes shape")
    return {name: np.stack([state[name] for state in states]) for name in states[0]}


def _sampled(stack: State) -> Floats:
    """For each run, entries spread evenly through each of its tensors of floats."""
    rows = (each.reshape(len(each), -1) for each in stack.values() if each.size and each.dtype.kind in "fc")
    return np.hstack([each.real[:, np.linspace(0, each.shape[1] - 1, _SAMPLED_WEIGHTS, dtype=int)] for each in rows])


def _at(arrays: State, index: Any) -> State:
    return {name: array[index] for name, array in arrays.items()}
