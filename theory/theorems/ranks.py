"""The ranks of a matrix whose singular values take two values and 0, and the rank of a stuck network's eNTK."""

from ..checker import facts
from ..checker.facts import M, P, Q, a, b, energy_rank, null_vector, of_value, r, rank, singular
from ..checker.notation import equal, number, scalars, squared_norm, table, total, trace
from ..checker.symbols import ceiling, exp, gradient, i, i2, log, n, x, z
from ..checker.terms import NO_AXIS, Definition, Operand, Symbol, Term, substitute
from ..proving import assume, conclude, finish, have, theorem, use
from .networks import at_any_size, theta, y
from .scalars import log_up_to_two

s, mu, high, low, t = scalars("s μ n₁ n₂ t")
SHARE = number(99, 100)

_nuclear = at_any_size("nuclear", (M,), total(singular(M, i2), i2), "the sum of the singular values")
_share = singular(M, i) / _nuclear(M)
_entropy = at_any_size("entropy", (M,), -total(_share * log(_share), i), "the entropy of the singular values' shares")
effective_rank = at_any_size("effective_rank", (M,), exp(_entropy(M)), "the effective rank")

_GRAM = equal(M @ M.T, s**2 * (mu**2 * P + Q))
_TWO_LEVELS = (*facts.PROJECTIONS, equal(trace(P), high), equal(trace(Q), low), _GRAM, s > 0)
"""M has the singular values sμ (n₁ times), s (n₂ times) and 0."""
_SUMMED = equal(t, high * mu + low)
_LEVELS = {a: s * mu, b: s}
_deficit = -(high * mu * log(mu) / t)


def gram(level: Operand, top: Term, rest: Term) -> Term:
    """Show that P = `top` and Q = `rest` are orthogonal projections.

    The result is the certificate that CCᵀ = level²·P + Q for C = level·P + Q.
    """
    first, second, apart = (have(substitute(line, {P: top, Q: rest})) for line in facts.PROJECTIONS)
    return level * level * first + second + level * (apart + apart.T)


def _spectral_sum(summand: Term) -> Term:
    """Show what `summand`, a function of x, adds up to over the singular values."""
    return use(facts.SPECTRUM, _LEVELS | {of_value(x): summand}, giving=1)


@theorem("The effective rank of a spectrum with two levels")
def effective_rank_of_two_levels() -> None:
    assume(*_TWO_LEVELS, mu > 0, _SUMMED, t > 0)
    conclude(equal(effective_rank(M), t * exp(_deficit)))

    have(equal(_nuclear(M), s * t), _spectral_sum(x))
    for value, factor in (s * mu, mu), (s, t):
        use(facts.LOG_OF_QUOTIENT, {x: value, z: s * t})
        use(facts.LOG_OF_PRODUCT, {x: s, z: factor})
    have(equal(_entropy(M), log(t) + _deficit), _spectral_sum(x / (s * t) * log(x / (s * t))), _SUMMED)
    use(facts.EXP_OF_SUM, {x: log(t), z: _deficit})
    use(facts.EXP_OF_LOG, {x: t})


@theorem("One singular value of up to about twice the rest costs little effective rank")
def nearly_flat() -> None:
    assume(*effective_rank_of_two_levels().statement.assumptions)
    *_, large = assume(equal(high, 1), mu <= number(201, 100), t >= number(7, 2))
    conclude(effective_rank(M) >= 9 * t / 10 - number(7, 8))

    # The effective rank is t·exp(−μ·log μ/t). Bound μ·log μ by 3/2, and exp below by its cubic.
    most = number(3, 2)
    use(log_up_to_two(), {x: mu})
    have(high * mu * log(mu) <= most)
    increases = use(facts.EXP_INCREASES, {x: -(most / t), z: _deficit})
    cubic = use(facts.EXP_ABOVE_CUBIC, {x: -(most / t)})
    # In powers of t − 7/2, what is left has positive coefficients.
    left = (8 * large**3 + 34 * large**2 + 34 * large + number(1, 2)) / 80 / (t > 0) ** 2
    finish(use(effective_rank_of_two_levels()) + (t > 0) * (increases + cubic) + left, _SUMMED)


@theorem("The rank and the energy rank of a spectrum with two levels")
def ranks_of_two_levels() -> None:
    # How many of the largest singular values hold 99% of the energy, the last counted in part.
    needed = SHARE * (high * mu**2 + low) - high * mu**2 + high
    assume(*_TWO_LEVELS, mu >= 1, high >= 0, low > 0, low >= high * mu**2 / 99)
    conclude(equal(rank(M), high + low), equal(energy_rank(M), ceiling(needed)))

    use(facts.SPECTRUM, _LEVELS)
    _spectral_sum(x**2)
    use(facts.LEADING_VALUES, _LEVELS | {r: needed})
    use(facts.ENERGY_RANK, {r: needed})


# Any differentiable model under mse.
outputs = Symbol("f", 1, (n, NO_AXIS), derivative=Symbol("∂f", 2, (n, NO_AXIS)))
_tangent = gradient(
    Definition("f", (theta, i), outputs(theta)[i], "the output on example i of any differentiable model"), theta
)
_kernel = Definition("K", (theta,), table(_tangent(theta, i).T @ _tangent(theta, i2), i, i2), "the eNTK")(theta)
_residual = Definition("r", (theta,), outputs(theta) - y, "the residual")(theta)
_loss = Definition("L", (theta,), squared_norm(_residual) / n, "the mse")
mse_gradient = gradient(_loss, theta)


@theorem("The strength from the eNTK")
def rayleigh_quotient() -> None:
    strength = Definition("S", (theta,), squared_norm(mse_gradient(theta)) / _loss(theta), "the strength")
    assume(squared_norm(_residual) > 0)
    conclude(equal(strength(theta), 4 / n * (_residual.T @ _kernel @ _residual) / squared_norm(_residual)))

    have(_loss(theta) > 0)


@theorem("A residual with no gradient makes the eNTK singular")
def singular_kernel() -> None:
    _, no_gradient = assume(squared_norm(_residual) > 0, equal(mse_gradient(theta), 0))
    conclude(rank(_kernel) <= n - 1)

    use(facts.RANK_NULLITY, {P: _kernel, null_vector: _residual}, n / 2 * table(_tangent(theta, i).T @ no_gradient, i))
