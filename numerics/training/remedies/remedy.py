"""The base class of the remedies."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ...settings import FrozenSettings
from ..learners.protocol import GradientLearner, Learner, Statistic, StepRule

if TYPE_CHECKING:
    import torch

    from ..learners.torch_model.attached import Attached

RemedyState = dict[str, Any]
"""Numbers, text, numpy arrays and tensors, in dicts and lists."""


class Remedy(FrozenSettings):
    """Changes nothing. A subclass declares its settings as annotated fields, and overrides the methods that it needs.

    A remedy is only its settings, so one can serve many models. All that changes belongs in the `state`.
    Its methods reach the network through the `learner`.
    """

    reads: ClassVar[tuple[Statistic, ...]] = ()
    """The statistics of the hidden units that it needs. Only with some can it reset units."""
    lookback: ClassVar[int | None] = None
    """How many of the steps before each `after_step` it needs them for. None means all."""
    on_engine: ClassVar[bool] = False
    """Whether it works on numpy arrays too, and needs no `GradientLearner`."""
    grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """Values of its settings to try when tuning."""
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

    def attach(
        self,
        model: "torch.nn.Module",
        optimizer: "torch.optim.Optimizer",
        inputs: Any | Callable[["torch.nn.Module"], Any] = None,
        *,
        seed: int = 0,
    ) -> "Attached":
        """From now on, act within each `optimizer.step()`.

        Args:
            model: The model. Attaching does not change its weights.
            optimizer: Its optimiser. Weights that this does not train are left alone.
            inputs: A small batch of the model's inputs: a tensor, a tuple of arguments or a dict of keywords. Or a
                function that runs the model that it is given, and returns all its outputs. Needed to find the hidden
                units or the head.
            seed: Of the remedy's own random numbers. The global generators are not used.
        """
        from ..learners.torch_model.attached import Attached

        return Attached(self, model, optimizer, inputs, seed)

    def start(self, learner: Learner) -> RemedyState:
        """The state to begin with, which the other methods change in place."""
        return {}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        """Asked once, and again when a saved state is loaded."""
        return StepRule()

    def before_step(self, learner: GradientLearner, state: RemedyState) -> None:
        """Called when the gradients are ready and the optimiser has not yet used them."""

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        """Called after each step, unless `steps_until_due` says that it can wait."""

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int | None:
        """After how many more steps `after_step` is next needed, or None for never.

        A remedy that `reads` every step may be called sooner.
        """
        return 1 if self.overrides("after_step") else None

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        """Called when a task ends."""
