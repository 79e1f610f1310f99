"""What one step gains where `balanced` gains nothing: on other labels, from two features, and from a random start."""

from trainability.theory.checker import facts
from trainability.theory.checker.facts import M, P, Q, a, b, block, h, rank, rest, signs, variable
from trainability.theory.checker.notation import equal, expectation, named, number, ones, scalars, squared_norm, total
from trainability.theory.checker.symbols import d, eta, i, i2, i3, i4, j, j2, j3, j4, log, n, omega, root, step, x, z
from trainability.theory.checker.terms import Definition, Operand, Term
from trainability.theory.proving import apply, assume, conclude, finish, have, instance, theorem, use
from trainability.theory.theorems import zero_head
from trainability.theory.theorems.networks import UNIT_LABELS, F, W, features, realising, y
from trainability.theory.theorems.ranks import gram
from trainability.theory.theorems.scalars import log_up_to_two, relu_of_a_sign, square_root, step_increases
from trainability.theory.theorems.zero_head import logistic_gain, mse_gain

from .blocks import BALANCED_LABELS, ORTHOGONAL_LABELS, other_labels
from .stuck import BALANCED, REST, A, B, projections

balanced = Definition("F", (y,), BALANCED.own, "the balanced features for the labels y, at width n")(y)


def _step_on(chosen: Term, size: Operand, labels: Term) -> None:
    """Show that these features are realised, and what the first step from them gains."""
    width = {d: chosen.shape[1], F: chosen}
    use(zero_head.realisable_features(), width)
    use(zero_head.first_step(), width | {W: realising(chosen), eta: size, y: labels})


def _on_own_labels(size: Operand) -> None:
    """Show what a step from `balanced` gains on y."""
    apply(projections())
    have(equal(balanced.T @ y, 0))
    _step_on(balanced, size, y)


@theorem("One checkpoint and one set of inputs, two tasks")
def label_blindness() -> None:
    *_, balance, orthogonal = assume(*ORTHOGONAL_LABELS)
    conclude(equal(mse_gain(realising(balanced), n / 2, y), 0))
    conclude(equal(mse_gain(realising(balanced), n / 2, other_labels), 1))

    _on_own_labels(n / 2)
    _step_on(balanced, n / 2, other_labels)
    for side in balanced.T, balanced:
        have(equal(side @ other_labels, other_labels), balance, orthogonal)


_one, _two = number(1), number(2)
_first = named("e₁", block(facts.TOP, _two, _one) @ ones(_one), "the vector (1, 0)")
_second = named("e₂", block(facts.BOTTOM, _two, _one) @ ones(_one), "the vector (0, 1)")
_plus, _minus = ones(n) + y, ones(n) - y
_by_class = named("F′", (_plus @ _first.T + _minus @ _second.T) / 2, "one unit for each class")


@theorem("One unit for each class")
def _class_features() -> None:
    assume(UNIT_LABELS)
    conclude(_by_class >= 0, equal(_by_class @ _by_class.T, n / 2 * (A + B)))

    for side in _plus, _minus:
        have(side >= 0)
    finish(*apply(facts.TWO_BLOCKS, {n: _two, h: _one, rest: _one}, giving=range(7)))


@theorem("Rank 2 learns in one step what rank n − 1 cannot")
def rank_inversion() -> None:
    high, low = realising(balanced), realising(_by_class)
    _, balance, _ = assume(*BALANCED_LABELS, n >= 4)
    conclude(equal(rank(features(high)), n - 1), equal(mse_gain(high, 1, y), 0))
    conclude(equal(rank(features(low)), 2), equal(mse_gain(low, 1, y), 1))
    conclude(rank(features(low)) < rank(features(high)))

    _on_own_labels(1)
    pull, level = _by_class.T @ y, root(n / 2)
    _, levels = apply(_class_features())
    _step_on(_by_class, 1, y)
    fitted = have(equal(_by_class @ pull, n / 2 * y), levels, balance, UNIT_LABELS)
    have(equal(squared_norm(pull), n**2 / 2), fitted, UNIT_LABELS)

    use(facts.SPECTRUM, {d: n, M: balanced, P: A, Q: REST, a: 2, b: 1}, gram(2, A, REST))
    apply(square_root(), {x: n / 2})
    use(facts.SPECTRUM, {d: 2, M: _by_class, P: A, Q: B, a: level, b: level}, *BALANCED_LABELS)
    finish(UNIT_LABELS)


