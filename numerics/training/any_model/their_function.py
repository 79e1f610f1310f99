"""Learning each task by the user's own `train(model, optimizer, task)`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ...generators import globally_seeded, intercepting
from ...problem.data import OpenData
from ...problem.inspection import open_problem
from ...problem.losses import LossLike
from ...remedies.remedy import Remedy
from .our_loop import MakeOptimizer, attach_remedy
from .trainer import Training

_OFFERED = ("run", "index", "state")
_KEYS = ("remedy", "run", "task")


@dataclass(frozen=True)
class TheirFunction:
    train: Callable[..., Any]
    loss: LossLike
    optimizer: MakeOptimizer
    example: Callable[[int], OpenData | None]
    """Some data of a run, on which a remedy finds the model's hidden units."""

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.train).bind("model", "optimizer", "task", **dict.fromkeys(self._declared()))
        except TypeError as error:
            wanted = "(model, optimizer, task), and may take keyword-only run, index and state"
            raise TypeError(f"train must be a function of {wanted}: {error}") from None

    def _declared(self) -> list[str]:
        parameters = inspect.signature(self.train).parameters.values()
        return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY and each.name in _OFFERED]

    @contextmanager
    def __call__(self, model: nn.Module, first: Any, run: int) -> Iterator[Training]:
        optimizer = self.optimizer([weight for weight in model.parameters() if weight.requires_grad])
        state: dict[str, Any] = {}

        def learn(task: Any, index: int, seed: int) -> dict[str, float]:
            offered = {"run": run, "index": index, "state": state}
            with globally_seeded(seed), torch.enable_grad():
                returned = self.train(model.train(), optimizer, task, **{key: offered[key] for key in self._declared()})
            return _scores(returned)

        def attach(remedy: Remedy, seed: int) -> Callable[[], None]:
            if (data := self.example(run)) is None:
                if remedy.reads:
                    raise ValueError(
                        f"{type(remedy).__name__} finds the model's hidden units on some data: give held_out"
                    )
                return attach_remedy(None, model, optimizer, remedy, seed)
            with open_problem(model, data, self.loss) as task, intercepting(False):
                return attach_remedy(task, model, optimizer, remedy, seed)

        yield Training(model, optimizer, learn, attach)


def _scores(returned: Any) -> dict[str, float]:
    """From nothing, the loss, or a dict of scores. A list stands for its mean."""
    if returned is None or isinstance(returned, nn.Module):
        return {}
    named = returned if isinstance(returned, Mapping) else {"loss": returned}
    for name in named:
        if not (isinstance(name, str) and name.isidentifier()) or name in _KEYS or name.startswith("fresh_"):
            raise ValueError(f"train cannot name a score {name!r}: use an identifier but {', '.join(_KEYS)} or fresh_…")
    try:
        return {name: _mean(value) for name, value in named.items()}
    except (TypeError, ValueError, RuntimeError):
        got = type(returned).__name__
        raise TypeError(f"train must return nothing, its online loss or a dict of numbers, got this {got}") from None


def _mean(value: Any) -> float:
    if isinstance(value, list | tuple):
        return float(np.mean([_mean(each) for each in value])) if value else np.nan
    return float(torch.as_tensor(value, dtype=torch.float64, device="cpu").detach().mean())
