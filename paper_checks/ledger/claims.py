"""The ledger: each claim in words, with the theorems, the real objects and the measurements that support it.

A claim's function runs only when the claim is checked, and only those that measure in torch import it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from trainability.constructions import stuck
from trainability.constructions.any_data import any_data
from trainability.constructions.any_depth import LAYERS, any_depth, with_relu
from trainability.constructions.blocks import HALVES, QUARTERS, explicitly
from trainability.constructions.comparisons import any_width, label_blindness, rank_inversion, wide
from trainability.constructions.dead import bad_start, half_step, readiness_inversion
from trainability.constructions.families import FAMILIES
from trainability.constructions.stuck import BALANCED, FORMULAS, SILENT
from trainability.theory.checker.proofs import Theorem
from trainability.theory.evaluation import Evaluator, Example, Mismatch
from trainability.theory.theorems import one_step, zero_head
from trainability.theory.theorems.many_steps import AT_OWN_WEIGHT, control_variate, k_step_bound, second_order_error
from trainability.theory.theorems.networks import BIASED_ON_INPUTS, ON_INPUTS
from trainability.theory.theorems.ranks import rayleigh_quotient, singular_kernel

from . import checkpoints, quadratics
from .quadratics import CONVEX, NOISELESS, ROUND, SADDLE
from .results import Evidence


class Part(NamedTuple):
    """One theorem of a claim."""

    theorem: Theorem
    examples: Sequence[Example]
    """Objects that meet its assumptions. Each of its lines is evaluated on them."""
    says: str = ""
    """Which of the claim's words it states. A claim of several theorems is `proved` only if each has this."""


Support = Iterable[Part | Evidence]


@dataclass(frozen=True)
class Claim:
    id: str
    support: Callable[[], Support]
    meaning: str
    """A few words, for the table of all claims."""
    statement: str
    idea: str
    """Why it is true, in a few sentences. A reader sees this first."""
    origin: str = "ours"
    credit: str = "ours"
    measured_only: bool = False
    """Part of the statement has no theorem, so the claim is `tested` at best."""


CLAIMS: dict[str, Claim] = {}


def claim(name: str, **words: Any) -> Callable[[Callable[[], Support]], Claim]:
    """Enter a claim in the ledger. The decorated function yields its support."""
    return lambda support: CLAIMS.setdefault(name, Claim(name, support, **words))


# Claims about particular networks.

LOSSES = ("mse", "logistic")
_CONSTRUCTION = "the paper's claim, our construction"
_ONE_LAYER = "Take one ReLU layer with the representation Φ, on any inputs, under a head v with one output. "
_BALANCED_TASK = "On the balanced task, of n one-hot inputs with labels ±1 that sum to 0, "
_COUNTEREXAMPLE = (
    "On n one-hot inputs there are checkpoints of one ReLU layer whose representation and eNTK have high rank, and at "
    "which full-batch descent under {loss} has G_k = 0 for every k and η. The loss is positive, and no pre-activation "
    "is on the kink. balanced (n even and from 4, any width that is a multiple of n) has rank n − 1, effective rank "
    "n·2^(−2/n), energy rank ⌈0.99(n + 2)⌉ − 3 and eNTK energy rank ⌈0.99(n + 14)⌉ − 15. twins (n even, any multiple "
    "of n/2) has a flat spectrum of rank n/2.{more}"
)


def _stuck_families(loss: str) -> Support:
    from .in_torch import stuck_family

    for name, family in FORMULAS.items():
        if loss in FAMILIES[name].losses:
            theorem = explicitly(stuck.counterexample(family, loss), family.members)
            member = checkpoints.member(name, 3 if family is SILENT else 4, 2)
            yield Part(theorem, [member], f"{name} exists at each such n and width, with G_k = 0 and those ranks.")
            yield from (stuck_family(name, loss, 6, copies=3), stuck_family(name, loss, 120, copies=1))


