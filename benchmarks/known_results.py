"""Twenty published results on first-order methods, and how many of them `tr.proofs.prove` settles.

The list was fixed before the search was tried on any of them, and none may be dropped or reworded to suit it. A source
that starts with "PEPit" is the example of that name, which credits the paper in brackets. The others are standard
textbook results. The only hint is a potential.
"""

import time
from collections.abc import Iterator
from fractions import Fraction

from trainability.proofs import (
    Proposition,
    at,
    convex,
    equal,
    expectation,
    for_all,
    gradient,
    loss,
    outcomes,
    prove,
    scalars,
    sizes,
    smooth,
    sqrt,
    squared_norm,
    steps,
    vectors,
)

k, p, run = steps("k"), sizes("p"), outcomes("ω")
beta, mu, eta, q, least, diameter, lipschitz, sigma = scalars("β μ η q m D G σ")
u, v, best = vectors("u v x_opt", p)
x, y, d = vectors("x y d", p, of=k)
total = scalars("S", of=k)
start, later, g = at(x, 0), at(x, k + 1), gradient(loss, x)
gap, distance, radius = loss(x) - loss(best), squared_norm(x - best), squared_norm(start - best)

STATIONARY = equal(gradient(loss, best), 0)
SMOOTH = [beta > 0, for_all([u, v], smooth(beta, u, v))]
CONVEX = [*SMOOTH, convex(), STATIONARY]
STRONGLY_CONVEX = [*SMOOTH, convex(mu), mu > 0, mu < beta, STATIONARY]


