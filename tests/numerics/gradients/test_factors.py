"""Each kind of factor against the gradients that it stands for, and kernels that do not fit in memory at once."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import ZOO, Net
from trainability.numerics.diagnostics.ranks import entk_matrix
from trainability.numerics.gradients.factors import Dense, Lookup, Outer, Tied, Transposed


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def outer(b, t, c, p, q):
    inputs, deltas = normal(b, t, p), normal(b, t, c, q)
    return Outer(inputs, deltas), torch.einsum("btcq,btp->bcqp", deltas, inputs).flatten(2)


def transposed(b, t, c, p, q):
    factor, gradients = outer(b, t, c, p, q)
    return Transposed(factor.inputs, factor.deltas), gradients.view(b, c, q, p).mT.flatten(2)


def lookup(b, t, c, p, q):
    indices, deltas = torch.randint(q, (b, t)), normal(b, t, c, p)
    return Lookup(indices, deltas, q), torch.einsum("btq,btcp->bcqp", F.one_hot(indices, q).double(), deltas).flatten(2)


def tied(*sizes):
    first, second = lookup(*sizes), outer(*sizes)
    return Tied(first[0], second[0]), first[1] + second[1]


def dense(*sizes):
    gradients = outer(*sizes)[1]
    return Dense(gradients), gradients


@pytest.mark.parametrize("make", [outer, transposed, lookup, tied, dense])
@pytest.mark.parametrize("scalars", [1, 3])
@pytest.mark.parametrize(("positions", "p", "q"), [(1, 40, 30), (3, 30, 40), (20, 2, 5), (16, 60, 80)])
def test_moments_and_inner_products(make, scalars, positions, p, q):
    """With few positions the factors are used, and with many the gradients are formed. Both span several blocks."""
    torch.manual_seed(0)
    factor, gradients = make(70, positions, scalars, p, q)
    torch.testing.assert_close(factor.dense(), gradients)
    rows = gradients.flatten(0, 1)
    gram = torch.ones(len(rows), len(rows)).double()
    with tr.force(memory=2**20):
        factor.add_gram(gram)
    torch.testing.assert_close(gram.triu(), (1 + rows @ rows.T).triu())
    if scalars == 1:
        scales, sums = normal(2, 70), torch.ones(2, p * q).double()
        torch.testing.assert_close(factor.add_moments(sums, scales), rows.square().sum(1))
        torch.testing.assert_close(sums, 1 + scales @ rows)


@pytest.mark.parametrize("memory", [1, 2**17, None])
def test_a_kernel_in_several_sweeps(memory):
    """The first convolution's gradients are smaller than their factors, and the last layer's far larger."""
    torch.manual_seed(0)
    convolutions = nn.Conv2d(1, 32, 3), nn.Tanh(), nn.Conv2d(32, 8, 3, stride=2), nn.Tanh()
    model, inputs = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(128, 10)).double(), normal(5, 1, 11, 11)
    with tr.force(memory=memory):
        found = entk_matrix(model, inputs)
    torch.testing.assert_close(found, oracle.entk(model, inputs, 5), rtol=1e-9, atol=1e-11)


def test_a_layer_that_stores_its_weight_transposed():
    torch.manual_seed(0)
    weights = {"w": nn.Parameter(normal(4, 5)), "b": nn.Parameter(normal(5))}
    model = Net(lambda s, x: torch.addmm(s.b, x.flatten(0, 1), s.w).view(len(x), 2, 5).tanh().sum(1), **weights)
    inputs, labels = normal(6, 2, 4), torch.arange(6) % 5
    found = tr.readiness(model, (inputs, labels), "cross_entropy", 3)
    assert found.route.name == "vmap"
    assert found.to_dict() == pytest.approx(oracle.readiness(model, inputs, labels, F.cross_entropy, 3), rel=1e-10)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
@pytest.mark.parametrize("name", ["mlp", "tied_embedding"])
def test_gradients_whose_squares_leave_the_range_of_float32(name, scale):
    inner, inputs, labels = ZOO[name]()
    model = Net(lambda s, x: (out := s.inner(x)).detach() + scale * (out - out.detach()), inner=inner)
    found = tr.diagnose(model, (inputs, labels), "cross_entropy", diagnostics=["reliability", "strength", "entk_rank"])
    twin = oracle.in_float64(inner)
    expected = oracle.readiness(twin, inputs, labels, F.cross_entropy, 4)
    assert found["reliability"] == pytest.approx(expected["reliability"], rel=1e-4)
    assert found["strength"] / scale**2 == pytest.approx(expected["strength"], rel=1e-4)
    assert found["entk_rank"] == oracle.energy_rank(oracle.entk(twin, inputs, len(inputs)))


def test_a_route_that_fails_only_on_later_examples_is_dropped_and_says_why():
    def forward(s, x):
        if (x[:, 0] > 50).all():
            return s.a(x) * x[0, 0].item() / 100
        return s.a(x) * torch.where(x[:, :1] > 50, x[:, :1] / 100, 1)

    torch.manual_seed(0)
    model, inputs, labels = Net(forward, a=nn.Linear(4, 3)).double(), normal(40, 4), torch.arange(40) % 3
    inputs[17, 0] = 60
    found = tr.readiness(model, (inputs, labels), "cross_entropy", 3)
    assert found.route.name == "loop" and "item" in found.route.reason
    assert found.to_dict() == pytest.approx(oracle.readiness(model, inputs, labels, F.cross_entropy, 3), rel=1e-10)


@pytest.mark.parametrize("memory", [1, None])
def test_a_perceptron_whose_bias_trains_alone(memory):
    """There are as many examples as units, so that the bias's summed gradient would pass for one of each example."""
    torch.manual_seed(0)
    model, inputs = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).double(), normal(6, 4)
    model[0].weight.requires_grad_(False)
    found = tr.readiness(model, (inputs, labels := torch.arange(6) % 3), "cross_entropy", 3)
    assert found.route.name == "perceptron"
    assert found.to_dict() == pytest.approx(oracle.readiness(model, inputs, labels, F.cross_entropy, 3), rel=1e-10)
    with tr.force(memory=memory):
        torch.testing.assert_close(entk_matrix(model, inputs), oracle.entk(model, inputs, 6))


def test_a_derivative_that_the_model_takes_only_on_a_rare_branch():
    def forward(s, x):
        if not (rare := x[:, :1] > 50).any():
            return s.b(s.a(x))
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(s.a(x / 50).square().sum(), x, create_graph=True)
        return s.b(torch.where(rare, 50 * slope, s.a(x)))

    torch.manual_seed(0)
    model, inputs = Net(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 3)).double(), normal(40, 4)
    inputs[17, 0], labels = 60, torch.arange(40) % 3
    found = tr.readiness(model, (inputs, labels), "cross_entropy", 3)
    assert found.to_dict() == pytest.approx(oracle.readiness(model, inputs, labels, F.cross_entropy, 3), rel=1e-10)
