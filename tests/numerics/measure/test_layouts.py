import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from numerics.measure.layouts import ChannelsLast
from numerics.measure.probe import open_task
from tests.numerics.measure import oracle
from tests.numerics.measure.zoo import ZOO, Net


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


def test_batch_statistics_keep_the_usual_layout():
    model, *data = ZOO["residual_with_norms"]()
    assert not runs_channels_last(model, data, train=True)


def clips_through_a_view(images):
    images.view(len(images), -1).clamp_(-50, 50)
    return images.mean((2, 3))


def clips_behind_a_view(images):
    flat = images.flatten(1)
    images.clamp_(-50, 50)
    return flat[:, ::16]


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


@pytest.mark.parametrize("finish", [clips_through_a_view, clips_behind_a_view, reads_strides, ViewsItsGradient.apply])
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


def test_an_exact_hessian_through_pooling():
    model, inputs, labels = ZOO["hand_written_cnn"]()
    model, weights = model.double(), [each for each in model.parameters() if each.requires_grad]
    slope = torch.autograd.grad(F.cross_entropy(model(inputs.double()), labels), weights, create_graph=True)
    hessian = torch.stack([oracle.flat_gradient(each, model) for part in slope for each in part.flatten()])
    found = tr.diagnose(model, (inputs, labels), "cross_entropy", diagnostics=["hessian_rank"], hessian="exact")
    assert found["hessian_rank"] == oracle.energy_rank(hessian)