@claim(
    "zero-head-gradient",
    origin="paper",
    credit="the paper's idea, our statement",
    meaning="when a zero head has no gradient",
    statement=_ONE_LAYER + "At v = 0 the gradient for the hidden weights is 0 and the one for v is Φᵀℓ′(0, y)/n. "
    "For mse and logistic it vanishes exactly when Φᵀy = 0 (with an output bias, which is 0 too, also Σy = 0), and "
    "then full-batch descent has G_k = 0 for every k and η.",
    idea="With the output weights at zero, nothing flows back to the hidden layer. What is left of the gradient is "
    "the correlation of the features with the labels. If that is zero too, descent never moves.",
)
def _zero_head_gradient() -> Support:
    anywhere, still = ([checkpoints.arbitrary_checkpoint(stuck=each)] for each in (False, True))
    for network, condition in (ON_INPUTS, "Φᵀy = 0"), (BIASED_ON_INPUTS, "Φᵀy = 0 and Σy = 0"):
        yield Part(
            zero_head.gradient_for_any_loss(network), anywhere, f"The gradient for any loss, with {network.name}."
        )
        for loss in LOSSES:
            where = f"Under {loss}, with {network.name},"
            yield Part(
                zero_head.gradient_length(network, loss), anywhere, f"{where} it vanishes exactly when {condition}."
            )
            yield Part(zero_head.stuck(network, loss), still, f"{where} G_k is then 0.")


@claim(
    "zero-head-entk",
    meaning="a zero head's eNTK is its features' Gram matrix",
    statement=_ONE_LAYER + "At v = 0 the eNTK is ΦΦᵀ, plus 11ᵀ with an output bias of 0.",
    idea="With the output weights at zero, the output has no derivative by the hidden weights. Only the head "
    "contributes to the kernel, and its derivatives are the features.",
)
def _zero_head_entk() -> Support:
    for network, says in (ON_INPUTS, "It is ΦΦᵀ."), (BIASED_ON_INPUTS, "An output bias adds 11ᵀ."):
        yield Part(zero_head.entk_at_zero_head(network), [checkpoints.arbitrary_checkpoint()], says)


@claim(
    "realisable-features",
    meaning="one-hot inputs can have any features ≥ 0",
    statement="On one-hot inputs, any Φ ≥ 0 is the representation of some ReLU layer with no pre-activation on "
    "the kink.",
    idea="Give each example an input coordinate of its own. The weights then set each pre-activation freely: to the "
    "feature where that is positive, and below zero elsewhere.",
)
def _realisable_features() -> Support:
    yield Part(zero_head.realisable_features(), [checkpoints.member("balanced", 4), checkpoints.member("silent", 3, 2)])


@claim(
    "regression-counterexample",
    origin="paper",
    credit=_CONSTRUCTION,
    meaning="high rank, yet stuck, under mse",
    statement=_COUNTEREXAMPLE.format(
        loss="mse",
        more=" silent (n from 2, any multiple of n − 1) has a flat spectrum of rank n − 1, and in it every example's "
        "own gradient is 0.",
    ),
    idea="Choose features that have high rank but are orthogonal to the labels, and put a zero head on them. The "
    "gradient is then zero, so descent stays put. The features are written out in blocks of the identity, so they "
    "exist at every size. Their Gram matrix has at most two positive eigenvalues, which give each rank.",
)
def _regression_counterexample() -> Support:
    yield from _stuck_families("mse")
    unmoved = explicitly(stuck.no_example_pulls(), SILENT.members)
    yield Part(unmoved, [checkpoints.member("silent", 3, 2)], "In silent, every example's own gradient is 0.")


@claim(
    "classification-counterexample",
    origin="paper",
    credit=_CONSTRUCTION,
    meaning="high rank, yet stuck, under the logistic loss",
    statement=_COUNTEREXAMPLE.format(loss="the logistic loss", more=""),
    idea="At a zero head the logistic loss has the gradient of mse, up to a constant factor. So features of high rank "
    "that are orthogonal to the labels leave descent stuck here too.",
)
def _classification_counterexample() -> Support:
    yield from _stuck_families("logistic")


