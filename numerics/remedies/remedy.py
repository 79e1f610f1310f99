"""What a remedy is, what it may see and touch of a network in training, and when it is called. This needs no torch."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..arguments import whole_number
from ..settings import FrozenSettings

if TYPE_CHECKING:
    import torch

    from .on_torch import Attached

Arrays = Mapping[str, Any]
"""Tensors by parameter name. The engine gives numpy arrays instead to a remedy that sets `on_engine`."""
Units = Mapping[str, NDArray[np.intp]]
"""For each hidden layer, the numbers of some of its units."""
Statistic = Literal["values", "mean", "size", "firing", "incoming", "outgoing", "contribution", "gradient"]
"""What can be known of a unit in a step. `Remedy.reads` says what each is."""
LayerStatistics = dict[str, NDArray[Any]]
"""`values` as (steps, examples × positions, units), each other `Statistic` as (steps, units), and `examples` as
(steps,). Steps that did not train the layer are left out."""
RemedyState = dict[str, Any]
"""Numbers, text, numpy arrays and tensors, in dicts and lists."""

_MOST_RECORDED_STEPS, _MOST_RECORDED_VALUES = 1024, 2**20


class WeightRole(NamedTuple):
    """What part a parameter plays in its layer."""

    kind: Literal["matrix", "bias", "gain", "offset", "other"]
    """A layer's matrix or kernel and its bias, or a normalisation's gain and offset. An embedding is `other`."""
    fan_in: int = 0
    """For a matrix and its bias, the inputs to one unit."""
    matrix: str = ""
    """For a bias, the name of its matrix."""


@dataclass(frozen=True)
class StepRule:
    """What to do to the weights θ in every step. The engine does this without leaving its kernel."""

    decay: float = 0.0
    """θ ← (1 − step size × decay)θ, beside the optimiser's own update."""
    pull: float = 0.0
    targets: Arrays = field(default_factory=dict)
    """The gradient of each of these weights gains pull × (θ − target)."""
    bounds: Mapping[str, float] = field(default_factory=dict)
    """After the step, each of these weights is clamped to ± its bound."""


class Learner(Protocol):
    """A network with its optimiser. A remedy's methods run without recording gradients.

    Its methods take `names` from among the keys of `weights`.
    """

    steps: int
    """Optimiser steps since the remedy was attached."""
    tasks: int
    """Tasks that have ended since then."""
    random: np.random.Generator
    """The remedy's own generator, which is saved with its state."""
    batch_size: int | None
    """The examples in each step, if that is known beforehand."""

    @property
    def weights(self) -> Arrays:
        """The weights that the optimiser trains. Change them in place."""

    @property
    def roles(self) -> Mapping[str, WeightRole]:
        """What part each weight plays in its layer."""

    @property
    def head(self) -> Collection[str]:
        """The names of the last weights on each path to the outputs."""

    @property
    def scale_free(self) -> Collection[str]:
        """The matrices that only a normalisation reads, so that scaling one with its bias changes no output."""

    @property
    def units(self) -> Mapping[str, int]:
        """For each hidden layer that can be reset, its number of units. Empty unless the remedy `reads` something."""

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        """Copies of these weights, to keep in the state."""

    def initial_weights(self, names: Collection[str]) -> dict[str, Any]:
        """For use in `start`: copies of the weights that training starts with, or of a `fresh` model's if one is given.

        Take every scale from these.
        """

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        """A new initialisation of these weights, at the scale of the initial ones."""

    def statistics(self) -> dict[str, LayerStatistics]:
        """What the remedy `reads`, for the steps since its `after_step` last ran. Layers without any are left out."""

    def reset_units(self, units: Units, means: Mapping[str, NDArray[Any]] | None = None) -> None:
        """Redraw the incoming weights of `units`, zero their outgoing ones, and clear the optimiser's state of both.

        `units` has their numbers for each layer. With `means`, a value for each of these units, the next layer's bias
        takes over what they gave on average. Adam's count of steps stays, so a new unit's first steps are larger.

        A unit's bias and batch norm are reset too, and so is a later unit that is left without any input. On a torch
        model, new weights are negated if they would not fire on the last batch. Behind a layer, RMS or group norm, or a
        batch norm on a residual stream, they would change other units, so only the gain and offset are set. A batch
        norm after the activation has its gain zeroed in place of the outgoing weights.
        """

    def reset_optimizer(self, names: Collection[str]) -> None:
        """Clear the optimiser's state of these weights, apart from its count of steps."""


