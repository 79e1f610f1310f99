"""Every diagnostic of one checkpoint on one task."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, Literal

from torch import nn

from .. import quantities
from ..arguments import Progress, non_negative, one_of, silent, whole_number
from ..backend.inspection import open_task
from ..backend.losses.recognition import LossLike
from ..backend.per_example.gram import Unmeasurable
from ..random_numbers.seeding import seeded
from ..runtime.thread_state import interruptible
from ..training.optimizers import OptimizerLike
from .curvature.hessian import require_exact_fit
from .diagnosis import Diagnosis, Diagnostic
from .forward_pass import collectors
from .passes import DiagnoseOptions, Passes
from .ranks.entk import planned_entk
from .readiness import checked_batch_size
from .table import DiagnosticRow, Need, chosen_diagnostics
from .units.findings import LayerProfile
from .units.layers import layer_profiles


@interruptible
def diagnose(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    batch_size: int | None = 4,
    *,
    lr: float | None = None,
    steps: int = 10,
    optimizer: OptimizerLike | None = None,
    diagnostics: str | Iterable[str] | None = None,
    layer: str | nn.Module | None = None,
    reference: nn.Module | Callable[[], nn.Module] | None = None,
    rank_examples: int | None = None,
    kernel_examples: int | None = None,
    hessian: Literal["auto", "exact", "gram"] = "auto",
    dormant_threshold: float = quantities.DORMANT_THRESHOLD,
    train: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> Diagnosis:
    """Measure the model on the data, and leave it as it was.

    Args:
        model: Any torch module.
        data: `(inputs, labels)`, a Dataset or a DataLoader.
        loss: The name of a loss, such as "cross_entropy", or a function of the outputs and the labels.
        batch_size: The SGD mini-batch that readiness is for. None is full-batch descent.
        lr: Your step size. It adds the smoothness β, the step R/β, `lr` relative to that, and the forecast.
        steps: The horizon of the forecast.
        optimizer: What `probe` learns with: a live optimiser, a class, or a function that makes one. By default Adam.
        diagnostics: The names to measure, in place of the usual ones.
        layer: The module, or its name, to measure: its outputs' ranks, and the hidden units that it makes.
        reference: A model, or a function that makes one, whose hidden layers are shown beside this model's.
        rank_examples: How many random examples the representation's ranks use; by default up to 2,048.
        kernel_examples: How many the eNTK and Hessian ranks use; by default as many as are cheap.
        hessian: "exact", "gram" for the estimate from per-example gradients, or "auto": exact for a small model.
        dormant_threshold: A unit is dormant if its mean |h| is at most this share of its layer's.
        train: Measure in train mode, not eval mode.
        seed: The seed of the samples and of the model's own random numbers.
        progress: Called with a label, the work done and the work in all.
    """
    rows = chosen_diagnostics(diagnostics, lr)
    options = DiagnoseOptions(
        checked_batch_size(batch_size),
        layer,
        None if rank_examples is None else whole_number("rank_examples", rank_examples),
        None if kernel_examples is None else whole_number("kernel_examples", kernel_examples),
        one_of("hessian method", hessian, ("auto", "exact", "gram")),
        non_negative("dormant_threshold", dormant_threshold),
        None if lr is None else non_negative("lr", lr),
        whole_number("steps", steps),
        seed,
        optimizer,
    )
    if not (reference is None or callable(reference)):
        raise TypeError(f"reference must be a model or a function that makes one, got {type(reference).__name__}")
    needs = reduce(or_, (row.needs for row in rows), Need(0) if reference is None else Need.UNITS)
    if optimizer is not None and Need.LEARNING not in needs:
        raise ValueError('only the probe uses optimizer: add "probe" to diagnostics')
    with open_task(model, data, loss, train=train, seed=seed) as task:
        passes = Passes(task, options, needs, progress)
        _refuse_what_cannot_fit(passes)
        details, layers = {row.name: _measure(row, passes) for row in rows}, _layers(passes)
        options = replace(options, layer=str(passes.layer) if passes.layer else None)
    if reference is None:
        return Diagnosis(details, layers)
    del task, passes
    with seeded(seed):
        twin = reference if isinstance(reference, nn.Module) else reference()
    with open_task(twin, data, loss, train=train, seed=seed) as task:
        twins = _layers(Passes(task, options, needs & (Need.UNITS | Need.GRADIENT), silent))
    if layers and not layers.keys() & twins.keys():
        raise ValueError(f"the reference has none of the model's hidden layers, such as {next(iter(layers))!r}")
    return Diagnosis(details, layers, twins)


def _refuse_what_cannot_fit(passes: Passes) -> None:
    """Before any long work."""
    task, options = passes.task, passes.options
    if Need.HESSIAN in passes.needs and options.hessian == "exact":
        require_exact_fit(task.model.size)
    with suppress(Unmeasurable):
        if Need.ENTK in passes.needs and options.kernel_examples:
            planned_entk(passes)
    if Need.REPRESENTATION in passes.needs:
        _ = collectors(passes).features.rows


def _layers(passes: Passes) -> dict[str, LayerProfile]:
    try:
        return layer_profiles(passes) if Need.UNITS in passes.needs else {}
    except Unmeasurable:
        return {}


def _measure(row: DiagnosticRow, passes: Passes) -> Diagnostic:
    try:
        return row.load()(passes)
    except Unmeasurable as reason:
        return Diagnostic(math.nan, "", 0, notes=(str(reason),))
