import math
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.optimize
import torch
from torch import nn

import trainability as tr
from tests.numerics.zoo import ZOO
from trainability.numerics.diagnostics.forecast_estimator import GENERAL, design, forecast_gains, latin_hypercube
from trainability.numerics.seeds import draw_batches


def regression(examples=600, features=5, noise=1.0):
    torch.manual_seed(0)
    inputs = torch.randn(examples, features).double() * torch.linspace(0.3, 2, features)
    model = nn.Linear(features, 1, bias=False).double()
    return model, (inputs, inputs.sum(1) + noise * torch.randn(examples))


def exact_gain(model, data, steps, lr, batch_size):
    """SGD on least squares moves the second moment of (w, −1) linearly."""
    rows = torch.column_stack(data).numpy()
    start = np.append(model.weight.detach().numpy(), -1)
    pushes = 2 * lr * np.einsum("ia,ib->iab", np.column_stack([rows[:, :-1], np.zeros(len(rows))]), rows)
    mean, moment = pushes.mean(0), np.outer(start, start)
    keep = np.eye(len(start)) - mean
    for _ in range(steps):
        spread = np.einsum("iab,bc,idc->ad", pushes - mean, moment, pushes - mean) / len(rows)
        moment = keep @ moment @ keep.T + spread / batch_size
    return 1 - np.sum(rows.T @ rows * moment) / np.sum((rows @ start) ** 2)


@pytest.mark.parametrize(("lr", "rel"), [(1e-3, 0.01), (0.02, 0.04)])
def test_least_squares_against_its_closed_form(lr, rel):
    model, data = regression()
    expected = {k: exact_gain(model, data, k, lr, 4) for k in (1, 10, 100)}
    assert tr.forecast(model, data, "mse", lr=lr) == pytest.approx(expected, rel=rel)


def test_it_is_far_more_precise_than_as_many_plain_rollouts():
    model, data = regression()
    expected = exact_gain(model, data, 1, 0.01, 4)
    ours = [tr.forecast(model, data, "mse", 1, 0.01, rollouts=16, seed=seed)[1] - expected for seed in range(8)]
    plain = [
        tr.k_step_gain(model, data, "mse", 1, 0.01, rollouts=16, seed=seed)[1].mean - expected for seed in range(8)
    ]
    assert np.linalg.norm(ours) < np.linalg.norm(plain) / 4


@pytest.mark.parametrize("examples", [300, 5000])
def test_a_small_step_gains_lr_times_strength_however_noisy_the_gradient(examples):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(50, 50), nn.Tanh(), nn.Linear(50, 4)).double()
    data = torch.randn(examples, 50), torch.randint(4, (examples,))
    measured = tr.readiness(model, data, "cross_entropy")
    assert measured.reliability < 0.03
    found = tr.forecast(model, data, "cross_entropy", (1, 7), lr=1e-8)
    assert found == pytest.approx({k: k * 1e-8 * measured.strength for k in (1, 7)}, rel=1e-3)


@pytest.mark.parametrize("loss", ["mse", "logistic", "cross_entropy"])
def test_the_engine_agrees_with_torch(loss):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(60, 40), nn.ReLU(), nn.Linear(40, 2 if loss == "cross_entropy" else 1))
    inputs = torch.randn(1500, 60)
    arguments = (inputs, (inputs[:, 0] > 0).long()), loss, (1, 2, 9), 0.01
    compiled = tr.forecast(model, *arguments, rollouts=4)
    with tr.force(route="perceptron"):
        forced = tr.forecast(model, *arguments, rollouts=4)
    precise = tr.forecast(model.double(), *arguments, rollouts=4)
    assert compiled == pytest.approx(precise, abs=1e-6) and forced == pytest.approx(precise, abs=1e-6)
    assert compiled.route == ("engine", "") and "engine" not in (forced.route.name, precise.route.name)
    assert (forced.route.reason, precise.route.reason) == ("it was forced", "the engine needs float32 on the CPU")


