"""What stands behind each claim: its theorems, the objects that each is evaluated on, and any measurements in torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

from trainability.constructions import comparisons, deep_theorems, random_start, theorems
from trainability.constructions.families import FAMILIES
from trainability.constructions.hypotheses import SHAPES
from trainability.paper_checks.ledger.examples import networks, smooth
from trainability.paper_checks.ledger.results import Evidence
from trainability.theory.checker.proofs import Theorem
from trainability.theory.evaluation import Example
from trainability.theory.theorems.bounds import many_steps, readiness, second_moment
from trainability.theory.theorems.networks import null_gradient, zero_head
from trainability.theory.theorems.networks.definitions import BIASED, DEEP, SHALLOW

LOSSES = ("mse", "logistic")


@dataclass(frozen=True)
class Support:
    parts: dict[Theorem, list[Example]]
    measurements: Callable[[], list[Evidence]] = list


def _zero_head_gradient() -> Support:
    anywhere = [networks.arbitrary_checkpoint()]
    parts = {zero_head.gradient_for_any_loss(): anywhere}
    for network in SHALLOW, BIASED:
        for loss in LOSSES:
            parts[zero_head.gradient_at_zero_head(network, loss)] = anywhere
            parts[zero_head.stuck(network, loss)] = [networks.member("twins", 2, 2, loss, network)]
    return Support(parts)


def _counterexample(loss: str) -> Support:
    from trainability.paper_checks.ledger.measurements import stuck_families

    sizes = {"balanced": (4, 2), "twins": (4, 2), "silent": (3, 2)}
    parts = {
        theorems.counterexample(SHAPES[name], loss): [networks.member(name, *sizes[name], loss)]
        for name, family in FAMILIES.items()
        if loss in family.losses
    }
    if loss == "mse":
        parts[theorems.no_example_pulls()] = [networks.member("silent", 3, 2)]
    return Support(parts, lambda: stuck_families(loss))


def _random_init_progress() -> Support:
    from trainability.paper_checks.ledger.measurements import random_starts

    starts = [networks.every_start(2, 2), networks.every_start(4, 1)]
    parts = {
        random_start.mean_gain(): starts,
        random_start.likely_gain(): starts,
        random_start.half_the_loss(): [networks.sizes_alone(16, 288)],
        random_start.logistic_start(): starts,
    }
    return Support(parts, random_starts)


def _rank_ceiling() -> Support:
    stuck = networks.whole_model(stuck=True)
    parts = {
        null_gradient.rayleigh_quotient(): [networks.whole_model(stuck=False), stuck],
        null_gradient.singular_kernel(): [stuck],
        theorems.reaches_ceiling(SHAPES["balanced"]): [networks.member("balanced", 4)],
        theorems.reaches_ceiling(SHAPES["silent"]): [networks.member("silent", 3)],
    }
    return Support(parts)


def _deep_counterexample() -> Support:
    from trainability.paper_checks.ledger.measurements import deep_models, stuck_at_depth

    parts = {zero_head.stuck(DEEP, loss): [networks.two_layers(loss)] for loss in LOSSES}
    return Support({deep_theorems.deep_layers(): deep_models(), **parts}, stuck_at_depth)


def _readiness_saddle() -> Support:
    from trainability.paper_checks.ledger.measurements import escape_by_noise

    return Support({theorems.no_readiness(): [networks.member("balanced", 4)]}, escape_by_noise)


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


def _one(theorem: Theorem, *examples: Example) -> Support:
    return Support({theorem: list(examples)})


SUPPORT: dict[str, Callable[[], Support]] = {
    "zero-head-gradient": _zero_head_gradient,
    "zero-head-entk": lambda: _one(zero_head.entk_at_zero_head(), networks.arbitrary_checkpoint()),
    "realisable-features": lambda: _one(
        zero_head.realisable_features(), networks.member("balanced", 4), networks.member("silent", 3, 2)
    ),
    "regression-counterexample": lambda: _counterexample("mse"),
    "classification-counterexample": lambda: _counterexample("logistic"),
    "random-init-progress": _random_init_progress,
    "label-blindness": lambda: _one(comparisons.label_blindness(), networks.two_tasks()),
    "rank-inversion": lambda: _one(comparisons.rank_inversion(), networks.two_tasks()),
    "rank-ceiling": _rank_ceiling,
    "deep-counterexample": _deep_counterexample,
    "batch-second-moment": lambda: _one(
        second_moment.batch_second_moment(),
        *(smooth.every_batch(replace(smooth.CONVEX, batch_size=size)) for size in (1, 3)),
    ),
    "readiness-bound": lambda: _one(readiness.reported_bound(), *_steps(Fraction(1, 10), Fraction(9, 10))),
    "readiness-bound-sharp": _sharp_bound,
    "readiness-upper-bound": lambda: _one(readiness.upper_bound(), *_steps(Fraction(1, 2), Fraction(3))),
    "strength-ceiling": lambda: _one(
        readiness.strength_ceiling(), *(smooth.one_step(each, Fraction(1)) for each in (smooth.CONVEX, smooth.ROUND))
    ),
    "readiness-k-step": lambda: _one(many_steps.k_step_bound(), smooth.every_run()),
    "readiness-curvature-blind": lambda: _one(
        comparisons.curvature_blindness(), networks.two_weights(Fraction(1)), networks.two_weights(Fraction(10))
    ),
    "readiness-saddle": _readiness_saddle,
    "forecast-control-variate": _control_variate,
    "forecast-one-step": _one_step_forecast,
}
