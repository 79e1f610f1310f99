"""How each diagnostic is measured and described."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import nn

from trainability.numerics import quantities, spectra
from trainability.numerics.backend.inspection import survey
from trainability.numerics.backend.per_example import gram
from trainability.numerics.backend.per_example.gram import Gram, Unmeasurable
from trainability.numerics.backend.task import Task
from trainability.numerics.backend.tensors import squared_norm
from trainability.numerics.diagnostics.curvature import hessian as hessians
from trainability.numerics.diagnostics.curvature import smoothness
from trainability.numerics.diagnostics.diagnosis import Diagnostic
from trainability.numerics.diagnostics.forecast.any_model import forecast_task
from trainability.numerics.diagnostics.ranks.entk import entk
from trainability.numerics.diagnostics.ranks.representation import Representation
from trainability.numerics.diagnostics.readiness import (
    PAPER_BATCHES,
    Moments,
    Readiness,
    best_readiness,
    moments,
    sampled_readiness,
)
from trainability.numerics.diagnostics.units.activity import mean_activity
from trainability.numerics.progress import Progress

SCALAR_KERNEL_EXAMPLES = 512
_LOCAL = "an estimate: the bound needs β wherever a step can land, so for ReLU networks this is a heuristic"
_STAGES = {
    "readiness": {"readiness", "strength", "reliability", "loss", "readiness_sampled", "best_lr", "relative_lr"},
    "representation": {"effective_rank", "energy_rank"},
    "eNTK": {"entk_rank"},
    "Hessian": {"hessian_rank"},
    "activity": {"active_fraction", "dormant_fraction"},
    "smoothness": {"smoothness", "best_lr", "relative_lr"},
}


@dataclass(frozen=True)
class Options:
    names: frozenset[str]
    batch_size: int | None
    layer: str | nn.Module | None
    rank_examples: int | None
    kernel_examples: int | None
    hessian: str
    dormant_threshold: float
    lr: float | None
    steps: int
    seed: int


class Examination:
    """One method for each diagnostic; what several of them share is computed once."""

    def __init__(self, task: Task, options: Options, progress: Progress) -> None:
        self._task, self._options, self._overall = task, options, progress
        self._stages = [stage for stage, names in _STAGES.items() if options.names & names]

    def refuse_what_cannot_fit(self) -> None:
        """Before any long work."""
        task, options = self._task, self._options
        if "hessian_rank" in options.names and options.hessian == "exact":
            hessians.require_exact_fit(task.model.size)
        with suppress(Unmeasurable):
            if "entk_rank" in options.names and options.kernel_examples:
                self._entk.require_fit(min(options.kernel_examples, task.size))
        with suppress(Unmeasurable):
            if options.names & {"effective_rank", "energy_rank"}:
                self._representation.require_fit(len(self._rank_rows))

    def _progress(self, stage: str, done: float, total: float) -> None:
        self._overall(stage, self._stages.index(stage) + done / total, len(self._stages))

    def measure(self, name: str) -> Diagnostic:
        try:
            return getattr(self, name)()
        except Unmeasurable as reason:
            return Diagnostic(math.nan, "", 0, notes=(str(reason),))

    def readiness(self) -> Diagnostic:
        return self._factor(self._readiness, self._readiness.readiness, "S·R")

    def readiness_sampled(self) -> Diagnostic:
        found = sampled_readiness(
            self._task, self._moments, self._options.batch_size, self._options.seed, PAPER_BATCHES
        )
        return self._factor(found, found.readiness, "S·R")

    def reliability(self) -> Diagnostic:
        return self._factor(self._readiness, self._readiness.reliability, "‖g‖²/E‖ĝ‖²")

    def strength(self) -> Diagnostic:
        found = best_readiness(self._task, self._moments, None, self._options.seed)
        return Diagnostic(found.strength, "‖g‖²/L", self._task.size, notes=found.notes)

    def loss(self) -> Diagnostic:
        return Diagnostic(self._moments.loss, "mean over examples", self._task.size, notes=self._task.notes())

    def effective_rank(self) -> Diagnostic:
        return self._rank(spectra.effective_rank_of_spectrum(self._spectrum), spectra.EFFECTIVE_RANK_CONVENTION)

    def energy_rank(self) -> Diagnostic:
        return self._rank(spectra.energy_rank_of_spectrum(self._spectrum), spectra.ENERGY_RANK_CONVENTION)

    def entk_rank(self) -> Diagnostic:
        default = max(gram.DEFAULT_EXAMPLES, SCALAR_KERNEL_EXAMPLES // self._entk.scalars)
        return self._gram_rank(self._entk, default, "eNTK", "the eNTK", "exact")

    def hessian_rank(self) -> Diagnostic:
        task, options = self._task, self._options
        if options.hessian == "exact" or (options.hessian == "auto" and hessians.is_small(task)):
            if task.objective.opaque:
                survey(task)
            rows = task.sample(options.kernel_examples or hessians.default_examples(task), options.seed)
            try:
                rank = spectra.energy_rank(hessians.exact_hessian(task, rows, self._progress))
                return Diagnostic(float(rank), "99% energy rank of the exact Hessian", len(rows))
            except Unmeasurable:
                if options.hessian == "exact":
                    raise
        what = "the Gram matrix of per-example gradients, an estimate"
        return self._gram_rank(hessians.gradient_gram(task), gram.DEFAULT_EXAMPLES, "Hessian", what, "gram")

    def active_fraction(self) -> Diagnostic:
        share = quantities.active_fraction(np.concatenate(list(self._activity.values())))
        return Diagnostic(float(share), f"{self._units} that are non-zero on some input", self._task.size)

    def dormant_fraction(self) -> Diagnostic:
        threshold = self._options.dormant_threshold
        dormant = np.concatenate([quantities.dormant_units(layer, threshold) for layer in self._activity.values()])
        convention = f"{self._units} whose mean |h| is at most {threshold:g} of their layer's"
        return Diagnostic(float(dormant.mean()), convention, self._task.size)

    def weight_norm(self) -> Diagnostic:
        self._task.model.require_finite()
        return Diagnostic(squared_norm(self._task.model.parameters) ** 0.5, "L2 norm of all parameters", 0)

    def smoothness(self) -> Diagnostic:
        convention = "β, the largest |eigenvalue| of the Hessian here"
        return Diagnostic(self._smoothness, convention, len(self._smoothness_rows), "estimate", notes=(_LOCAL,))

    def best_lr(self) -> Diagnostic:
        reliability = self._readiness.reliability
        if not (reliability and self._smoothness):
            raise Unmeasurable("the loss has no curvature here" if reliability else "the gradient is zero")
        convention = "R/β, the step size at which readiness guarantees most, an estimate"
        return Diagnostic(reliability / self._smoothness, convention, len(self._smoothness_rows), "estimate")

    def relative_lr(self) -> Diagnostic:
        lr, best = self._options.lr or 0, self.best_lr()
        verdict = "exceeds" if lr > 2 * best.value else "is within"
        note = f"lr = {lr:g} {verdict} 2R/β ≈ {2 * best.value:.3g}, where the guarantee of progress ends"
        return Diagnostic(lr / best.value, "lr over R/β, an estimate", best.examples, "estimate", notes=(note,))

    def forecast(self) -> Diagnostic:
        options = self._options
        gains = forecast_task(self._task, (options.steps,), options.lr or 0, options.batch_size, options.seed)
        convention = f"gain after {options.steps:,} steps of SGD of size {options.lr:g}, an estimate"
        notes = ("descent diverges",) if gains[options.steps] == -math.inf else ()
        return Diagnostic(gains[options.steps], convention, self._task.size, "estimate", notes=notes)

    def _factor(self, found: Readiness, value: float, formula: str) -> Diagnostic:
        batch = "the full batch" if found.batch_size is None else f"batches of {found.batch_size}"
        how = "exact" if found.method == "exact" else f"from {found.batches:,} sampled"
        return Diagnostic(value, f"{formula} for {batch}, {how}", found.examples, found.method, notes=found.notes)

    def _rank(self, value: NDArray[np.float64], convention: str) -> Diagnostic:
        examples, units = len(self._rank_rows), self._representation.units
        convention = f"{self._representation.name} ({units:,} units): {convention}"
        return Diagnostic(float(value), convention, examples, cap=examples if examples < units else None)

    def _gram_rank(self, kernel: Gram, default: int, stage: str, what: str, method: str) -> Diagnostic:
        rows = self._task.sample(
            self._options.kernel_examples or kernel.affordable_examples(default), self._options.seed
        )
        matrix = kernel.matrix(rows, self._progress, stage)
        cap = len(matrix) if len(matrix) < self._task.model.size else None
        return Diagnostic(float(spectra.energy_rank(matrix)), f"99% energy rank of {what}", len(rows), method, cap)

    @property
    def _units(self) -> str:
        return f"share of the {sum(map(len, self._activity.values())):,} hidden units"

    @cached_property
    def _moments(self) -> Moments:
        needed = self._options.batch_size is not None and bool(
            self._options.names & {"readiness", "reliability", "best_lr", "relative_lr"}
        )
        return moments(self._task, per_example=needed, progress=self._progress)

    @cached_property
    def _readiness(self) -> Readiness:
        return best_readiness(self._task, self._moments, self._options.batch_size, self._options.seed)

    @cached_property
    def _representation(self) -> Representation:
        return Representation(self._task, self._options.layer)

    @cached_property
    def _rank_rows(self) -> NDArray[np.int64]:
        count = self._options.rank_examples or self._representation.affordable_examples()
        return self._task.sample(count, self._options.seed)

    @cached_property
    def _spectrum(self) -> NDArray[np.float64]:
        return self._representation.spectrum(self._rank_rows, self._progress)

    @cached_property
    def _entk(self) -> Gram:
        return entk(self._task)

    @cached_property
    def _activity(self) -> dict[str, NDArray[np.float64]]:
        return mean_activity(self._task, self._progress)

    @cached_property
    def _smoothness_rows(self) -> NDArray[np.int64]:
        return self._task.sample(smoothness.DEFAULT_EXAMPLES, self._options.seed)

    @cached_property
    def _smoothness(self) -> float:
        return smoothness.local_smoothness(self._task, self._smoothness_rows, self._progress)
