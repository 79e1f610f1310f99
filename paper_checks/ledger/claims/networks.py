"""The claims about particular networks, in words."""

from trainability.paper_checks.ledger.claims.claim import Claim

_OURS = "ours"
_CONSTRUCTION = "the paper's claim, our construction"
_COUNTEREXAMPLE = (
    "Under {loss}, full-batch descent has G_k = 0 for every k and η at checkpoints whose representation and eNTK have "
    "high rank: for balanced, rank n − 1, effective rank n·2^(−2/n), energy rank ⌈0.99(n + 2)⌉ − 3 and eNTK energy "
    "rank ⌈0.99(n + 14)⌉ − 15. {flat}. This holds at every valid n and width."
)

CLAIMS = [
    Claim(
        "zero-head-gradient",
        "paper",
        "the paper's idea, our statement",
        "At v = 0 the gradient for W is 0 and the one for v is Φᵀℓ′(0, y)/n. For mse and logistic it vanishes "
        "exactly when Φᵀy = 0 (with an output bias, also Σy = 0), and then full-batch descent has G_k = 0 for "
        "every k and η.",
        meaning="when a zero head has no gradient",
        idea="With the output weights at zero, nothing flows back to the hidden layer. What is left of the "
        "gradient is the correlation of the features with the labels. If that is zero too, descent never "
        "moves.",
    ),
    Claim(
        "zero-head-entk",
        _OURS,
        _OURS,
        "At v = 0 the eNTK is ΦΦᵀ, plus 11ᵀ with an output bias.",
        meaning="a zero head's eNTK is its features' Gram matrix",
        idea="With the output weights at zero, the output has no derivative by the hidden weights. Only the head "
        "contributes to the kernel, and its derivatives are the features.",
    ),
    Claim(
        "realisable-features",
        _OURS,
        _OURS,
        "Any Φ ≥ 0 is the representation of some W with no pre-activation on the kink.",
        meaning="any non-negative features can be built",
        idea="Give each example an input coordinate of its own. The weights then set each pre-activation freely: "
        "to the feature where that is positive, and below zero elsewhere.",
    ),
    Claim(
        "regression-counterexample",
        "paper",
        _CONSTRUCTION,
        _COUNTEREXAMPLE.format(loss="mse", flat="The spectra of twins and silent are flat, of rank n/2 and n − 1"),
        meaning="high rank, yet stuck, under mse",
        idea="Choose features that have high rank but are orthogonal to the labels, and put a zero head on them. "
        "The gradient is then zero, so descent stays put. The features' Gram matrix has few distinct "
        "eigenvalues, which give each rank in closed form.",
    ),
    Claim(
        "classification-counterexample",
        "paper",
        _CONSTRUCTION,
        _COUNTEREXAMPLE.format(loss="the logistic loss", flat="The spectrum of twins is flat, of rank n/2"),
        meaning="high rank, yet stuck, under the logistic loss",
        idea="At a zero head the logistic loss has the gradient of mse, up to a constant factor. So features of "
        "high rank that are orthogonal to the labels leave descent stuck here too.",
    ),
    Claim(
        "random-init-progress",
        "paper",
        "the paper's claim, our constants",
        "On the balanced task, a zero head over d units with random ±1 weights has E G_1 = d/(2n + d − 1) under "
        "mse at η = 2n/(2n + d − 1), and from d = 18n on it halves the loss with probability over 0.8. Under the "
        "logistic loss, a step of 8η gains at least 1/(2 log 2) times as much.",
        meaning="a random start learns the same task",
        idea="Random features are not orthogonal to the labels, so the head has a gradient. The gain of one step "
        "is a polynomial in the random signs. Its mean is computed exactly, and its moments bound the chance "
        "of a small gain.",
    ),
    Claim(
        "label-blindness",
        _OURS,
        _OURS,
        "On one checkpoint and one set of inputs, an mse step of n/2 has G_1 = 0 on balanced labels y and G_1 = 1 "
        "on any balanced y′ orthogonal to y (such as 1, 1, −1, −1 … against 1, −1, 1, −1 … when 4 "
        "divides n). So no diagnostic that ignores labels can predict trainability.",
        meaning="no label-free diagnostic can predict training",
        idea="One set of features is orthogonal to one set of labels, and fits another in a single step. A "
        "diagnostic that never sees the labels gives both tasks the same score.",
    ),
    Claim(
        "rank-inversion",
        _OURS,
        _OURS,
        "On the balanced task with η = 1, a checkpoint of rank 2 has G_1 = 1 while one of rank n − 1 has G_1 = 0.",
        meaning="a lower rank can train better",
        idea="Two features that line up with the labels fit them in one step. Many features that are all "
        "orthogonal to the labels give no gradient.",
    ),
    Claim(
        "rank-ceiling",
        _OURS,
        _OURS,
        "Under mse with residual r ≠ 0, S = (4/n)·rᵀKr/‖r‖². So where g = 0 the eNTK has rank at most n − 1, "
        "which balanced and silent reach.",
        meaning="a stuck eNTK has rank at most n − 1",
        idea="The gradient is the Jacobian applied to the residual, so its squared norm is a quadratic form of the"
        " eNTK. A zero gradient therefore puts the residual in the eNTK's null space.",
    ),
    Claim(
        "deep-counterexample",
        _OURS,
        "the paper leaves it open",
        "At any depth, and for any activation that takes the few values asked of it, balanced has an effective "
        "rank of at least 0.9(n − 1) in every hidden layer, and G_k = 0 under both losses.",
        meaning="high rank, yet stuck, at any depth",
        idea="Each hidden layer hands the same features on to the next, so all have the same spectrum. A zero head"
        " stops the gradient from reaching any of them, and the features are orthogonal to the labels.",
    ),
    Claim(
        "readiness-saddle",
        _OURS,
        _OURS,
        "At balanced OR = 0, and yet mini-batch SGD escapes: with n = 16, m = 4 and η = 0.1, it removes nearly "
        "all the loss in 1,000 steps.",
        measured_only=True,
        meaning="zero readiness, yet SGD escapes",
        idea="The examples' gradients cancel in the full batch, which makes readiness zero. They do not cancel in "
        "a mini-batch, whose noise moves the head off the saddle.",
    ),
]
