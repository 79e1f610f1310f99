import math
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from tests.numerics.backend import oracle
from tests.numerics.backend.zoo import ZOO, Net
from trainability.numerics.backend.descent.rollouts import Rollouts
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.backend.vmap_rules.layouts import ChannelsLast
from trainability.numerics.batches import draw_batches
from trainability.numerics.diagnostics.curvature.hessian import hessian_products


def runs_channels_last(model, data, loss="cross_entropy", **options):
    with open_task(model, data, loss, **options) as task:
        return task.traits.layout is not None


@pytest.mark.parametrize("name", ["cnn", "hand_written_cnn", "wide_cnn", "residual_with_norms", "video_frames"])
def test_ordinary_convolutional_networks_run_channels_last(name):
    model, *data = ZOO[name]()
    assert runs_channels_last(model, data)


def test_a_layer_with_large_filters_goes_back_to_the_usual_layout():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Tanh(), nn.Conv2d(4, 30, 4), nn.Flatten()).double()
    inputs, labels = torch.randn(9, 2, 7, 7).double(), torch.arange(9)
    with ChannelsLast():
        assert [model[:depth](inputs).is_contiguous() for depth in (1, 3)] == [False, True]
    found = tr.readiness(model, (inputs, labels), "cross_entropy", batch_size=3).to_dict()
    assert found == pytest.approx(oracle.readiness(model, inputs, labels, F.cross_entropy, 3), rel=1e-10)


def test_a_mapped_batch_norm_leaves_the_channels_last():
    model, images = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)).eval(), torch.randn(5, 2, 6, 6)
    with ChannelsLast():
        outputs = torch.vmap(model)(images[:, None])[:, 0]
    assert outputs.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(outputs, model(images))


def test_batch_statistics_keep_the_usual_layout():
    model, *data = ZOO["residual_with_norms"]()
    assert not runs_channels_last(model, data, train=True)


@pytest.mark.parametrize(
    ("shape", "options", "converted"),
    [
        ((2, 4, 8, 8), {"kernel_size": 3, "stride": 2, "padding": 1}, True),
        ((2, 16, 8, 8), {"kernel_size": 1, "stride": 2}, True),
        ((2, 4, 8, 8), {"kernel_size": 1, "stride": 2}, False),
        ((1, 4, 8, 8), {"kernel_size": 1, "groups": 2}, False),
        ((2, 4, 8, 8), {"kernel_size": 1, "padding": 3}, False),
        ((2, 4, 8, 1), {"kernel_size": 3, "padding": 1}, False),
    ],
)
def test_shapes_that_torch_mishandles_keep_the_usual_layout(shape, options, converted):
    images = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    with ChannelsLast():
        outputs = nn.Conv2d(shape[1], 4, **options)(images)
    assert outputs.is_contiguous() != converted


def clips_through_a_view(images):
    images.view(len(images), -1).clamp_(-50, 50)
    return images.mean((2, 3))


def clips_behind_a_view(images):
    flat = images.flatten(1)
    images.clamp_(-50, 50)
    return flat[:, ::16]


def clips_a_copy(images):
    tokens = images.permute(0, 2, 3, 1).contiguous().clamp_(-50, 50)
    return tokens.mean((1, 2)) + images.mean((2, 3))


def clips_when_not_training(images):
    return images.mean((2, 3)) if torch.is_grad_enabled() else clips_through_a_view(images)


def clips_when_needed(images):
    return clips_through_a_view(images) if images.abs().max() > 50 else images.mean((2, 3))


def reads_strides(images):
    return images.as_strided((len(images), 3), (48, 16))


class ViewsItsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, images):
        ctx.save_for_backward(images)
        return images.square().mean((2, 3))

    @staticmethod
    def backward(ctx, gradient):
        (images,) = ctx.saved_tensors
        return images.view(len(images), -1).view_as(images) * gradient[..., None, None] / 8


@pytest.mark.parametrize(
    "finish",
    [
        clips_through_a_view,
        clips_behind_a_view,
        clips_a_copy,
        clips_when_not_training,
        clips_when_needed,
        reads_strides,
        ViewsItsGradient.apply,
    ],
)
def test_a_model_that_counts_on_the_usual_layout_keeps_it(finish):
    """The clipping touches only an example that the trial does not see."""
    torch.manual_seed(0)
    model = Net(lambda s, x: finish(s.a(x)) / 50, a=nn.Conv2d(2, 3, 2)).double()
    inputs, labels = torch.randn(20, 2, 5, 5).double(), torch.arange(20) % 3
    inputs[1] *= 500
    assert not runs_channels_last(model, (inputs, labels))
    found = tr.readiness(model, (inputs, labels), "cross_entropy", batch_size=3).to_dict()
    assert found == pytest.approx(oracle.readiness(model, inputs, labels, F.cross_entropy, 3), rel=1e-10)


def test_a_loss_gets_images_in_the_usual_layout():
    def loss(outputs, labels):
        return F.mse_loss(outputs.view(len(outputs), -1), labels.flatten(1))

    torch.manual_seed(0)
    model, images = nn.Conv2d(2, 2, 3, padding=1).double(), torch.randn(9, 2, 5, 5).double()
    assert runs_channels_last(model, (images, images), loss)
    found = tr.readiness(model, (images, images), loss, batch_size=3).to_dict()
    assert found == pytest.approx(oracle.readiness(model, images, images, loss, 3), rel=1e-10)


def test_hessian_products_through_pooling_can_be_mapped(monkeypatch):
    monkeypatch.setattr(ChannelsLast, "most_filters", math.inf)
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
    monkeypatch.setattr(ChannelsLast, "most_filters", math.inf)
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
