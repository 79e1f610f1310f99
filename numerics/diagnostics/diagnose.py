"""Every diagnostic of one checkpoint on one task."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Literal

from torch import nn

from ..arguments import Progress, non_negative, one_of, shown, silent, whole_number
from ..generators import seeded
from ..problem.data import allowing_bare_inputs
from ..problem.inspection import open_problem
from ..problem.losses import LossLike, all_outputs
from ..problem.problem import Problem
from ..problem.tensors import squared_norm
from ..quantities import DORMANT_THRESHOLD, SCOPE_OF_READINESS
from ..result import Result, fallback_remarks, frame
from ..torch_compat import interruptible
from .curvature import best_lr, hessian_rank, relative_lr, require_exact_fit, smoothness
from .findings import COLUMNS, Profiles, findings, plot_layers
from .layers import active_fraction, collectors, dormant_fraction, forward_pass, frozen_fraction, layer_profiles
from .passes import DiagnoseOptions, Diagnostic, Passes, Unmeasurable
from .probe import probe
from .ranks import entk_rank, planned_entk
from .readiness import best_readiness, checked_batch_size, mean_loss, reliability, sampled_readiness, strength
from .table import DIAGNOSTICS, OF_A_CHECKPOINT, DiagnosticRow, Need

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from ..training.optimizers import OptimizerLike


@dataclass(frozen=True, repr=False)
class Diagnosis(Result, Mapping[str, float]):
    """Diagnostics by name. `details[name]` has each one's convention, method and sample size."""

    details: dict[str, Diagnostic]
    _profiles: Profiles = field(default_factory=dict, compare=False)
    _reference: Profiles | None = field(default=None, compare=False)

    def __getitem__(self, name: str) -> float:
        return self.details[name].value

    def __iter__(self) -> Iterator[str]:
        return iter(self.details)

    def __len__(self) -> int:
        return len(self.details)

    @property
    def layers(self) -> "DataFrame":
        """A row for each hidden layer, under the name of the module that holds its incoming weights.

        `activation` is the last function that makes its `units`. Their active, dormant and frozen fractions are taken
        on all the data. `duplicate_fraction` is the share that repeat another, with a correlation of 0.9999 or more. It
        and `effective_rank` use a sample of `rank_rows` rows, where each position of an image or a sequence is a row.
        `gradient_share` is the share of ‖g‖² in the layer's trainable weights, if a chosen diagnostic needs g, and
        `weight_norm` is their norm. With a reference, each column NAME is followed by `reference_NAME`.
        """
        own = _layer_frame(self._profiles)
        if self._reference is None:
            return own
        both = own.join(_layer_frame(self._reference).add_prefix("reference_"))
        return both[[name for column in own for name in (column, f"reference_{column}")]]

    @property
    def findings(self) -> dict[str, tuple[str, ...]]:
        """For each hidden layer that stands out, how it does. These are rules of thumb: it may still learn well.

        Its share of dead, frozen, dormant or duplicate units is 25 points above the reference's. Without a reference,
        that share is 75%, or 30 points above every layer beneath (45 for dormant units). Narrow layers need more. Or
        its variance lies nearly all in one direction, or its weights are 4 times the usual size or a twentieth of it.
        """
        return findings(self._profiles, self._reference)

    def to_dict(self, prefix: str = "") -> dict[str, float]:
        """For a logger: what was measured, as plain floats. A rank that its sample caps comes with `NAME_cap`.

        Each key starts with `prefix`.
        """
        values = {name: each.value for name, each in self.details.items() if each.measured}
        caps = {f"{name}_cap": float(each.cap) for name, each in self.details.items() if each.cap}
        return {prefix + name: value for name, value in (values | caps).items()}

    def to_frame(self) -> "DataFrame":
        """A row for each diagnostic: its value, and how it was measured."""
        rows = {
            name: vars(each) | {"notes": "; ".join(each.notes), "route": str(each.route or "")}
            for name, each in self.details.items()
        }
        return frame(rows, "diagnostic")

    def plot(self) -> "Figure":
        """The columns of `layers` as bars, red for the layers that stand out."""
        if not self._profiles:
            raise ValueError("there is nothing to plot: no hidden layer was measured")
        return plot_layers(self.layers, set(self.findings))

    def _rows(self) -> list[str]:
        return [f"{name:<18}{each.shown:>14}  {each.description}" for name, each in self.details.items()] + [""]

    def _tables(self) -> list["DataFrame"]:
        rows = {name: (each.value, each.description) for name, each in self.details.items()}
        return [frame(rows, "diagnostic", ["value", "how"]), *[self.layers] * bool(self._profiles)]

    def _remarks(self) -> list[str]:
        slow = fallback_remarks(*(each.route for each in self.details.values()))
        found = [f"Layer {name} stands out: {'; '.join(how)}." for name, how in self.findings.items()]
        return scope_of(self) + slow + (found or ["No hidden layer stands out."] * bool(self._profiles))


