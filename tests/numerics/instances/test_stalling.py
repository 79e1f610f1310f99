import copy

import numpy as np
import pytest
import torch
from torch import nn

import trainability as tr
from trainability import stalling_labels, strongest_labels
from trainability.numerics.generators import seeded
from trainability.numerics.instances.stalling import top_eigenvector
from trainability.numerics.testbeds.tasks import held_out_arrays
from trainability.paper_checks.study.bench import setup_of

LABEL_FREE = ["effective_rank", "energy_rank", "entk_rank", "active_fraction", "dormant_fraction", "weight_norm"]


@pytest.fixture(autouse=True)
def fixed_seed():
    with seeded(0):
        yield


def mlp(inputs, width, outputs, activation=nn.Tanh):
    return nn.Sequential(nn.Linear(inputs, width), activation(), nn.Linear(width, outputs)).double()


def cnn():
    layers = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(12, 2)).double()


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def plain_strength(model, inputs, labels):
    """S by autograd, having checked that the labels are a unit error away."""
    model = copy.deepcopy(model).eval()
    outputs = model(inputs)
    loss = (outputs - labels).square().mean()
    assert (labels.shape, labels.dtype) == (outputs.shape, outputs.dtype)
    assert loss.item() == pytest.approx(1, rel=1e-5)
    trainable = [each for each in model.parameters() if each.requires_grad]
    return sum(part.square().sum() for part in torch.autograd.grad(loss, trainable)).item() / loss.item()


def dense_strengths(model, inputs):
    """4λ/N for each eigenvalue of the dense eNTK, in increasing order."""
    model = copy.deepcopy(model).eval()
    outputs, weights = model(inputs).flatten(), list(model.parameters())
    rows = [torch.autograd.grad(each, weights, retain_graph=True) for each in outputs]
    jacobian = torch.stack([nn.utils.parameters_to_vector(row) for row in rows])
    return (4 * torch.linalg.eigvalsh(jacobian @ jacobian.T) / len(outputs)).tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda: (cnn(), normal(300, 1, 6, 6)),
        lambda: (mlp(2, 3, 5), normal(7, 2)),
        lambda: (nn.Sequential(mlp(1, 2, 6), nn.Unflatten(1, (2, 3))), normal(40, 1)),
        lambda: (nn.Sequential(mlp(2, 3, 1), nn.Flatten(0)), normal(14, 2)),
        lambda: (mlp(2, 50, 1, nn.Identity), normal(8, 2)),
        lambda: (nn.Sequential(nn.Embedding(3, 2), nn.Flatten(), nn.Linear(8, 1)).double(), torch.randint(3, (99, 4))),
    ],
    ids=["cnn", "few examples of many outputs", "matrix outputs", "no output axis", "more parameters", "tokens"],
)
def test_both_extremes_match_the_dense_kernel(make):
    model, inputs = make()
    stalled, strongest = stalling_labels(model, inputs), strongest_labels(model, inputs)
    assert stalled.exact and stalled.strength < 1e-24 and plain_strength(model, inputs, stalled.labels) < 1e-24
    assert not strongest.exact
    assert strongest.strength == pytest.approx(dense_strengths(model, inputs)[-1], rel=1e-8)
    assert plain_strength(model, inputs, strongest.labels) == pytest.approx(strongest.strength)


@pytest.mark.parametrize("memory", [1, None])
def test_products_over_several_chunks_with_and_without_kept_graphs(memory):
    model, inputs = mlp(1, 1, 2), normal(260, 1)
    with tr.force(chunk_size=17, memory=memory):
        strongest = strongest_labels(model, inputs, progress=lambda *_: pytest.fail("the kernel was formed"))
        stalled = stalling_labels(model, inputs, progress=None)
    assert strongest.strength == pytest.approx(dense_strengths(model, inputs)[-1], rel=1e-8)
    assert plain_strength(model, inputs, stalled.labels) < 1e-24


@pytest.mark.parametrize("examples", [5, 600])
def test_the_default_device_does_not_matter(examples):
    model, inputs = mlp(2, 3, 1), normal(examples, 2)
    for find in (stalling_labels, strongest_labels):
        with torch.device("meta"):
            found = find(model, inputs)
        torch.testing.assert_close(found.labels, find(model, inputs).labels)


@pytest.mark.parametrize("examples", [1, 5, 60])
def test_a_full_rank_kernel_gives_its_weakest_direction_and_says_so(examples):
    model, inputs = mlp(20, 30, 2), normal(examples, 20)
    found = stalling_labels(model, inputs)
    assert not found.exact and "not exact" in repr(found)
    assert found.strength == pytest.approx(dense_strengths(model, inputs)[0], rel=1e-8)
    assert plain_strength(model, inputs, found.labels) == pytest.approx(found.strength)


