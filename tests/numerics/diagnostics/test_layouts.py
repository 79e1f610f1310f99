import math
import random
from queue import SimpleQueue

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import ZOO, Net
from trainability.numerics.backend.descent.rollouts import Rollouts
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.diagnostics.curvature.hessian import hessian_products
from trainability.numerics.random_numbers.batches import draw_batches


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", ["cnn", "wide_cnn", "video_frames"])
def test_a_model_runs_in_the_layout_that_its_user_chose(name, layout):
    model, inputs, labels = ZOO[name]()
    model.double().to(memory_format=layout)
    expected, seen = oracle.readiness(model, inputs, labels, F.cross_entropy, 3), SimpleQueue()
    convolution = next(each for each in model.modules() if isinstance(each, nn.Conv2d))

    def note_layout(module, inputs, outputs):
        if isinstance(module.weight, nn.Parameter):
            seen.put(outputs.is_contiguous(memory_format=layout))

    convolution.register_forward_hook(note_layout)
    found = tr.readiness(model, (inputs, labels), "cross_entropy", batch_size=3)
    assert found.to_dict() == pytest.approx(expected, rel=1e-10)
    assert {seen.get() for _ in range(seen.qsize())} == {True}
    assert convolution.weight.is_contiguous(memory_format=layout)


def test_hessian_products_through_pooling_can_be_mapped():
    model, inputs, labels = ZOO["hand_written_cnn"]()
    model, weights = model.double(), [each for each in model.parameters() if each.requires_grad]
    slope = torch.autograd.grad(F.cross_entropy(model(inputs.double()), labels), weights, create_graph=True)
    hessian = torch.stack([oracle.flat_gradient(each, model) for part in slope for each in part.flatten()])
    with open_task(model, (inputs, labels), "cross_entropy") as task:
        times, _ = hessian_products(task, np.arange(len(labels)))
        torch.testing.assert_close(torch.vmap(times)(torch.eye(len(hessian)).double()), hessian)


def random_cnn(seed):
    """With many axes of length one, whose strides torch is free to misread."""
    choose, layers = random.Random(seed).choice, []
    torch.manual_seed(seed)
    inputs = torch.randn(9, choose([1, 2, 4]), *choose([(1, 1), (1, 5), (5, 1), (4, 4), (6, 5)]))
    channels = inputs.shape[1]
    for _ in range(3):
        width = choose([1, 2, 4, 8])
        groups, kernel = choose([1, math.gcd(channels, width)]), choose([1, 3])
        layers.append(nn.Conv2d(channels, width, kernel, choose([1, 1, 2]), kernel // 2, groups=groups))
        layers[-1].requires_grad_(choose([True, True, True, False]))
        pools = [nn.MaxPool2d(2, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True), nn.AdaptiveAvgPool2d(1)]
        layers.append(choose([nn.Tanh(), nn.Tanh(), nn.BatchNorm2d(width), nn.Upsample(scale_factor=2), *pools]))
        channels = width
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 3))
    return model.to(choose([torch.float32, torch.float64])), inputs, torch.arange(9) % 3


@pytest.mark.parametrize("seed", [*range(16), 57])
def test_random_cnns_at_any_batch_size(seed, monkeypatch):
    model, inputs, labels = random_cnn(seed)
    found = tr.readiness(model, (inputs, labels), "cross_entropy", batch_size=3).to_dict()
    assert found == pytest.approx(
        oracle.readiness(oracle.in_float64(model), inputs, labels, F.cross_entropy, 3), rel=1e-4
    )
    # The check on a few examples would hide a fault behind the slower route.
    monkeypatch.setattr(Rollouts, "_maps_rightly", lambda *_: True)
    for batch_size, rollouts in ((1, 1), (1, 3), (2, 3)):
        gains = tr.k_step_gain(model, (inputs, labels), "cross_entropy", 1, 0.3, batch_size, rollouts)
        batches = draw_batches(9, rollouts, 1, batch_size, 0)
        expected = oracle.gains(
            model, inputs, labels, F.cross_entropy, batches, (1,), lambda net: torch.optim.SGD(net.parameters(), 0.3)
        )
        np.testing.assert_allclose(gains[1].values, expected[:, 0], rtol=1e-5, atol=1e-6)


def test_a_model_with_a_transform_of_its_own_still_runs_its_rollouts_together(monkeypatch):
    monkeypatch.delattr(Rollouts, "_alone")
    torch.manual_seed(0)
    model = Net(lambda s, x: torch.func.jvp(lambda z: s.a(z).tanh(), (x,), (torch.ones_like(x),))[1], a=nn.Linear(2, 3))
    inputs, labels = torch.randn(9, 2), torch.arange(9) % 3
    gains = tr.k_step_gain(model.double(), (inputs, labels), "cross_entropy", 1, 0.3, 2, 3)
    expected = oracle.gains(
        model,
        inputs,
        labels,
        F.cross_entropy,
        draw_batches(9, 3, 1, 2, 0),
        (1,),
        lambda net: torch.optim.SGD(net.parameters(), 0.3),
    )
    np.testing.assert_allclose(gains[1].values, expected[:, 0], rtol=1e-9)