def _from_pepit() -> Iterator[Proposition]:
    proximal = [convex(), STATIONARY, eta > 0, equal(later, x - eta * gradient(loss, later))]
    yield Proposition(
        at(gap, 3) <= radius / (12 * eta),
        proximal,
        title="The proximal point method's tight bound, N = 3",
        idea="PEPit, proximal_point (Taylor, Hendrickx and Glineur, 2017)",
    )

    growth = for_all(u, loss(u) - loss(best) <= beta / 2 * squared_norm(u - best))
    heavy_ball = [equal(at(y, 0), start), equal(at(y, k + 1), x), equal(later, x + (k * (x - y) - g / beta) / (k + 2))]
    yield Proposition(
        at(gap, 3) <= beta * radius / 8,
        [beta > 0, convex(), STATIONARY, growth, *heavy_ball],
        title="The heavy ball under a quadratic upper bound, N = 3",
        idea="PEPit, heavy_ball_momentum_qg_convex (Goujaud, Taylor and Dieuleveut, 2022)",
    )

    for count in 1, 2:
        point, stepped, theta = start, start, Fraction(1)
        for number in range(1, count + 1):
            landed = point - gradient(loss, point) / beta
            following = 2 if count == 1 else (1 + sqrt((4 if number < count else 8) * theta**2 + 1)) / 2
            point = landed + ((theta - 1) * (landed - stepped) + theta * (landed - point)) / following
            stepped, theta = landed, following
        yield Proposition(
            loss(point) - loss(best) <= beta * radius / (2 * theta**2),
            CONVEX,
            title=f"The optimized gradient method's tight bound, N = {count}",
            idea="PEPit, optimized_gradient (Kim and Fessler, 2016)",
        )

    yield Proposition(
        gap <= ((beta - mu) / (beta + mu)) ** (2 * k) * at(gap, 0),
        [*STRONGLY_CONVEX, equal(at(g, k + 1).T @ g, 0), equal(at(g, k + 1).T @ (later - x), 0)],
        title="Exact line search's tight linear rate",
        idea="PEPit, gradient_exact_line_search (de Klerk, Glineur and Taylor, 2017)",
        induction=k,
    )

    tenth, high, low = Fraction(1, 10), Fraction(11, 10), Fraction(9, 100)
    inexact = [equal(later, x - 2 / (high + low) * d), squared_norm(d - g) <= tenth**2 * squared_norm(g)]
    yield Proposition(
        gap <= ((high - low) / (high + low)) ** (2 * k) * at(gap, 0),
        [for_all([u, v], smooth(1, u, v)), convex(tenth), STATIONARY, *inexact],
        title="Inexact gradients' tight linear rate, at β = 1 and μ = ε = 1/10",
        idea="PEPit, inexact_gradient_descent (de Klerk, Glineur and Taylor, 2020)",
        induction=k,
    )

    accelerated = [
        equal(at(y, 0), start),
        equal(later, y - gradient(loss, y) / beta),
        equal(at(y, k + 1), later + (1 - q) / (1 + q) * (later - x)),
    ]
    potential = gap + beta / 2 * squared_norm(q * (x - best) + (1 + q) * (y - x))
    yield Proposition(
        gap <= (1 - q) ** k * (at(gap, 0) + beta * q**2 / 2 * radius),
        [*SMOOTH, convex(beta * q**2), q > 0, q < 1, STATIONARY, *accelerated],
        via=at(potential, k + 1) <= (1 - q) * potential,
        title="Nesterov's linear rate 1 − q, where μ = q²β",
        idea="PEPit, accelerated_gradient_strongly_convex (d'Aspremont, Scieur and Taylor, 2021)",
        induction=k,
    )

    descent = equal(later, x - g / beta)
    yield Proposition(
        least <= 2 * beta / 3 * (loss(start) - loss(at(x, 2))),
        [*SMOOTH, descent, *(least <= squared_norm(at(g, step)) for step in range(3))],
        title="The least gradient without convexity, tight, N = 2",
        idea="PEPit, nonconvex_optimization/gradient_descent (Taylor, 2017)",
    )

    slope, before = gradient(loss, u), squared_norm(u - best)
    yield Proposition(
        squared_norm(u - eta * slope - best) <= (eta * beta - 1) * (1 - eta * mu) / (eta * (beta + mu) - 1) * before,
        [
            *STRONGLY_CONVEX,
            eta * beta >= 1,
            eta * mu <= 1,
            equal(eta * squared_norm(slope), 2 * (loss(u) - loss(best))),
        ],
        title="One Polyak step's tight contraction",
        idea="PEPit, polyak_steps_in_distance_to_optimum (Barré, Taylor and d'Aspremont, 2020)",
    )

    of_u, of_v, of_x, of_best = (vectors("T", p, of=each) for each in (u, v, x, best))
    yield Proposition(
        at(squared_norm(x - of_x), 3) <= radius / 4,
        [
            for_all([u, v], squared_norm(of_u - of_v) <= squared_norm(u - v)),
            equal(of_best, best),
            equal(later, (start + (k + 1) * of_x) / (k + 2)),
        ],
        title="Halpern's iteration's tight bound, N = 3",
        idea="PEPit, halpern_iteration (Lieder, 2021)",
    )

    potential = (2 * k + 1) * beta * gap + k * (k + 2) * squared_norm(g) + beta**2 * distance
    yield Proposition(
        k * (k + 2) * squared_norm(g) <= beta * at(gap, 0) + beta**2 * radius,
        [*CONVEX, descent],
        via=at(potential, k + 1) <= potential,
        title="Gradient descent's squared gradient is O(1/k²)",
        idea="PEPit, gradient_descent_lyapunov_2 (Taylor and Bach, 2019)",
        induction=k,
    )

    two_runs = [equal(at(each, k + 1), each - eta * gradient(loss, each)) for each in (x, y)]
    yield Proposition(
        squared_norm(x - y) <= (1 - eta * mu) ** (2 * k) * at(squared_norm(x - y), 0),
        [*SMOOTH, convex(mu), mu > 0, mu < beta, eta > 0, eta * (beta + mu) <= 2, *two_runs],
        title="Two runs of gradient descent contract at the tight rate",
        idea="PEPit, gradient_descent_contraction",
        induction=k,
    )

    vertex = [g.T @ d <= g.T @ best, squared_norm(d - x) <= diameter**2, equal(later, (k * x + 2 * d) / (k + 2))]
    yield Proposition(
        at(gap, k + 1) <= 2 * beta * diameter**2 / (k + 3),
        [*SMOOTH, convex(), *vertex],
        title="Frank and Wolfe's O(1/k)",
        idea="PEPit, frank_wolfe (Jaggi, 2013)",
        induction=k,
    )

    yield Proposition(
        loss(u - sqrt(2) / beta * slope) - loss(best) <= beta * before / (1 + sqrt(4 * (1 + sqrt(2)) ** 2 - 3)),
        CONVEX,
        title="One silver step",
        idea="PEPit, gradient_descent_silver_stepsize_convex (Altschuler and Parrilo, 2023)",
    )

    secant = [for_all(u, slope.T @ (u - best) >= mu * before), for_all(u, squared_norm(slope) <= beta**2 * before)]
    yield Proposition(
        distance <= (1 - 2 * eta * mu + eta**2 * beta**2) ** k * radius,
        [*secant, mu > 0, mu <= beta, eta > 0, equal(later, x - eta * g)],
        title="A linear rate under the restricted secant inequality and an error bound",
        idea="PEPit, subgradient_method_rsi_eb (Guille-Escuret, Goujaud, Ibrahim and Mitliagkas, 2022)",
        induction=k,
    )

    potential = 2 * eta * k * gap + distance
    yield Proposition(
        2 * eta * k * gap <= radius,
        proximal,
        via=at(potential, k + 1) <= potential,
        title="The proximal point method's O(1/k)",
        idea="Textbook",
        induction=k,
    )


