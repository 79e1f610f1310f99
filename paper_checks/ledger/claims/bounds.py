"""The claims about any smooth loss, in words."""

from trainability.paper_checks.ledger.claims.claim import Claim

_OURS = "ours"

CLAIMS = [
    Claim(
        "batch-second-moment",
        _OURS,
        _OURS,
        "For m draws with replacement, E‖ĝ‖² = ‖g‖² + (mean‖g_i‖² − ‖g‖²)/m, so 0 ≤ R ≤ 1 and readiness needs no "
        "sampling.",
        meaning="readiness needs no sampling",
        idea="The draws of a batch are independent, so their errors are uncorrelated. The variance of their mean "
        "is that of one draw, divided by m.",
    ),
    Claim(
        "readiness-bound",
        "reported",
        "reported as the paper's Theorem 4.6; our proof",
        "On a β-smooth loss, for 0 < η < R/β and α = ηβ/R: G_1 ≥ α(1 − α)·OR/β, which is positive.",
        meaning="readiness bounds one step's gain from below",
        idea="Smoothness puts a parabola above the loss. Averaged over batches, its linear term gives ‖g‖² and its"
        " quadratic term E‖ĝ‖². Written in α and OR, this is the sharp bound, and the reported one is weaker.",
    ),
    Claim(
        "readiness-bound-sharp",
        _OURS,
        _OURS,
        "For every η > 0: G_1 ≥ α(1 − α/2)·OR/β. This peaks at η = R/β with OR/(2β), and is an equality when the "
        "Hessian is βI.",
        meaning="the best such lower bound",
        idea="Smoothness puts a parabola above the loss. Its mean over batches is a quadratic in α, which is best "
        "at α = 1. When the Hessian is βI, the parabola is the loss itself.",
    ),
    Claim(
        "readiness-upper-bound",
        _OURS,
        _OURS,
        "For every η > 0: G_1 ≤ α(1 + α/2)·OR/β.",
        meaning="readiness bounds one step's gain from above",
        idea="Smoothness also puts a parabola below the loss. Its mean over batches limits what one step can gain.",
    ),
    Claim(
        "strength-ceiling",
        _OURS,
        _OURS,
        "If L is not negative and is β-smooth as far as θ − g/β, S ≤ 2β.",
        meaning="gradient strength is at most 2β",
        idea="A step of 1/β along the full gradient lowers the loss by at least ‖g‖²/(2β). The loss cannot fall "
        "below zero, so ‖g‖² ≤ 2βL.",
    ),
    Claim(
        "readiness-k-step",
        _OURS,
        _OURS,
        "If OR ≥ ρ at every iterate of every run, and the step adapts to R/β there, G_k ≥ 1 − (1 − ρ/(2β))^k.",
        meaning="lasting readiness gives geometric progress",
        idea="At its best step size, each step removes at least the fraction ρ/(2β) of the loss on average. "
        "Induction over the steps multiplies these factors.",
    ),
    Claim(
        "forecast-control-variate",
        _OURS,
        _OURS,
        "Let each rollout by itself be SGD, and be judged on all the examples. At every k the forecast's control "
        "variate has mean zero, so with any fixed weight the forecast would be unbiased. On a quadratic, one step "
        "at weight 1 errs by exactly the error of its sampled second-order term. The forecast's own weight "
        "depends on the draws, so neither holds for it as it stands.",
        meaning="the forecast's correction has mean zero",
        idea="The correction is linear in each batch's gradient error. Given the steps before it, that error has "
        "mean zero, so subtracting a fixed multiple of the correction leaves the mean unchanged.",
    ),
    Claim(
        "forecast-one-step",
        _OURS,
        _OURS,
        "On a β-smooth loss, with each rollout judged on all the examples, the one-step forecast is within "
        "βη²(3M + E‖ĝ‖²)/(2L) of G_1 whatever is drawn, where M is the rollouts' mean ‖ĝ‖². So with its own "
        "weight it has no noise of first order in η. With no gradient noise it is exact.",
        meaning="a one-step forecast errs only at order η²",
        idea="The correction cancels the noise that is of first order in η. Smoothness bounds what remains by "
        "terms in η².",
    ),
]
