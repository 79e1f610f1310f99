"""What stands behind the claims about any smooth loss."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from trainability.paper_checks.ledger.examples import smooth
from trainability.paper_checks.ledger.support.parts import Support, single
from trainability.theory.evaluation import Example
from trainability.theory.theorems.bounds import many_steps, readiness, second_moment


def _steps(*alphas: Fraction) -> list[Example]:
    return [smooth.one_step(problem, alpha) for problem in (smooth.CONVEX, smooth.SADDLE) for alpha in alphas]


def _sharp_bound() -> Support:
    parts = {
        readiness.sharp_bound(): _steps(Fraction(1, 2), Fraction(3)),
        readiness.peak(): _steps(Fraction(1)),
        readiness.below_peak(): _steps(Fraction(3, 2)),
        readiness.tightness(): [smooth.one_step(smooth.ROUND, Fraction(2, 3))],
    }
    return Support(parts)


def _control_variate() -> Support:
    from trainability.paper_checks.ledger.examples.forecast import every_forecast, one_forecast
    from trainability.theory.theorems.bounds import forecast

    quadratics = [one_forecast(problem, Fraction(1)) for problem in (smooth.CONVEX, smooth.SADDLE)]
    return Support({forecast.unbiased(): [every_forecast()], forecast.full_weight(): quadratics})


def _one_step_forecast() -> Support:
    from trainability.paper_checks.ledger.examples.forecast import NOISELESS, one_forecast
    from trainability.theory.theorems.bounds import forecast

    # The weight is near 1 at the short step, and 0 at the long one.
    noisy = [one_forecast(smooth.SADDLE, Fraction(1, 10)), one_forecast(smooth.CONVEX, Fraction(5))]
    return Support({forecast.second_order_error(): noisy, forecast.noiseless(): [one_forecast(NOISELESS, Fraction(1))]})


SUPPORT: dict[str, Callable[[], Support]] = {
    "batch-second-moment": lambda: single(
        second_moment.batch_second_moment(),
        *(smooth.every_batch(replace(smooth.CONVEX, batch_size=size)) for size in (1, 3)),
    ),
    "readiness-bound": lambda: single(readiness.reported_bound(), *_steps(Fraction(1, 10), Fraction(9, 10))),
    "readiness-bound-sharp": _sharp_bound,
    "readiness-upper-bound": lambda: single(readiness.upper_bound(), *_steps(Fraction(1, 2), Fraction(3))),
    "strength-ceiling": lambda: single(
        readiness.strength_ceiling(), *(smooth.one_step(each, Fraction(1)) for each in (smooth.CONVEX, smooth.ROUND))
    ),
    "readiness-k-step": lambda: single(many_steps.k_step_bound(), smooth.every_run()),
    "forecast-control-variate": _control_variate,
    "forecast-one-step": _one_step_forecast,
}