class GradientLearner(Learner, Protocol):
    """The learner that `before_step` gets, which has gradients too. Its methods take the `name` of one weight."""

    @property
    def gradients(self) -> Arrays:
        """Dense, and only of the weights that have one. Use `add_to_gradient` to change them."""

    def add_to_gradient(self, name: str, addition: Any) -> None:
        """Add `addition`. A weight without a gradient, which the optimiser skips, is left alone."""

    def step_size(self, name: str) -> float:
        """The optimiser's current one for this weight."""

    def noise(self, like: Any) -> Any:
        """Standard normal numbers in the shape of the tensor `like`, from `random`."""


class Remedy(FrozenSettings):
    """The base class, which changes nothing. A subclass declares settings as annotated fields, and overrides methods.

    A remedy is only its settings, so one can serve many models. All that changes belongs in the `state`.
    Its methods reach the network through the `learner`.
    """

    reads: ClassVar[tuple[Statistic, ...]] = ()
    """The statistics of the hidden units that it needs. Only with some can it reset units.

    For a unit's value h over a step's examples and positions, "values" is h itself, "mean" its mean, "size" the mean
    of |h|, and "firing" the share of h > 0. "incoming" and "outgoing" are the mean |w| of those weights after the step,
    "contribution" is size × outgoing, and "gradient" is the mean |g| of the incoming weights. Biases do not count.
    A pass counts, with its padding, only if it is backpropagated. The micro-batches of one step count as one batch.
    """
    lookback: ClassVar[int | None] = None
    """How many of the steps before each `after_step` it needs them for. None means all."""
    on_engine: ClassVar[bool] = False
    """Whether it works on numpy arrays too, and needs no `GradientLearner`. That spares `bench` loading torch."""
    grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """Values of its settings to try when tuning. The setting that matters most comes first."""
    published: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """Settings with which its authors ran it, which tuning tries first."""
    option_prefix: ClassVar[str] = ""
    """What `bench` puts before the names of its settings."""

    def __init__(self, *values: Any, **settings: Any) -> None:
        fields = list(type(self).model_fields)
        if len(values) > len(fields):
            raise TypeError(f"{type(self).__name__} has only the settings {', '.join(fields) or '(none)'}")
        super().__init__(**dict(zip(fields, values, strict=False)), **settings)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"{type(self).__name__} cannot set self.{name}: declare a setting as an annotated field of the class, such "
            "as `rate: float = 0.1`, and keep what changes in the state that start() returns"
        )

    @classmethod
    def options(cls) -> dict[str, str]:
        """For each of its options in `bench`, the field."""
        return {cls.option_prefix + name: name for name in cls.model_fields}

    @classmethod
    def overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Remedy, method)

    @property
    def needs_torch(self) -> bool:
        """Whether the engine gives it tensors. `on_engine` is not inherited, since a subclass may use torch."""
        return self.overrides("before_step") or not (vars(type(self)).get("on_engine") or type(self) is Remedy)

    def attach(
        self,
        model: "torch.nn.Module",
        optimizer: "torch.optim.Optimizer",
        inputs: Any | Callable[["torch.nn.Module"], Any] = None,
        *,
        seed: int = 0,
        fresh: Callable[[], "torch.nn.Module"] | None = None,
    ) -> "Attached":
        """From now on, act within each `optimizer.step()`.

        An optimiser that is not torch's own is first tried on a small weight. L-BFGS cannot use a penalty with a line
        search. Units cannot be reset in TorchScript, and under `torch.compile` watching them breaks the graph at each
        hidden layer. A copy of the model has no remedy.

        Args:
            model: The model. Attaching does not change its weights.
            optimizer: Its optimiser. Weights that this does not train are left alone.
            inputs: A small batch of the model's inputs: a tensor, a tuple of arguments or a dict of keywords. Or a
                function that runs the model that it is given, and returns all its outputs. Needed to find the hidden
                units or the head. A copy of the model runs on them, in train mode and in eval mode.
            seed: Of the remedy's own random numbers. The global generators are not used.
            fresh: A function that builds a new model of the same architecture. New weights, bounds and the targets of
                penalties then come from its models, and otherwise from the weights that `model` has now.
        """
        from .on_torch import Attached

        return Attached(self, model, optimizer, inputs, seed, fresh)

    def start(self, learner: Learner) -> RemedyState:
        """The state to begin with, which the other methods change in place.

        If the model changes, this is called again, and the entries for new or replaced weights and layers are taken
        from its result. So keep such entries in dicts, under their names.
        """
        return {}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        """The `StepRule` for every step. It is asked for again when the model changes or a saved state is loaded."""
        return StepRule()

    def before_step(self, learner: GradientLearner, state: RemedyState) -> None:
        """Called before the optimiser uses the gradients. In `bench`, only a remedy with this gets any, or autograd."""

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        """Called after each step, unless `steps_until_due` says that it can wait."""

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int | None:
        """After how many more steps `after_step` is next needed, or None for never.

        A remedy that `reads` every step may be called sooner.
        """
        return 1 if self.overrides("after_step") else None

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        """Called when a task ends."""


