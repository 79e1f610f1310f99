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
from trainability.numerics.seeds import draw_batches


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


@pytest.mark.parametrize("route", [None, "loop"])
def test_the_hessian_through_pooling_can_be_mapped(route):
    model, inputs, labels = ZOO["hand_written_cnn"]()
    model, weights = model.double(), [each for each in model.parameters() if each.requires_grad]
    slope = torch.autograd.grad(F.cross_entropy(model(inputs.double()), labels), weights, create_graph=True)
    hessian = torch.stack([oracle.flat_gradient(each, model) for part in slope for each in part.flatten()])
    with tr.force(route=route):
        found = tr.diagnose(model, (inputs, labels), "cross_entropy", diagnostics="hessian_rank").details[
            "hessian_rank"
        ]
    assert (found.value, found.route.name) == (oracle.energy_rank(hessian), route or "vmap")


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
def test_random_cnns_at_any_batch_size(seed):
    model, inputs, labels = random_cnn(seed)
    found = tr.readiness(model, (inputs, labels), "cross_entropy", batch_size=3)
    # The check on a few examples would hide a fault behind the slower route.
    assert found.route.name == "vmap", found.route
    assert found.to_dict() == pytest.approx(
        oracle.readiness(oracle.in_float64(model), inputs, labels, F.cross_entropy, 3), rel=1e-4
    )
    for batch_size, rollouts in ((1, 1), (1, 3), (2, 3)):
        with tr.force(route="vmap"):
            gains = tr.k_step_gain(model, (inputs, labels), "cross_entropy", 1, 0.3, batch_size, rollouts)
        assert gains.route.name == "vmap" or rollouts == 1, gains.route
        batches = draw_batches(9, rollouts, 1, batch_size, 0)
        expected = oracle.gains(
            model, inputs, labels, F.cross_entropy, batches, (1,), lambda net: torch.optim.SGD(net.parameters(), 0.3)
        )
        np.testing.assert_allclose(gains[1].values, expected[:, 0], rtol=1e-5, atol=1e-6)


def test_a_model_with_a_transform_of_its_own_still_runs_its_rollouts_together():
    torch.manual_seed(0)
    model = Net(lambda s, x: torch.func.jvp(lambda z: s.a(z).tanh(), (x,), (torch.ones_like(x),))[1], a=nn.Linear(2, 3))
    inputs, labels = torch.randn(9, 2), torch.arange(9) % 3
    with tr.force(route="vmap"):
        gains = tr.k_step_gain(model.double(), (inputs, labels), "cross_entropy", 1, 0.3, 2, 3)
    assert gains.route.name == "vmap", gains.route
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
