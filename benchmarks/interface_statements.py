"""The statements that `interfaces.py` proves and tests."""

from trainability import proofs
from trainability.proofs import Proposition, at, equal, gradient, loss, scalars, sgd, smooth


def _round_a_cycle(count: int) -> Proposition:
    xs = scalars(" ".join(f"x{index}" for index in range(count)))
    return Proposition(sum(x * x for x in xs) >= sum(x * xs[index - 1] for index, x in enumerate(xs)))


def rate(steps: int) -> Proposition:
    """Drori and Teboulle's bound on gradient descent, after so many steps."""
    k, p, beta = proofs.steps("k"), proofs.sizes("p"), sgd.beta
    x, best = proofs.vectors("x", p, of=k), proofs.vectors("x_opt", p)
    descent = equal(at(x, k + 1), x - gradient(loss, x) / beta)
    assumed = [beta > 0, smooth(beta), proofs.convex(), equal(gradient(loss, best), 0), descent]
    bound = beta * proofs.squared_norm(at(x, 0) - best) / (4 * steps + 2)
    return Proposition(loss(at(x, steps)) - loss(best) <= bound, assumed)


of_3, of_30 = _round_a_cycle(3), _round_a_cycle(30)
_is_smooth = smooth(sgd.beta, sgd.theta, sgd.theta - sgd.eta * sgd.g_hat)
descends = Proposition(sgd.gain > 0, [sgd.unbiased, _is_smooth, sgd.eta > 0, sgd.eta < sgd.reliability / sgd.beta])
