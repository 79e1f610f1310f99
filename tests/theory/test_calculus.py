from fractions import Fraction

import pytest

from tests.theory.letters import A, a, b, f, u
from trainability.paper_checks.ledger.checkpoints import MEASURED, exact
from trainability.theory.checker.expansion import is_zero
from trainability.theory.checker.notation import squared_norm
from trainability.theory.checker.symbols import d, gradient, n, step
from trainability.theory.checker.terms import Definition, Rejected
from trainability.theory.evaluation import Evaluator, Mismatch
from trainability.theory.theorems import networks
from trainability.theory.theorems.networks import BIASED, SHALLOW, W, gradients, kernel, mean_loss, v, y

AWAY_FROM_ZERO = {
    **MEASURED,
    n: 3,
    d: 2,
    W: exact([[-2, 4, 4], [1, 3, -5]]) * Fraction(1, 3),
    v: exact([[-2], [1]]) * Fraction(1, 3),
    y: exact([1, -1, -1]),
    networks.b: Fraction(1, 7),
}


@pytest.mark.parametrize("network", [SHALLOW, BIASED], ids=lambda network: network.name)
@pytest.mark.parametrize("loss", ["mse", "logistic", "any"])
def test_gradients_match_exact_differences_away_from_a_zero_head(network, loss):
    """The evaluator raises if a definition differs from the exact differences of the network."""
    evaluator = Evaluator(AWAY_FROM_ZERO)
    terms = [each(*network.parameters, y) for each in gradients(network, mean_loss(network, loss))]
    assert all(evaluator.value(squared_norm(each), {}) > 0 for each in [*terms, kernel(network)(*network.parameters)])


def test_a_gradient_that_differs_from_the_measured_one_is_noticed():
    for_w = gradients(SHALLOW, mean_loss(SHALLOW, "mse"))[0]
    halved = AWAY_FROM_ZERO | {for_w: lambda *arguments: MEASURED[for_w](*arguments) / 2}
    with pytest.raises(Mismatch, match="∇_W L_mse"):
        Evaluator(halved).value(for_w(W, v, y), {})


def test_closed_forms():
    form = Definition("q", (u, A), u.T @ A @ u)
    assert is_zero(gradient(form, u)(u, A) - (A + A.T) @ u, [])
    assert is_zero(gradient(form, A)(u, A) - u @ u.T, [])


@pytest.mark.parametrize("body", [1 / a, step(a), f(a), networks.any_loss(b, a), a * u])
def test_what_has_no_rule_is_refused(body):
    with pytest.raises(Rejected):
        gradient(Definition("q", (a,), body), a)
