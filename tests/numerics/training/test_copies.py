import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.numerics.zoo import ZOO
from trainability.numerics.backend.descent.optimizers import UpdateRule
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.engine.from_torch.modules import ACTIVATION_MODULES
from trainability.numerics.engine.from_torch.stacked import stacked_perceptron
from trainability.numerics.random_numbers.seeding import seeded
from trainability.numerics.training.copies import loop, stacks
from trainability.numerics.training.copies.passes import TrainingPasses
from trainability.numerics.training.copies.runs import Run, Start, shuffled_batches

BATCHES = np.random.default_rng(0).integers(5, size=(3, 5, 4))
UNCHANGED = (Start(),) * 3


def plain_loop(model, optimizer, inputs, labels, loss, batches):
    """The loss of each step, and the outputs at the end."""
    online = []
    model.train()
    for rows in batches:
        optimizer.zero_grad()
        value = loss(model(inputs[rows]), labels[rows])
        value.backward()
        optimizer.step()
        online.append(value.item())
    return online, model.eval()(inputs.clone()).detach()


def ours(model, data, loss, optimizer, starts=UNCHANGED):
    with open_task(model, data, loss, train=True) as task:
        runs = [Run(start, batches) for start, batches in zip(starts, BATCHES, strict=True)]
        rule, rows = UpdateRule(task.model, optimizer, None), np.arange(task.size)
        return loop.train_copies(task, rule, runs, lambda run: task.outputs(task.take(rows).inputs).detach())


def assert_same(trained, expected, tolerance):
    np.testing.assert_allclose(trained.online, expected[0], rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(trained.judged, expected[1], rtol=tolerance, atol=tolerance)


def momentum(parameters):
    return torch.optim.SGD(parameters, 0.05, momentum=0.9)


NAMES = "cnn residual_with_norms tied_embedding gru causal_self_attention unused_and_frozen routed_experts branching"


@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize("name", NAMES.split())
def test_any_model_trains_as_in_a_plain_loop(name, stacked, monkeypatch):
    monkeypatch.setattr(stacks, "MOST_COPIES", 8 if stacked else 1)
    model, inputs, labels = ZOO[name]()
    inputs = inputs.double() if inputs.is_floating_point() else inputs
    loss = "cross_entropy" if len(name) % 2 else lambda outputs, labels: F.cross_entropy(outputs, labels)
    for trained, batches in zip(ours(model.double(), (inputs, labels), loss, momentum), BATCHES, strict=True):
        twin = ZOO[name]()[0].double()
        assert_same(
            trained, plain_loop(twin, momentum(twin.parameters()), inputs, labels, F.cross_entropy, batches), 1e-8
        )


def test_batch_norm_and_dropout_are_stacked(monkeypatch):
    monkeypatch.setattr(loop, "_alone", None)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    assert all(
        each.judged.isfinite().all() for each in ours(model, (torch.randn(9, 3), torch.randn(9)), "mse", momentum)
    )


@pytest.mark.parametrize("loss", NamedLoss)
@pytest.mark.parametrize("activation", ACTIVATION_MODULES.values())
def test_the_engine_trains_perceptrons_as_float64_does(activation, loss, monkeypatch):
    monkeypatch.setattr(loop, "_alone", None)
    monkeypatch.setattr(stacks, "_mapped", None)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 7), activation(), nn.Linear(7, 5, bias=False), activation(), nn.Linear(5, 2))
    inputs, labels = torch.randn(9, 3), torch.randn(9, 2).sign()
    labels = labels.argmax(1) if loss is NamedLoss.CROSS_ENTROPY else labels
    for trained, batches in zip(ours(model, (inputs, labels), loss.value, momentum), BATCHES, strict=True):
        twin, wide = copy.deepcopy(model).double(), labels.double() if labels.ndim > 1 else labels
        assert_same(trained, plain_loop(twin, momentum(twin.parameters()), inputs.double(), wide, loss, batches), 1e-5)