@interruptible
def diagnose(
    model: nn.Module,
    data: Any,
    loss: LossLike | None = None,
    batch_size: int | None = 4,
    *,
    lr: float | None = None,
    steps: int = 10,
    optimizer: "OptimizerLike | None" = None,
    diagnostics: str | Iterable[str] | None = None,
    layer: str | nn.Module | None = None,
    reference: nn.Module | Callable[[], nn.Module] | None = None,
    rank_examples: int | None = None,
    kernel_examples: int | None = None,
    hessian: Literal["auto", "exact", "gram"] = "auto",
    dormant_threshold: float = DORMANT_THRESHOLD,
    train: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Diagnosis:
    """Measure the model's readiness, ranks and hidden units on the data, and leave the model as it was.

    Args:
        model: Any torch module.
        data: `(inputs, labels)`, a Dataset or a DataLoader. Without a loss, the inputs alone will do.
        loss: The name of a loss, such as "cross_entropy", or a function of the outputs and the labels. Without one,
            only the shares of units, the weight norm, and the ranks of the representation and the eNTK are measured.
        batch_size: The SGD mini-batch that readiness is for. None is full-batch descent.
        lr: Your step size. It adds the diagnostics `smoothness`, `best_lr`, `relative_lr` and `forecast`.
        steps: The number of steps whose gain is forecast.
        optimizer: What `probe` learns with: a live optimiser, a class, or a function that makes one. By default Adam.
        diagnostics: The names to measure, in place of all but `readiness_sampled` and `probe`.
        layer: The module, or its name, to measure: its outputs' ranks, and the hidden units that it makes.
            "name#2" is its second call. By default the ranks are of the last layers' inputs.
        reference: A model, or a function that makes one, whose hidden layers are shown beside this model's.
        rank_examples: How many random examples the representation's ranks use; by default up to 2,048.
        kernel_examples: How many the eNTK and Hessian ranks use; by default up to 128, or more if they are cheap.
        hessian: "exact", for at most 10,000 parameters; "gram" for the estimate from per-example gradients; or
            "auto", which is exact up to 1,000 parameters if the activations are small.
        dormant_threshold: A unit is dormant if its mean absolute value is at most this share of its layer's mean.
        train: Measure in train mode, not eval mode.
        seed: The seed of the samples and of the model's own random numbers.
        progress: Called with a label, the work done and the work in all.
    """
    rows = chosen_diagnostics(diagnostics, lr, loss is not None)
    if loss is None:
        data, loss = allowing_bare_inputs(data), all_outputs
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
    needs = _needs(rows) if reference is None else _needs(rows) | Need.UNITS
    if optimizer is not None and Need.LEARNING not in needs:
        raise ValueError('only the probe uses optimizer: add "probe" to diagnostics')
    with shown(progress) as progress, open_problem(model, data, loss, train=train, seed=seed) as problem:
        passes = Passes(problem, options, needs, progress)
        details, layers = _measure(passes, rows), layer_profiles(passes)
        options = options._replace(layer=passes.layer and str(passes.layer))
        passes.results.clear()  # They refer back to it, which would keep the copy in memory.
    if reference is None:
        return Diagnosis(details, layers)
    del problem, passes
    with seeded(seed):
        twin = reference if isinstance(reference, nn.Module) else reference()
    with open_problem(twin, data, loss, train=train, seed=seed) as problem:
        twins = layer_profiles(Passes(problem, options, needs & (Need.UNITS | Need.GRADIENT)))
    if layers and layers.keys().isdisjoint(twins):
        raise ValueError(f"the reference has none of the model's hidden layers, such as {next(iter(layers))!r}")
    return Diagnosis(details, layers, twins)


def diagnose_problem(
    problem: Problem, rows: Sequence[DiagnosticRow], options: DiagnoseOptions, progress: Progress = silent
) -> dict[str, Diagnostic]:
    """Measure these rows, built in or not, on a problem that is already open."""
    return _measure(Passes(problem, options, _needs(rows), progress), rows)


def chosen_diagnostics(
    names: str | Iterable[str] | None, lr: float | None, has_loss: bool = True
) -> list[DiagnosticRow]:
    """The rows with these names, or by default the usual ones."""
    if names is None:
        usual = ("always",) if lr is None else ("always", "with lr")
        return [row for row in DIAGNOSTICS.values() if row.default in usual and (has_loss or not row.uses_loss)]
    names = [names] if isinstance(names, str) else names
    rows = [DIAGNOSTICS[one_of("diagnostic", name, OF_A_CHECKPOINT)] for name in names]
    for row in rows:
        if row.uses_loss and not has_loss:
            raise ValueError(f"{row.name} depends on the loss: give one")
        if Need.LR in row.needs and lr is None:
            raise ValueError(f"{row.name} depends on the step size: give lr")
    return rows


def scope_of(names: Iterable[str]) -> list[str]:
    """The line on what readiness and forecasts speak of, if these diagnostics include one."""
    return [SCOPE_OF_READINESS] if set(names) & {"readiness", "readiness_sampled", "forecast"} else []


def _needs(rows: Iterable[DiagnosticRow]) -> Need:
    return reduce(or_, (row.needs for row in rows), Need(0))


def _measure(passes: Passes, rows: Iterable[DiagnosticRow]) -> dict[str, Diagnostic]:
    # A request that cannot fit is refused before any long work.
    if Need.HESSIAN in passes.needs and passes.options.hessian == "exact":
        require_exact_fit(passes.problem.model.size)
    if Need.ENTK in passes.needs and passes.options.kernel_examples:
        with suppress(Unmeasurable):
            planned_entk(passes)
    if Need.REPRESENTATION in passes.needs:
        _ = collectors(passes).features.rows
    details = {}
    for row in rows:
        try:
            details[row.name] = (row.function or FUNCTIONS[row.name])(passes)
        except Unmeasurable as reason:
            details[row.name] = Diagnostic(math.nan, "", 0, notes=(str(reason),))
    return details


def _layer_frame(profiles: Profiles) -> "DataFrame":
    return frame({name: each._asdict() for name, each in profiles.items()}, "layer", COLUMNS)


def _weight_norm(passes: Passes) -> Diagnostic:
    model = passes.problem.model
    model.require_finite()
    return Diagnostic(squared_norm(model.weights) ** 0.5, "L2 norm of the trainable parameters", 0)


def _forecast(passes: Passes) -> Diagnostic:
    from .forecast import forecast_problem  # Slow to import, and not measured by default.

    options, k = passes.options, passes.options.steps
    gains = forecast_problem(passes.problem, (k,), options.lr or 0, options.batch_size, options.seed)
    convention = f"gain after {k:,} steps of SGD of size {options.lr:g}, an estimate ± its standard error"
    notes = (*gains.remarks(k), *gains.notes)
    return Diagnostic(gains[k], convention, passes.problem.size, "estimate", None, notes, gains.stderr[k], gains.route)


FUNCTIONS: dict[str, Callable[[Passes], Diagnostic]] = {
    "readiness": best_readiness,
    "strength": strength,
    "reliability": reliability,
    "loss": mean_loss,
    "effective_rank": lambda passes: forward_pass(passes).features.effective_rank(),
    "energy_rank": lambda passes: forward_pass(passes).features.energy_rank(),
    "entk_rank": entk_rank,
    "hessian_rank": hessian_rank,
    "active_fraction": active_fraction,
    "dormant_fraction": dormant_fraction,
    "frozen_fraction": frozen_fraction,
    "weight_norm": _weight_norm,
    "readiness_sampled": sampled_readiness,
    "smoothness": smoothness,
    "best_lr": best_lr,
    "relative_lr": relative_lr,
    "forecast": _forecast,
    "probe": probe,
}
"""How each row of the table is measured."""
