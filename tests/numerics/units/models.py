"""Models with, for each hidden layer that can be reset, the bias or offset that kills its units."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from tests.numerics.zoo import Net


class Case(NamedTuple):
    model: nn.Module
    shape: tuple[int, ...] | None
    """Of an example, or None for tokens."""
    killers: dict[str, str]
    left_alone: tuple[str, ...] = ()


def chain(*modules):
    return nn.Sequential(*modules)


def conv(a, b, **options):
    return nn.Conv2d(a, b, 3, padding=1, **options)


def raw(*shape):
    return nn.Parameter(torch.randn(shape) / 2)


def resnet(m, x):
    x = m.relu(m.stem(x))
    inner = m.b(m.relu(m.norm(m.a(x))))
    inner += x
    return m.head(m.relu(inner).mean((2, 3)))


def dueling(m, x):
    h = F.relu(m.body(x), inplace=True)
    value, advantage = m.value(h), m.advantage(m.own(h).relu())
    return value + advantage - advantage.mean(-1, keepdim=True)


def gated(m, x):
    gate, up = m.both(x).chunk(2, -1)
    return x + m.down(F.dropout(F.silu(gate) * up, 0.0, m.training))


def transformer(activation, **options):
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0.0, activation, batch_first=True, **options)
    return Case(chain(layer, nn.Linear(8, 2)), (5, 8), {"0.linear1": "0.linear1.bias"})


def hugging_face(name, killers, left_alone=(), **settings):
    import transformers

    sizes = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**sizes, **settings, bos_token_id=0, eos_token_id=0))
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return Case(model, None, {each: f"{each}.bias" for each in killers}, left_alone)


L, R, IMAGE = nn.Linear, nn.ReLU, (2, 6, 6)
CASES = {
    "perceptron": lambda: Case(chain(L(4, 6), R(), L(6, 6), nn.GELU(), L(6, 2)), (4,), {"0": "0.bias", "2": "2.bias"}),
    "flattened": lambda: Case(
        chain(conv(2, 4), R(True), nn.MaxPool2d(2), conv(4, 5), nn.AvgPool2d(2, 1, 1), R(), nn.Flatten(), L(80, 2)),
        IMAGE,
        {"0": "0.bias", "3": "3.bias"},
    ),
    "channels_last": lambda: Case(
        Net(
            lambda m, x: m.head(F.max_pool2d(F.relu(m.a(x)), 2).permute(0, 2, 3, 1).reshape(len(x), -1)),
            a=conv(2, 4),
            head=L(36, 2),
        ),
        IMAGE,
        {"a": "a.bias"},
    ),
    "batch_norm": lambda: Case(
        chain(conv(2, 4, bias=False), nn.BatchNorm2d(4), R(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), L(4, 2)),
        IMAGE,
        {"0": "1.bias"},
    ),
    "batch_norm_after": lambda: Case(chain(conv(2, 4), R(), nn.BatchNorm2d(4), conv(4, 2)), IMAGE, {"0": "0.bias"}),
    "layer_norm": lambda: Case(chain(L(4, 6), nn.LayerNorm(6), R(), L(6, 2)), (4,), {"0": "1.bias"}),
    "layer_norm_dead_before": lambda: Case(chain(L(4, 6), nn.LayerNorm(6), R(), L(6, 2)), (4,), {"0": "0.bias"}),
    "rms_norm": lambda: Case(chain(L(4, 6), nn.RMSNorm(6), R(), L(6, 2)), (4,), {"0": "0.bias"}),
    "group_norm": lambda: Case(chain(conv(2, 4), nn.GroupNorm(2, 4), R(), conv(4, 2)), IMAGE, {"0": "1.bias"}),
    "grouped": lambda: Case(
        chain(
            conv(2, 4),
            R(),
            nn.ZeroPad2d(1),
            conv(4, 8, groups=2),
            R(),
            nn.ConvTranspose2d(8, 3, 2),
            R(),
            conv(3, 3, groups=3),
        ),
        IMAGE,
        {"0": "0.bias", "3": "3.bias", "5": "5.bias"},
    ),
    "resnet": lambda: Case(
        Net(resnet, relu=R(True), stem=conv(2, 4), a=conv(4, 5), norm=nn.BatchNorm2d(5), b=conv(5, 4), head=L(4, 2)),
        IMAGE,
        {"a": "norm.bias"},
        ("stem", "b"),
    ),
    "pre_activation": lambda: Case(
        Net(
            lambda m, x: (h := m.stem(x)) + m.a(m.norm(h).relu()), stem=conv(2, 4), norm=nn.BatchNorm2d(4), a=conv(4, 4)
        ),
        IMAGE,
        {"stem": "norm.bias"},
    ),
    "concatenated": lambda: Case(
        Net(
            lambda m, x: m.head(torch.cat([x, h := m.a(x).relu(), m.b(h).relu()], 1)),
            a=L(4, 5),
            b=L(5, 3),
            head=L(12, 2),
        ),
        (4,),
        {"a": "a.bias", "b": "b.bias"},
    ),
    "dueling": lambda: Case(
        Net(dueling, body=L(4, 6), value=L(6, 1), own=L(6, 5), advantage=L(5, 3)),
        (3, 4),
        {"body": "body.bias", "own": "own.bias"},
    ),
    "two_heads": lambda: Case(
        Net(lambda m, x: {"a": m.a(h := m.body(x).relu()), "b": m.b(h)}, body=L(4, 6), a=L(6, 2), b=L(6, 3)),
        (4,),
        {"body": "body.bias"},
    ),
    "siamese": lambda: Case(
        Net(lambda m, x: m.tower(x) * m.tower(-x), tower=chain(L(4, 6), R(), L(6, 2))),
        (4,),
        {"tower.0": "tower.0.bias"},
    ),
    "both_calls_concatenated": lambda: Case(
        Net(lambda m, x: m.head(torch.cat([m.a(x).relu(), m.a(-x).relu()], 1)), a=L(4, 6), head=L(12, 2)),
        (4,),
        {"a": "a.bias"},
    ),
    "raw": lambda: Case(
        Net(
            lambda m, x: F.linear(F.relu(F.relu(x @ m.a + m.b) @ m.c.T + m.d), m.e),
            a=raw(4, 6),
            b=raw(6),
            c=raw(6, 6),
            d=raw(6),
            e=raw(2, 6),
        ),
        (4,),
        {"a": "b", "c": "d"},
    ),
    "written_out": lambda: Case(
        Net(
            lambda m, x: m.head(F.avg_pool1d((z := m.a(x)) * torch.sigmoid(1.7 * z), 2).flatten(1)),
            a=nn.Conv1d(2, 4, 1),
            head=L(12, 2),
        ),
        (2, 6),
        {"a": "a.bias"},
    ),
    "gated": lambda: Case(Net(gated, both=L(4, 12), down=L(6, 4)), (4,), {"both": "both.bias"}),
    "recurrent_reader": lambda: Case(
        Net(
            lambda m, x: m.head(m.lstm(m.a(x).relu())[0]),
            a=L(4, 6),
            lstm=nn.LSTM(6, 3, batch_first=True, bidirectional=True),
            head=L(6, 2),
        ),
        (5, 4),
        {"a": "a.bias"},
        ("lstm",),
    ),
    "transformer": lambda: transformer("relu"),
    "pre_norm_transformer": lambda: transformer("gelu", norm_first=True),
    "gpt2": lambda: hugging_face("GPT2LMHeadModel", ["transformer.h.0.mlp.c_fc"]),
    "llama": lambda: hugging_face(
        "LlamaForCausalLM", ["model.layers.0.mlp.gate_proj"], intermediate_size=12, mlp_bias=True
    ),
    "bert": lambda: hugging_face(
        "BertForMaskedLM",
        ["bert.encoder.layer.0.intermediate.dense"],
        ("cls.predictions.transform.dense",),
        intermediate_size=12,
        attention_probs_dropout_prob=0.0,  # Older versions apply it without a Dropout module.
    ),
}


def _frozen():
    model = chain(L(4, 6), R(), L(6, 2))
    model[0].requires_grad_(False)
    return model


UNSAFE = {
    "layer_norm comes after": lambda: chain(L(4, 6), R(), nn.LayerNorm(6), L(6, 2)),
    "has no gain": lambda: chain(L(4, 6), nn.LayerNorm(6, elementwise_affine=False), R(), L(6, 2)),
    "residual": lambda: Net(lambda m, x: m.head(x + m.a(x).relu()), a=L(4, 4), head=L(4, 2)),
    "goes elsewhere": lambda: Net(
        lambda m, x: m.head((z := m.a(x)).relu()) + m.b(z), a=L(4, 6), b=L(6, 2), head=L(6, 2)
    ),
    "outputs": lambda: Net(lambda m, x: (h := m.a(x).relu(), m.head(h)), a=L(4, 6), head=L(6, 2)),
    "CReLU": lambda: Net(lambda m, x: m.head(torch.cat([z := m.a(x), -z], 1).relu()), a=L(4, 3), head=L(6, 2)),
    "share entries": lambda: Net(lambda m, x: m.head((m.a(x) + x @ m.a.weight).relu()), a=L(4, 4), head=L(4, 2)),
    "mixes": lambda: Net(lambda m, x: m.head(F.max_pool1d(m.a(x).relu(), 2)), a=L(4, 6), head=L(3, 2)),
    "mixes them": lambda: Net(lambda m, x: m.head(F.avg_pool1d(m.a(x).relu(), 3)), a=L(4, 6), head=L(2, 2)),
    "used elsewhere": lambda: Net(lambda m, x: F.linear(m.a(x).relu(), m.a.weight.T), a=L(4, 6)),
    "weight norm": lambda: chain(nn.utils.parametrizations.weight_norm(L(4, 6)), R(), L(6, 2)),
    "reshaped": lambda: Net(lambda m, x: m.head(F.linear(x, m.a.view(6, 4)).relu()), a=raw(4, 6), head=L(6, 2)),
    "frozen": _frozen,
    "did not run it": lambda: Net(lambda m, x: m.first(m.a(x).relu()), a=L(4, 6), first=L(6, 2), second=L(6, 3)),
    "no hidden layer": lambda: L(4, 2),
}