@claim(
    "random-init-progress",
    origin="paper",
    credit="the paper's claim, our constants",
    meaning="a random start learns the same task",
    statement=_BALANCED_TASK + "a zero head over d ReLU units with independent, fair ±1 weights has E G_1 = "
    "d/(2n + d − 1) under mse, for a full-batch step of η = 2n/(2n + d − 1). Under the logistic loss, a step of 8η "
    "gains at least 1/(2 log 2) times as much. From d = 18n on, the step of η halves the mse with probability over "
    "0.8, and that of 8η removes a third of the logistic loss with probability over 0.8.",
    idea="Random features are not orthogonal to the labels, so the head has a gradient. The mse gain of one step is a "
    "polynomial in the random signs, whose mean is computed exactly. That gain is at most 1, so by Markov's "
    "inequality it is seldom far below its mean. A parabola above the logistic loss carries the bound over.",
)
def _random_init_progress() -> Support:
    from .in_torch import random_start

    yield Part(
        explicitly(wide(), HALVES),
        [checkpoints.counted_starts(36)],
        "From d = 18n on, both probabilities are over 0.8.",
    )
    yield Part(
        explicitly(any_width(), HALVES),
        [checkpoints.every_start(2, 2), checkpoints.every_start(4, 1)],
        "At any width: the mean mse gain, and the logistic gain from the mse gain.",
    )
    yield random_start("mse", "signs", gain=0.5, chance=0.8)
    yield from (random_start(loss, "kaiming", gain=0.1, chance=0.5) for loss in LOSSES)


@claim(
    "label-blindness",
    meaning="no label-free diagnostic can predict training",
    statement=_BALANCED_TASK + "take the balanced checkpoint of width n. A full-batch mse step of n/2 has G_1 = 0 "
    "on its own labels y, and G_1 = 1 on any such labels y′ orthogonal to y. Those exist whenever 4 divides n. So no "
    "diagnostic that ignores labels can tell these two tasks apart.",
    idea="One set of features is orthogonal to one set of labels, and fits another in a single step. A diagnostic "
    "that never sees the labels gives both tasks the same score.",
)
def _label_blindness() -> Support:
    tasks = [checkpoints.two_tasks()]
    yield Part(explicitly(label_blindness(), QUARTERS), tasks, "Whenever 4 divides n, there are two such tasks.")
    yield Part(label_blindness(), tasks, "Any balanced y′ orthogonal to y will do.")


@claim(
    "rank-inversion",
    meaning="a lower rank can train better",
    statement=_BALANCED_TASK + "at every even n from 4, take a full-batch mse step of η = 1. A checkpoint of width 2 "
    "and rank 2 has G_1 = 1, while one of width n and the higher rank n − 1 has G_1 = 0.",
    idea="Two features that line up with the labels fit them in one step. Many features that are all orthogonal to "
    "the labels give no gradient.",
)
def _rank_inversion() -> Support:
    yield Part(explicitly(rank_inversion(), HALVES), [checkpoints.two_tasks()])


@claim(
    "rank-ceiling",
    meaning="a stuck eNTK has rank at most n − 1",
    statement="For any differentiable model with one output, under mse with residual r ≠ 0, S = (4/n)·rᵀKr/‖r‖². So "
    "where g = 0 the eNTK has rank at most n − 1. balanced reaches that at every even n from 4 and any width that is a "
    "multiple of n, and silent at every n from 2 and any multiple of n − 1.",
    idea="The gradient is the Jacobian applied to the residual, so its squared norm is a quadratic form of the eNTK. "
    "A zero gradient therefore puts the residual in the eNTK's null space.",
)
def _rank_ceiling() -> Support:
    still = checkpoints.whole_model(stuck=True)
    yield Part(rayleigh_quotient(), [checkpoints.whole_model(stuck=False), still], "S = (4/n)·rᵀKr/‖r‖².")
    yield Part(singular_kernel(), [still], "Where g = 0, the eNTK has rank at most n − 1.")
    for family, size in (BALANCED, 4), (SILENT, 3):
        reached = explicitly(stuck.reaches_ceiling(family), family.members)
        yield Part(reached, [checkpoints.member(family.name, size)], f"{family.name} reaches that.")


