"""Hidden layers, as the graph of a forward pass shows them."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import ZOO, Net
from trainability.numerics.units.trace import hidden_layers, trace


def layers_of(model, inputs):
    return hidden_layers(trace(model.eval(), lambda: model(inputs)))


def widths(model, inputs):
    data = inputs, torch.zeros(len(inputs))
    found = tr.diagnose(model, data, lambda outputs, _: outputs.square().mean(), diagnostics="active_fraction")
    return found.layers.units.to_dict()


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "mlp": {"0": 8, "2": 6},
        "hand_written_mlp": {"a": 6, "b": 6},
        "in_place_on_sequences": {"a": 6},
        "cnn": {"0": 4, "2": 6},
        "other_convolutions": {"2": 2},
        "residual_with_norms": {"a": 6, "b": 6},
        "video_frames": {"a": 6},
        "embedding_bag": {"0": 6},
        "lstm": {"rnn.l0": 6, "rnn.l1": 6},
        "gru": {"rnn.l0": 6, "rnn.l1": 6},
        "cells": {"lstm": 6, "gru": 6},
        "packed_sequences": {"rnn": 6},
        "transformer": {"block.linear1": 8},
        "reused": {"a": 6},
        "unused_and_frozen": {"a": 6, "b": 6},
        "reparametrised": {"0": 6, "2": 6},
        "pruned": {"0": 6},
        "routed_experts": {"experts.0": 6, "experts.1": 6},
        "checkpointed": {"a": 6},
        "custom_function": {"a": 6},
    }.items(),
)
def test_layers_are_named_after_their_weights(name, expected):
    model, inputs, _ = ZOO[name]()
    assert widths(model, inputs) == expected


@pytest.mark.parametrize("name", ["lstm", "gru", "projected_lstm", "packed_sequences", "residual_with_norms"])
@pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")
def test_tracing_changes_no_output(name):
    model, inputs, _ = ZOO[name]()
    (output,) = trace(model.eval(), lambda: model(inputs)).outputs
    torch.testing.assert_close(output.value, model(inputs))


def test_the_weights_before_the_units_of_a_residual_block():
    def forward(s, x):
        x = s.stem(x).relu()
        x = s.b(s.norm(s.a(x)).relu_()).add_(x).relu_()
        pooled = F.max_pool2d(x, 2).flatten(1)
        return s.value(pooled), s.policy(pooled)

    parts = {name: nn.Conv2d(4, 4, 3, padding=1) for name in ("stem", "a", "b")}
    model = Net(forward, **parts, norm=nn.BatchNorm2d(4), value=nn.Linear(16, 1), policy=nn.Linear(16, 3))
    layers = layers_of(model, torch.randn(4, 4, 4, 4))
    assert [(name, each.weights) for name, each in layers.items()] == [
        (name, [f"{name}.weight", f"{name}.bias"]) for name in ("stem", "a", "b")
    ]
    assert layers["b"].upstream == {"stem", "a"}


def rms_norm(h):
    return h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)


def layer_norm(h):
    centred = h - h.mean(-1, keepdim=True)
    return centred / (centred**2).mean(-1, keepdim=True).sqrt().expand_as(h)


def attention(h):
    return (h @ h.mT).tanh().exp().softmax(-1) @ h


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, h: h.view_as(h))
    backward = staticmethod(lambda ctx, gradient: -gradient)


@pytest.mark.parametrize(
    "step",
    [
        rms_norm,
        layer_norm,
        attention,
        Reversal.apply,
        lambda h: h.cumsum(1).flip(2),
        lambda h: h.sort(1).values,
        lambda h: h.half().float().clamp(-1e4, 1e4),
        lambda h: h * h.mean(1, keepdim=True).sigmoid(),
        lambda h: h.amax(1, keepdim=True),
    ],
)
def test_what_is_no_activation(step):
    model = Net(lambda s, x: s.c(s.b(step(s.a(x))).relu()), a=nn.Linear(3, 8), b=nn.Linear(8, 5), c=nn.Linear(5, 1))
    assert widths(model, torch.randn(4, 6, 3)) == {"b": 5}


def test_a_relu_before_a_residual_sum_is_a_layer_of_its_own():
    def forward(s, x):
        x = s.a(x)
        return s.c((x + s.b(x).relu()).relu())

    model = Net(forward, a=nn.Linear(3, 8), b=nn.Linear(8, 8), c=nn.Linear(8, 1))
    assert list(widths(model, torch.randn(9, 3))) == ["b", "a"]


def test_cells_written_out_have_one_layer_of_states():
    def lstm(s, x):
        h = c = torch.zeros(len(x), 4)
        for step in x.unbind(1):
            write, keep, new, show = s.gates(torch.cat([step, h], 1)).chunk(4, 1)
            c = keep.sigmoid() * c + write.sigmoid() * new.tanh()
            h = show.sigmoid() * c.tanh()
        return s.head(h)

    model = Net(lstm, gates=nn.Linear(7, 16), head=nn.Linear(4, 1))
    layers = layers_of(model, torch.randn(9, 5, 3))
    assert widths(model, torch.randn(9, 5, 3)) == {"gates": 4}
    assert len(layers["gates"].calls) == 5


def test_weights_without_modules():
    def forward(s, x):
        return torch.einsum("bf,fo->bo", torch.einsum("bi,fi->fb", (s.first @ x.T).relu().T, s.second).tanh().T, s.last)

    shapes = {"first": (5, 3), "second": (7, 5), "last": (7, 1)}
    model = Net(forward, **{name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()})
    assert widths(model, torch.randn(9, 3)) == {"first": 5, "second": 7}


def test_a_layer_may_be_a_scaling_and_a_sum():
    model = Net(lambda s, x: (s.a(x).relu() * s.v).sum(-1), a=nn.Linear(3, 8), v=nn.Parameter(torch.randn(8)))
    assert widths(model, torch.randn(9, 3)) == {"a": 8}


@pytest.mark.parametrize(
    "step", [lambda z: z.mean(2), lambda z: z.sum((-1, 2)), lambda z: z.var(-1), lambda z: torch.stack([z, z, z], -1)]
)
def test_channels_are_followed_through_reductions_and_stacks(step):
    model = Net(lambda s, x: s.b(step(s.a(x)).tanh().flatten(1)), a=nn.Conv2d(2, 5, 1), b=nn.LazyLinear(1))
    model(inputs := torch.randn(9, 2, 3, 4))
    assert widths(model, inputs) == {"a": 5}


@pytest.mark.parametrize("each_flattens", [False, True])
def test_heads_that_share_their_input_have_its_rank(each_flattens):
    def forward(s, x):
        flat = (h := s.a(x).relu()).flatten(1)
        return s.b(flat) + s.c(h.flatten(1) if each_flattens else flat)

    model, inputs = Net(forward, a=nn.Linear(3, 4), b=nn.Linear(8, 1), c=nn.Linear(8, 1)), torch.randn(50, 2, 3)
    found = tr.diagnose(model, inputs, diagnostics="effective_rank")["effective_rank"]
    assert found == pytest.approx(oracle.effective_rank(model.a(inputs).relu().flatten(1)), rel=1e-4)


def test_a_graph_frees_its_values_without_a_collection():
    model, inputs = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)), torch.ones(2, 3)
    gc.disable()
    try:
        graph = trace(model, lambda: model(inputs))
        held = [weakref.ref(each.value) for each in graph.operations[1:]]
        del graph
        assert [each() for each in held] == [None] * 3
    finally:
        gc.enable()
