"""The classic rates of first-order methods, each with a false neighbour. The tests prove them."""

from collections.abc import Iterable

from trainability.proofs import (
    Proposition,
    Term,
    at,
    convex,
    equal,
    expectation,
    for_all,
    gradient,
    loss,
    outcomes,
    scalars,
    sizes,
    smooth,
    squared_norm,
    steps,
    vectors,
)

k, p, run = steps("k"), sizes("p"), outcomes("ω")
beta, mu, eta, sigma, least = scalars("β μ η σ m")
u, v, best = vectors("u v x_opt", p)
x, y, z = vectors("x y z", p, of=k)
iterate, estimate = vectors("θ ĝ", p, of=(k, run))
gap, distance = loss(x) - loss(best), squared_norm(x - best)
radius = at(distance, 0)

SMOOTH = [beta > 0, smooth(beta)]
POLYAK = [*SMOOTH, for_all(u, squared_norm(gradient(loss, u)) >= 2 * mu * (loss(u) - least)), mu > 0, mu <= beta]
CONVEX = [*SMOOTH, convex(), equal(gradient(loss, best), 0)]
DESCENT = equal(at(x, k + 1), x - gradient(loss, x) / beta)
NESTEROV = [
    equal(at(z, 0), at(x, 0)),
    equal(y, (k * x + 2 * z) / (k + 2)),
    equal(at(x, k + 1), y - gradient(loss, y) / beta),
    equal(at(z, k + 1), z - (k + 1) * gradient(loss, y) / (2 * beta)),
]
_slope = gradient(loss, iterate)
SGD = [
    eta > 0,
    eta * beta <= 1,
    equal(at(iterate, k + 1), iterate - eta * estimate),
    equal(expectation(_slope.T @ (estimate - _slope)), 0),
    expectation(squared_norm(estimate - _slope)) <= sigma**2,
]

RATES: dict[str, tuple[Proposition, Proposition]] = {}
"""Each true proposition and its false neighbour."""


def _add(title: str, true: Term, false: Term, assuming: list[Term], via: Iterable[Term] = ()) -> None:
    counter = k if k in true.free else None
    first, second = (Proposition(each, assuming, via=via, induction=counter, title=title) for each in (true, false))
    RATES[title] = first, second


_excess, _mean_excess = loss(x) - least, expectation(loss(iterate)) - least
_add(
    "Gradient descent under PL",
    _excess <= (1 - mu / beta) ** k * at(_excess, 0),
    _excess <= (1 - 2 * mu / beta) ** k * at(_excess, 0),
    [*POLYAK, DESCENT],
)
_add(
    "Gradient descent under strong convexity",
    distance <= (1 - mu / beta) ** k * radius,
    distance <= (1 - mu / beta) ** (2 * k + 1) * radius,
    [*SMOOTH, convex(mu), mu > 0, for_all(u, loss(u) >= loss(best)), DESCENT],
)
_add(
    "Gradient descent when convex",
    k * gap <= beta * radius / 2,
    k**2 * gap <= beta * radius / 2,
    [*CONVEX, DESCENT],
    [k * gap + beta * distance / 2],
)
_add(
    "Nesterov's acceleration",
    k * (k + 1) * gap <= 2 * beta * radius,
    k**2 * (k + 1) * gap <= 2 * beta * radius,
    [*CONVEX, *NESTEROV],
    [k * (k + 1) * gap + 2 * beta * squared_norm(z - best)],
)
_decayed = (1 - eta * mu) ** k * at(_mean_excess, 0)
_add(
    "SGD's noise floor under PL",
    _mean_excess <= _decayed + eta * beta * sigma**2 / (2 * mu),
    _mean_excess <= _decayed,
    [*POLYAK, *SGD],
)
_change = gradient(loss, u) - gradient(loss, v)
_add(
    "Co-coercivity",
    _change.T @ (u - v) >= squared_norm(_change) / beta,
    _change.T @ (u - v) >= 101 * squared_norm(_change) / (100 * beta),
    [*SMOOTH, convex()],
)
for _count in range(1, 6):
    _add(
        f"Drori and Teboulle, N = {_count}",
        at(gap, _count) <= beta * radius / (4 * _count + 2),
        at(gap, _count) <= beta * radius / (4 * _count + 3),
        [*CONVEX, DESCENT],
    )
