"""Features orthogonal to any labels u − w: the identity, with each class coupled to the other."""

from functools import cache

from trainability.theory.checker.facts import SPECTRUM, M, P, Q, a, b
from trainability.theory.checker.notation import (
    d,
    equal,
    exp,
    identity,
    log,
    matrix,
    n,
    named,
    rank,
    squared_norm,
    trace,
)
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Definition
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks import ranks
from trainability.theory.theorems.networks.ranks import effective_rank, effective_rank_of_two_levels, mu

positive, negative = u, w = matrix("u", n), matrix("w", n)
_uu, _ww = squared_norm(u), squared_norm(w)
coupled = Definition("F", (u, w), identity(n) + w @ u.T / _ww + u @ w.T / _uu, "the identity, with the classes coupled")
_features, _sum_of_values = coupled(u, w), mu + n - 2

COUPLED = Statement(
    "The coupled features have the singular values μ, 1 (n − 2 times) and 0",
    (u >= 0, w >= 0, equal(u.T @ w, 0), _uu > 0, _ww > 0, mu > 0, equal(mu**2, (_uu + _ww) ** 2 / _uu / _ww)),
    (
        _features >= 0,
        equal(_features.T @ (u - w), 0),
        equal(rank(_features), n - 1),
        equal(effective_rank(_features), _sum_of_values * exp(-(mu * log(mu) / _sum_of_values))),
    ),
)


@cache
def coupled_features() -> Theorem:
    proof, (u_sign, w_sign, apart, has_u, has_w, has_level, level) = Proof(), COUPLED.assumptions
    not_negative, orthogonal, high_rank, effective = COUPLED.conclusions
    proof.have(not_negative, identity(n) + w_sign @ u_sign.T / has_w + u_sign @ w_sign.T / has_u)
    proof.have(orthogonal, apart * (u / _ww - w / _uu))

    proof.have(_uu + _ww > 0, has_u + has_w)
    top = named("c", _ww * u + _uu * w, "the direction in the plane of u and w that is orthogonal to u − w")
    over_length = 1 / _uu / _ww / (_uu + _ww)
    along = named("A", over_length * (top @ top.T), "the projection on c")
    across = named("B", identity(n) - u @ u.T / _uu - w @ w.T / _ww, "the projection off that plane")
    crossed = apart * (u @ w.T + w @ u.T) / _uu / _ww
    projections = [
        proof.have(equal(along @ along.T, along), 2 * apart * along / (_uu + _ww)),
        proof.have(equal(across @ across.T, across), crossed),
        proof.have(equal(along @ across.T, 0), -(apart * over_length * (top @ (u + w).T))),
    ]
    traces = proof.have(equal(trace(along), 1), 2 * apart / (_uu + _ww)), proof.have(equal(trace(across), n - 2))
    gram = proof.have(equal(_features @ _features.T, mu**2 * along + across), crossed - level * along)

    spectrum = {M: _features, d: n, P: along, Q: across}
    counted = proof.use(SPECTRUM, spectrum | {a: mu, b: 1}, given=[*projections, gram, has_level, 1])
    proof.have(high_rank, counted + traces[0] + traces[1])
    squared = proof.have(mu**2 >= 4, level + (_uu - _ww) ** 2 / has_u / has_w)
    large = proof.have(mu >= 2, squared / proof.have(mu + 2 > 0, has_level + 2))
    proof.use(
        effective_rank_of_two_levels(),
        spectrum | {ranks.s: 1, ranks.high: 1, ranks.low: n - 2, ranks.t: _sum_of_values},
        given=[*projections, *traces, gram, 1, has_level, 0, large + n],
        giving=effective,
    )
    return proof.of(COUPLED)
