"""The claims about particular networks, in words."""

from .claim import Claim

_OURS = "ours"
_CONSTRUCTION = "the paper's claim, our construction"
_COUNTEREXAMPLE = (
    "At every valid n and width there are checkpoints whose representation and eNTK have high rank, and at which "
    "full-batch descent under {loss} has G_k = 0 for every k and η. balanced (n even, from 4) has rank n − 1, "
    "effective rank n·2^(−2/n), energy rank ⌈0.99(n + 2)⌉ − 3 and eNTK energy rank ⌈0.99(n + 14)⌉ − 15. {flat}."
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
        _COUNTEREXAMPLE.format(
            loss="mse",
            flat="The spectra of twins (n even) and silent are flat, of rank n/2 and n − 1. In silent, every example's "
            "own gradient is 0",
        ),
        meaning="high rank, yet stuck, under mse",
        idea="Choose features that have high rank but are orthogonal to the labels, and put a zero head on them. "
        "The gradient is then zero, so descent stays put. The features are written out in blocks of the identity, so "
        "they exist at every size. Their Gram matrix has at most two positive eigenvalues, which give each rank.",
    ),
    Claim(
        "classification-counterexample",
        "paper",
        _CONSTRUCTION,
        _COUNTEREXAMPLE.format(loss="the logistic loss", flat="The spectrum of twins (n even) is flat, of rank n/2"),
        meaning="high rank, yet stuck, under the logistic loss",
        idea="At a zero head the logistic loss has the gradient of mse, up to a constant factor. So features of "
        "high rank that are orthogonal to the labels leave descent stuck here too.",
    ),
    Claim(
        "random-init-progress",
        "paper",
        "the paper's claim, our constants",
        "On the balanced task, a zero head over d units with random ±1 weights has E G_1 = d/(2n + d − 1) under "
        "mse at η = 2n/(2n + d − 1). Under the logistic loss, a step of 8η gains at least 1/(2 log 2) times as much. "
        "From d = 18n on, one step halves the mse with probability over 0.8, and one step removes a third of the "
        "logistic loss with probability over 0.8.",
        meaning="a random start learns the same task",
        idea="Random features are not orthogonal to the labels, so the head has a gradient. The mse gain of one step "
        "is a polynomial in the random signs, whose mean is computed exactly. That gain is at most 1, so by Markov's "
        "inequality it is seldom far below its mean. A parabola above the logistic loss carries the bound over.",
    ),
    Claim(
        "label-blindness",
        _OURS,
        _OURS,
        "On one checkpoint and one set of inputs, an mse step of n/2 has G_1 = 0 on balanced labels y and G_1 = 1 "
        "on any balanced y′ orthogonal to y. Such labels exist whenever 4 divides n. So no diagnostic that ignores "
        "labels can tell these two tasks apart.",
        meaning="no label-free diagnostic can predict training",
        idea="One set of features is orthogonal to one set of labels, and fits another in a single step. A "
        "diagnostic that never sees the labels gives both tasks the same score.",
    ),
    Claim(
        "rank-inversion",
        _OURS,
        _OURS,
        "On the balanced task, at every even n and with η = 1 under mse, a checkpoint of rank 2 has G_1 = 1 while one "
        "of rank n − 1 has G_1 = 0.",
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
        "Take any activation that attains the few values asked of it: the entries of a shifted identity H and of the "
        "shifted balanced features F. ReLU does. At any depth and every valid n and width, there are weights with an "
        "effective rank of at least 0.9(n − 1) in every hidden layer, and G_k = 0 under both losses.",
        meaning="high rank, yet stuck, at any depth",
        idea="Each layer but the last outputs H, which the next layer's weights undo, so the last can output F. Both "
        "have a nearly flat spectrum. A zero head stops the gradient from reaching any hidden weight, however Φ "
        "depends on it, and the head has no gradient because F is orthogonal to the labels.",
    ),
    Claim(
        "stuck-on-any-data",
        _OURS,
        _OURS,
        "Take any n linearly independent inputs, so that X has a right inverse, and labels with a positive part y⁺ and "
        "a negative part y⁻, neither zero. Then F = I + y⁻y⁺ᵀ/‖y⁻‖² + y⁺y⁻ᵀ/‖y⁺‖² is not negative, and has the "
        "effective rank t·exp(−μ·log μ/t), where μ = ‖y⁺‖/‖y⁻‖ + ‖y⁻‖/‖y⁺‖ and t = μ + n − 2. For D = I, or any D with "
        "a right inverse and FD ≥ 0, one ReLU layer has the representation FD, of rank n − 1, with no pre-activation "
        "on the kink. Under a zero head its loss is positive and G_k = 0, for both mse and logistic.",
        meaning="high rank, yet stuck, on your own data",
        idea="Each example has a unit of its own, which also fires on the other class just enough to be orthogonal to "
        "the labels. That changes the identity only in the plane of y⁺ and y⁻, so n − 2 singular values stay 1. "
        "Independent inputs can be given any pre-activations, by solving a linear system.",
    ),
    Claim(
        "readiness-saddle",
        _OURS,
        _OURS,
        "At balanced, under mse, OR = 0 for every batch size. Yet mini-batch SGD escapes: with n = 16, m = 4 and "
        "η = 0.1, it removes nearly all the loss in 1,000 steps.",
        measured_only=True,
        meaning="zero readiness, yet SGD escapes",
        idea="The examples' gradients cancel in the full batch, which makes readiness zero. They do not cancel in "
        "a mini-batch, whose noise moves the head off the saddle.",
    ),
    Claim(
        "gain-rewards-a-bad-start",
        _OURS,
        _OURS,
        "Let no hidden unit fire, and let the output bias start δ away from the mean of labels whose variance is "
        "σ² > 0. Under mse, S = 4δ²/(σ² + δ²), R = δ²/(δ² + σ²/m), and full-batch descent has "
        "G_k = (1 − (1 − 2η)^(2k))·δ²/(σ² + δ²). So as δ grows OR tends to its ceiling of 4, and at η = ½ the gain "
        "tends to 1. Yet the loss never falls below σ².",
        meaning="a dead network can have a gain near 1",
        idea="With no unit firing, only the bias has a gradient, and the loss is σ² plus the bias's squared error. "
        "Descent removes that error and nothing else. The gain is relative to the starting loss, so the worse the "
        "bias starts, the higher the gain.",
    ),
    Claim(
        "readiness-inversion",
        _OURS,
        _OURS,
        "On the balanced task, at every even n from 4, with mse, η = ½ and full batches, so that OR = S: dead has "
        "OR = 3.2 and G_1 = 0.8, and then stays at loss 1. The same architecture with Φ = I and a zero head has "
        "OR = 4/n and G_1 = 1 − (1 − 1/n)², both lower, and is below loss 1 after one step.",
        meaning="readiness can prefer a dead network",
        idea="The dead network starts with a bias of 2 and a loss of 5, and one step corrects the bias for good. The "
        "live one starts at loss 1, where the dead one ends, so it has less to gain but goes lower. At full batch "
        "R = 1, so readiness is the strength.",
    ),
]
