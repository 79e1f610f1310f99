"""Habits of research code that could each give a wrong number without an error."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn, optim
from torch.autograd.function import once_differentiable
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import Net
from trainability.numerics.problem.inspection import open_problem
from trainability.numerics.seeds import draw_batches

X, CLASSES = torch.arange(48.0).view(12, 4).sin().double(), torch.arange(12) % 3


def net(function, outputs=3, **parts):
    torch.manual_seed(0)
    return Net(function, a=nn.Linear(4, 6), b=nn.Linear(6, outputs), **parts).double()


def plain(s, x):
    return s.b(s.a(x).tanh())


def activity(model, inputs):
    found = tr.diagnose(model, (inputs, torch.ones(len(inputs))), "mse", diagnostics=["active_fraction", "energy_rank"])
    return found["active_fraction"], found["energy_rank"]


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (lambda h, x: torch.cat([h, -h], 1).relu(), 4 / 8),
        (lambda h, x: torch.cat([h, -x.expand(-1, 4, -1, -1)], 1).relu(), 1 / 8),
        (lambda h, x: h.repeat(1, 2, 1, 1).permute(0, 2, 3, 1).relu().permute(0, 3, 1, 2), 2 / 8),
    ],
)
def test_units_are_channels_however_they_were_put_together(middle, expected):
    model = Net(lambda s, x: s.b(middle(s.a(x), x)).mean((2, 3)), a=nn.Conv2d(1, 4, 1), b=nn.Conv2d(8, 1, 1))
    model.a.bias.data = torch.tensor([9.0, -9, -9, -9])
    assert activity(model, torch.rand(3, 1, 4, 4))[0] == expected


def test_a_head_written_as_a_weighted_sum():
    model = net(lambda s, x: (s.b(s.a(x).tanh()).relu() * s.v).sum(1), v=nn.Parameter(torch.ones(3)))
    model.b.bias.data.fill_(-99)
    assert activity(model, X) == (6 / 9, 0)


@pytest.mark.parametrize("written_out", [lambda h: h * h.sigmoid(), lambda h: 0.5 * h * (1 + (0.8 * h).tanh())])
def test_an_activation_written_out(written_out):
    model = net(lambda s, x: s.b(written_out(s.a(x))), outputs=1)
    model.a.weight.data[:2] = model.a.bias.data[:2] = 0
    assert activity(model, X)[0] == 4 / 6


def test_an_optimiser_that_groups_weights_by_their_axes():
    def make(weights):
        weights = list(weights)
        groups = [
            {"params": [each for each in weights if each.ndim == axes], "weight_decay": axes - 1} for axes in (1, 2)
        ]
        return optim.AdamW(groups, lr=0.1)

    model = net(plain)
    found = tr.k_step_gain(model, (X, CLASSES), "cross_entropy", 3, rollouts=4, optimizer=make)[3].values
    batches = draw_batches(12, 4, 3, 4, 0)
    expected = oracle.gains(model, X, CLASSES, F.cross_entropy, batches, (3,), lambda twin: make(twin.parameters()))
    np.testing.assert_allclose(found, expected[:, 0], rtol=1e-8)


@pytest.mark.parametrize(
    ("term", "method"), [(lambda h: h.mean(0).square().sum(), "sampled"), (lambda h: h.square().mean(), "exact")]
)
def test_a_loss_term_that_the_model_keeps(term, method):
    def forward(s, x):
        s.extra = 0.01 * term(s.a(x))
        return plain(s, x)

    def loss(outputs, labels):
        return F.cross_entropy(outputs, labels) + model.extra

    model = net(forward)
    found, whole = tr.readiness(model, (X, CLASSES), loss, batches=2), loss(model(X), CLASSES)
    assert found.method == method
    assert found.strength == pytest.approx((oracle.flat_gradient(whole, model).square().sum() / whole).item(), rel=1e-9)


def test_plain_tensors_and_attributes_of_parameters():
    def forward(s, x):
        s.age += 1
        return plain(s, x) * s.a.weight.scale

    model = net(forward, age=torch.zeros(6))
    model.a.weight.scale = 2.0
    tr.diagnose(model, (X, CLASSES), "cross_entropy", lr=0.1, steps=1)
    assert not model.age.any()


def test_a_cache_that_grows():
    def forward(s, x):
        if s.cached < 6:
            s.cached, s.table = 6, torch.arange(6.0).double()
        return s.b((s.a(x) * s.table).tanh())

    model = net(forward, cached=1)
    model.register_buffer("table", torch.zeros(1))
    cold = tr.k_step_gain(model, (X, CLASSES), "cross_entropy", 2, rollouts=2)[2].mean
    model(X)
    assert cold == tr.k_step_gain(model, (X, CLASSES), "cross_entropy", 2, rollouts=2)[2].mean


def test_masked_logits():
    model = net(lambda s, x: plain(s, x).masked_fill(torch.arange(5) > 2, -torch.inf), outputs=5)
    expected = oracle.readiness(model, X, CLASSES, F.cross_entropy, 4)
    found = tr.diagnose(model, (X, CLASSES), "cross_entropy")
    assert found["readiness"] == pytest.approx(expected["readiness"], rel=1e-9)
    assert found["entk_rank"] == oracle.energy_rank(oracle.entk(model, X, 12))


def test_labels_do_not_broadcast_against_one_of_several_outputs():
    found = tr.readiness(
        net(lambda s, x: (plain(s, x), x), outputs=1), (X, X[:, 0]), lambda f, y: (f[0] - y).square().mean()
    )
    assert found.to_dict() == pytest.approx(tr.readiness(net(plain, outputs=1), (X, X[:, 0]), "mse").to_dict())


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient


def test_a_model_with_no_second_derivative():
    found = tr.diagnose(
        net(lambda s, x: s.b(Square.apply(s.a(x)))), (X, CLASSES), "cross_entropy", lr=0.1, steps=1
    ).details
    assert found["hessian_rank"].method == "gram"
    assert found["smoothness"].notes == ("the model has no second derivative",)


class CheckpointFunction(torch.autograd.Function):
    """As diffusion models write it for themselves. Its backward pass records no graph."""

    @staticmethod
    def forward(ctx, x):
        ctx.input = x
        return x.tanh()

    @staticmethod
    def backward(ctx, gradient):
        return torch.autograd.grad(
            torch.enable_grad()(torch.tanh)(x := ctx.input.detach().requires_grad_()), x, gradient
        )


def test_a_models_own_checkpointing_has_a_gradient_but_no_second_derivative():
    found, expected = (
        tr.diagnose(net(lambda s, x, f=f: s.b(f(s.a(x)))), (X, CLASSES), "cross_entropy", lr=0.1, steps=1).details
        for f in (CheckpointFunction.apply, torch.tanh)
    )
    assert found["readiness"].value == pytest.approx(expected["readiness"].value, rel=1e-5)
    assert (found["hessian_rank"].method, expected["hessian_rank"].method) == ("gram", "exact")
    assert found["smoothness"].notes == ("the model has no second derivative",)


def test_inputs_that_torch_cannot_add_are_split_as_others_are():
    model, inputs = net(lambda s, x: plain(s, x.to(X.dtype))), (9 * X.abs()).long()
    found, expected = (
        tr.plasticity(model, (each, CLASSES), "cross_entropy", steps=2) for each in (inputs.to(torch.uint16), inputs)
    )
    assert found.loss == expected.loss


@pytest.mark.parametrize("cast", [torch.Tensor.bfloat16, lambda x: x.to(torch.bfloat16)])
def test_a_model_that_casts_to_its_own_precision(cast):
    found = tr.readiness(net(lambda s, x: plain(s, cast(x))).bfloat16(), (X, CLASSES), "cross_entropy")
    expected = oracle.readiness(net(plain).bfloat16().double(), X, CLASSES, F.cross_entropy, 4)
    assert found.to_dict() == pytest.approx(expected, rel=1e-5)


def test_a_frame_with_columns_of_several_types():
    frame = pd.DataFrame(X.numpy()).assign(flag=X[:, 0].numpy() > 0).drop(columns=0)
    expected = tr.readiness(net(plain), (frame.astype(float).to_numpy(), CLASSES), "cross_entropy")
    assert tr.readiness(net(plain), (frame, pd.Series(CLASSES.numpy())), "cross_entropy") == expected


def test_what_has_no_one_answer_is_refused():
    model, pairs = net(plain), TensorDataset(X, CLASSES)
    with pytest.raises(ValueError, match="no fixed task"):
        tr.readiness(model, DataLoader(pairs, sampler=WeightedRandomSampler([1.0] * 12, 12)), "cross_entropy")
    with pytest.raises(TypeError, match="2 inputs, then its labels"):
        tr.readiness(model, TensorDataset(X, CLASSES, CLASSES), "cross_entropy")
    model.back = nn.Parameter(model.a.weight.t())
    with pytest.raises(ValueError, match="same memory"):
        tr.k_step_gain(model, pairs, "cross_entropy")


def test_a_small_convolution_is_not_taken_for_a_cheap_model():
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 10, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    found = tr.diagnose(
        model, (torch.rand(128, 1, 16, 16), torch.zeros(128)), "cross_entropy", diagnostics="hessian_rank"
    )
    assert found.details["hessian_rank"].method == "gram"


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_chunks_allow_for_what_a_recurrent_layer_keeps(kind):
    model = Net(lambda s, x: s.rnn(x)[0][:, -1], rnn=kind(2, 32, num_layers=2, batch_first=True))
    with open_problem(model, (torch.randn(9, 50, 2), torch.arange(9)), "cross_entropy") as task:
        gates = 2 * 50 * 3 * 32 * 4
        assert task.traits.example_bytes > gates
