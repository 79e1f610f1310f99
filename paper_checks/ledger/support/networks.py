"""What stands behind the claims about particular networks. Only the claims that need torch import it."""

from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias

from trainability.constructions.families import STUCK_FAMILIES
from trainability.constructions.matrices.existence import HALVES, MEMBERS, QUARTERS, explicitly
from trainability.constructions.matrices.hypotheses import FORMULAS
from trainability.constructions.theorems import comparisons, dead, random_start, stuck
from trainability.constructions.theorems.any_data import any_data
from trainability.constructions.theorems.any_depth import any_depth, any_depth_with_relu
from trainability.constructions.theorems.readiness_inversion import readiness_inversion
from trainability.theory.checker.proofs import Theorem
from trainability.theory.evaluation import Example
from trainability.theory.theorems.networks import null_gradient, zero_head
from trainability.theory.theorems.networks.definitions import BIASED, SHALLOW

from ..examples import networks
from ..examples.random_starts import every_start
from ..results import Evidence
from .parts import Support, single

LOSSES = ("mse", "logistic")
Part: TypeAlias = tuple[str, Theorem, list[Example]]
"""Some of a claim's words, the theorem that states them, and the objects that it is evaluated on."""


def _in_parts(parts: list[Part], measurements: Callable[[], list[Evidence]] = list) -> Support:
    says = {theorem: words for words, theorem, _ in parts}
    return Support({theorem: examples for _, theorem, examples in parts}, measurements, says)


def _zero_head_gradient() -> Support:
    anywhere = [networks.arbitrary_checkpoint()]
    parts: list[Part] = [("The gradient at v = 0, for any loss.", zero_head.gradient_for_any_loss(), anywhere)]
    for network, condition in (SHALLOW, "Φᵀy = 0"), (BIASED, "Φᵀy = 0 and Σy = 0"):
        for loss in LOSSES:
            where, still = f"Under {loss}, with {network.name},", networks.member("twins", 2, 2, loss, network)
            parts += [
                (f"{where} it vanishes exactly when {condition}.", zero_head.gradient_length(network, loss), anywhere),
                (f"{where} G_k is then 0.", zero_head.stuck(network, loss), [still]),
            ]
    return _in_parts(parts)


def _counterexample(loss: str) -> Support:
    from ..measurements import stuck_families

    parts: list[Part] = [
        (
            f"{name} exists at every valid n and width, has G_k = 0 and has those ranks.",
            explicitly(stuck.counterexample(FORMULAS[name], loss), MEMBERS[name]),
            [networks.member(name, 3 if name == "silent" else 4, 2, loss)],
        )
        for name, family in STUCK_FAMILIES.items()
        if loss in family.losses
    ]
    if loss == "mse":
        unmoved = explicitly(stuck.no_example_pulls(), MEMBERS["silent"])
        parts.append(("In silent, every example's own gradient is 0.", unmoved, [networks.member("silent", 3, 2)]))
    return _in_parts(parts, lambda: stuck_families(loss))


def _random_init_progress() -> Support:
    from ..measurements import random_starts

    parts: list[Part] = [
        (
            "From d = 18n on, both probabilities are over 0.8.",
            explicitly(random_start.wide(), HALVES),
            [every_start(2, 36, counted=True)],
        ),
        (
            "At any width: the mean mse gain, and the logistic gain from the mse gain.",
            explicitly(random_start.any_width(), HALVES),
            [every_start(2, 2), every_start(4, 1)],
        ),
    ]
    return _in_parts(parts, random_starts)


def _label_blindness() -> Support:
    general, examples = comparisons.label_blindness(), [networks.two_tasks()]
    return _in_parts(
        [
            ("Whenever 4 divides n, there are two such tasks.", explicitly(general, QUARTERS), examples),
            ("Any balanced y′ orthogonal to y will do.", general, examples),
        ]
    )


def _rank_ceiling() -> Support:
    still, moving = networks.whole_model(stuck=True), networks.whole_model(stuck=False)
    parts: list[Part] = [
        ("S = (4/n)·rᵀKr/‖r‖².", null_gradient.rayleigh_quotient(), [moving, still]),
        ("Where g = 0, the eNTK has rank at most n − 1.", null_gradient.singular_kernel(), [still]),
    ]
    for name, size in ("balanced", 4), ("silent", 3):
        reached = explicitly(stuck.reaches_ceiling(FORMULAS[name]), MEMBERS[name])
        parts.append((f"{name} reaches that, at every valid n and width.", reached, [networks.member(name, size)]))
    return _in_parts(parts)


def _deep_counterexample() -> Support:
    from ..examples.deep import DEPTHS, deep_model
    from ..measurements import stuck_at_depth

    models = {activation: deep_model(activation, depth) for activation, depth in DEPTHS.items()}
    parts: list[Part] = [
        ("The whole claim, for any activation that attains those values.", any_depth(), list(models.values())),
        ("The whole claim for ReLU, of which nothing is assumed.", any_depth_with_relu(), [models["relu"]]),
    ]
    return _in_parts(parts, stuck_at_depth)


def _stuck_on_any_data() -> Support:
    from ..examples.any_data import on_inputs
    from ..measurements import stuck_on_digits

    return Support({any_data(): [on_inputs(mixed=False), on_inputs(mixed=True)]}, stuck_on_digits)


def _readiness_saddle() -> Support:
    from ..measurements import escape_by_noise

    example = networks.with_every_batch(networks.member("balanced", 4), 2)
    return Support({explicitly(stuck.no_readiness(), MEMBERS["balanced"]): [example]}, escape_by_noise)


def _bad_start() -> Support:
    from ..measurements import dead_closed_forms

    uneven = networks.uneven_dead_network
    parts: list[Part] = [
        (
            "The closed forms of S, R and G_k; OR tends to 4; the loss never falls below σ².",
            dead.bad_start(),
            [networks.with_every_batch(each, 2) for each in (networks.dead_family(4), uneven(Fraction(7, 2)))],
        ),
        ("At η = ½ the gain tends to 1.", dead.half_step(), [networks.dead_family(4), uneven(Fraction(1, 2))]),
    ]
    return _in_parts(parts, dead_closed_forms)


SUPPORT: dict[str, Callable[[], Support]] = {
    "zero-head-gradient": _zero_head_gradient,
    "zero-head-entk": lambda: single(zero_head.entk_at_zero_head(), networks.arbitrary_checkpoint()),
    "realisable-features": lambda: single(
        zero_head.realisable_features(), networks.member("balanced", 4), networks.member("silent", 3, 2)
    ),
    "regression-counterexample": lambda: _counterexample("mse"),
    "classification-counterexample": lambda: _counterexample("logistic"),
    "random-init-progress": _random_init_progress,
    "label-blindness": _label_blindness,
    "rank-inversion": lambda: single(explicitly(comparisons.rank_inversion(), HALVES), networks.two_tasks()),
    "rank-ceiling": _rank_ceiling,
    "deep-counterexample": _deep_counterexample,
    "stuck-on-any-data": _stuck_on_any_data,
    "readiness-saddle": _readiness_saddle,
    "gain-rewards-a-bad-start": _bad_start,
    "readiness-inversion": lambda: single(explicitly(readiness_inversion(), HALVES), networks.dead_family(4)),
}