@pytest.mark.parametrize("forced", [{"route": "vmap"}, {"route": "loop"}, {"memory": 10_000}])
def test_forcing_a_route_keeps_the_rollouts_and_is_named(forced):
    torch.manual_seed(0)
    model, inputs = nn.Sequential(nn.Linear(60, 40), nn.Tanh(), nn.Linear(40, 1)), torch.randn(600, 60)
    arguments = model, (inputs, inputs[:, 0]), "mse", 12, 0.01
    usual = tr.forecast(*arguments)
    with tr.force(**forced):
        found = tr.forecast(*arguments)
    assert found.rollouts == usual.rollouts == {12: 12} and found == pytest.approx(usual, abs=1e-6)
    assert found.route.name == forced.get("route", found.route.name) != "engine" and found.route.reason
    assert ("one at a time" in str(found)) == (found.route.name == "loop")


@pytest.mark.parametrize("route", ["engine", "vmap"])
def test_the_default_device_does_not_matter(route):
    model, inputs = nn.Sequential(nn.Linear(4, 5, bias=False), nn.ReLU(), nn.Linear(5, 3)), torch.randn(50, 4)
    arguments = model, (inputs, inputs[:, :3].argmax(1)), "cross_entropy", 2, 0.1
    with tr.force(route=route):
        expected = tr.forecast(*arguments)
        with torch.device("meta"):
            found = tr.forecast(*arguments)
    assert found == expected and found.route.name == route


@pytest.mark.parametrize("name", ["cnn", "lstm", "transformer", "dicts", "routed_experts", "reparametrised"])
def test_any_model(name):
    model, inputs, labels = ZOO[name]()
    measured = tr.k_step_gain(model, (inputs, labels), "cross_entropy", 1, 0.01, None)[1].mean
    assert tr.forecast(model, (inputs, labels), "cross_entropy", 1, 0.01, rollouts=6)[1] == pytest.approx(
        measured, rel=0.25
    )


def test_class_weights_bias_the_batches_so_there_is_no_control_variate():
    model, data = nn.Linear(1, 2).double(), (torch.zeros(2, 1), torch.arange(2))
    nn.init.zeros_(model.bias)
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]).double())
    # A batch of one forgets its weight, so steps cancel, although the gradient is large.
    assert (
        abs(tr.forecast(model, data, loss, 1, 1e-6, batch_size=1)[1])
        < 1e-9
        < 1e-6 * tr.readiness(model, data, loss).strength
    )


def test_the_edges():
    model, data = regression(20)
    assert tr.forecast(model, data, "mse", lr=0).to_dict() == {"forecast_1": 0, "forecast_10": 0, "forecast_100": 0}
    assert tr.forecast(model, data, "mse", 100, lr=1e4)[100] == -math.inf
    assert tr.forecast(model, data, "mse", 9, 0.01, None)[9] == pytest.approx(
        exact_gain(model, data, 9, 0.01, math.inf)
    )
    nn.init.zeros_(model.weight)
    assert tr.forecast(model, (data[0], torch.zeros(20)), "mse", 1)[1] == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nan_is_named(dtype):
    model, inputs = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1)).to(dtype), torch.ones(30, 2)
    inputs[17] = math.nan
    with pytest.raises(ValueError, match="inputs hold NaN"):
        tr.forecast(model, (inputs, torch.ones(30)), "mse", 1)


