"""The pictures of the theoretical claims, computed afresh for each page."""

import io
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from trainability.numerics.quantities import effective_rank, singular_values
from trainability.numerics.smooth.bounds import NAMED_BOUNDS
from trainability.numerics.smooth.problems import (
    LeastSquares,
    LogisticRegression,
    Problem,
    ProblemRecipe,
    RobustRegression,
    build,
)
from trainability.numerics.smooth.steps import take_step

from ...report.pages import Picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE, _RED, _GREEN = "#0072B2", "#D55E00", "#009E73"
_LOSSES = {"regression-counterexample": "mse", "classification-counterexample": "logistic"}
_BOUNDS = frozenset({"readiness-bound", "readiness-bound-sharp"})
_EXAMPLES, _STEPS, _STEP_SIZE = 16, 100, 0.1
_BATCH_SIZE = 4
_RECIPE = ProblemRecipe(
    examples=8, dimension=4, units=1, condition=1, noise=1, input_scale=1, output_scale=1, warm_up=0, seed=0
)


@dataclass(frozen=True)
class Illustration:
    """Its panels are separate pictures, so that they stack on a narrow screen."""

    title: str
    caption: str
    panels: list[Picture]


def illustrations_of(claim_ids: Collection[str]) -> list[Illustration]:
    stuck = [_stuck_checkpoint(loss) for claim, loss in _LOSSES.items() if claim in claim_ids]
    return stuck if _BOUNDS.isdisjoint(claim_ids) else [*stuck, _bound_and_gain()]


def _stuck_checkpoint(loss: str) -> Illustration:
    from .descents import stuck_and_random

    stuck, random = stuck_and_random(loss, _EXAMPLES, _STEPS, _STEP_SIZE)
    spectrum = _axes("Spectrum of the representation", "index", "singular value")
    descent = _axes("Full-batch descent", "step", f"{loss} loss")
    for label, run, colour in ("counterexample", stuck, _RED), ("random start", random, _BLUE):
        values = singular_values(run.features)
        spectrum.plot(np.arange(len(values)) + 1, values, "o-", color=colour, markersize=4, label=label)
        descent.plot(run.losses, color=colour, label=label)
    for axes in spectrum, descent:
        axes.set_ylim(bottom=0)
    spectrum.set_xticks([1, *range(4, _EXAMPLES + 1, 4)])
    caption = (
        f"The balanced checkpoint (n = {_EXAMPLES}) has an effective rank of {effective_rank(stuck.features):.1f}, "
        f"and {_STEPS} steps of {_STEP_SIZE} take its loss from {stuck.losses[0]:.3f} to {stuck.losses[-1]:.3f}. The "
        f"same network from Kaiming weights has an effective rank of {effective_rank(random.features):.1f}, and goes "
        f"from {random.losses[0]:.3f} to {random.losses[-1]:.3f} on the same task."
    )
    return Illustration(
        f"High rank and no progress, under the {loss} loss", caption, [_picture(spectrum), _picture(descent)]
    )


def _bound_and_gain() -> Illustration:
    families: dict[str, type[Problem]] = {
        "Least squares with Hessian βI": LeastSquares,
        "Logistic regression": LogisticRegression,
        "Robust regression (not convex)": RobustRegression,
    }
    caption = (
        f"One SGD step on {_RECIPE.examples} random examples in {_RECIPE.dimension} dimensions. The gain is exact: "
        f"every batch of {_BATCH_SIZE} is enumerated. The reported bound speaks only of α < 1. The sharp bound holds "
        "at every step size, and equals the gain when the Hessian is βI."
    )
    panels = [_gain_panel(title, build(family, _RECIPE)) for title, family in families.items()]
    return Illustration("The readiness bounds against the measured gain", caption, panels)


def _gain_panel(title: str, problem: Problem) -> Picture:
    steps = [take_step(problem, _BATCH_SIZE, size) for size in (np.arange(55) + 0.5) / 25]
    alphas = [step.relative_lr for step in steps]
    axes = _axes(title, "relative step size α = ηβ/R", "one-step gain")
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.plot(alphas[::2], [step.gain for step in steps[::2]], "o", color=_BLUE, markersize=4, label="exact gain")
    for name, label, style, colour in (
        ("sharp", "sharp bound", "-", _RED),
        ("paper", "reported bound", "--", _GREEN),
    ):
        bounds = [
            NAMED_BOUNDS[name].function(
                strength=step.strength, reliability=step.reliability, smoothness=step.smoothness, lr=step.lr
            )
            for step in steps
        ]
        axes.plot(alphas, np.array(bounds, float), style, color=colour, label=label)
    return _picture(axes)


def _axes(title: str, x_label: str, y_label: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(4, 3.3)).add_axes((0.2, 0.23, 0.77, 0.68))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _picture(axes: "Axes") -> Picture:
    figure = axes.figure.figure
    figure.legend(loc="lower center", ncols=3, frameon=False, fontsize=9, columnspacing=1, handlelength=1.5)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=200, metadata={"Software": None})
    return Picture(f"{axes.get_title()}: {axes.get_ylabel()} against {axes.get_xlabel()}", buffer.getvalue())
