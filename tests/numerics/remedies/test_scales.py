"""The remedies take their scales from the model, and so do no harm to one that torch did not initialise."""

import copy
import math

import pytest
import torch
from torch import nn, optim

from tests.numerics.remedies.cases import assert_same, batch, each_of, perceptron, train
from tests.numerics.remedies.slow import orthogonalised
from tests.numerics.zoo import ZOO, Net
from trainability import remedies
from trainability.numerics.problem.tensors import tensors

IN_EVERY_STEP = [
    remedies.WeightDecay(),
    remedies.L2Init(),
    remedies.WeightClipping(),
    remedies.NormalizeProject(),
    remedies.Spectral(),
    remedies.UPGD(),
]


def run(model, inputs):
    torch.manual_seed(0)  # For dropout.
    if isinstance(inputs, dict):
        return tensors(model(**inputs))
    return tensors(model(*inputs) if isinstance(inputs, tuple) else model(inputs))


def scaled(model, factor):
    for weight in model.parameters():
        weight.data *= factor
    return model


def step_with(model, remedy, gradient=torch.zeros_like, lr=1.0, **options):
    """One step of SGD on a made-up gradient."""
    optimizer = optim.SGD(model.parameters(), lr=lr)
    attached = remedy.attach(model, optimizer, **options)
    for weight in model.parameters():
        weight.grad = gradient(weight)
    optimizer.step()
    return attached


@pytest.mark.parametrize("name", ZOO)
@pytest.mark.parametrize("factor", [1, 7])
def test_at_step_size_zero_the_function_stays_as_it_was(name, factor):
    for remedy in IN_EVERY_STEP:
        model, inputs, _ = ZOO[name]()
        optimizer = optim.Adam(scaled(model.eval(), factor).parameters(), lr=0)
        before = run(model, inputs)
        remedy.attach(model, optimizer, inputs)
        for _ in range(2):
            sum(each.square().mean() for each in run(model, inputs)).backward()
            optimizer.step()
        torch.testing.assert_close(run(model, inputs), before, rtol=0, atol=0, msg=repr(remedy))


def test_clipping_has_the_authors_bounds_on_torchs_default():
    torch.manual_seed(1)
    model = nn.Sequential(nn.Conv2d(2, 5, 3), nn.Flatten(), nn.Linear(45, 1))
    step_with(model, remedies.WeightClipping(3), lambda weight: torch.full_like(weight, -100))
    assert [each.unique().item() for each in model.parameters()] == pytest.approx([3 / 18**0.5] * 2 + [3 / 45**0.5] * 2)


def test_clipping_follows_any_other_initialisation():
    model = nn.ModuleList(nn.Linear(40, 30) for _ in range(3))
    for layer, spread, bias in zip(model, (0.001, 5, 0), (0, -50, 0), strict=True):
        nn.init.normal_(layer.weight, std=spread), nn.init.constant_(layer.bias, bias)
    small, large = (2 * layer.weight.abs().max().item() for layer in model[:2])
    step_with(model, remedies.WeightClipping(), lambda weight: torch.full_like(weight, -1000))
    expected = [small, small, large, 100, 1000, 1000]
    assert [each.unique().item() for each in model.parameters()] == pytest.approx(expected)


@each_of([remedies.WeightClipping(1), remedies.L2Init(0.5), remedies.Spectral(0.5), remedies.FIRE()])
def test_with_fresh_the_scales_are_those_of_its_model(remedy):
    """It is as if the remedy had been attached to that model, and the weights had then been loaded."""
    ours, theirs, first = (scaled(perceptron(bias=0.1), factor) for factor in (3, 1, 1))
    optimizers = [optim.SGD(each.parameters(), lr=0.001) for each in (ours, theirs)]
    with_fresh = remedy.attach(ours, optimizers[0], fresh=lambda: copy.deepcopy(first))
    without = remedy.attach(theirs, optimizers[1])
    theirs.load_state_dict(ours.state_dict())
    if isinstance(remedy, remedies.Spectral):  # Its power iteration starts from random vectors.
        saved = with_fresh.state_dict()
        saved["state"]["vectors"] = without.state_dict()["state"]["vectors"]
        with_fresh.load_state_dict(saved)
    train(ours, optimizers[0], with_fresh, range(26))
    train(theirs, optimizers[1], without, range(26))
    assert_same(ours, theirs, 1e-12)


class OffsetNorm(nn.LayerNorm):
    """As in Gemma, the gain is 1 + weight."""

    def reset_parameters(self):
        nn.init.zeros_(self.weight), nn.init.zeros_(self.bias)


def test_spectral_has_no_gradient_at_a_models_own_scale():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 6), OffsetNorm(6), nn.Linear(6, 3)).double()
    for layer, largest in zip(model[::2], (40, 0.02), strict=True):
        nn.init.orthogonal_(layer.weight, largest / 2).data[0] *= 2
        nn.init.constant_(layer.bias, -4)
    before = copy.deepcopy(model)
    step_with(model, remedies.Spectral(1))
    assert_same(model, before, 1e-9)


