"""Weights that are frozen, replaced or added after `attach`, and entries that never train."""

import copy

import pytest
import torch
from torch import nn, optim

from tests.numerics.remedies.cases import ALL, ON_UNITS, assert_same, batch, each_of, perceptron, started, train
from tests.numerics.zoo import Net
from trainability import remedies

DEAD = [0, 1, 2]
AT_ONCE = remedies.ReDo(threshold=0, every=1)


def step(model, optimizer, inputs):
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()


@each_of(ALL)
@pytest.mark.parametrize("frozen", [[0], [4], [0, 2, 4]], ids=["first", "head", "all"])
def test_a_frozen_layer_stays_as_it_is_until_it_thaws(remedy, frozen):
    model, optimizer, attached = started(remedy)
    train(model, optimizer, attached, range(3))
    layers = nn.ModuleList(model[place] for place in frozen).requires_grad_(False)
    before = copy.deepcopy(layers)
    for index in range(14):
        step(model, optimizer, batch(index)[0].requires_grad_())
    attached.end_task()
    assert_same(layers, before)
    layers.requires_grad_(True)
    train(model, optimizer, attached, range(2))
    assert attached.units == started(remedy)[2].units


def test_a_layer_keeps_its_anchor_while_it_is_frozen():
    model, optimizer, _ = started(remedies.L2Init(50), optimizer=optim.SGD)
    first = model[0].weight.detach().clone()
    model[0].weight.requires_grad_(False).add_(8)
    optimizer.step()
    model[0].weight.requires_grad_(True).grad = torch.zeros_like(first)
    optimizer.step()
    torch.testing.assert_close(model[0].weight, first + 4)


def replace_head(model, optimizer):
    model[4] = nn.Linear(7, 5).double()
    optimizer.add_param_group({"params": model[4].parameters()})


def widen_head_in_place(model, optimizer):
    optimizer.zero_grad()
    for weight in model[4].parameters():
        weight.data = torch.cat([weight.data, weight.data[:2]])
        optimizer.state.pop(weight, None)


def replace_hidden_layers(model, optimizer):
    model[2], model[3], model[4] = nn.Linear(9, 6).double(), nn.ReLU(), nn.Linear(6, 5).double()
    optimizer.add_param_group({"params": model[2:].parameters()})


GROWTH = pytest.mark.parametrize("grow", [replace_head, widen_head_in_place, replace_hidden_layers])


@GROWTH
@each_of(ALL)
def test_it_follows_a_model_that_grows_and_resumes_with_it(remedy, grow):
    def go_on(model, optimizer, attached):
        for index in range(12):
            step(model, optimizer, batch(index)[0])
        attached.end_task()

    parts = model, optimizer, attached = started(remedy)
    train(*parts, range(3))
    grow(model, optimizer)
    step(model, optimizer, batch(0)[0])
    saved = copy.deepcopy([each.state_dict() for each in parts])
    go_on(*parts)
    resumed = started(remedy)
    grow(*resumed[:2])
    for each, state in zip(resumed, saved, strict=True):
        each.load_state_dict(state)
    go_on(*resumed)
    assert_same(model, resumed[0])
    assert attached.units == ({"0": 9, "2": model[2].out_features} if remedy.reads else {})


@GROWTH
def test_a_dead_unit_is_cut_off_from_the_weights_that_read_it_now(grow):
    model, inputs = perceptron(), batch(0, 64)[0]
    optimizer = optim.SGD(model.parameters(), 0)
    attached = AT_ONCE.attach(model, optimizer, inputs)
    grow(model, optimizer)
    model[2].bias.data[0] = -20
    before = model(inputs)
    step(model, optimizer, inputs)
    assert attached.resets["0"] == 3
    step(model, optimizer, inputs)  # The hooks on a new layer have now seen a pass.
    assert model[:4](inputs)[:, 0].any()
    torch.testing.assert_close(model(inputs), before)


def test_a_new_head_that_the_optimiser_lacks_spares_the_units_that_it_reads():
    model, optimizer, attached = started(AT_ONCE)
    model[4], model[2].bias.data[0] = nn.Linear(7, 5).double(), -20
    before = copy.deepcopy(model[4])
    step(model, optimizer, batch(0)[0])
    assert_same(model[4], before)
    assert "4.weight is frozen, or is not among" in attached.left_alone["2"]


def test_a_new_head_has_a_scale_and_an_anchor_of_its_own():
    model, optimizer, attached = started(remedies.ResetHead(), optimizer=lambda each, lr: optim.SGD(each, 0))
    anchored = remedies.L2Init().attach(model, optimizer)
    first = copy.deepcopy(model.state_dict())
    model[0].weight.data += 1
    replace_head(model, optimizer)
    model[4].weight.data *= 1e-3
    new = model[4].weight.detach().clone()
    step(model, optimizer, batch(0)[0])
    model[4].weight.data += 1
    attached.end_task()
    assert 0.7 < model[4].weight.norm() / new.norm() < 1.3
    anchors = anchored.state_dict()["state"]["initial"]
    assert torch.equal(anchors["4.weight"], new)
    assert torch.equal(anchors["0.weight"], first["0.weight"])