def test_each_rollout_alone_is_plain_sgd():
    draws = np.stack([latin_hypercube(np.random.default_rng(seed), 3, 2, 5) for seed in range(5000)])
    pairs = np.bincount(5 * draws[:, 0, 0] + draws[:, 0, 1])
    assert ((pairs - 200) ** 2 / 200).sum() < 52  # The 99.9% point of χ² with 24 degrees of freedom.
    assert (range(4) == np.sort(latin_hypercube(np.random.default_rng(0), 4, 9, 8) // 2, axis=0).T).all()


def test_the_design_shares_out_the_data_and_avoids_the_measured_batches():
    plan = design(np.arange(9000), (1, 10, 100), 4, GENERAL, seed=0)
    assert sorted(np.concatenate([*plan.slices, plan.rest])) == list(range(9000))
    longest = plan.trials[-1].batches.reshape(2, 100, 4)
    assert (longest == draw_batches(9000, 2, 100, 4, seed=0)).mean() < 0.01


def test_diagnose_says_where_the_guarantee_ends():
    model, data = regression(features=30)
    smoothness = 2 * torch.linalg.matrix_norm(data[0], 2).item() ** 2 / 600
    best = tr.readiness(model, data, "mse").reliability / smoothness
    for factor, verdict in [(1.9, "is within"), (2.1, "exceeds")]:
        found = tr.diagnose(model, data, "mse", lr=factor * best, steps=3)
        assert [found[name] for name in ("smoothness", "best_lr", "relative_lr")] == pytest.approx(
            [smoothness, best, factor], rel=5e-3
        )
        assert f"{verdict} 2R/β" in str(found) and "heuristic" in str(found)
    assert found["forecast"] == tr.forecast(model, data, "mse", 3, factor * best)[3]
    with pytest.raises(ValueError, match="give lr"):
        tr.diagnose(model, data, "mse", diagnostics="forecast")


def test_smoothness_counts_negative_curvature_and_a_stuck_network_has_no_best_step():
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    found = tr.diagnose(
        model, (torch.eye(2), torch.tensor([1.0, -3.0])), lambda f, y: (9 + y * f[:, 0] ** 2).mean(), lr=0.1
    )
    assert found["smoothness"] == pytest.approx(3)
    assert found.details["best_lr"].notes == ("the gradient is zero",)


def test_the_audit_finds_no_counterexample():
    assert not tr.audit("forecast", examples=6).falsified


@pytest.mark.parametrize("outlier", [1, 30])
def test_the_interval_covers_the_closed_form(outlier):
    """With outliers, most of the gradient's noise lies in 1% of the examples, which a round often misses."""
    model, (inputs, labels) = regression(1000)
    with torch.no_grad():
        model.weight.fill_(0.9)
    labels[::100] += outlier * torch.randn(10)
    expected = {k: exact_gain(model, (inputs, labels), k, 0.004, 4) for k in (1, 5)}
    found = [tr.forecast(model, (inputs, labels), "mse", (1, 5), 0.004, rollouts=12, seed=seed) for seed in range(25)]
    misses = np.array([(each[k] - gain) / each.stderr[k] for each in found for k, gain in expected.items()])
    assert np.mean(np.abs(misses) <= 1.96) >= 0.9
    assert np.mean(np.abs(misses) > 0.2) > 0.5


def test_more_rollouts_go_only_where_the_sign_is_in_doubt():
    model, data = regression()
    assert tr.forecast(model, data, "mse", 1).rollouts == {1: 72}
    with torch.no_grad():
        model.weight.copy_(torch.linalg.lstsq(*data).solution + 0.02)
    lr = scipy.optimize.brentq(lambda lr: exact_gain(model, data, 1, lr, 4), 1e-6, 0.1)
    doubtful, once = (tr.forecast(model, data, "mse", 1, lr, rollouts=count) for count in (None, 72))
    assert (doubtful.rollouts, once.rollouts) == ({1: 8 * 72}, {1: 72})
    assert doubtful.stderr[1] < once.stderr[1] / 2
    assert "the sign is in doubt" in str(doubtful)


def test_only_known_digits_are_printed():
    model, data = regression()
    found = tr.forecast(model, data, "mse", 10, 0.01)
    assert isinstance(found, tr.Forecast) and type(found[10]) is float and type(found.stderr[10]) is float
    assert pickle.loads(pickle.dumps(found)).stderr == found.stderr
    for text in map(str, (found, tr.diagnose(model, data, "mse", lr=0.01, steps=10, diagnostics="forecast"))):
        value, error = re.search(r"(0\.\d+) ± (0\.\d+)", text).groups()
        assert len(value) == len(error) and int(error[2:]) <= 20
        assert float(error) == pytest.approx(found.stderr[10], rel=0.25)
        assert "next few small steps" in text


def test_each_drawn_example_passes_through_the_model_once_however_many_the_horizons():
    counts = []

    def gradient(rows):
        counts.append(len(rows))
        return np.ones(1), np.ones((1, 3))

    descent = SimpleNamespace(gradient=gradient, falls=lambda batches, steps, rows: np.ones((1, len(batches), 30)))
    forecast_gains(descent, design(np.arange(100), range(1, 31), 4, GENERAL._replace(rollouts=2), seed=0), 0.1)
    assert sum(counts) == 100 + 2 * 30 * 4
