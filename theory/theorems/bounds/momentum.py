"""One step of heavy-ball momentum from a given buffer, written with the names of `tr.proofs` alone."""

from trainability.proofs import Proposition, define, expectation, loss, sgd, smooth, squared_norm

eta, beta, theta = sgd.eta, sgd.beta, sgd.theta

carried = sgd.momentum * sgd.buffer
move = -eta * (carried + sgd.g_hat)
gain = define("G_γ", sgd.gain_of(move), "the gain of the step −η(γv + ĝ)")
direction = define("d", carried + sgd.g, "the mean direction of the step")
noise = define("V", expectation(squared_norm(sgd.g_hat - sgd.g)), "the variance of the gradient estimate")
first_order = eta * sgd.g.T @ direction / loss(theta)
allowance = beta * eta**2 * (squared_norm(direction) + noise) / (2 * loss(theta))

HEAVY_BALL = Proposition(
    [gain >= first_order - allowance, gain <= first_order + allowance],
    [sgd.unbiased, loss(theta) > 0, smooth(beta, theta, theta + move)],
    title="One step of heavy-ball momentum",
)
