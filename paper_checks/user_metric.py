"""Calling a researcher's own metric so that it can spoil nothing."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainability.numerics.generators import globally_seeded, seeded
from trainability.numerics.problem.copying import Copier
from trainability.numerics.problem.tensors import identical, map_tensors
from trainability.numerics.torch_compat import interruptible

Metric = Callable[..., Any]
"""`metric(model, inputs, labels, loss) -> float`, higher for more trainable."""
PLACE = ("run", "index")
"""What a study also offers a metric: the arguments that gave its held-out task."""


class MetricFailure(ValueError):
    """The metric raised, gave no finite number or changed the model. The message names the metric."""


def metric_name(metric: Metric) -> str:
    """That of a function, of the function within a `partial`, or else of the object's class."""
    return getattr(metric, "__name__", None) or getattr(getattr(metric, "func", ""), "__name__", type(metric).__name__)


def declared_keywords(function: Any, name: str, positional: Sequence[str], offered: Sequence[str] = ()) -> list[str]:
    """Which of the keywords on offer a function of the user's takes. One that cannot be called so is refused."""
    try:
        signature = inspect.signature(function)
        parameters = signature.parameters.values()
        declared = [each.name for each in parameters if each.name in offered and each.kind is each.KEYWORD_ONLY]
        signature.bind(*positional, **dict.fromkeys(declared))
    except TypeError as error:
        wanted = "it must take those by position" + f", and may take keyword-only {', '.join(offered)}" * bool(offered)
        raise TypeError(f"{name} must be a function of ({', '.join(positional)}): {wanted} ({error})"[:400]) from None
    return declared


def declared_settings(metric: Metric, further: Iterable[str] = ()) -> list[str]:
    """Which of the gain's settings, and of any `further` keywords, the metric asks for."""
    offered = ["batch_size", "lr", "steps", "seed", *further]
    return declared_keywords(metric, metric_name(metric), ("model", "inputs", "labels", "loss"), offered)


@interruptible
def evaluate_metric(
    metric: Metric,
    model: nn.Module,
    inputs: Any,
    labels: Any,
    loss: Callable[[Tensor, Tensor], Tensor],
    *,
    private_generators: bool = True,
    **offered: Any,
) -> float:
    """The metric's value on copies of its arguments, with seeded random numbers.

    It is given those of the `offered` keywords that it declares. They include `batch_size`, `lr`, `steps` and `seed`.
    Private generators cover only torch's draws. Without them, the global ones of Python, numpy and torch are seeded.
    """
    settings = {name: offered[name] for name in declared_settings(metric, offered)}
    name, lent = metric_name(metric), Copier(everything=True)(model)
    try:
        with (seeded if private_generators else globally_seeded)(offered["seed"]), torch.enable_grad():
            value = metric(lent, *map_tensors(Tensor.clone, (inputs, labels)), loss, **settings)
    except (Exception, SystemExit) as error:
        raise MetricFailure(f"{name} raised {type(error).__name__}: {error}") from error
    after = lent.state_dict()
    for key, before in model.state_dict().items():
        if not identical(*map_tensors(Tensor.cpu, (before, after.get(key)))):
            raise MetricFailure(f"{name} changed the model ({key})")
    return _one_number(name, value)


def _one_number(name: str, value: Any) -> float:
    try:
        # Adding zero refuses text, which float() would parse.
        number = float((value.item() if hasattr(value, "item") else value) + 0)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise MetricFailure(f"{name} returned {type(value).__name__}, not one number") from None
    if not math.isfinite(number):
        raise MetricFailure(f"{name} returned {'NaN' if math.isnan(number) else number}")
    return number
