"""What the gradient and its noise say about one step of SGD on a smooth loss."""

from .. import sgd
from ..checker import facts
from ..checker.facts import a, batch, beta, draw, draw2, drawn, loss, moved, smooth, theta
from ..checker.notation import equal, expectation, named, number, scalars, squared_norm, total
from ..checker.symbols import eta, gradient, i, i2, m, n, p, root, x
from ..checker.terms import NO_AXIS, Definition, Symbol, Term, substitute
from ..proving import apply, assume, cases, conclude, finish, have, search, theorem, use
from ..sgd import alpha, g, g_hat, gain, readiness, reliability, strength, unbiased

estimate = g_hat.data
"""ĝ as a function of θ and the batch."""
signal, second_moment = squared_norm(g), expectation(squared_norm(g_hat), batch)
reached = theta - eta * g_hat

HAS_LOSS = loss(theta) > 0
SMOOTH_STEP = smooth(theta, reached, beta) > 0
STANDING = (unbiased, signal > 0, HAS_LOSS, beta > 0)
ASSUMED = (*STANDING, eta > 0, SMOOTH_STEP)
ANY_DISTRIBUTION = (g_hat,)
"""As a statement's `square_integrable`: the batches have any distribution under which E‖ĝ‖² is finite."""


def gain_on(function: Definition) -> Term:
    """The share of this loss that one step along ĝ removes on average."""
    return (function(theta) - expectation(function(reached), batch)) / function(theta)


def quadratic(second_order_term: Term, meaning: str) -> Definition:
    """The loss of θ′ that has this term, and L's value and gradient at θ."""
    return Definition("Q", (moved,), loss(theta) + g.T @ (moved - theta) + second_order_term, meaning)


def bound(factor: Term) -> Term:
    """α·factor·OR/β, the form of each bound on the gain."""
    return alpha * factor * readiness / beta


sharp_value = bound(1 - alpha / 2)
round_loss = quadratic(beta * squared_norm(moved - theta) / 2, "the loss with Hessian βI that is tangent to L at θ")


@theorem("The lower bound as reported", ANY_DISTRIBUTION)
def reported_bound() -> None:
    assume(*ASSUMED, eta < reliability / beta)
    conclude(gain >= bound(1 - alpha), bound(1 - alpha) > 0)
    search()


@theorem("The sharp lower bound, its peak at η = R/β, and equality when the Hessian is βI", ANY_DISTRIBUTION)
def sharp_bound() -> None:
    peak = readiness / (2 * beta)
    assume(*ASSUMED)
    conclude(gain >= sharp_value, sharp_value <= peak, equal(substitute(sharp_value, {eta: reliability / beta}), peak))
    conclude(equal(gain_on(round_loss), sharp_value))
    search()


@theorem("The upper bound", ANY_DISTRIBUTION)
def upper_bound() -> None:
    assume(*ASSUMED)
    conclude(gain <= bound(1 + alpha / 2))
    search()


@theorem("The strength is at most 2β")
def strength_ceiling() -> None:
    best = theta - g / beta
    assume(loss(theta) >= 0, loss(best) >= 0, beta > 0, smooth(theta, best, beta) > 0)
    conclude(strength <= 2 * beta)
    search()


# The step −ηPĝ, which RMSprop and Adam take if their second moment is held still.
_direction = sgd.preconditioner @ g_hat
_alignment = named("a", g.T @ sgd.preconditioner @ g, "how far the mean step points downhill")
_moment = named("M", expectation(squared_norm(_direction), batch), "the step's second moment")
_least_gain = (eta * _alignment - beta * eta**2 * _moment / 2) / loss(theta)


@theorem("The lower bound for a fixed preconditioner", ANY_DISTRIBUTION)
def preconditioned_bound() -> None:
    move = -eta * _direction
    assume(unbiased, HAS_LOSS, beta > 0, smooth(theta, theta + move, beta) > 0)
    conclude(named("G_P", sgd.gain_of(move), "the gain of the step −ηPĝ") >= _least_gain)
    search()


@theorem("The best step for a fixed preconditioner", ANY_DISTRIBUTION)
def best_preconditioned_step() -> None:
    best = _alignment**2 / (2 * beta * loss(theta) * _moment)
    *_, downhill = assume(unbiased, HAS_LOSS, beta > 0, _alignment > 0)
    conclude(_least_gain <= best, equal(substitute(_least_gain, {eta: _alignment / (beta * _moment)}), best), best > 0)

    # M is positive, since E‖Pĝ − cg‖² ≥ 0 for a small c > 0.
    small = downhill / have(1 + signal > 0)
    gap = expectation(squared_norm(_direction - small * g), batch)
    have(_moment > 0, gap + small**2 * (2 + signal) + 2 * small * g.T @ sgd.preconditioner @ unbiased)


