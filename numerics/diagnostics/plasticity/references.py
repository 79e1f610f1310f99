"""What a model is compared with: its own architecture freshly initialised, another model, or a factory's models."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, optim

from ...arguments import Progress
from ...backend.descent.optimizers import OptimizerLike, unwrapped
from ...backend.losses.recognition import LossLike
from ...backend.model.copying import internals
from ...backend.model.copying.copier import Copier, State
from ...backend.model.hooks import has_step_hooks
from ...backend.model.initialisation.fresh import Initialiser
from ...backend.model.initialisation.own_scale import has_own_initialisation, shuffled
from ...random_numbers.randomness import Purpose, derived_seed
from ...random_numbers.seeding import seeded
from ...training.copies.runs import Start
from .experiment import Outcome, PairedTraining, open_experiment

Reference = nn.Module | Callable[[], nn.Module] | None
_NOT_COMPARED = {"training", "_parameters", "_buffers", "_modules", "_flat_weights", "_flat_weight_refs"}


class References:
    """One for each repeat. None of them gets a live optimiser's state, which belongs to the model's weights."""

    def __init__(self, experiment: PairedTraining, model: nn.Module, loss: LossLike | None, given: Reference) -> None:
        if not (given is None or callable(given)):
            raise TypeError(f"reference must be a model or a function that builds one, got {type(given).__name__}")
        self._experiment, self._model, self._loss, self._given = experiment, model, loss, given
        self.is_drawn = not isinstance(given, nn.Module)
        """Whether each repeat has an initialisation of its own."""
        self.own_scale = False
        self.description = "models fresh from the factory" if self.is_drawn else "the given model"
        # The first is made now, so that a reference that cannot be made fails before any training.
        if given is None:
            self._initialiser = Initialiser(experiment.task.model, experiment.rule.trained)
            self._first: Any = self._initialiser(self._seed(0))
            self.own_scale = has_own_initialisation(experiment.task.model.weights, self._first)
            self.description = "a fresh initialisation" + " at the model's own scale" * self.own_scale
        else:
            self._first = self._built(0)
        self.shares_modules = given is None or _computes_alike(model, self._first)
        """Whether a reference is only other weights for the model's modules. If not, see `train_apart`."""

    def starts(self) -> Iterator[tuple[Start, int]]:
        model = self._experiment.task.model
        for repeat in range(self._experiment.budget.repeats):
            if self._given is None:
                tensors = self._initialiser(self._seed(repeat)) if repeat else self._first
                tensors = shuffled(model.weights, tensors, self._seed(repeat)) if self.own_scale else tensors
            else:
                built = self._built(repeat) if repeat else self._first
                if not _computes_alike(self._model, built):
                    raise ValueError("the reference function must build the same architecture each time")
                held, own = _tensors(built), model.weights | model.buffers()
                tensors = {name: held[name].detach().to(each) for name, each in own.items()}
            yield Start(tensors, keeps_state=False), repeat

    def train_apart(self, progress: Progress) -> list[Outcome]:
        """Each in a task of its own, on the same batches."""
        experiment, outcomes = self._experiment, []
        repeats = range(experiment.budget.repeats)
        for group in [[each] for each in repeats] if self.is_drawn else [list(repeats)]:
            built = self._built(group[0]) if group[0] else self._first
            pairs = _counterparts(self._model, built)
            budget = replace(
                experiment.budget, optimizer=_optimizer_for(built, self._model, experiment.budget.optimizer)
            )
            loss, random = Copier(pairs, state=State.NONE)(self._loss), bool(experiment.random_because)
            with (
                _naming_the_reference(),
                open_experiment(built, experiment.task, loss, experiment.judged_on, budget, random) as own,
            ):
                outcomes += own.outcomes(
                    [(Start(keeps_state=False), repeat) for repeat in group],
                    len(group),
                    partial(_after, progress, group[0], len(repeats)),
                )
        return outcomes

    def _seed(self, repeat: int) -> int:
        return derived_seed(self._experiment.budget.seed, Purpose.FRESH_WEIGHTS, repeat)

    def _built(self, repeat: int) -> nn.Module:
        if isinstance(self._given, nn.Module):
            return self._given
        with seeded(self._seed(repeat)):
            built = Copier(state=State.NONE)(self._given)()
        if not isinstance(built, nn.Module):
            raise TypeError(f"the reference function must return a torch.nn.Module, got {type(built).__name__}")
        device = self._experiment.task.model.device
        if all(each.device == device for each in built.parameters()):
            return built
        # A copy, since the function may return a model that the user holds.
        return copy.deepcopy(built).to(device)


@contextmanager
def _naming_the_reference() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in the reference, {error}") from error


def _after(progress: Progress, before: int, count: int, label: str, done: float, total: float) -> None:
    progress(label, before + done, count)


def _bare(model: nn.Module) -> nn.Module:
    return model if (inner := internals.wrapped(model)) is None else _bare(inner)


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(_bare(model).named_parameters()) | dict(_bare(model).named_buffers())


def _shapes(model: nn.Module) -> dict[str, Any]:
    return {name: None if nn.parameter.is_lazy(each) else each.shape for name, each in _tensors(model).items()}


def _computes_alike(model: nn.Module, other: nn.Module) -> bool:
    """Whether the model's modules, given the other's trainable weights and buffers, are certain to be the other."""
    ours, theirs = (dict(_bare(each).named_modules()) for each in (model, other))
    if list(ours) != list(theirs) or _shapes(model) != _shapes(other):
        return False
    frozen = {name: each for name, each in _bare(model).named_parameters() if not each.requires_grad}
    held = _tensors(other)
    return all(_equal(each, held[name]) for name, each in frozen.items()) and all(
        type(module) is type(twin) and _equal(_settings(module), _settings(twin))
        for module, twin in zip(ours.values(), theirs.values(), strict=True)
    )


def _settings(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _NOT_COMPARED}


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(first, second.to(first))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_equal(first[key], second[key]) for key in first)
    try:
        return bool(first is second or first == second)
    except (RuntimeError, ValueError):  # Comparing values that hold arrays gives no single True or False.
        return False


def _counterparts(model: nn.Module, other: nn.Module) -> list[tuple[Any, Any]]:
    """For a loss or an optimiser that refers to parts of the model: the other's parts of the same names."""
    ours, theirs = (dict(_bare(each).named_modules()) | _tensors(each) for each in (model, other))
    return [(model, other), *((part, theirs[name]) for name, part in ours.items() if name in theirs)]


def _optimizer_for(other: nn.Module, model: nn.Module, optimizer: OptimizerLike | None) -> OptimizerLike | None:
    if not isinstance(optimizer, optim.Optimizer):
        return Copier(_counterparts(model, other), state=State.NONE)(optimizer)
    live: Any = unwrapped(optimizer)
    if _shapes(model) == _shapes(other):
        return Copier(_counterparts(model, other), state=State.ALL)(live)
    kind: Callable[..., optim.Optimizer] = type(live)
    accepted = set(inspect.signature(kind).parameters) - {"params"}
    first, *rest = ({key: group[key] for key in accepted & group.keys()} for group in live.param_groups)
    if has_step_hooks(live) or any(each != first for each in rest):
        raise ValueError(
            "the reference has other weights than the model, so the optimiser's groups and hooks do not fit it: "
            "pass a function from parameters to an optimiser"
        )
    return partial(kind, **first)
