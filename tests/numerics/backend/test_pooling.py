"""Our max pooling against torch's, to the last bit."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from trainability.numerics.backend.vmap_rules import pooling

WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": (2, 3), "stride": (1, 2)},
    {"kernel_size": [3], "stride": []},
    {"kernel_size": 2, "stride": 3},
    {"kernel_size": 1},
    {"kernel_size": (11, 9)},
    {"kernel_size": 2, "ceil_mode": True},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": 2, "dilation": 2},
]


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(pooling, "LEAST_POOLED", 1)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize("mapped", [False, True])
def test_values_and_gradients_are_torchs_among_ties_and_nan(window, channels, mapped):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(3, (2, 3, channels, 11, 9), generator=generator).float()
    images[0, 0, 0, 1, 1], images[0, 1, 1], images[1, 0, 2, 4, 4] = torch.nan, -torch.inf, torch.inf

    def results(pool):
        def run(each):
            return torch.vmap(lambda x: pool(x, **window))(each) if mapped else pool(each[0], **window)

        leaf = images.clone().requires_grad_()
        values = run(leaf)
        weights = torch.randn(values.shape, generator=generator.manual_seed(1))
        return run(images), values, values.stride(), torch.autograd.grad(values, leaf, weights)

    torch.testing.assert_close(results(pooling.max_pool), results(F.max_pool2d), rtol=0, atol=0, equal_nan=True)


def test_measurements_use_it_and_do_not_change(monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.MaxPool2d(2), nn.ReLU(True), nn.Flatten(), nn.Linear(27, 2))
    task = model, (torch.randint(2, (20, 1, 9, 9)).float(), torch.arange(20) % 2), "cross_entropy"
    faster, calls = pooling._faster, []
    monkeypatch.setattr(pooling, "_faster", lambda *args, **kwargs: calls.append(1) or faster(*args, **kwargs))

    def measured():
        gains = [tr.k_step_gain(*task, 3, 0.1, rollouts=count)[3].values for count in (1, 4)]
        curve = tr.plasticity(*task, steps=3, repeats=2).curve
        return np.concatenate([*gains, np.ravel(curve), list(tr.diagnose(*task, lr=0.1, steps=1).values())])

    ours, count = measured(), len(calls)
    monkeypatch.setattr(pooling, "LEAST_POOLED", np.inf)
    np.testing.assert_array_equal(ours, measured())
    assert len(calls) == count > 0
