"""A stuck network of rank n − 1 exists on any linearly independent inputs with labels of both signs."""

from trainability.theory.checker import facts
from trainability.theory.checker.facts import M, P, Q, a, b, rank, right_inverse
from trainability.theory.checker.notation import equal, identity, matrix, named, squared_norm, table, total, trace
from trainability.theory.checker.symbols import d, exp, i, j, log, n, p, relu, x
from trainability.theory.checker.terms import Definition, substitute
from trainability.theory.proving import apply, assume, conclude, finish, have, theorem, use
from trainability.theory.theorems.networks import ON_INPUTS, F, descent_from_zero_head, inputs, realising, y
from trainability.theory.theorems.ranks import effective_rank, effective_rank_of_two_levels, high, low, mu, s, t
from trainability.theory.theorems.scalars import parts_of_a_number
from trainability.theory.theorems.zero_head import no_gain, realisable_features

u, w = matrix("u", n), matrix("w", n)
_uu, _ww = squared_norm(u), squared_norm(w)
coupled = Definition("F", (u, w), identity(n) + w @ u.T / _ww + u @ w.T / _uu, "the identity, with the classes coupled")


@theorem("The coupled features have the singular values μ, 1 (n − 2 times) and 0")
def _coupled_spectrum() -> None:
    """They are orthogonal to the labels u − w."""
    own, sum_of_values, apart = coupled(u, w), mu + n - 2, equal(u.T @ w, 0)
    assume(u >= 0, w >= 0, apart, _uu > 0, _ww > 0, mu > 0, equal(mu**2, (_uu + _ww) ** 2 / _uu / _ww))
    _, effective, *_ = conclude(
        own >= 0,
        equal(effective_rank(own), sum_of_values * exp(-(mu * log(mu) / sum_of_values))),
        equal(own.T @ (u - w), 0),
        equal(rank(own), n - 1),
    )

    have(_uu + _ww > 0)
    top = named("c", _ww * u + _uu * w, "the direction in the plane of u and w that is orthogonal to u − w")
    over_length = 1 / _uu / _ww / (_uu + _ww)
    along = named("A", over_length * (top @ top.T), "the projection on c")
    across = named("B", identity(n) - u @ u.T / _uu - w @ w.T / _ww, "the projection off that plane")
    for line in facts.PROJECTIONS:
        have(substitute(line, {P: along, Q: across}), apart)
    have(equal(trace(along), 1), apart)
    have(equal(trace(across), n - 2))
    spectrum = {M: own, d: n, P: along, Q: across}
    use(facts.SPECTRUM, spectrum | {a: mu, b: 1}, apart)
    have(n >= 2, squared_norm(across), trace(equal(across @ across.T, across)))
    use(
        effective_rank_of_two_levels(),
        {**spectrum, s: 1, high: 1, low: n - 2, t: sum_of_values},
        apart,
        giving=effective,
    )
    finish(apart)


undoing, mixing, unmixing = matrix("X⁺", p, n), matrix("D", n, d), matrix("D⁺", d, n)
_above = named("y⁺", table(relu(y[i]), i), "the labels' positive part")
_below = named("y⁻", _above - y, "the labels' negative part")


@theorem("Linearly independent inputs with labels of both signs have a network of rank n − 1, stuck under {loss}")
def any_data(loss: str) -> None:
    """The inputs are linearly independent exactly when X has a right inverse X⁺."""
    lemma, stuck, parts = _coupled_spectrum().statement, no_gain(ON_INPUTS, loss), {u: _above, w: _below}
    own, (start, _) = coupled(_above, _below), ON_INPUTS.after(0)
    wanted, representation = own @ mixing, ON_INPUTS.features(start)
    built = equal(start, realising(wanted) @ undoing.T)
    (independent,) = assume(equal(inputs @ undoing, identity(n)))
    assume(*(substitute(line, parts) for line in lemma.assumptions[3:]))
    assume(equal(mixing @ unmixing, identity(n)), wanted >= 0, built, *descent_from_zero_head(ON_INPUTS, loss))
    conclude(*(substitute(line, parts) for line in lemma.conclusions[:2]))
    conclude(equal(representation, wanted), equal(rank(representation), n - 1), (start @ inputs.T)[j, i] ** 2 > 0)
    conclude(*stuck.statement.conclusions)

    _, below, apart = apply(parts_of_a_number(), {x: y[i]})
    *_, no_pull, _ = apply(_coupled_spectrum(), parts, below, apart)
    have(equal(start @ inputs.T, realising(wanted)), realising(wanted) @ independent.T)
    apply(realisable_features(), {F: wanted})
    apply(stuck, {}, total(apart, i), mixing.T @ no_pull)
    use(facts.RANK_KEPT, {P: own, M: mixing, right_inverse: unmixing})