@claim(
    "deep-counterexample",
    credit="the paper leaves it open",
    meaning="high rank, yet stuck, at any depth",
    statement=_BALANCED_TASK + "take any depth, any even n from 4 and any width that is a multiple of n. Add shift/n "
    "to each entry of the identity and of the balanced features, where |shift| ≤ 1/100, and scale each by a positive "
    "number, to get H and F. If the activation attains their entries and is differentiable there, some weights have "
    "an effective rank of at least 0.9(n − 1) in every hidden layer, a positive loss, and G_k = 0 in full-batch "
    "descent under both losses. ReLU does so with no shift, and with no pre-activation on the kink.",
    idea="Each layer but the last outputs H, which the next layer's weights undo, so the last can output F. Both have "
    "a nearly flat spectrum. A zero head stops the gradient from reaching any hidden weight, however Φ depends on it, "
    "and the head has no gradient because F is orthogonal to the labels.",
)
def _deep_counterexample() -> Support:
    from .in_torch import deep_model

    # The cost grows with the square of the number of weights.
    depths = {"relu": 3, "leaky_relu": 2, "tanh": 2, "sigmoid": 2, "gelu": 1, "silu": 1}
    models = list(map(deep_model, depths, depths.values()))
    for loss in LOSSES:
        yield Part(explicitly(any_depth(loss), LAYERS), models, f"Under {loss}, any activation with those values.")
        yield Part(with_relu(loss), models[:1], f"Under {loss}, ReLU, of which nothing is assumed, off every kink.")


@claim(
    "stuck-on-any-data",
    meaning="high rank, yet stuck, on your own data",
    statement="Take any n linearly independent inputs, so that X has a right inverse, and labels with a positive part "
    "y⁺ and a negative part y⁻, neither zero. Then F = I + y⁻y⁺ᵀ/‖y⁻‖² + y⁺y⁻ᵀ/‖y⁺‖² is not negative, and has the "
    "effective rank t·exp(−μ·log μ/t), where μ = ‖y⁺‖/‖y⁻‖ + ‖y⁻‖/‖y⁺‖ and t = μ + n − 2. For D = I, or any D with a "
    "right inverse and FD ≥ 0, one ReLU layer has the representation FD, of rank n − 1, with no pre-activation on the "
    "kink. Under a zero head its loss is positive and G_k = 0, for both mse and logistic.",
    idea="Each example has a unit of its own, which also fires on the other class just enough to be orthogonal to the "
    "labels. That changes the identity only in the plane of y⁺ and y⁻, so n − 2 singular values stay 1. Independent "
    "inputs can be given any pre-activations, by solving a linear system.",
)
def _stuck_on_any_data() -> Support:
    examples = [checkpoints.on_inputs()]
    yield from (Part(any_data(loss), examples, f"The claim under {loss}.") for loss in LOSSES)


@claim(
    "readiness-saddle",
    meaning="zero readiness, yet SGD escapes",
    statement="At balanced (n even and from 4, any width that is a multiple of n), under mse, OR = 0 for every batch "
    "size. Yet mini-batch SGD escapes: with n = 16, m = 4 and η = 0.1, it removes nearly all the loss in 1,000 steps.",
    idea="The examples' gradients cancel in the full batch, which makes readiness zero. They do not cancel in a "
    "mini-batch, whose noise moves the head off the saddle.",
    measured_only=True,
)
def _readiness_saddle() -> Support:
    from .in_torch import escape_by_noise

    yield Part(
        explicitly(stuck.no_readiness(), BALANCED.members),
        [checkpoints.with_every_batch(checkpoints.member("balanced", 4), 2)],
    )
    yield escape_by_noise()


