"""Every model of the zoo against the one-example-at-a-time oracle."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import ZOO, N
from trainability.numerics.backend import task
from trainability.numerics.backend.descent.rollouts import Rollouts
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.backend.per_example.gradients import PerExample, summed_loss
from trainability.numerics.diagnostics.ranks.entk import entk_matrix
from trainability.numerics.random_numbers.batches import draw_batches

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
def test_the_batched_route_serves_all_but_the_unmappable(name):
    """A fault in a fast route would otherwise hide behind the fall to a slower one."""
    model, inputs, labels = ZOO[name]()
    with open_task(model, (inputs, labels), "cross_entropy") as opened:
        route = PerExample(opened, partial(summed_loss, opened))
        assert sum(chunk.examples for chunk in route.over()) == N
        assert route.is_batched == (name not in ONE_AT_A_TIME)


@pytest.mark.parametrize("name", sorted(ZOO.keys() - ONE_AT_A_TIME - {"branching"}))
def test_rollouts_run_together_wherever_examples_do(name, monkeypatch):
    monkeypatch.delattr(Rollouts, "_alone")
    model, inputs, labels = ZOO[name]()
    assert tr.k_step_gain(model, (inputs, labels), "cross_entropy", 1, rollouts=3)[1].diverged == 0


@every_model
@pytest.mark.parametrize("chunk_bytes", [1, 2**24])
def test_entk(name, chunk_bytes, monkeypatch):
    monkeypatch.setattr(task, "MOST_CHUNK_BYTES", chunk_bytes)
    model, inputs, _ = ZOO[name]()
    expected = oracle.entk(oracle.in_float64(model), inputs, N)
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
