"""The eNTK of all the outputs that the loss reads, and the samples that keep the kernels within the budget."""

import pytest
import torch
from torch import nn
from torch.distributions import Normal
from torch.nn import functional as F
from torch.utils.data import DataLoader

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import ZOO, Net
from trainability.numerics.diagnostics import passes, ranks
from trainability.numerics.diagnostics.ranks import output_gradients, output_scalars
from trainability.numerics.diagnostics.readiness import summed_loss
from trainability.numerics.gradients.per_example import Gram, PerExample
from trainability.numerics.problem.inspection import open_problem


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def sketch(problem, directions, seed):
    kernel = Gram(output_gradients(problem), output_scalars(problem, directions, seed), directions)
    return kernel.matrix(problem.sample(problem.size, 0))


def kernel_of(values, model):
    jacobian = torch.stack([oracle.flat_gradient(each, model) for each in values.flatten()])
    return jacobian @ jacobian.T


def test_the_kernel_has_the_heads_that_the_loss_reads_and_no_others():
    def forward(s, x):
        h = s.body(x).tanh()
        return s.unread(h), Normal(s.mean(h), s.scale(h).exp()), s.value(h)

    def loss(outputs, actions):
        return -outputs[1].log_prob(actions).mean() + outputs[2].square().mean()

    heads = {"unread": nn.Linear(8, 5), "mean": nn.Linear(8, 2), "scale": nn.Linear(8, 2), "value": nn.Linear(8, 1)}
    model, inputs = Net(forward, body=nn.Linear(3, 8), **heads).double(), torch.randn(9, 3).double()
    found = tr.diagnose(model, (inputs, torch.randn(9, 2)), loss).details["entk_rank"]
    _, policy, value = model(inputs)
    expected = oracle.energy_rank(kernel_of(torch.cat([policy.loc, policy.scale, value], 1), model))
    assert (found.value, found.cap, found.method) == (expected, 9 * 5, "exact")


def test_a_sketch_is_unbiased_for_the_trace_over_the_outputs():
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 4)).double()
    inputs = torch.randn(3, 2, 3).double()
    traced = kernel_of(model(inputs), model).view(3, 8, 3, 8).diagonal(dim1=1, dim2=3).sum(-1)
    with open_problem(model, (inputs, torch.ones(3, 2, 4)), "mse") as opened:
        sketches = [sketch(opened, 8, seed) for seed in range(100)]
    draws = torch.stack(sketches).view(100, 3, 8, 3, 8).diagonal(dim1=2, dim2=4).mean(-1)
    assert ((draws.mean(0) - traced).abs() < 4 * draws.std(0) / 10).all()
    assert draws.std(0).max() / 10 < 0.03 * traced.max()


def test_very_many_outputs_are_sketched_and_the_result_says_so():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 20_000))
    data = torch.randn(20, 4), torch.arange(20)
    for options in ({}, {"kernel_examples": 20}):
        found = tr.diagnose(model, data, "cross_entropy", diagnostics="entk_rank", **options)
        assert (found.details["entk_rank"].method, found.details["entk_rank"].cap) == ("sketch", 20 * 8)
        assert "8 random projections" in str(found)


def test_sequences_of_different_lengths_share_one_sketch():
    model = nn.Sequential(nn.Embedding(9, 6), nn.Tanh(), nn.Linear(6, 9))
    sentences = [torch.randint(1, 9, (length,)) for length in (2, 5, 3, 4, 5, 2)]

    def padded(sentences):
        tokens = nn.utils.rnn.pad_sequence(sentences, batch_first=True)
        return tokens, tokens.masked_fill(tokens == 0, -100)

    def sketch_of(data):
        with open_problem(model, data, "cross_entropy") as opened:
            return sketch(opened, 3, 0)

    loader = DataLoader(sentences, collate_fn=padded)
    torch.testing.assert_close(sketch_of(loader), sketch_of(padded(sentences)), rtol=1e-4, atol=1e-4)
    assert tr.diagnose(model, loader, "cross_entropy").details["entk_rank"].method == "sketch"