@claim(
    "gain-rewards-a-bad-start",
    meaning="a dead network can have a gain near 1",
    statement="Take one ReLU layer on one-hot inputs, with every pre-activation negative. Let the output bias start δ "
    "away from the mean of labels whose variance is σ² > 0. Under mse, S = 4δ²/(σ² + δ²), R = δ²/(δ² + σ²/m) for m "
    "draws with replacement, and full-batch descent has G_k = (1 − (1 − 2η)^(2k))·δ²/(σ² + δ²). So as δ grows OR tends "
    "to its ceiling of 4, and at η = ½ the gain tends to 1. Yet the loss never falls below σ².",
    idea="With no unit firing, only the bias has a gradient, and the loss is σ² plus the bias's squared error. "
    "Descent removes that error and nothing else. The gain is relative to the starting loss, so the worse the bias "
    "starts, the higher the gain.",
)
def _gain_rewards_a_bad_start() -> Support:
    dead, uneven = checkpoints.dead_family(4), checkpoints.uneven_dead_network
    batched = [checkpoints.with_every_batch(each, 2) for each in (dead, uneven(Fraction(7, 2)))]
    yield Part(bad_start(), batched, "The closed forms of S, R and G_k; OR tends to 4; the loss never falls below σ².")
    yield Part(half_step(), [dead, uneven(Fraction(1, 2))], "At η = ½ the gain tends to 1.")


@claim(
    "readiness-inversion",
    meaning="readiness can prefer a dead network",
    statement=_BALANCED_TASK + "take any even n from 4, width n, mse, η = ½ and full batches, so that OR = S. With "
    "no unit firing, a zero head and an output bias of 2, dead "
    "has OR = 3.2 and G_1 = 0.8, and then stays at loss 1. The same architecture with Φ = I, a zero head and a zero "
    "bias has OR = 4/n and G_1 = 1 − (1 − 1/n)², both lower, and is below loss 1 after one step.",
    idea="The dead network starts with a bias of 2 and a loss of 5, and one step corrects the bias for good. The live "
    "one starts at loss 1, where the dead one ends, so it has less to gain but goes lower. At full batch R = 1, so "
    "readiness is the strength.",
)
def _readiness_inversion() -> Support:
    yield Part(explicitly(readiness_inversion(), HALVES), [checkpoints.dead_family(4)])


# Claims about any smooth loss.

_ONE_STEP = (
    "Let ĝ be unbiased, under any distribution with E‖ĝ‖² finite. Let L be positive at θ with g ≠ 0, and β-smooth "
    "along every step that can be drawn, with β > 0. Write α = ηβ/R. "
)
_ANY_MOVE = (
    "Let ĝ be unbiased, under any distribution with E‖ĝ‖² finite. Let L be positive at θ, and β-smooth along every "
    "step that can be drawn, with β > 0. "
)
_AVERAGED = "Its mean over the batch needs only E ĝ = g and E‖ĝ‖², and the rest is to write those in α and OR. "


def _steps(*alphas: int | str) -> list[Example]:
    return [quadratics.one_step(problem, alpha) for problem in (CONVEX, SADDLE) for alpha in alphas]


@claim(
    "batch-second-moment",
    meaning="readiness needs no sampling",
    statement="For m independent uniform draws from n examples, E‖ĝ‖² = ‖g‖² + (mean‖g_i‖² − ‖g‖²)/m, so 0 ≤ R ≤ 1 "
    "and readiness needs no sampling.",
    idea="Expand ‖ĝ‖² into pairs of draws. A draw paired with itself gives mean‖g_i‖², and two different draws are "
    "independent and give ‖g‖². The first is never the smaller, so R ≤ 1.",
)
def _batch_second_moment() -> Support:
    yield Part(one_step.batch_moments(), [quadratics.every_batch(1), quadratics.every_batch(3)])


@claim(
    "readiness-bound",
    origin="reported",
    credit="reported as the paper's Theorem 4.6; our proof",
    meaning="readiness bounds one step's gain from below",
    statement=_ONE_STEP + "For 0 < η < R/β: G_1 ≥ α(1 − α)·OR/β, which is positive.",
    idea="Smoothness puts a parabola above the loss. " + _AVERAGED + "That gives the factor 1 − α/2, and the "
    "reported 1 − α is smaller. It is positive because η < R/β means α < 1.",
)
def _readiness_bound() -> Support:
    yield Part(one_step.reported_bound(), _steps("1/10", "9/10"))


