"""What stands behind the claims about any smooth loss."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from trainability.theory.evaluation import Evaluator, Example, Mismatch
from trainability.theory.theorems.bounds import curvature, many_steps, one_step, second_moment
from trainability.theory.theorems.searched import searched

from ..examples import smooth
from ..examples.runs import adapted_runs
from ..results import Evidence
from .parts import Support, single


def _steps(*alphas: Fraction) -> list[Example]:
    return [smooth.one_step(problem, alpha) for problem in (smooth.CONVEX, smooth.SADDLE) for alpha in alphas]


def _control_variate() -> Support:
    from trainability.theory.theorems.bounds import control_variate

    from ..examples.forecast import every_forecast

    examples = [every_forecast(smooth.CONVEX, 2), every_forecast(smooth.SADDLE, 3)]

    def own_weight() -> list[Evidence]:
        evaluator, example = Evaluator(examples[0].values), examples[0].description
        try:
            witnesses = [evaluator.counterexample(line) for line in control_variate.AT_OWN_WEIGHT]
        except Mismatch as mismatch:
            return [Evidence(f"On {example}, {mismatch}.", False)]
        failures = "its mean is not G_K", "its error at one step is not that of the second-order term"
        return [
            Evidence(f"With the forecast's own weight, {what} on {example}: {witness}.", witness is not None)
            for what, witness in zip(failures, witnesses, strict=True)
        ]

    return Support({control_variate.control_variate(): examples}, own_weight)


def _one_step_forecast() -> Support:
    from trainability.theory.theorems.bounds import forecast

    from ..examples.forecast import NOISELESS, one_forecast

    # The weight is near 1 at the short step, and 0 at the long one.
    steps = (smooth.SADDLE, Fraction(1, 10)), (smooth.CONVEX, Fraction(5)), (NOISELESS, Fraction(1))
    return single(forecast.second_order_error(), *(one_forecast(*each) for each in steps))


def _preconditioned() -> Support:
    from trainability.theory.theorems.bounds.preconditioned import ANY_STEP, BEST_STEP

    examples = [
        smooth.preconditioned(*each) for each in ((smooth.CONVEX, Fraction(1, 5)), (smooth.SADDLE, Fraction(3)))
    ]
    says = {searched(ANY_STEP): "The bound, at every η.", searched(BEST_STEP): "Its peak, where gᵀPg > 0."}
    return Support(dict.fromkeys(says, examples), says=says)


def _momentum() -> Support:
    from trainability.theory.theorems.bounds.momentum import HEAVY_BALL

    return single(
        searched(HEAVY_BALL), *(smooth.with_momentum(each) for each in (smooth.CONVEX, smooth.SADDLE, smooth.ROUND))
    )


SUPPORT: dict[str, Callable[[], Support]] = {
    "batch-second-moment": lambda: single(
        second_moment.batch_second_moment(),
        *(smooth.every_batch(replace(smooth.CONVEX, batch_size=size)) for size in (1, 3)),
    ),
    "readiness-bound": lambda: single(one_step.reported_bound(), *_steps(Fraction(1, 10), Fraction(9, 10))),
    "readiness-bound-sharp": lambda: single(
        one_step.sharp_and_tight(), *_steps(Fraction(1), Fraction(3)), smooth.one_step(smooth.ROUND, Fraction(2, 3))
    ),
    "readiness-upper-bound": lambda: single(one_step.upper_bound(), *_steps(Fraction(1, 2), Fraction(3))),
    "strength-ceiling": lambda: single(
        one_step.strength_ceiling(), *(smooth.one_step(each, Fraction(1)) for each in (smooth.CONVEX, smooth.ROUND))
    ),
    "readiness-preconditioned": _preconditioned,
    "momentum-one-step": _momentum,
    "readiness-k-step": lambda: single(many_steps.k_step_bound(), adapted_runs(smooth.LEAST_SQUARES, 5)),
    "readiness-curvature-blind": lambda: single(
        curvature.curvature_blindness(), *(smooth.two_weights(size) for size in (Fraction(1, 1000), Fraction(7)))
    ),
    "forecast-control-variate": _control_variate,
    "forecast-one-step": _one_step_forecast,
}