@theorem("One step of heavy-ball momentum", ANY_DISTRIBUTION)
def heavy_ball() -> None:
    move = -eta * (sgd.momentum * sgd.buffer + g_hat)
    gained = named("G_γ", sgd.gain_of(move), "the gain of the step −η(γv + ĝ)")
    direction = named("d", sgd.momentum * sgd.buffer + g, "the mean direction of the step")
    noise = named("V", expectation(squared_norm(g_hat - g), batch), "the variance of the gradient estimate")
    first_order = eta * g.T @ direction / loss(theta)
    allowance = beta * eta**2 * (squared_norm(direction) + noise) / (2 * loss(theta))
    assume(unbiased, HAS_LOSS, smooth(theta, theta + move, beta) > 0)
    conclude(gained >= first_order - allowance, gained <= first_order + allowance)
    search()


# A batch of m draws with replacement from n examples.
example_gradient = Symbol("g", 1, (p, NO_AXIS))
_mean_gradient = named(
    "g", total(example_gradient(i), i) / n, "the gradient, which is the mean of the examples' gradients g(i)"
)
_batch_gradient = Definition(
    "ĝ", (batch,), total(drawn[draw, i] * example_gradient(i), draw, i) / m, "the mean gradient of the batch B"
)(batch)
_squared_mean, _batch_moment = squared_norm(_mean_gradient), expectation(squared_norm(_batch_gradient), batch)
batch_reliability = named("R", _squared_mean / _batch_moment, "the reliability")


@theorem("The mean and the second moment of a mini-batch gradient")
def batch_moments() -> None:
    own = example_gradient(i)
    assume(*facts.UNIFORM_DRAWS.assumptions)
    mean, moment, *_ = conclude(
        equal(expectation(_batch_gradient, batch), _mean_gradient),
        equal(_batch_moment, _squared_mean + (total(squared_norm(own), i) / n - _squared_mean) / m),
        batch_reliability >= 0,
        batch_reliability <= 1,
    )

    one_draw, two_draws = apply(facts.UNIFORM_DRAWS)
    have(mean, total(one_draw * own, draw, i) / m)
    have(moment, total(two_draws * (own.T @ example_gradient(i2)), draw, draw2, i, i2) / m**2)
    noisier = have(_batch_moment >= _squared_mean, total(squared_norm(own - _mean_gradient), i) / n / m)
    for _ in cases(_batch_moment):
        finish(moment, noisier, (noisier + (_batch_moment <= 0)) / _batch_moment)


# Two weights in a row, whose readiness sees their distance from 0 but not the curvature.
_w, _v = scalars("w v")
_loss = Definition("L", (_w, _v), (_v * _w) ** 2, "the mse of f(x) = vwx on the one example x = 1, y = 0")
_for_w, _for_v = (gradient(_loss, each)(_w, _v) for each in (_w, _v))
_readiness = Definition(
    "OR", (_w, _v), (_for_w**2 + _for_v**2) / _loss(_w, _v), "the readiness, since with one example ĝ = g and R = 1"
)
_gain = Definition("G₁", (_w, _v), 1 - _loss(_w - eta * _for_w, _v - eta * _for_v) / _loss(_w, _v), "the one-step gain")


def _tied_but_opposite(unit: Term) -> tuple[Term, ...]:
    """7² + 1² = 5² + 5², so the checkpoints are equally far from 0. A step multiplies the second one by 1 − 25."""
    uneven, even = (7 * unit, unit), (5 * unit, 5 * unit)
    return (
        equal(_readiness(*uneven), _readiness(*even)),
        equal(_gain(*uneven), 1),
        equal(_gain(*even), 1 - number(24) ** 4),
    )


@theorem("Two checkpoints, at the step size that suits their scale")
def _at_a_scale() -> None:
    assume(a**2 > 0, equal(eta, 1 / (2 * a**2)))
    conclude(*_tied_but_opposite(a))


@theorem("On one task, at any step size, two checkpoints of one readiness have gains of opposite sign")
def curvature_blindness() -> None:
    square = 1 / (2 * eta)
    unit = named("c", root(square), "the scale of both checkpoints")
    assume(eta > 0)
    conclude(*_tied_but_opposite(unit))

    have(equal(unit**2, square), use(facts.ROOT_SQUARED, {x: square}))
    apply(_at_a_scale(), {a: unit})
