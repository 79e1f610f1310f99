"""Dead, dormant and frozen units, on every kind of hidden layer."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

import trainability as tr
from tests.marks import needs_torchscript
from tests.numerics import oracle
from tests.numerics.zoo import Net

X = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
SHARES = ("active_fraction", "dormant_fraction", "frozen_fraction")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def measured(model, inputs=X, names=SHARES, **options):
    return tr.diagnose(model, (inputs, torch.ones(len(inputs))), "mse", diagnostics=names, **options)


class Spike(torch.autograd.Function):
    """Computed outside torch, with a surrogate slope."""

    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return torch.from_numpy((z.detach().numpy() > 0).astype("float32"))

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (ctx.saved_tensors[0].abs() < 1)


class TracedSpike(Spike):
    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return (z > 0).float()


def mish(z):
    return z * F.softplus(z).tanh()


ACTIVATIONS = {
    "relu": nn.ReLU(True),
    "leaky": nn.LeakyReLU(),
    "gelu": nn.GELU(),
    "elu": nn.ELU(inplace=True),
    "tanh": torch.tanh,
    "relu6": F.relu6,
    "erf": torch.erf,
    "gaussian": lambda z: (-z * z).exp(),
    "squared": lambda z: z.relu() ** 2,
    "where": lambda z: torch.where(z > 0, z, 0),
    "masked": lambda z: z * (z > 0),
    "maximum": lambda z: torch.maximum(z, torch.zeros_like(z)),
    "by_abs": lambda z: (z + z.abs()) / 2,
    "snake": lambda z: z + z.sin() ** 2,
    "mish": mish,
    "straight_through": lambda z: z + ((z > 0).float() - z).detach(),
    "spike": Spike.apply,
    "traced_spike": TracedSpike.apply,
}


@pytest.mark.filterwarnings("ignore:`torch.jit.trace` is deprecated")
@pytest.mark.parametrize("name", [*ACTIVATIONS, pytest.param("scripted", marks=needs_torchscript)])
def test_any_activation_against_autograd(name):
    f = torch.jit.trace(mish, X) if name == "scripted" else ACTIVATIONS[name]
    model = Net(lambda s, x: s.c(s.b(f(s.a(x))).tanh()), a=nn.Linear(4, 8), b=nn.Linear(8, 2), c=nn.Linear(2, 1))
    model.a.bias.data[:5] = torch.tensor([-30.0, -30, -30, 30, -8])
    z = model.a(X)
    h = f(z.clone())
    (slope,) = torch.autograd.grad(h.sum(), z)
    with tr.force(chunk_size=7):
        layers = measured(model).layers
    assert list(layers.index) == ["a", "b"]
    assert layers.active_fraction["a"] == h.ne(0).any(0).double().mean()
    assert layers.dormant_fraction["a"] == (h.abs().mean(0) <= 0.1 * h.abs().mean()).double().mean()
    assert layers.frozen_fraction["a"] == (slope.abs().amax(0) < 1e-4).double().mean()


@pytest.mark.parametrize(
    "maxout",
    [
        lambda z: z.view(-1, 2, 4).max(1).values,
        lambda z: torch.maximum(*z.chunk(2, 1)),
        lambda z: F.max_pool1d(z.view(-1, 2, 4).mT.reshape(-1, 1, 8), 2).squeeze(1),
    ],
)
def test_maxout(maxout):
    model = Net(lambda s, x: s.c(s.b(maxout(s.a(x))).tanh()), a=nn.Linear(4, 8), b=nn.Linear(4, 2), c=nn.Linear(2, 1))
    model.a.weight.data[::4] = model.a.bias.data[::4] = 0
    row = measured(model).layers.loc["a"]
    assert (row.units, row.active_fraction, row.frozen_fraction) == (4, 3 / 4, 0)


@pytest.mark.parametrize(
    "gated", [F.glu, lambda z: z[:, :4] * z[:, 4:].sigmoid(), lambda z: z[:, :4] * z[:, 4:].relu()]
)
def test_a_gated_unit_is_the_product(gated):
    model = Net(lambda s, x: s.b(gated(s.a(x))), a=nn.Linear(4, 8), b=nn.Linear(4, 1))
    model.a.weight.data[0] = model.a.bias.data[0] = 0
    model.a.bias.data[4:] = torch.tensor([0.5, -999, 0.5, 0.5])
    found = measured(model)
    assert (found.layers.units.tolist(), found["active_fraction"], found["frozen_fraction"]) == ([4], 2 / 4, 1 / 4)


@pytest.mark.parametrize(
    ("kind", "saturating"), [(nn.RNN, [20.0]), (nn.GRU, [0, -20, 20]), (nn.LSTM, [20, -20, 20, 20])]
)
@pytest.mark.parametrize("packed", [False, True])
def test_a_saturated_unit_in_the_lower_layer_of_a_recurrent_stack(kind, saturating, packed):
    def forward(s, x):
        if packed:
            x = nn.utils.rnn.pack_padded_sequence(x, 2 + (x[:, 0, 0] > 0), batch_first=True, enforce_sorted=False)
        state = s.rnn(x)[1]
        return s.head((state[0] if kind is nn.LSTM else state)[-1])

    model = Net(forward, rnn=kind(4, 5, 2, batch_first=True, bidirectional=True), head=nn.Linear(5, 1))
    model.rnn.bias_ih_l0_reverse.data[::5] = torch.tensor(saturating)
    assert measured(model, X.view(10, 4, 4)).layers.frozen_fraction.to_dict() == {"rnn.l0": 1 / 10, "rnn.l1": 0}


def test_layer_selects_the_units_that_a_module_makes():
    block = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.ReLU())
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), block, nn.Linear(8, 1))
    block[1].bias.data = torch.tensor([-9.0] * 2 + [9.0] * 6)
    for layer, expected in {"0": 1, "1": 1, "2": 6 / 8, "2.0": 6 / 8, "2.1": 6 / 8, block[2]: 6 / 8, "3": 1}.items():
        assert measured(model, layer=layer)["active_fraction"] == expected
    assert measured(model)["active_fraction"] == 14 / 16


@pytest.mark.parametrize("order", [1, -1])
def test_the_representation_has_every_branch(order):
    def branch(width):
        return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 1))

    model = Net(lambda s, x: sum(each(x) for each in [s.a, s.b, s.skip][::order]), a=branch(3), b=branch(6))
    model.skip = nn.Linear(4, 1)
    expected = oracle.effective_rank(torch.cat([model.a[:2](X), model.b[:2](X)], 1))
    assert measured(model, names="effective_rank")["effective_rank"] == pytest.approx(expected, rel=1e-5)


def test_frozen_weights_have_units_but_no_norm():
    model = nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.Tanh(), nn.Linear(8, 1, bias=False))
    model[0].bias[:2] = 50
    found = measured(model, names=["weight_norm", "frozen_fraction"])
    assert dict(found) == pytest.approx({"weight_norm": model[2].weight.norm().item(), "frozen_fraction": 2 / 8})


def language_model(name):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(name, **sizes, intermediate_size=24, n_inner=24, is_decoder=True)
    return transformers.AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpt2", {"transformer.h.0.mlp.c_fc": 24, "transformer.h.1.mlp.c_fc": 24}),
        ("llama", {"model.layers.0.mlp.gate_proj": 24, "model.layers.1.mlp.gate_proj": 24}),
    ],
)
def test_language_models_whatever_their_padding(name, expected):
    model = language_model(name)
    sentences = [torch.randint(1, 30, (length,)) for length in (3, 6, 4, 5, 2, 6, 3, 4)]

    def padded(sentences, extra=0):
        ids = F.pad(nn.utils.rnn.pad_sequence(sentences, batch_first=True), (0, extra))
        return {"input_ids": ids, "attention_mask": ids.ne(0).long(), "labels": ids.masked_fill(ids == 0, -100)}

    forms = padded(sentences), padded(sentences, 5), DataLoader(sentences, collate_fn=padded)
    first, *others = (
        tr.diagnose(model, each, "cross_entropy", diagnostics=[*SHARES, "effective_rank"]) for each in forms
    )
    assert first.layers.units.to_dict() == expected
    assert set(first.layers.rank_rows) == {sum(map(len, sentences))}
    for other in others:
        assert dict(other) == pytest.approx(dict(first), rel=1e-4)