@claim(
    "readiness-bound-sharp",
    meaning="the best such lower bound",
    statement=_ONE_STEP
    + "For every η > 0: G_1 ≥ α(1 − α/2)·OR/β. This peaks at η = R/β with OR/(2β), and is an equality "
    "when the Hessian is βI.",
    idea="Smoothness puts a parabola above the loss. " + _AVERAGED + "The result falls short of OR/(2β) by a "
    "multiple of (1 − α)². When the Hessian is βI, the parabola is the loss itself.",
)
def _readiness_bound_sharp() -> Support:
    yield Part(one_step.sharp_bound(), [*_steps(1, 3), quadratics.one_step(ROUND, "2/3")])


@claim(
    "readiness-upper-bound",
    meaning="readiness bounds one step's gain from above",
    statement=_ONE_STEP + "For every η > 0: G_1 ≤ α(1 + α/2)·OR/β.",
    idea="Smoothness also puts a parabola below the loss, which limits what a step can gain. " + _AVERAGED.strip(),
)
def _readiness_upper_bound() -> Support:
    yield Part(one_step.upper_bound(), _steps("1/2", 3))


@claim(
    "strength-ceiling",
    meaning="gradient strength is at most 2β",
    statement="If L is not negative and is β-smooth as far as θ − g/β, with β > 0, then S ≤ 2β.",
    idea="A step of 1/β along the full gradient lowers the loss by at least ‖g‖²/(2β). The loss cannot fall below "
    "zero, so ‖g‖² ≤ 2βL. Where L = 0, S is 0 by definition.",
)
def _strength_ceiling() -> Support:
    yield Part(one_step.strength_ceiling(), [quadratics.one_step(CONVEX, 1), quadratics.one_step(ROUND, 1)])


@claim(
    "readiness-preconditioned",
    meaning="the sharp bound for a fixed preconditioner",
    statement=_ANY_MOVE
    + "For the step −ηPĝ with any fixed matrix P, G_1 ≥ (η·gᵀPg − βη²·E‖Pĝ‖²/2)/L. Where gᵀPg > 0, the "
    "best η makes that (gᵀPg)²/(2βL·E‖Pĝ‖²), which is positive. This is the step of RMSprop, or of Adam without "
    "momentum, with the second moment held still.",
    idea="Smoothness puts a parabola above the loss. As P does not depend on the batch, the mean step is −ηPg, and "
    "the parabola's mean needs only that and E‖Pĝ‖². The bound is then a parabola in η, whose peak is the second "
    "formula. With P = I they are the sharp bound and its peak OR/(2β).",
)
def _readiness_preconditioned() -> Support:
    steps = [quadratics.preconditioned(CONVEX, "1/5"), quadratics.preconditioned(SADDLE, 3)]
    yield Part(one_step.preconditioned_bound(), steps, "The bound, at every η.")
    yield Part(one_step.best_preconditioned_step(), steps, "Its peak, where gᵀPg > 0.")


@claim(
    "momentum-one-step",
    meaning="one step's gain under heavy-ball momentum",
    statement=_ANY_MOVE
    + "For the heavy-ball step −η(γv + ĝ) from any buffer v, write d = γv + g and V = E‖ĝ − g‖². Then "
    "G_1 is within βη²(‖d‖² + V)/(2L) of η·gᵀd/L.",
    idea="The buffer is fixed before the batch is drawn, so the step is −ηd plus noise of mean zero and variance η²V. "
    "Smoothness puts the loss between two parabolas, and their means need only those two moments. So a stale buffer "
    "with gᵀd < 0 makes every small enough step raise the loss.",
)
def _momentum_one_step() -> Support:
    yield Part(one_step.heavy_ball(), list(map(quadratics.with_momentum, (CONVEX, SADDLE, ROUND))))


