"""Every diagnostic of one checkpoint on one task."""

from collections.abc import Iterable
from typing import Any, Literal

from torch import nn

from trainability.numerics import quantities
from trainability.numerics.arguments import non_negative, one_of, whole_number
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.backend.losses.recognition import LossLike
from trainability.numerics.diagnostics.diagnosis import Diagnosis
from trainability.numerics.diagnostics.readiness import (
    checked_batch_size,
)
from trainability.numerics.diagnostics.table import Examination, Options
from trainability.numerics.progress import Progress, silent

DEFAULT_DIAGNOSTICS = (
    "readiness",
    "strength",
    "reliability",
    "loss",
    "effective_rank",
    "energy_rank",
    "entk_rank",
    "hessian_rank",
    "active_fraction",
    "dormant_fraction",
    "weight_norm",
)
WITH_LR = ("smoothness", "best_lr", "relative_lr", "forecast")
DIAGNOSTICS = (*DEFAULT_DIAGNOSTICS, "readiness_sampled", *WITH_LR)


def diagnose(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    batch_size: int | None = 4,
    *,
    lr: float | None = None,
    steps: int = 10,
    diagnostics: str | Iterable[str] | None = None,
    layer: str | nn.Module | None = None,
    rank_examples: int | None = None,
    kernel_examples: int | None = None,
    hessian: Literal["auto", "exact", "gram"] = "auto",
    dormant_threshold: float = quantities.DORMANT_THRESHOLD,
    train: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> Diagnosis:
    """Measure the model on the data, and leave it as it was.

    Readiness and activity use all the data. The ranks of `layer`, by default the last hidden one, use a random
    sample of `rank_examples` (default 2,048), and the eNTK and Hessian ranks one of `kernel_examples` (default 128
    or more). The Hessian is exact for a small model, unless `hessian` says otherwise.

    With `lr`, it also estimates the local smoothness β, the step R/β at which readiness guarantees most, where `lr`
    lies beside that, and the gain after `steps` steps.
    """
    names = chosen_diagnostics(diagnostics, lr)
    options = Options(
        frozenset(names),
        checked_batch_size(batch_size),
        layer,
        None if rank_examples is None else whole_number("rank_examples", rank_examples),
        None if kernel_examples is None else whole_number("kernel_examples", kernel_examples),
        one_of("hessian method", hessian, ("auto", "exact", "gram")),
        non_negative("dormant_threshold", dormant_threshold),
        None if lr is None else non_negative("lr", lr),
        whole_number("steps", steps),
        seed,
    )
    with open_task(model, data, loss, train=train, seed=seed) as task:
        examination = Examination(task, options, progress)
        examination.refuse_what_cannot_fit()
        return Diagnosis({name: examination.measure(name) for name in names})


def chosen_diagnostics(diagnostics: str | Iterable[str] | None, lr: float | None) -> list[str]:
    if diagnostics is None:
        return [*DEFAULT_DIAGNOSTICS, *(() if lr is None else WITH_LR)]
    names = [
        one_of("diagnostic", each, DIAGNOSTICS)
        for each in ([diagnostics] if isinstance(diagnostics, str) else diagnostics)
    ]
    for name in ("relative_lr", "forecast"):
        if name in names and lr is None:
            raise ValueError(f"{name} depends on the step size: give lr")
    return names