def test_spectral_does_not_overshoot_a_large_matrix():
    model = nn.Linear(1, 1, bias=False).double()
    optimizer = optim.SGD([nn.init.constant_(model.weight, 300)], lr=1)
    remedies.Spectral().attach(model, optimizer)
    model.weight.data += 1
    model.weight.grad = torch.zeros_like(model.weight)
    optimizer.step()
    assert model.weight.item() == pytest.approx(301 - 0.004 * 301 * (301**2 - 300**2) / 300**2)


@pytest.mark.parametrize("has_inputs", [True, False])
def test_projection_holds_only_the_normalised_matrices_and_keeps_the_function(has_inputs):
    def build():
        torch.manual_seed(0)
        layers = nn.Linear(4, 9), nn.LayerNorm(9, eps=1e-14), nn.ReLU(), nn.Linear(9, 7), nn.ReLU(), nn.Linear(7, 3)
        return nn.Sequential(*layers).double()

    model, slow = build(), build()
    optimizers = [optim.Adam(each.parameters(), lr=0.05) for each in (model, slow)]
    first, inputs = model[0].weight.norm().item(), batch(0)[0]
    remedies.NormalizeProject(every=3).attach(model, optimizers[0], inputs if has_inputs else None)
    for start in range(0, 12, 3):
        train(model, optimizers[0], None, range(start, start + 3))
        train(slow, optimizers[1], None, range(start, start + 3))
        torch.testing.assert_close(model(inputs), slow(inputs))
        factor = first / slow[0].weight.norm().item()
        assert abs(factor - 1) > 0.001
        scaled(slow[0], factor)
        assert_same(model, slow, 1e-9)


@pytest.mark.parametrize(("outputs", "inputs"), [(6, 4), (4, 6), (5, 5)])
@pytest.mark.parametrize("factor", [1, 0.1])
def test_fire_makes_each_position_of_a_kernel_orthogonal(outputs, inputs, factor):
    torch.manual_seed(0)
    model = scaled(nn.Conv2d(inputs, outputs, (3, 2)).double(), factor)
    spread = 1 if factor == 1 else (model.weight.square().mean() * 3 * inputs * 6).sqrt().item()
    attached = remedies.FIRE(7).attach(model, optim.SGD(model.parameters()))
    nn.init.normal_(model.weight).data[:, :, 0, 0] = 0
    before = copy.deepcopy(model)
    attached.end_task()
    assert model.bias.equal(before.bias)
    assert not model.weight[:, :, 0, 0].any()
    for new, old in zip(*(each.weight.flatten(2).unbind(2)[1:] for each in (model, before)), strict=True):
        torch.testing.assert_close(new, spread * math.sqrt(outputs / inputs) / 6 * orthogonalised(old, 7))


def test_fire_ends_at_equal_singular_values_and_spares_a_matrix_that_starts_at_zero():
    model = nn.Sequential(nn.Linear(16, 4), nn.Linear(4, 4)).bfloat16()
    nn.init.zeros_(model[1].weight)
    attached = remedies.FIRE(30).attach(model, optim.SGD(model.parameters()))
    learnt = nn.init.normal_(model[1].weight).clone()
    attached.end_task()
    assert torch.linalg.svdvals(model[0].weight.float()).tolist() == pytest.approx([0.5] * 4, rel=0.01)
    assert model[1].weight.equal(learnt)


@each_of([remedies.WeightClipping(), remedies.Spectral(1), remedies.FIRE()])
@pytest.mark.parametrize("gain", [0, 0.01])
def test_a_head_that_starts_at_or_near_zero_is_free_to_grow(remedy, gain):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 64), nn.Linear(64, 64), nn.Linear(64, 2))
    for layer, own in zip(model, (2**0.5, 2**0.5, gain), strict=True):
        nn.init.orthogonal_(layer.weight, own), nn.init.constant_(layer.bias, own / 10)
    optimizer = optim.SGD(model.parameters(), lr=0.001)
    attached = remedy.attach(model, optimizer)
    for weight in model.parameters():
        nn.init.normal_(weight).grad = torch.zeros_like(weight)
    before = copy.deepcopy(model)
    model.append(nn.Identity())  # The remedy looks again, and must remember how the head started.
    optimizer.step()
    attached.end_task()
    assert_same(model[2], before[2])
    assert not any(new.weight.equal(old.weight) for new, old in zip(model[:2], before[:2], strict=True))


def test_a_usual_layer_is_not_near_zero_beside_a_huge_one():
    torch.manual_seed(0)
    model = nn.Sequential(scaled(nn.Linear(9, 16), 100), nn.Linear(16, 4))
    step_with(model, remedies.WeightClipping(), lambda weight: torch.full_like(weight, -100))
    assert model[1].weight.unique().item() == 0.5