@claim(
    "readiness-k-step",
    meaning="lasting readiness gives geometric progress",
    statement="Take any horizon K, and a loss that is not negative. Let each step draw a fresh batch, from finitely "
    "many, and adapt its size to R/β. If the one-step bound's assumptions and OR ≥ ρ hold at every iterate before the "
    "K-th, in every run, then G_K ≥ 1 − (1 − ρ/(2β))^K.",
    idea="A fresh batch is independent of the iterate, so each step can be averaged with the iterate held still. By "
    "the sharp bound at its peak, it then leaves at most the share q = 1 − ρ/(2β) of the mean loss. Induction up to K "
    "multiplies these shares. Nothing is asked of later steps.",
)
def _readiness_k_step() -> Support:
    yield Part(k_step_bound(), [quadratics.adapted_runs(5)])


@claim(
    "readiness-curvature-blind",
    meaning="equal readiness, opposite gains",
    statement="There is one task on which, at any η > 0, two checkpoints share an OR and have one-step gains of "
    "opposite sign.",
    idea="Fit the label 0 with two weights in a row, so that L = (vw)². Then OR = 4(w² + v²) sees only the distance "
    "from 0, while a step multiplies w by 1 − 2ηv² and v by 1 − 2ηw². Let c² = 1/(2η). From (7c, c) the step lands on "
    "w = 0, and from (5c, 5c), which is as far out, it multiplies both weights by −24.",
)
def _readiness_curvature_blind() -> Support:
    yield Part(one_step.curvature_blindness(), [quadratics.two_weights("1/1000"), quadratics.two_weights(7)])


@claim(
    "forecast-control-variate",
    meaning="the forecast's correction has mean zero",
    statement="Let each rollout by itself be SGD with an unbiased ĝ, on finitely many batches, and be judged on all "
    "the examples. At every horizon K the forecast's control variate has mean zero, so with any fixed weight the "
    "forecast would be unbiased. On a quadratic, one step at weight 1 errs by exactly the error of its sampled "
    "second-order term. The forecast's own weight depends on the draws, and an exact example shows that neither holds "
    "for it as it stands.",
    idea="A rollout takes the batches of one run of SGD, so by induction it ends where that run does, and its mean "
    "gain is G_K. The control variate takes each batch's gradient at the start θ, where its mean is g. Neither needs "
    "the rollouts to be independent of one another. On a quadratic, one step's gain is its first-order term, which "
    "the variate makes exact, plus its second-order term.",
)
def _forecast_control_variate() -> Support:
    example = quadratics.every_forecast(CONVEX, 2)
    yield Part(control_variate(), [example, quadratics.every_forecast(SADDLE, 3)])
    evaluator = Evaluator(example.values)
    try:
        for failure, line in AT_OWN_WEIGHT.items():
            witness = evaluator.counterexample(line)
            yield Evidence(
                f"With the forecast's own weight, {failure} on {example.description}: {witness}.", bool(witness)
            )
    except Mismatch as mismatch:
        yield Evidence(f"On {example.description}, {mismatch}.", False)


@claim(
    "forecast-one-step",
    meaning="a one-step forecast errs only at order η²",
    statement="Let ĝ be unbiased, under any distribution with E‖ĝ‖² finite. On a positive β-smooth loss, with each "
    "rollout judged on all the examples and η > 0, the one-step forecast is within βη²(3M + E‖ĝ‖²)/(2L) of G_1 "
    "whatever is drawn, where M is the rollouts' mean ‖ĝ‖². So with its own weight it has no noise of first order in "
    "η. With no gradient noise it is exact.",
    idea="By smoothness, the rollouts' gain is within r = βη²M/(2L) of its first-order term, and the true gain is "
    "within βη²E‖ĝ‖²/(2L) of ηS. At weight 1 the control variate swaps that first-order term for ηS. The forecast's "
    "own weight fades so slowly that it costs at most 2r more.",
)
def _forecast_one_step() -> Support:
    # The weight is near 1 at the short step, and 0 at the long one.
    steps = (SADDLE, "1/10"), (CONVEX, 5), (NOISELESS, 1)
    yield Part(second_order_error(), [quadratics.one_forecast(*step) for step in steps])
