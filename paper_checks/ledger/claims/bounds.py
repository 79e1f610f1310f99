"""The claims about any smooth loss, in words."""

from .claim import Claim

_OURS = "ours"

_ONE_STEP = (
    "Let ĝ be unbiased, under any distribution with E‖ĝ‖² finite. Let L be positive at θ with g ≠ 0, and β-smooth "
    "along every step that can be drawn, with β > 0. Write α = ηβ/R. "
)
_ANY_MOVE = (
    "Let ĝ be unbiased, under any distribution with E‖ĝ‖² finite. Let L be positive at θ, and β-smooth along every "
    "step that can be drawn, with β > 0. "
)
_AVERAGED = "Its mean over the batch needs only E ĝ = g and E‖ĝ‖², and the rest is to write those in α and OR. "

CLAIMS = [
    Claim(
        "batch-second-moment",
        _OURS,
        _OURS,
        "For m draws with replacement from n examples, E‖ĝ‖² = ‖g‖² + (mean‖g_i‖² − ‖g‖²)/m, so 0 ≤ R ≤ 1 and "
        "readiness needs no sampling.",
        meaning="readiness needs no sampling",
        idea="Expand ‖ĝ‖² into pairs of draws. A draw paired with itself gives mean‖g_i‖², and two different draws are "
        "independent and give ‖g‖². The first is never the smaller, so R ≤ 1.",
    ),
    Claim(
        "readiness-bound",
        "reported",
        "reported as the paper's Theorem 4.6; our proof",
        _ONE_STEP + "For 0 < η < R/β: G_1 ≥ α(1 − α)·OR/β, which is positive.",
        meaning="readiness bounds one step's gain from below",
        idea="Smoothness puts a parabola above the loss. " + _AVERAGED + "That gives the factor 1 − α/2, and the "
        "reported 1 − α is smaller. It is positive because η < R/β means α < 1.",
    ),
    Claim(
        "readiness-bound-sharp",
        _OURS,
        _OURS,
        _ONE_STEP + "For every η > 0: G_1 ≥ α(1 − α/2)·OR/β. This peaks at η = R/β with OR/(2β), and is an equality "
        "when the Hessian is βI.",
        meaning="the best such lower bound",
        idea="Smoothness puts a parabola above the loss. " + _AVERAGED + "The result falls short of OR/(2β) by a "
        "multiple of (1 − α)². When the Hessian is βI, the parabola is the loss itself.",
    ),
    Claim(
        "readiness-upper-bound",
        _OURS,
        _OURS,
        _ONE_STEP + "For every η > 0: G_1 ≤ α(1 + α/2)·OR/β.",
        meaning="readiness bounds one step's gain from above",
        idea="Smoothness also puts a parabola below the loss, which limits what a step can gain. " + _AVERAGED.strip(),
    ),
    Claim(
        "strength-ceiling",
        _OURS,
        _OURS,
        "If L is not negative and is β-smooth as far as θ − g/β, with β > 0, then S ≤ 2β.",
        meaning="gradient strength is at most 2β",
        idea="A step of 1/β along the full gradient lowers the loss by at least ‖g‖²/(2β). The loss cannot fall "
        "below zero, so ‖g‖² ≤ 2βL. Where L = 0, S is 0 by definition.",
    ),
    Claim(
        "readiness-preconditioned",
        _OURS,
        _OURS,
        _ANY_MOVE + "For the step −ηPĝ with any fixed matrix P, G_1 ≥ (η·gᵀPg − βη²·E‖Pĝ‖²/2)/L. Where gᵀPg > 0, the "
        "best η makes that (gᵀPg)²/(2βL·E‖Pĝ‖²), which is positive. This is the step of RMSprop, or of Adam without "
        "momentum, with the second moment held still.",
        meaning="the sharp bound for a fixed preconditioner",
        idea="Smoothness puts a parabola above the loss. As P does not depend on the batch, the mean step is −ηPg, and "
        "the parabola's mean needs only that and E‖Pĝ‖². The bound is then a parabola in η, whose peak is the second "
        "formula. With P = I they are the sharp bound and its peak OR/(2β).",
    ),
    Claim(
        "momentum-one-step",
        _OURS,
        _OURS,
        _ANY_MOVE + "For the heavy-ball step −η(γv + ĝ) from any buffer v, write d = γv + g and V = E‖ĝ − g‖². Then "
        "G_1 is within βη²(‖d‖² + V)/(2L) of η·gᵀd/L.",
        meaning="one step's gain under heavy-ball momentum",
        idea="The buffer is fixed before the batch is drawn, so the step is −ηd plus noise of mean zero and variance "
        "η²V. Smoothness puts the loss between two parabolas, and their means need only those two moments. So a "
        "stale buffer with gᵀd < 0 makes every small enough step raise the loss.",
    ),
    Claim(
        "readiness-k-step",
        _OURS,
        _OURS,
        "Take any horizon K, and a loss that is not negative. Let each step draw a fresh batch, from finitely many, "
        "and adapt its size to R/β. If the one-step bound's assumptions and OR ≥ ρ hold at every iterate before the "
        "K-th, in every run, then G_K ≥ 1 − (1 − ρ/(2β))^K.",
        meaning="lasting readiness gives geometric progress",
        idea="A fresh batch is independent of the iterate, so each step can be averaged with the iterate held still. "
        "By the sharp bound at its peak, it then leaves at most the share q = 1 − ρ/(2β) of the mean loss. Induction "
        "up to K multiplies these shares. Nothing is asked of later steps.",
    ),
    Claim(
        "readiness-curvature-blind",
        _OURS,
        _OURS,
        "There is one task on which, at any η > 0, two checkpoints share an OR and have one-step gains of opposite "
        "sign.",
        meaning="equal readiness, opposite gains",
        idea="Fit the label 0 with two weights in a row, so that L = (vw)². Then OR = 4(w² + v²) sees only the "
        "distance from 0, while a step multiplies w by 1 − 2ηv² and v by 1 − 2ηw². Let c² = 1/(2η). From (7c, c) the "
        "step lands on w = 0, and from (5c, 5c), which is as far out, it multiplies both weights by −24.",
    ),
    Claim(
        "forecast-control-variate",
        _OURS,
        _OURS,
        "Let each rollout by itself be SGD with an unbiased ĝ, on finitely many batches, and be judged on all the "
        "examples. At every horizon K the forecast's control variate has mean zero, so with any fixed weight the "
        "forecast would be unbiased. On a quadratic, one step at weight 1 errs by exactly the error of its sampled "
        "second-order term. The forecast's own weight depends on the draws, and an exact example shows that neither "
        "holds for it as it stands.",
        meaning="the forecast's correction has mean zero",
        idea="A rollout takes the batches of one run of SGD, so by induction it ends where that run does, and its mean "
        "gain is G_K. The control variate takes each batch's gradient at the start θ, where its mean is g. Neither "
        "needs the rollouts to be independent of one another. On a quadratic, one step's gain is its first-order "
        "term, which the variate makes exact, plus its second-order term.",
    ),
    Claim(
        "forecast-one-step",
        _OURS,
        _OURS,
        "Let ĝ be unbiased, under any distribution with E‖ĝ‖² finite. On a positive β-smooth loss, with each rollout "
        "judged on all the examples and η > 0, the one-step forecast is within βη²(3M + E‖ĝ‖²)/(2L) of G_1 whatever "
        "is drawn, where M is the rollouts' mean ‖ĝ‖². So with its own weight it has no noise of first order in η. "
        "With no gradient noise it is exact.",
        meaning="a one-step forecast errs only at order η²",
        idea="By smoothness, the rollouts' gain is within r = βη²M/(2L) of its first-order term, and the true gain is "
        "within βη²E‖ĝ‖²/(2L) of ηS. At weight 1 the control variate swaps that first-order term for ηS. The "
        "forecast's own weight fades so slowly that it costs at most 2r more.",
    ),
]