def test_a_smaller_budget_gives_smaller_samples_whichever_diagnostics_are_asked_for(monkeypatch):
    model = nn.Sequential(nn.Linear(30, 200), nn.ReLU(), nn.Linear(200, 10))
    data = torch.randn(300, 30), torch.randint(10, (300,))
    usual = tr.diagnose(model, data, "cross_entropy").details
    assert [usual[name].examples for name in ("entk_rank", "hessian_rank", "energy_rank")] == [128, 128, 300]
    monkeypatch.setattr(passes, "WORK_IN_A_SECOND", 1e6)
    found = tr.diagnose(model, data, "cross_entropy").details
    for name in ("entk_rank", "hessian_rank", "energy_rank"):
        assert found[name].examples < usual[name].examples
        assert tr.diagnose(model, data, "cross_entropy", diagnostics=name).details[name] == found[name]


def test_the_hessians_sample_is_limited_by_its_products_and_not_by_its_pass(monkeypatch):
    """Each gradient is small, and dear to compute. The eNTK pays for its pass, and the Hessian does not."""
    model = nn.Sequential(nn.Linear(8, 500), nn.Tanh(), nn.Linear(500, 500), nn.Tanh(), nn.Linear(500, 1))
    model[2].requires_grad_(False)
    monkeypatch.setattr(passes, "WORK_IN_A_SECOND", 1)
    found = tr.diagnose(model, (torch.randn(64, 8), torch.randn(64)), "mse").details
    assert (found["entk_rank"].examples, found["hessian_rank"].examples) == (4, 32)


@pytest.mark.parametrize("name", ["cnn", "tied_embedding", "routed_experts", "lstm", "packed_sequences"])
def test_the_hessians_gram_matrix_on_a_sample(name):
    model, inputs, labels = ZOO[name]()
    model = oracle.in_float64(model)
    with open_problem(model, (inputs, labels), "cross_entropy") as opened, tr.force(chunk_size=3):
        rows, loss = opened.sample(4, 0), summed_loss(opened)
        found = Gram(PerExample(opened, loss), loss).matrix(rows)
    losses = [F.cross_entropy(oracle.call(model, inputs, row), labels[row]) for row in map(slice, rows, rows + 1)]
    torch.testing.assert_close(found, kernel_of(torch.stack(losses), model))


@pytest.mark.parametrize("name", ["cnn", "tied_embedding", "packed_sequences"])
def test_a_large_models_entk_takes_the_route_that_was_checked_on_its_loss(monkeypatch, name):
    monkeypatch.setattr(ranks, "LARGE_WORK", 0)
    model, inputs, labels = ZOO[name]()
    model = oracle.in_float64(model)
    found = tr.diagnose(model, (inputs, labels), "cross_entropy", diagnostics="entk_rank")
    assert found["entk_rank"] == oracle.energy_rank(oracle.entk(model, inputs, len(labels)))


def test_outputs_that_put_time_first():
    model = Net(lambda s, x: s.b(s.a(x).tanh()).transpose(0, 1), a=nn.Linear(3, 5), b=nn.Linear(5, 2)).double()
    inputs = torch.randn(6, 4, 3).double()
    found = tr.diagnose(model, (inputs, torch.randn(6, 4, 2)), lambda f, y: F.mse_loss(f.transpose(0, 1), y))
    assert found["entk_rank"] == oracle.energy_rank(kernel_of(model(inputs), model))


@pytest.mark.parametrize(("work", "batches"), [(passes.WORK_IN_A_SECOND, 1024), (1e6, 128)])
def test_sampled_readiness_takes_the_batches_that_fit_and_gives_its_error(monkeypatch, work, batches):
    monkeypatch.setattr(passes, "WORK_IN_A_SECOND", work)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    task = model, (torch.randn(30, 3), torch.randn(30)), "mse"
    found = tr.diagnose(*task, train=True, diagnostics="readiness").details["readiness"]
    expected = tr.readiness(*task, train=True, batches=batches)
    assert (found.value, found.stderr) == pytest.approx((expected.readiness, expected.stderr))
    assert f"{batches:,} sampled" in found.convention