def two_modes(m, x):
    h = m.body(x).relu()
    return (m.aux(h.mean(1)) if m.training else m.pooled(h.amax(1))) + m.main(h.flatten(1))


@pytest.mark.parametrize("attached_in_train_mode", [False, True])
def test_the_heads_of_both_modes_are_found(attached_in_train_mode):
    torch.manual_seed(0)
    model = Net(two_modes, body=nn.Linear(4, 5), aux=nn.Linear(5, 2), pooled=nn.Linear(5, 2), main=nn.Linear(15, 2))
    model.body.bias.data[DEAD], inputs, optimizer = -20, torch.randn(8, 3, 4), optim.SGD(model.parameters(), 0)
    attached = AT_ONCE.attach(model.train(attached_in_train_mode), optimizer, inputs[:1])
    assert model.training == attached_in_train_mode
    before = [model.train(mode)(inputs) for mode in (False, True)]
    step(model, optimizer, inputs)
    assert attached.resets == {"body": 3}
    torch.testing.assert_close([model.train(mode)(inputs) for mode in (False, True)], before)


def test_a_model_that_cannot_be_traced_in_train_mode_says_so():
    def forward(m, x):
        assert not m.training, "targets are needed"
        return m.layers(x)

    with pytest.raises(ValueError, match=r"in train mode.*targets are needed"):
        started(AT_ONCE, Net(forward, layers=perceptron()))


def test_units_are_spared_if_another_network_holds_their_encoder():
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 5), nn.ReLU())
    actor = nn.Sequential(encoder, nn.Linear(5, 2))
    critic = Net(lambda m, x: m.q(torch.cat([m.encoder(x), x], 1)), encoder=encoder, q=nn.Linear(9, 1))
    policy, inputs = Net(lambda m, x: m.actor(x), actor=actor, critic=critic), torch.randn(3, 4)
    for given in inputs, lambda model: [model.actor(inputs), model.critic(inputs)]:
        attached = AT_ONCE.attach(policy, optim.SGD(actor.parameters(), 0), given)
        assert list(attached.units) == ["actor.0.0"]
        assert "critic.q.weight" in attached.left_alone["actor.0.2"]


def test_a_bias_that_the_optimiser_lacks_takes_over_no_mean():
    model = perceptron(nn.Tanh)
    before, optimizer = model[4].bias.clone(), optim.SGD(list(model.parameters())[:-1], 0.01)
    attached = ON_UNITS[-1].attach(model, optimizer, batch(0)[0])
    train(model, optimizer, attached, range(40))
    assert attached.resets["2"]
    assert torch.equal(model[4].bias, before)


@each_of(ALL)
def test_a_padding_row_and_masked_entries_stay_fixed(remedy):
    def build():
        layers = nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)
        return nn.Sequential(nn.Embedding(9, 6, padding_idx=2), *layers)

    torch.manual_seed(0)
    model, seen = build(), []
    model[0].weight.data[2] = 0.5
    mask = torch.tensor([0, 0, 1, 1])[:, None]  # The classes of an earlier task.
    model[5].weight.register_hook(lambda gradient: seen.append(1) or gradient * mask)
    before, optimizer = copy.deepcopy(model), optim.Adam(model.parameters(), 0.01)
    attached = remedy.attach(model, optimizer, torch.arange(9), fresh=build)
    for _ in range(12):
        step(model, optimizer, torch.arange(9))
    attached.end_task()
    assert len(seen) == 12
    assert (model[0].weight == before[0].weight).all(1).nonzero().tolist() == [[2]]
    assert (model[5].weight == before[5].weight).all(1).tolist() == [True, True, False, False]


def test_a_padding_row_that_a_tied_head_trains_goes_on_training():
    torch.manual_seed(0)
    model = Net(lambda m, x: m.table(x) @ m.table.weight.T - 1, table=nn.Embedding(5, 3, padding_idx=0))
    optimizer = optim.SGD(model.parameters(), 0.1)
    remedies.UPGD().attach(model, optimizer)
    step(model, optimizer, torch.arange(5))
    assert model.table.weight[0].all()


def test_a_target_network_gets_the_entries_that_are_reset_and_no_others():
    model, optimizer, attached = started(AT_ONCE)
    target = copy.deepcopy(model[:3]).requires_grad_(False)
    for weight in target.parameters():
        weight.fill_(7)
    attached.mirror(model[:3], target)
    step(model, optimizer, batch(0, 64)[0])
    assert torch.equal(target[0].weight[DEAD], model[0].weight[DEAD])
    assert torch.equal(target[2].weight[:, DEAD], model[2].weight[:, DEAD])
    assert (target[0].weight[3:] == 7).all()
    with pytest.raises(ValueError, match="same parameters"):
        attached.mirror(model, target)
