"""Optimization readiness: OR = S·R, with strength S = ‖g‖²/L and reliability R = ‖g‖²/E‖ĝ‖²."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from torch import nn

from .. import result as display
from ..arguments import Progress, one_of, silent, whole_number
from ..backend.autograd_graph import gradient
from ..backend.inspection import open_task
from ..backend.losses.recognition import LossLike
from ..backend.task import Task
from ..backend.tensors import squared_norm
from ..quantities import SCOPE_OF_READINESS, ratio, readiness_factors
from ..runtime.thread_state import interruptible
from .moments import Moments, moments

if TYPE_CHECKING:
    from pandas import DataFrame

PAPER_BATCHES = 128
FALLBACK_BATCHES = 1024
MOST_BATCH_SIZE = 10**7
_VALUES = ("loss", "strength", "reliability", "readiness")


@dataclass(frozen=True, repr=False)
class Readiness:
    """Readiness, its two factors, and how they were measured."""

    loss: float
    strength: float
    """NaN, like `readiness`, if the loss has no meaningful zero; `notes` then says so."""
    reliability: float
    readiness: float
    method: Literal["exact", "sampled"]
    """Whether E‖ĝ‖² comes from the closed form or from real mini-batches."""
    batch_size: int | None
    examples: int
    batches: int = 0
    """How many mini-batches were sampled."""
    stderr: float = 0.0
    """The standard error of `readiness` that the sampling causes."""
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, float]:
        """For a logger: what was measured, as plain floats."""
        values = {name: getattr(self, name) for name in _VALUES}
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def to_frame(self) -> "DataFrame":
        """The value of readiness, of its factors and of the loss."""
        return display.frame({name: [getattr(self, name)] for name in _VALUES}, "quantity", ["value"])

    def _remarks(self) -> list[str]:
        batch = "the full batch" if self.batch_size is None else f"batches of {self.batch_size:,}"
        how = "Exact" if self.method == "exact" else f"Sampled from {self.batches:,} batches (± {self.stderr:.2g})"
        return [f"{how}, for {batch}, on {self.examples:,} examples.", *self.notes, SCOPE_OF_READINESS]

    def __repr__(self) -> str:
        known = self.to_dict()
        rows = [f"{name:<13}{format(known[name], '.5g') if name in known else 'not measured'}" for name in _VALUES]
        return "\n".join([*rows, *self._remarks()])

    def _repr_html_(self) -> str:
        return display.html([self.to_frame(), *self._remarks()])


@interruptible
def readiness(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    batch_size: int | None = 4,
    *,
    method: Literal["exact", "sampled"] = "exact",
    batches: int | None = None,
    train: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> Readiness:
    """OR for SGD on mini-batches of `batch_size` examples drawn with replacement; None is full-batch descent.

    The exact method uses E‖ĝ‖² = ‖g‖² + (mean‖g_i‖² − ‖g‖²)/m, or its counterpart for examples that weigh differently,
    as sentences do. That fails where a batch's loss is not a mean of its examples' losses; then real mini-batches are
    sampled, and the result says why.

    Args:
        model: Any torch module. It is left as it was.
        data: A pair (inputs, labels), a dict with labels, a Dataset or a DataLoader.
        loss: "mse", "logistic", "cross_entropy", "model" for the model's own, or a function of outputs and labels.
        batch_size: The mini-batch of SGD.
        method: "sampled" asks for the paper's estimator.
        batches: How many mini-batches to sample: by default 128, or 1,024 in place of the exact method.
        train: Whether to measure in train mode.
        seed: Of the sampled batches, and of any randomness in the model and the data.
        progress: Called with a stage, the work done and the work in all.

    >>> import torch
    >>> model = nn.Linear(2, 1, bias=False)
    >>> _ = nn.init.zeros_(model.weight)
    >>> readiness(model, (torch.eye(2), torch.ones(2)), "mse", batch_size=1).to_dict()
    {'loss': 1.0, 'strength': 2.0, 'reliability': 0.5, 'readiness': 1.0}
    """
    batch_size = checked_batch_size(batch_size)
    exact = one_of("method", method, ("exact", "sampled")) == "exact"
    batches = None if batches is None else whole_number("batches", batches, least=2, most=10**7)
    with open_task(model, data, loss, train=train, seed=seed) as task:
        found = moments(task, batch_size if exact else None, progress)
        if exact:
            return best_readiness(task, found, batch_size, seed, batches)
        return sampled_readiness(task, found, batch_size, seed, batches or PAPER_BATCHES)


def checked_batch_size(batch_size: int | None) -> int | None:
    return None if batch_size is None else whole_number("batch_size", batch_size, most=MOST_BATCH_SIZE)


def best_readiness(
    task: Task, found: Moments, batch_size: int | None, seed: int, batches: int | None = None
) -> Readiness:
    """Exact if it can be, else sampled."""
    second_moment = found.squared_gradient if batch_size is None else found.second_moment
    if second_moment is None:
        note = f"{task.indivisible}, so real mini-batches were sampled"
        return sampled_readiness(task, found, batch_size, seed, batches or FALLBACK_BATCHES, note)
    return _result(task, found, second_moment, batch_size)


def _result(task: Task, found: Moments, second_moment: float, batch_size: int | None) -> Readiness:
    task.require_finite("the gradient", found.squared_gradient, second_moment)
    strength, reliability, product = map(float, readiness_factors(found.loss, found.squared_gradient, second_moment))
    result = Readiness(found.loss, strength, reliability, product, "exact", batch_size, task.size, notes=task.notes())
    return (
        replace(result, strength=math.nan, readiness=math.nan, notes=(task.signed, *result.notes))
        if task.signed
        else result
    )


def sampled_readiness(
    task: Task, found: Moments, batch_size: int | None, seed: int, batches: int, *notes: str
) -> Readiness:
    """The paper's estimator: g from all the data, and E‖ĝ‖² from `batches` mini-batches."""
    if batch_size is None:
        return best_readiness(task, found, None, seed)
    random, weights = np.random.default_rng(seed), task.model.weights
    draws = (task.take(random.integers(task.size, size=batch_size)) for _ in range(batches))
    squares = np.array([squared_norm(gradient(task.loss(batch)[0], weights)) for batch in draws])
    result = _result(task, found, float(squares.mean()), batch_size)
    stderr = result.readiness * float(ratio(squares.std(ddof=1) / batches**0.5, squares.mean()))
    return replace(result, method="sampled", batches=batches, stderr=stderr, notes=notes + result.notes)