# A zero head over d units whose weights are fair signs.
(_least,) = scalars("t")
_spread = 2 * n + d - 1
_step_size = named("η₁", 2 * n / _spread, "the step size")
_gain, _logistic_gain = mse_gain(signs, _step_size, y), logistic_gain(signs, 8 * _step_size, y)
chance, logistic_chance = (
    Definition(
        f"P_{loss}",
        (_least,),
        expectation(1 - step(_least - gain), omega),
        f"the probability that the {loss} gain is at least t",
    )
    for loss, gain in [("mse", _gain), ("logistic", _logistic_gain)]
)
_half, _third = number(1, 2), number(1, 3)
_likely = chance(_half), logistic_chance(_third)
_RANDOM_START = (*BALANCED_LABELS, n >= 2, *facts.SIGN_MOMENTS.assumptions)


@theorem("The mean gain of a random start")
def _mean_gain() -> None:
    _, balance, *_ = assume(*_RANDOM_START)
    conclude(equal(expectation(_gain, omega), d / _spread), _gain <= 1)

    have(_spread > 0)
    _, second, third, fourth = apply(facts.SIGN_MOMENTS)
    halved = Definition("F", (omega,), (ones(n) @ ones(d).T + signs.T) / 2)(omega)
    have(equal(features(signs), halved), use(relu_of_a_sign(), {x: signs[j, i]}))
    formula, _ = apply(zero_head.first_step(), {W: signs, F: halved, eta: _step_size})
    have(equal(halved.T @ y, signs @ y / 2), balance)

    # The means of the gain's two terms, from the moments of the signs.
    length, labels, u = total(UNIT_LABELS, i), y[i] * y[i2], signs @ y
    pulled = have(
        equal(expectation(squared_norm(u), omega), d * n),
        total(labels * instance(second, {j2: j}), j, i, i2) + d * length,
    )
    fitted = have(
        equal(expectation(squared_norm(halved @ u), omega), d * n * _spread / 4),
        total(labels * second, j, j2, i, i2) * n,
        total(labels * instance(third, {j3: j2}), j, j2, i, i2, i3),
        total(labels * instance(fourth, {j2: j3, j3: j, j4: j3, i4: i3}), j, j3, i, i2, i3),
        d * _spread * length,
    )
    finish(formula, pulled, fitted)


@theorem("A random start at any width")
def any_width() -> None:
    assume(*_RANDOM_START)
    _, _, halved, _ = conclude(
        _mean_gain().statement.conclusions[0],
        _logistic_gain >= _gain / (2 * log(2)),
        *(each > (d - 2 * n) / (d + 2 * n) for each in _likely),
    )

    mean, _ = apply(_mean_gain())
    tail = use(facts.MARKOV, {variable: 1 - _gain, a: _half})
    have(halved, tail + 2 * mean + 2 * d / have(_spread > 0) / have(d + 2 * n > 0))

    # A start that falls short under the logistic loss falls short under mse.
    each = use(zero_head.logistic_step(), {W: signs, eta: _step_size})
    log_positive, log_small = use(facts.LOG_ABOVE_ONE, {x: 2}), use(log_up_to_two(), {x: 2})
    use(
        step_increases(),
        {a: 2 * log(2), x: _third - _logistic_gain, z: _half - _gain},
        2 * log_positive * each + 2 * log_small / 3 + number(1, 42),
    )


@theorem("From width 18n on, over four starts in five halve the mse and remove a third of the logistic loss")
def wide() -> None:
    *_, is_wide = assume(*_RANDOM_START, d >= 18 * n)
    conclude(*(each > number(4, 5) for each in _likely))

    spare = is_wide / have(d + 2 * n > 0) / 5
    finish(*(bound + spare for bound in apply(any_width(), giving=[2, 3])))