def test_the_engine_leaves_dropout_to_torch():
    model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 1))
    with open_task(model, (torch.randn(9, 3), torch.randn(9)), "mse", train=True) as task:
        assert stacked_perceptron(task) is None


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.Adagrad, torch.optim.NAdam])
def test_a_start_keeps_drops_or_partly_forgets_a_live_optimisers_state(kind):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
    data, optimizer = (torch.randn(9, 3).double(), torch.randn(9, 1).double()), kind(model.parameters(), lr=0.03)
    plain_loop(model, optimizer, *data, F.mse_loss, BATCHES[0])
    mask = torch.arange(12).view(4, 3) < 3
    starts = Start(), Start(forgotten={"0.weight": mask}), Start(keeps_state=False)
    for number, trained in enumerate(ours(model, data, "mse", optimizer, starts)):
        twin, own = copy.deepcopy((model, optimizer))
        for moment in own.state[twin[0].weight].values() if number == 1 else ():
            if moment.ndim:
                moment[0] = 0
        own = kind(twin.parameters(), lr=0.03) if number == 2 else own
        assert_same(trained, plain_loop(twin, own, *data, F.mse_loss, BATCHES[number]), 1e-8)


@pytest.mark.parametrize("stacked", [True, False])
def test_one_diverging_copy_leaves_the_others_alone(stacked, monkeypatch):
    monkeypatch.setattr(stacks, "MOST_COPIES", 8 if stacked else 1)
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
    huge = Start({name: torch.full_like(each, 1e9) for name, each in model.named_parameters()})
    found = ours(model, (torch.rand(9, 3), torch.randn(9)), "mse", momentum, (Start(), huge, Start()))
    assert [each.judged is None for each in found] == [False, True, False]


def test_each_pass_takes_an_example_at_most_once():
    batches = shuffled_batches(np.arange(10, 20), 7, 3, np.random.default_rng(0))
    assert batches.shape == (7, 3)
    assert len(set(batches[:3].flat)) == len(set(batches[3:6].flat)) == 9


def through_passes(function, inputs):
    """The function's value, the gradient of its weighted sum, and how many of torch's random operations ran."""
    found = []

    def forward():
        found.append(function(inputs))
        return (found[0] * torch.arange(found[0].shape[-1])).sum()

    with seeded(0) as generators:
        parts = TrainingPasses(generators, mapped=False)(forward, {"inputs": inputs.requires_grad_()})[1]
    return found[0], parts["inputs"], generators.draws


BLIND = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 0]]).bool()


def attention(**options):
    return lambda x, p=1e-12: F.scaled_dot_product_attention(x, x[:, :2].cos(), x[:, :2], dropout_p=p, **options)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, p=0: F.max_pool2d(x.relu(), 3, 2, 1, ceil_mode=True), (8, 9, 22, 23)),
        (attention(), (3, 2, 4, 5)),
        (attention(is_causal=True, scale=0.3), (3, 2, 4, 5)),
        (attention(attn_mask=BLIND, enable_gqa=True), (3, 4, 4, 5)),
        (attention(attn_mask=BLIND.double().log() + torch.arange(4)), (3, 2, 4, 5)),
    ],
)
def test_our_kernels_compute_what_torchs_do(function, shape):
    inputs = torch.randn(shape).double()
    value, slope, draws = through_passes(function, inputs)
    expected = function(inputs, 0)
    (expected * torch.arange(expected.shape[-1])).sum().backward()
    torch.testing.assert_close((value, slope, draws), (expected, inputs.grad, 0))


def test_our_dropout_drops_its_share_and_keeps_the_mean():
    value, _, draws = through_passes(nn.Dropout(0.2), torch.ones(301, 333))
    assert (value.unique().tolist(), draws) == ([0, 1.25], 0)
    assert value.mean().item() == pytest.approx(1, abs=0.005)