class Treatment:
    """One remedy at work on one learner: its state, and the step at which it is next `due`.

    The learner must also be able to `forget_statistics()`.
    """

    def __init__(self, remedy: Remedy, learner: Any) -> None:
        self.remedy, self.learner, self.state = remedy, learner, remedy.start(learner) or {}
        self.rule = remedy.step_rule(learner, self.state)
        self._reads_every_step = remedy.reads and remedy.lookback is None
        values = max(sum(learner.units.values()), 1) * (learner.batch_size or 1)
        self._most_steps = min(_MOST_RECORDED_STEPS, _MOST_RECORDED_VALUES // values) or 1
        if "values" in remedy.reads and learner.batch_size is None:
            self._most_steps = 1  # Batches of different sizes would not stack.
        self.last_call = 0
        self._schedule()

    @property
    def steps_left(self) -> float:
        return self.due - self.learner.steps

    @property
    def unwatched_steps(self) -> float:
        """How many of the coming steps need no statistics."""
        if not self.remedy.reads:
            return self.steps_left
        return 0 if self.remedy.lookback is None else max(self.steps_left - self.remedy.lookback, 0)

    def advance(self, steps: int) -> None:
        """Note that the learner took so many steps, which must not pass `due`."""
        self.learner.steps += steps
        if self.steps_left <= 0:
            self._call()

    def end_task(self) -> None:
        if self._reads_every_step and self.learner.steps > self.last_call:
            self._call()
        self.learner.tasks += 1
        self.remedy.between_tasks(self.learner, self.state)
        if self._reads_every_step:
            self._schedule()

    def _call(self) -> None:
        self.remedy.after_step(self.learner, self.state)
        self.learner.forget_statistics()
        self.last_call = self.learner.steps
        self._schedule()

    def _schedule(self) -> None:
        steps = self.remedy.steps_until_due(self.learner, self.state)
        wait = math.inf if steps is None else whole_number("steps_until_due", steps)
        self.due: float = self.learner.steps + (min(wait, self._most_steps) if self._reads_every_step else wait)
