"""What stands behind the claims about particular networks."""

from collections.abc import Callable

from trainability.constructions.families import FAMILIES
from trainability.constructions.theorems import any_depth, comparisons, random_start, stuck
from trainability.constructions.theorems.hypotheses import FORMULAS
from trainability.paper_checks.ledger.examples import networks
from trainability.paper_checks.ledger.support.parts import Support, single
from trainability.theory.theorems.networks import null_gradient, zero_head
from trainability.theory.theorems.networks.definitions import BIASED, DEEP, SHALLOW

LOSSES = ("mse", "logistic")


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
        stuck.counterexample(FORMULAS[name], loss): [networks.member(name, *sizes[name], loss)]
        for name, family in FAMILIES.items()
        if loss in family.losses
    }
    if loss == "mse":
        parts[stuck.no_example_pulls()] = [networks.member("silent", 3, 2)]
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
    still = networks.whole_model(stuck=True)
    parts = {
        null_gradient.rayleigh_quotient(): [networks.whole_model(stuck=False), still],
        null_gradient.singular_kernel(): [still],
        stuck.reaches_ceiling(FORMULAS["balanced"]): [networks.member("balanced", 4)],
        stuck.reaches_ceiling(FORMULAS["silent"]): [networks.member("silent", 3)],
    }
    return Support(parts)


def _deep_counterexample() -> Support:
    from trainability.paper_checks.ledger.measurements import deep_models, stuck_at_depth

    parts = {zero_head.stuck(DEEP, loss): [networks.two_layers(loss)] for loss in LOSSES}
    return Support({any_depth.deep_layers(): deep_models(), **parts}, stuck_at_depth)


def _readiness_saddle() -> Support:
    from trainability.paper_checks.ledger.measurements import escape_by_noise

    return Support({stuck.no_readiness(): [networks.member("balanced", 4)]}, escape_by_noise)


SUPPORT: dict[str, Callable[[], Support]] = {
    "zero-head-gradient": _zero_head_gradient,
    "zero-head-entk": lambda: single(zero_head.entk_at_zero_head(), networks.arbitrary_checkpoint()),
    "realisable-features": lambda: single(
        zero_head.realisable_features(), networks.member("balanced", 4), networks.member("silent", 3, 2)
    ),
    "regression-counterexample": lambda: _counterexample("mse"),
    "classification-counterexample": lambda: _counterexample("logistic"),
    "random-init-progress": _random_init_progress,
    "label-blindness": lambda: single(comparisons.label_blindness(), networks.two_tasks()),
    "rank-inversion": lambda: single(comparisons.rank_inversion(), networks.two_tasks()),
    "rank-ceiling": _rank_ceiling,
    "deep-counterexample": _deep_counterexample,
    "readiness-saddle": _readiness_saddle,
}
