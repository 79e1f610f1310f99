"""What the callbacks share: a remedy's life within a run, and when and what to measure."""

import inspect
import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from torch import nn, optim

from trainability.numerics.arguments import silent, whole_number
from trainability.numerics.diagnostics.diagnose import Diagnosis, diagnose
from trainability.numerics.diagnostics.plasticity import plasticity
from trainability.numerics.diagnostics.verdict import Plasticity
from trainability.numerics.problem.losses import LossLike
from trainability.numerics.remedies.on_torch import Attached
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.torch_compat import unwrapped_optimizer

VERDICT_CODES = {"kept": 1.0, "unclear": 0.0, "lost": -1.0}
LAYER_COLUMNS = ["active_fraction", "dormant_fraction", "effective_rank", "weight_norm"]


class Measurement(NamedTuple):
    """What a callback found at one step."""

    step: int
    part: str
    """"model", or for an agent "actor" or "critic"."""
    plasticity: Plasticity
    diagnosis: Diagnosis

    def to_dict(self) -> dict[str, float]:
        """What is logged: `plasticity/verdict` (1 for kept, 0 for unclear, −1 for lost), the speed and the losses, and
        `plasticity/layers/NAME/…`. An agent's keys begin with `plasticity/actor/` or `plasticity/critic/`.
        """
        values = {"verdict": VERDICT_CODES[self.plasticity.verdict], **self.plasticity.to_dict()}
        for (layer, name), value in self.diagnosis.layers[LAYER_COLUMNS].stack().dropna().items():
            values[f"layers/{layer}/{name}"] = float(value)
        prefix = "plasticity" if self.part == "model" else f"plasticity/{self.part}"
        return {f"{prefix}/{name}": value for name, value in values.items()}


class Monitor:
    """The arguments and results that all the callbacks have.

    Args:
        remedy: One of `tr.remedies`, to act while the run trains. Its state is saved within the optimiser's, so a run
            that is resumed from a checkpoint goes on where it was. If its settings or the model's shapes have changed,
            it warns and starts afresh.
        data: The task to measure on, at the start and the end of training. The model should not train on it. If any
            measurement but the first fails, the training goes on with a warning.
        loss: That task's loss. Without one, the copies fit random targets.
        every: How many steps lie between further measurements.
        inputs: For `Remedy.attach`. By default they come from a batch of the training data.
        fresh: For `Remedy.attach`.
        options: For `tr.plasticity`, such as `reference` or `steps`. The copies train with the run's optimiser and
            remedy, at the largest step size that its schedules start from. They do not clip gradients, which these
            libraries do outside the optimiser.
    """

    results: list[Measurement]
    """Every measurement so far."""
    attached: dict[str, Attached]
    """The remedy at work, for each optimiser."""

    def __init__(
        self,
        remedy: Remedy | None = None,
        data: Any = None,
        loss: LossLike | None = None,
        every: int | None = None,
        *,
        inputs: Any = None,
        fresh: Callable[[], nn.Module] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(remedy, Remedy | None):
            raise TypeError(f"remedy must be a remedy with its settings, such as tr.remedies.ReDo(), got {remedy!r}")
        if remedy is None and data is None and every is None:
            raise ValueError("there is nothing to do: give a remedy, or data to measure on")
        inspect.signature(plasticity).bind(None, None, None, **options)  # A misspelt option is refused now.
        self._remedy, self._data, self._loss, self._options = remedy, data, loss, options
        self._inputs, self._fresh = inputs, fresh
        self._every = math.inf if every is None else whole_number("every", every)
        self._measures = data is not None or every is not None
        self.results, self.attached = [], {}
        self._models: dict[str, nn.Module] = {}
        self._undo, self._is_training, self._task_has_ended, self._last_step = ExitStack(), False, False, 0

    def end_task(self) -> None:
        """Say that a task has ended, which is when some remedies act.

        They act only when training goes on, in this run or the next. So the model that is validated or saved at the end
        of a task is the one that was trained.
        """
        self._task_has_ended = True

    def _before_training(self) -> None:
        for each in self.attached.values() if self._task_has_ended else ():
            each.end_task()
        self._task_has_ended = False

    def _attach(self, name: str, model: nn.Module, optimizer: optim.Optimizer, inputs: Any) -> None:
        """All three libraries save the optimiser, and torch loads any entry of a group, so the state is kept there."""
        assert self._remedy
        optimizer, key = unwrapped_optimizer(optimizer), f"trainability.{type(self._remedy).__name__}"
        saved = optimizer.param_groups[0].pop(key, None)
        if saved is None and self._models.get(name) is model:  # A further task, with a new optimiser.
            saved = self.attached[name].state_dict()
        inputs = inputs if self._inputs is None else self._inputs
        attached = self._undo.enter_context(self._remedy.attach(model, optimizer, inputs, fresh=self._fresh))
        self.attached[name], self._models[name] = attached, model
        try:
            if saved is not None:
                attached.load_state_dict(saved)
                self._task_has_ended |= saved.get("task_has_ended", False)
        except ValueError as error:
            warnings.warn(f"{type(self._remedy).__name__} starts afresh, since {error}", stacklevel=2)

        def keep_in(groups: list[dict[str, Any]]) -> None:
            groups[0][key] = attached.state_dict() | {"task_has_ended": self._task_has_ended}

        hook = optimizer.register_state_dict_post_hook(lambda _, state: keep_in(state["param_groups"]))
        self._undo.enter_context(hook)
        self._undo.callback(lambda: keep_in(optimizer.param_groups))  # For a checkpoint that is saved after the run.

    def _begin(self, step: int) -> None:
        """Measuring at once shows a mistake in the arguments before any training is spent."""
        self._is_training, self._last_step = True, step
        if self._measures:
            self._record(step)

    def _advance(self, step: int, *, is_last: bool = False) -> None:
        is_due = step > self._last_step if is_last else step // self._every > self._last_step // self._every
        if self._measures and is_due:
            self._last_step = step
            try:
                self._record(step)
            except (ValueError, RuntimeError) as error:  # Such as weights that are not finite, or a full GPU.
                warnings.warn(f"plasticity was not measured at step {step:,}: {error}", stacklevel=2)

    def _end(self, step: int) -> None:
        self._advance(step, is_last=True)
        self._release()

    def _release(self) -> None:
        self._is_training = False
        self._undo.close()

    def _record(self, step: int) -> None:
        """Call `_measure` for each part of the model, and give the values to the library's logger."""
        raise NotImplementedError

    def _measure(
        self, step: int, part: str, model: nn.Module, optimizer: optim.Optimizer, data: Any, **defaults: Any
    ) -> dict[str, float]:
        if data is None:
            raise ValueError("every says when to measure: give the data to measure on too")
        # A schedule may be at 0 just now, and measurements at different step sizes could not be compared.
        first_lr = max((float(each.get("initial_lr", 0)) for each in optimizer.param_groups), default=0) or None
        options: dict[str, Any] = {"optimizer": optimizer, "lr": first_lr, "progress": silent, **defaults}
        found = plasticity(model, data, self._loss, **options | self._options)
        layers = diagnose(model, data, diagnostics=["active_fraction", "dormant_fraction"], progress=silent)
        self.results.append(Measurement(step, part, found, layers))
        return self.results[-1].to_dict()
