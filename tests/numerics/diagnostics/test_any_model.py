"""Every model of the zoo against the one-example-at-a-time oracle."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import ZOO, N
from trainability.numerics.diagnostics.ranks import entk_matrix
from trainability.numerics.seeds import draw_batches

every_model = pytest.mark.parametrize("name", ZOO)
ONE_AT_A_TIME = {
    "projected_lstm",
    "packed_sequences",
    "routed_experts",
    "custom_function",
    "pruned",
    "differentiates_itself",
}


@every_model
@pytest.mark.parametrize(("dtype", "rel"), [(torch.float64, 1e-10), (torch.float32, 2e-5), (torch.bfloat16, 2e-5)])
def test_readiness(name, dtype, rel):
    model, inputs, labels = ZOO[name]()
    model.to(dtype)
    found = tr.readiness(model, (inputs, labels), "cross_entropy", batch_size=3)
    assert found.method == "exact"
    expected = oracle.readiness(oracle.in_float64(model), inputs, labels, F.cross_entropy, 3)
    assert found.to_dict() == pytest.approx(expected, rel=rel)


@every_model
def test_a_batched_route_serves_all_but_the_unmappable(name):
    """A fault in a fast route would otherwise hide behind the fall to a slower one."""
    model, inputs, labels = ZOO[name]()
    found = tr.readiness(model, (inputs, labels), "cross_entropy")
    assert (found.route.name == "loop") == (name in ONE_AT_A_TIME), found.route
    assert ("one at a time" in str(found)) == (name in ONE_AT_A_TIME)


@pytest.mark.parametrize("name", ["mlp", "mlp_on_sequences", "cnn", "tied_embedding", "transformer", "lstm"])
@pytest.mark.parametrize("route", ["vmap", "loop"])
def test_a_forced_route_is_named_and_gives_the_same_numbers(name, route):
    model, inputs, labels = ZOO[name]()
    task = model.double(), (inputs, labels), "cross_entropy"
    usual = tr.diagnose(*task, hessian="gram")
    with tr.force(route=route, chunk_size=4):
        found = tr.diagnose(*task, hessian="gram")
    assert {found.details[each].route.name for each in ("readiness", "entk_rank", "hessian_rank")} == {route}
    assert found.to_dict() == pytest.approx(usual.to_dict(), rel=1e-9)


def test_a_perceptron_takes_its_own_route():
    model, inputs, labels = ZOO["mlp"]()
    assert tr.readiness(model, (inputs, labels), "cross_entropy").route == tr.Route("perceptron")


@pytest.mark.parametrize("name", sorted(ZOO.keys() - ONE_AT_A_TIME - {"branching"}))
def test_rollouts_run_together_wherever_examples_do(name):
    model, inputs, labels = ZOO[name]()
    with tr.force(route="vmap"):
        gains = tr.k_step_gain(model, (inputs, labels), "cross_entropy", 1, rollouts=3)
    assert (gains[1].diverged, gains.route.name) == (0, "vmap"), gains.route


@every_model
@pytest.mark.parametrize("chunk_size", [1, None])
def test_entk(name, chunk_size):
    model, inputs, _ = ZOO[name]()
    expected = oracle.entk(oracle.in_float64(model), inputs, N)
    with tr.force(chunk_size=chunk_size):
        torch.testing.assert_close(entk_matrix(model, inputs, dtype=torch.float64), expected, rtol=1e-9, atol=1e-11)


@every_model
def test_gain(name):
    model, inputs, labels = ZOO[name]()
    found = tr.k_step_gain(model.double(), (inputs, labels), "cross_entropy", (1, 3), 0.1, 2, rollouts=3, seed=5)
    expected = oracle.gains(
        model,
        inputs,
        labels,
        F.cross_entropy,
        draw_batches(N, 3, 3, 2, seed=5),
        (1, 3),
        lambda net: torch.optim.SGD(net.parameters(), 0.1),
    )
    np.testing.assert_allclose(np.stack([found[1].values, found[3].values], 1), expected, rtol=1e-8, atol=1e-12)


@every_model
def test_every_diagnostic_is_measured(name):
    model, inputs, labels = ZOO[name]()
    found = tr.diagnose(model, (inputs, labels), "cross_entropy", hessian="gram")
    # A projected LSTM's outputs are sums of its units, which it does not show.
    unmeasured = ["frozen_fraction"] if name == "projected_lstm" else []
    assert [key for key, each in found.details.items() if not each.measured] == unmeasured
    gradients = oracle.example_gradients(oracle.in_float64(model), inputs, labels, F.cross_entropy)[1]
    assert found["hessian_rank"] == oracle.energy_rank(gradients @ gradients.T)