def orthogonalised_parts(matrix, count):
    return torch.cat([orthogonalised(part, 10) for part in matrix.split(len(matrix) // count)])


@pytest.mark.parametrize(
    ("layers", "changed"),
    [
        ({"q_proj": 8, "k_proj": 8, "v_proj": 8}, {"q_proj": (8, 1), "k_proj": (8, 1)}),
        ({"query": 8, "key": 2, "value": 2}, {"query": (8, 1), "key": (2, 1)}),
        ({"qkv": 24, "proj": 8}, {"qkv": (16, 2)}),
        ({"qkv_proj": 12, "proj": 8}, {"qkv_proj": (12, 1)}),
        ({"query_key_value": 24, "dense": 8}, {"query_key_value": (24, 1)}),
        ({"body": 8, "q": 3}, {"body": (8, 1), "q": (3, 1)}),  # No attention.
    ],
)
def test_in_a_transformer_fire_changes_only_the_queries_and_keys(layers, changed):
    """`changed` has the rows that change, and how many matrices they are."""
    torch.manual_seed(0)
    block = nn.ModuleDict({name: nn.Linear(8, outputs) for name, outputs in layers.items()}).double()
    model, expected = nn.ModuleDict({"key_blocks": block}), copy.deepcopy(block)
    remedies.FIRE().attach(model, optim.SGD(model.parameters())).end_task()
    for name, (rows, count) in changed.items():
        part = expected[name].weight.data[:rows]
        part[:] = math.sqrt(rows / count / 8) * orthogonalised_parts(part, count)
    assert_same(block, expected, 1e-9)


def test_fire_finds_the_queries_and_keys_of_torchs_attention_and_of_a_transposed_layer():
    class Conv1D(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(8, 24) / 4)

    torch.manual_seed(0)
    model = nn.ModuleDict({"layer": nn.TransformerEncoderLayer(8, 2, 16), "c_attn": Conv1D()}).double()
    expected = copy.deepcopy(model)
    remedies.FIRE().attach(model, optim.SGD(model.parameters())).end_task()
    for fused in expected.layer.self_attn.in_proj_weight.data, expected.c_attn.weight.data.T:
        fused[:16] = (3 * 8 * fused.square().mean()).sqrt() * orthogonalised_parts(fused[:16], 2)
    assert_same(model, expected, 1e-6)


def test_fire_refuses_attention_whose_queries_and_keys_it_cannot_find():
    model = nn.ModuleDict({"SelfAttention": nn.ModuleDict({name: nn.Linear(8, 8) for name in ("one", "two")})})
    with pytest.raises(ValueError, match=r"queries and keys.*SelfAttention\.one"):
        remedies.FIRE().attach(model, optim.SGD(model.parameters()))


def test_fire_takes_a_layer_that_is_only_called_attention():
    model = nn.ModuleDict({"attention": nn.Linear(8, 4)})
    remedies.FIRE(iterations=30).attach(model, optim.SGD(model.parameters())).end_task()
    torch.testing.assert_close(torch.linalg.svdvals(model["attention"].weight), torch.full((4,), 0.5**0.5))


def test_selective_reinit_spares_the_tokens_and_the_heads_that_a_batch_did_not_use():
    torch.manual_seed(0)
    parts = {"words": nn.Embedding(9, 4), "a": nn.Linear(4, 6), "used": nn.Linear(6, 2), "idle": nn.Linear(6, 2)}
    model = Net(lambda s, x: s.used(h := s.a(s.words(x)).relu()) + 0 * s.idle(h), **parts)
    nn.init.constant_(model.a.bias, 9).data[0] = -9
    before, optimizer = copy.deepcopy(model), optim.SGD(model.parameters(), lr=0)
    remedies.SelectiveReinit(every=1).attach(model, optimizer)
    model(torch.arange(3)).square().sum().backward()
    optimizer.step()
    changed = [(new != old).sum().item() for new, old in zip(model.parameters(), before.parameters(), strict=True)]
    assert changed == [0, 4, 1, 2, 0, 0, 0]  # The weights of the dead unit.


def test_regrama_finds_a_unit_that_fires_but_cannot_learn_and_spares_a_network_whose_loss_is_flat():
    for slope, resets in (1, 1), (0, 0):
        torch.manual_seed(0)
        model, inputs = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 3)).double(), batch(0, 64)[0]
        model[0].bias.data[0] = 20
        optimizer = optim.SGD(model.parameters(), lr=0)
        attached = remedies.ReGraMa(every=1).attach(model, optimizer, inputs)
        (slope * model(inputs).square().sum()).backward()
        optimizer.step()
        assert (attached.resets["0"], model[0].bias[0] == 0) == (resets, resets)
