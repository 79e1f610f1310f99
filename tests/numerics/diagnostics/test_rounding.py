import copy
import math

import pytest
import torch
from torch import nn

import trainability as tr


def problem(middle=nn.LayerNorm):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(10, 20), nn.Tanh(), middle(20), nn.Linear(20, 3))
    return model, (torch.randn(200, 10), torch.randint(3, (200,)))


def gains(model, data, **options):
    found = tr.k_step_gain(model, data, "cross_entropy", **{"steps": (1, 10), "rollouts": 3} | options)
    return [gain.mean for gain in found.values()]


@pytest.mark.parametrize("middle", [nn.LayerNorm, nn.Identity], ids=["torch", "engine"])
@pytest.mark.parametrize("batch_size", [4, 128, None])
@pytest.mark.parametrize("lr", [1e-5, 1e-9])
def test_small_gains_agree_with_float64(middle, batch_size, lr):
    model, data = problem(middle)
    twin, options = copy.deepcopy(model).double(), {"lr": lr, "batch_size": batch_size}
    with tr.force(route="engine" if middle is nn.Identity else None):
        assert gains(model, data, **options) == pytest.approx(gains(twin, data, **options), rel=0.02, abs=0)
    found, expected = (tr.forecast(each, data, "cross_entropy", (1, 10), **options) for each in (model, twin))
    assert found == pytest.approx(expected, rel=0.02, abs=0)


def test_a_live_optimizer_keeps_its_state_in_float64():
    found = []
    for dtype in (torch.float32, torch.float64):
        model, (inputs, labels) = problem()
        optimizer = torch.optim.Adam(model.to(dtype).parameters(), 0.01)
        nn.functional.cross_entropy(model(inputs.to(dtype)), labels).backward()
        optimizer.step()
        found.append(gains(model, (inputs, labels), lr=1e-9, optimizer=optimizer))
    assert found[0] == pytest.approx(found[1], rel=0.01, abs=0)


def test_steps_lost_to_rounding_are_noticed_where_the_gain_itself_is_large_enough():
    """The first weight is too large to move, and should make half of a gain of 0.4%."""
    model = nn.Linear(2, 1, bias=False)
    with torch.no_grad():
        model.weight.copy_(torch.tensor([[1024.0, 0.0]]))
    data = torch.ones(1, 2), torch.tensor([1023.0])
    found = tr.k_step_gain(model, data, "mse", 100, 5e-6, None)[100].mean
    assert found == pytest.approx(1 - (1 - 2e-5) ** 200, rel=1e-6)


@pytest.mark.parametrize("optimizer", [None, torch.optim.Adam])
def test_ordinary_gains_stay_in_float32(optimizer):
    model, data = problem(Float32Only)
    found = tr.k_step_gain(model, data, "cross_entropy", 1, 1e-3, rollouts=3, optimizer=optimizer)
    assert (0 < abs(found[1].mean) < 0.01, found.notes) == (True, ())


class Float32Only(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, inputs):
        if inputs.dtype == torch.float64:
            raise RuntimeError("no kernel for float64")
        return super().forward(inputs)


def test_what_neither_precision_can_measure_is_not_a_number():
    model, data = problem(Float32Only)
    measured, forecast = (
        each(model, data, "cross_entropy", 1, 1e-9, rollouts=3) for each in (tr.k_step_gain, tr.forecast)
    )
    assert math.isnan(measured[1].mean) and math.isnan(forecast[1])
    assert (
        measured.notes
        == forecast.notes
        == ("a gain is too small for float32 to resolve, and the model does not run in float64",)
    )


@pytest.mark.parametrize(("error", "again"), [(0.02, False), (0.2, True)])
def test_a_forecast_adds_slight_rounding_to_its_larger_standard_error(monkeypatch, error, again):
    model, data = problem()
    plain = tr.forecast(model, data, "cross_entropy", 10, 0.01, rollouts=3)
    assert plain.stderr[10] > 0.02 * abs(plain[10])
    monkeypatch.setattr("trainability.numerics.diagnostics.forecast.spoilt_gains", lambda *_: {10: error})
    found = tr.forecast(model, data, "cross_entropy", 10, 0.01, rollouts=3)
    assert (found[10] != plain[10]) == again
    assert again or found.stderr[10] > plain.stderr[10]