@pytest.mark.parametrize(("width", "exact"), [(1, True), (30, False)])
def test_equal_inputs_get_equal_labels_however_unevenly_they_repeat(width, exact):
    model, distinct = mlp(3, width, 1), normal(9, 3)
    distinct[0] = 0
    which = torch.arange(9).repeat_interleave(torch.arange(2, 11))
    inputs = distinct[which]
    inputs[1] = -0.0
    stalled, strongest = stalling_labels(model, inputs), strongest_labels(model, inputs)
    assert stalled.exact == exact
    for found in (stalled, strongest):
        assert all(len(found.labels[which == each].unique()) == 1 for each in range(9))
        assert plain_strength(model, inputs, found.labels) == pytest.approx(found.strength, rel=1e-9, abs=1e-25)
    assert strongest.strength == pytest.approx(dense_strengths(model, inputs)[-1])


def test_a_trained_scr_checkpoint_stalls_with_its_label_free_diagnostics_unchanged():
    setup = setup_of(tr.Settings(runs=1, train_tasks=20, held_out_examples=500))
    model = setup.in_torch.module(0, setup.train(runs=[0], label="none")[0].checkpoints[-1].model).double()
    inputs = torch.from_numpy(held_out_arrays(setup.engine.stream, 0, 0)[0]).double()
    stalled, strongest = stalling_labels(model, inputs), strongest_labels(model, inputs)
    assert stalled.exact and len(stalled.labels.unique()) <= 32
    tasks = [(inputs, stalled.labels), (inputs, strongest.labels)]
    lr = 1 / strongest.strength
    gains = [tr.k_step_gain(model, task, "mse", steps=10, lr=lr, batch_size=None)[10].mean for task in tasks]
    assert abs(gains[0]) < 1e-12 and gains[1] > 0.9
    first, second = (tr.diagnose(model, task, "mse", diagnostics=LABEL_FREE) for task in tasks)
    assert [first[name] for name in LABEL_FREE] == [second[name] for name in LABEL_FREE]


def test_the_model_and_the_generators_are_left_as_they_were():
    model, inputs = cnn().float(), torch.randn(300, 1, 6, 6)
    model[0].weight.requires_grad_(False)
    model[-1].bias.grad = torch.ones(2)
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (stalling_labels(model, inputs.numpy(), seed) for seed in (1, 1, 2))
        strongest_labels(model, inputs)
    assert torch.equal(first.labels, again.labels) and not torch.allclose(first.labels, other.labels)
    assert plain_strength(model, inputs, first.labels) < 1e-11
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model.training and model[-1].weight.grad is None and model[-1].bias.grad.tolist() == [1, 1]
    assert torch.equal(generator, torch.get_rng_state())


class OnceDifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs):
        return 2 * inputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, signal):
        return 2 * signal


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(3, 2), nn.Linear(2, 1)

    def forward(self, inputs):
        return self.head(OnceDifferentiable.apply(self.hidden(inputs.float())))


def test_a_model_that_casts_to_float32_and_has_no_second_derivative():
    model, inputs = Awkward(), torch.randn(520, 3)
    assert strongest_labels(model, inputs).strength == pytest.approx(dense_strengths(model, inputs)[-1], rel=1e-4)
    assert plain_strength(model, inputs, stalling_labels(model, inputs).labels) < 1e-11


def test_a_model_with_no_gradient_at_all():
    model = nn.Linear(5, 1, bias=False)
    for find in (stalling_labels, strongest_labels):
        found = find(model, torch.zeros(3, 5))
        assert found.exact and found.strength == 0 and found.labels.abs().tolist() == [[1]] * 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (nn.Linear(200, 100), torch.randn(200, 200)), "at most 16,384"),
        (lambda: (nn.Linear(2, 1), torch.zeros(0, 2)), "empty"),
        (lambda: (nn.Linear(2, 1), torch.zeros(5, 3)), "shape"),
        (lambda: (nn.Linear(2, 1), torch.randn(50, 2).index_fill(0, torch.tensor(3), np.nan)), "inputs hold NaN"),
        (lambda: (nn.BatchNorm1d(2, track_running_stats=False), torch.randn(9, 2)), "batch statistics"),
        (lambda: (nn.Linear(2, 1), torch.utils.data.TensorDataset(torch.zeros(5, 2))), "tensors or arrays"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        stalling_labels(*make())


def test_lanczos_restarts_until_it_resolves_a_crowded_top():
    scales = torch.linspace(0, 1, 2000, dtype=torch.float64)
    assert top_eigenvector(scales.mul, normal(2000))[-1].abs() == pytest.approx(1, abs=1e-5)