def _from_textbooks() -> Iterator[Proposition]:
    change = gradient(loss, u) - gradient(loss, v)
    yield Proposition(
        change.T @ (u - v) >= (mu * beta * squared_norm(u - v) + squared_norm(change)) / (mu + beta),
        [*SMOOTH, convex(mu), mu > 0, mu <= beta],
        title="The coercivity of a smooth, strongly convex loss",
        idea="Textbook",
    )

    summed = [equal(at(total, 0), 0), equal(at(total, k + 1), total + gap)]
    potential = 2 * eta * total + distance - k * eta**2 * lipschitz**2
    yield Proposition(
        2 * eta * total <= radius + k * eta**2 * lipschitz**2,
        [convex(), eta > 0, squared_norm(g) <= lipschitz**2, equal(later, x - eta * g), *summed],
        via=at(potential, k + 1) <= potential,
        title="The regret of gradient descent on a Lipschitz convex loss",
        idea="Textbook",
        induction=k,
    )

    iterate, estimate = vectors("x ĝ", p, of=(k, run))
    slope, away = gradient(loss, iterate), iterate - best
    sgd = [eta > 0, equal(at(iterate, k + 1), iterate - eta * estimate)]
    mean_distance, moment = expectation(squared_norm(away)), expectation(squared_norm(estimate))
    unbiased = equal(expectation(away.T @ (estimate - slope)), 0)
    yield Proposition(
        mean_distance <= (1 - eta * mu) ** k * at(mean_distance, 0) + eta * lipschitz**2 / mu,
        [convex(mu), mu > 0, eta * mu <= 1, STATIONARY, *sgd, unbiased, moment <= lipschitz**2],
        title="SGD's noise ball under strong convexity",
        idea="Textbook",
        induction=k,
    )

    signal, mean_loss = expectation(squared_norm(slope)), expectation(loss(iterate))
    noise = [equal(expectation(slope.T @ estimate), signal), moment <= signal + sigma**2]
    summed = [equal(at(total, 0), 0), equal(at(total, k + 1), total + signal)]
    potential = eta * total / 2 + mean_loss - k * beta * eta**2 * sigma**2 / 2
    yield Proposition(
        eta * total / 2 <= at(mean_loss, 0) - least + k * beta * eta**2 * sigma**2 / 2,
        [*SMOOTH, for_all(u, loss(u) >= least), eta * beta <= 1, *sgd, *noise, *summed],
        via=at(potential, k + 1) <= potential,
        title="SGD's summed squared gradients without convexity",
        idea="Textbook",
        induction=k,
    )


def known_results() -> list[Proposition]:
    """Each has its source as its `idea`."""
    return [*_from_pepit(), *_from_textbooks()]


if __name__ == "__main__":
    proved = 0
    for proposition in known_results():
        began = time.process_time()
        holds = prove(proposition).holds
        proved += holds is True
        print(f"{proposition.title} ({proposition.idea}): {holds} in {time.process_time() - began:.1f} s", flush=True)
    print(f"{proved} of {len(known_results())} are proved")
