"""One step along a fixed preconditioner, as Adam and RMSprop take with their second moment held still.

Like `momentum`, it is written with the names of `tr.proofs` alone, and the search finds its proof.
"""

from trainability.proofs import Proposition, define, equal, expectation, loss, sgd, smooth, squared_norm, substitute

P, eta, beta, theta = sgd.preconditioner, sgd.eta, sgd.beta, sgd.theta

move = -eta * (P @ sgd.g_hat)
gain = define("G_P", sgd.gain_of(move), "the gain of the step −ηPĝ")
alignment = define("a", sgd.g.T @ P @ sgd.g, "how far the mean step points downhill")
moment = define("M", expectation(squared_norm(P @ sgd.g_hat)), "the step's second moment")
bound = (eta * alignment - beta * eta**2 * moment / 2) / loss(theta)
STANDING = (sgd.unbiased, loss(theta) > 0, beta > 0, smooth(beta, theta, theta + move))

ANY_STEP = Proposition(gain >= bound, STANDING, title="The lower bound for a fixed preconditioner")

best = alignment**2 / (2 * beta * loss(theta) * moment)
BEST_STEP = Proposition(
    [bound <= best, equal(substitute(bound, {eta: alignment / (beta * moment)}), best), best > 0],
    [sgd.unbiased, loss(theta) > 0, beta > 0, alignment > 0],
    via=[squared_norm(P @ sgd.g) > 0, moment >= squared_norm(P @ sgd.g)],
    title="The best step for a fixed preconditioner",
)
