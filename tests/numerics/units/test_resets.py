import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F

import trainability as tr
from tests.numerics.units.models import CASES, UNSAFE, raw
from tests.numerics.zoo import ZOO, Net
from trainability import remedies
from trainability.numerics.problem.tensors import flattened
from trainability.numerics.units.resetting import clear_state

DEAD = [0, 2]
SEEN = {}


class Manual(remedies.Remedy):
    """Keeps the statistics in `SEEN`, and resets the units `DEAD` of every layer when a task ends."""

    reads = ("mean", "size", "firing", "contribution")

    def after_step(self, learner, state):
        SEEN.clear()
        SEEN.update(learner.statistics())

    def between_tasks(self, learner, state):
        learner.reset_units(dict.fromkeys(learner.units, np.array(DEAD)))


def outputs(model, inputs):
    found = model(inputs)
    return flattened(getattr(found, "logits", found))


def step(model, optimizer, inputs):
    optimizer.zero_grad()
    found = outputs(model, inputs)
    (found - torch.linspace(-1, 1, len(found))).square().mean().backward()
    optimizer.step()


@pytest.mark.parametrize("name", CASES)
def test_resetting_dead_units_keeps_the_function_and_brings_them_back(name):
    torch.manual_seed(0)
    model, shape, killers, left_alone = CASES[name]()
    inputs = torch.randn(32, *shape).double() if shape else torch.randint(1, 20, (8, 6))
    optimizer = optim.Adam(model.double().parameters(), 1e-3)
    step(model, optimizer, inputs)
    for killer in killers.values():
        model.get_parameter(killer).data[DEAD] = -50
    attached = Manual().attach(model, optimizer, inputs[:8])
    assert (set(attached.units), set(attached.left_alone)) == (set(killers), set(left_alone))

    def seen(statistic):
        step(model, optimizer, inputs)
        assert set(SEEN) == set(killers)
        return np.array([each[statistic][0, DEAD] for each in SEEN.values()])

    assert seen("size").max() < 1e-15
    before, old = outputs(model, inputs), copy.deepcopy(model.state_dict())
    moments = {name: optimizer.state[weight]["exp_avg_sq"].clone() for name, weight in model.named_parameters()}
    attached.end_task()
    torch.testing.assert_close(outputs(model, inputs), before, rtol=0, atol=1e-12)
    for name, weight in model.named_parameters():
        state, changed = optimizer.state[weight], weight != old[name]
        assert state["step"] == 2
        assert not state["exp_avg"][changed].any()
        assert not state["exp_avg_sq"][changed].any()
        # Only a bias or gain that was reset to the value that it had may lose its moments unchanged.
        assert torch.equal(state["exp_avg_sq"][~changed], moments[name][~changed]) or weight.ndim == 1
    assert seen("firing").min() > 0
    assert seen("contribution").min() > 0
    for killer in killers.values():
        assert model.get_parameter(killer).grad[DEAD].abs().min() > 0


def test_a_gated_linear_unit_is_reset_with_its_gate():
    model = nn.Sequential(nn.Linear(4, 12), nn.GLU(), nn.Linear(6, 2))
    before = model[0].weight.clone()
    Manual().attach(model, optim.SGD(model.parameters(), 0), torch.randn(8, 4)).end_task()
    assert (model[0].weight != before).any(1).nonzero().flatten().tolist() == [*DEAD, *(unit + 6 for unit in DEAD)]
    assert not model[2].weight[:, DEAD].any()


def test_a_batch_norm_in_eval_mode_after_the_units():
    torch.manual_seed(0)
    model, inputs = CASES["batch_norm_after"]().model, torch.randn(8, 2, 6, 6)
    model(inputs)
    model[0].bias.data[DEAD] = -50
    before = model.eval()(inputs)
    Manual().attach(model, optim.SGD(model.parameters(), 0.1), inputs).end_task()
    torch.testing.assert_close(model(inputs), before)


@pytest.mark.parametrize("reason", UNSAFE)
def test_a_model_without_a_safe_unit_is_refused(reason):
    model = UNSAFE[reason]()
    optimizer = optim.SGD(model.parameters(), 0.1)
    with pytest.raises(ValueError, match=f"(?s)reset safely.*{reason}"):
        remedies.ReDo().attach(model, optimizer, torch.randn(3, 4))
    assert not optimizer._optimizer_step_post_hooks


def test_a_function_shows_the_heads_that_one_pass_does_not_run():
    model, inputs = UNSAFE["did not run it"](), torch.randn(3, 4)

    def all_heads(model):
        return [model(inputs), model.second(model.a(inputs).relu())]

    Manual().attach(model, optim.SGD(model.parameters(), 0.1), all_heads).end_task()
    assert not any(head.weight[:, DEAD].any() for head in (model.first, model.second))


def test_the_statistics_are_of_the_units_before_pooling_and_dropout():
    torch.manual_seed(0)
    function = lambda m, x: m.head(nn.functional.dropout(m.pool(m.a(x).tanh())).flatten(1))  # noqa: E731
    model, inputs = (
        Net(function, a=nn.Conv2d(2, 4, 3), pool=nn.MaxPool2d(2), head=nn.Linear(16, 3)),
        torch.randn(5, 2, 6, 6),
    )
    optimizer, h = optim.SGD(model.parameters(), 0.1), model.a(inputs).tanh().detach().transpose(0, 1).flatten(1)
    Manual().attach(model, optimizer, inputs)
    step(model, optimizer, inputs)
    outgoing = model.head.weight.detach().view(3, 4, 4).abs().mean((0, 2))
    expected = {"mean": h.mean(1), "size": h.abs().mean(1), "firing": (h > 0).float().mean(1), "examples": 5}
    for name, values in (expected | {"contribution": expected["size"] * outgoing}).items():
        np.testing.assert_allclose(SEEN["a"][name][0], values, rtol=1e-5)


def test_an_activation_module_that_serves_two_layers_shows_each_its_own_units():
    def forward(m, x):
        first = m.relu(m.a(x) + m.b(x)).flip(0)
        return m.head(m.relu(m.c(first) + m.d(first)).flip(0))

    torch.manual_seed(0)
    parts = {name: nn.Linear(4, 4) for name in "abcd"}
    model, inputs = Net(forward, relu=nn.ReLU(), head=nn.Linear(4, 2), **parts), torch.randn(9, 4)
    optimizer, first = optim.SGD(model.parameters(), 0), (model.a(inputs) + model.b(inputs)).relu().detach()
    Manual().attach(model, optimizer, inputs)
    step(model, optimizer, inputs)
    np.testing.assert_allclose(SEEN["a"]["mean"][0], first.mean(0), rtol=1e-5)
    np.testing.assert_allclose(SEEN["c"]["mean"][0], (model.c(first) + model.d(first)).relu().mean(0).detach(), 1e-5)


def test_a_layer_that_is_written_by_hand_is_told_from_other_calls_of_its_activation():
    def forward(m, x):
        if m.training:
            x = x + 0 * F.relu(x)
        first, second = x @ m.a, F.linear(x, m.b)
        m.unused = F.relu(-first)
        parts = F.relu(m.c(x)), F.relu(second), F.relu(first)
        return torch.cat(parts, 1) @ m.head

    torch.manual_seed(0)
    model, inputs = Net(forward, a=raw(4, 4), b=raw(4, 4), c=nn.Linear(4, 4), head=raw(12, 2)), torch.randn(9, 4)
    optimizer = optim.SGD(model.parameters(), 0)
    Manual().attach(model, optimizer, inputs)
    step(model, optimizer, inputs)
    for name, values in {"a": inputs @ model.a, "b": inputs @ model.b.T, "c": model.c(inputs)}.items():
        np.testing.assert_allclose(SEEN[name]["mean"][0], values.relu().mean(0).detach(), rtol=1e-5)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_pass_that_fails_leaves_nothing_on_once_the_remedy_is_removed(error):
    def forward(m, x):
        if not len(x):
            raise error
        return (x @ m.a).relu() @ m.b

    model = Net(forward, a=raw(4, 6), b=raw(6, 2))
    with pytest.raises(error), Manual().attach(model, optim.SGD(model.parameters(), 0), torch.ones(2, 4)):
        model(torch.ones(0, 4))
    assert not torch.overrides.has_torch_function([torch.ones(1)])


@pytest.mark.parametrize("name", ["raw", "written_out"])
def test_a_model_that_is_written_by_hand_resumes_from_a_state_that_version_0_2_0_saved(name):
    """The file has the model and the remedy after 17 steps, and the model as that version had it after 40."""
    saved = torch.load(Path(__file__).with_name("states_of_0.2.0.pt"), weights_only=True)[name]
    torch.manual_seed(0)
    model, shape, *_ = CASES[name]()
    optimizer = optim.SGD(model.parameters(), 0.003)
    attached = remedies.ContinualBackprop(0.03, maturity=3, decay=0.9).attach(model, optimizer, torch.randn(8, *shape))
    model.load_state_dict(saved["model"])
    for key, weight in model.named_parameters():  # That version drew new units at Kaiming's scale.
        if weight.ndim > 1:
            saved["remedy"]["first_scales"][key] = [0, 0]
    attached.load_state_dict(saved["remedy"])
    for index in range(17, 40):
        torch.manual_seed(index)
        optimizer.zero_grad()
        (model(torch.randn(8, *shape)) - 1).square().mean().backward()
        optimizer.step()
    assert attached.steps == 40
    if len(attached.units) == 1:  # With two layers, that version left a weight between two reset units at 0.
        torch.testing.assert_close(dict(model.state_dict()), saved["later"])


def test_the_repair_resets_dormant_units_whose_weights_are_transposed():
    torch.manual_seed(0)
    model = Net(lambda m, x: (x @ m.a.T + m.b).relu() @ m.c.T, a=raw(6, 4), b=raw(6), c=raw(2, 6))
    model.b.data[:] = -50
    data = (inputs := torch.randn(200, 4)), inputs[:, :2]
    table = tr.repairs(model, data, "mse", lr=0.03, steps=30, repeats=2, reference=copy.deepcopy(model))
    assert table.note["reset_dormant"] == "6 units"
    assert table.loss["reset_dormant"] < table.loss["none"] / 2


def test_the_units_of_an_autograd_function_that_no_module_shows_are_left_alone():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda _, z: 2 * z.tanh())
        backward = staticmethod(lambda _, gradient: gradient)

    model = Net(lambda m, x: (Doubled.apply(x @ m.a) @ m.b).relu() @ m.c, a=raw(4, 6), b=raw(6, 5), c=raw(5, 2))
    attached = Manual().attach(model, optim.SGD(model.parameters(), 0), torch.randn(3, 4))
    assert attached.units == {"b": 5}
    assert "autograd Function" in attached.left_alone["a"]


def test_the_units_of_an_autograd_function_are_seen():
    model, inputs, _ = ZOO["custom_function"]()
    optimizer = optim.SGD(model.parameters(), 0)
    Manual().attach(model, optimizer, inputs)
    step(model, optimizer, inputs)
    np.testing.assert_allclose(SEEN["a"]["mean"][0], model.a(inputs).pow(3).mean(0).detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "length"),
    [(torch.bfloat16, 99), (torch.float64, 99), (torch.float32, 99), (torch.float32, 1999), (torch.float32, 4999)],
)
def test_the_statistics_are_summed_in_at_least_single_precision(dtype, length):
    torch.manual_seed(0)
    model, inputs = nn.Sequential(nn.Linear(4, 37), nn.Tanh(), nn.Linear(37, 19)).to(dtype), torch.randn(3, length, 4)
    optimizer, h = optim.SGD(model.parameters(), 0), model[:2](inputs.to(dtype)).detach().double().flatten(0, 1)
    Manual().attach(model, optimizer, inputs)
    step(model, optimizer, inputs.to(dtype))
    expected = {"mean": h.mean(0), "size": h.abs().mean(0), "firing": (h > 0).double().mean(0)}
    expected["contribution"] = expected["size"] * model[2].weight.detach().double().abs().mean(0)
    for name, values in expected.items():
        np.testing.assert_allclose(SEEN["0"][name][0], values, atol=1e-6)


@pytest.mark.parametrize("name", ["perceptron", "flattened", "gpt2", "grouped"])
def test_the_next_bias_takes_over_a_constant_unit(name):
    class Compensating(Manual):
        def between_tasks(self, learner, state):
            last = list(learner.units)[-1]
            learner.reset_units({last: DEAD}, {last: SEEN[last]["mean"][0, DEAD]})

    torch.manual_seed(0)
    model, shape, killers, _ = CASES[name]()
    if name == "grouped":
        model[-1] = nn.Conv2d(3, 6, 3, groups=3)  # A bias cannot stand in for a constant beside padding.
    if name == "flattened":
        model[4].count_include_pad = False
    inputs = torch.randn(4, *shape).double() if shape else torch.randint(1, 20, (4, 6))
    layer, optimizer = model.double().get_submodule(list(killers)[-1]), optim.SGD(model.parameters(), 0)
    layer.weight.data.transpose(0, int(name in ("gpt2", "grouped")))[DEAD], layer.bias.data[DEAD] = 0, 0.7
    attached, before = Compensating().attach(model, optimizer, inputs), outputs(model, inputs)
    step(model, optimizer, inputs)
    attached.end_task()
    assert not layer.bias[DEAD].any()
    torch.testing.assert_close(outputs(model, inputs), before, rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", [optim.Rprop, optim.Adagrad, optim.RMSprop, optim.Adadelta])
def test_cleared_entries_are_as_new_to_the_optimiser(kind):
    used, new = (nn.Parameter(torch.zeros(3)) for _ in range(2))
    first, second = (
        kind([each], **({"initial_accumulator_value": 2} if kind is optim.Adagrad else {})) for each in (used, new)
    )
    for gradient in (1.0, -3.0, 2.0):
        used.grad = torch.full((3,), gradient)
        first.step()
    clear_state(first, used, ([1],))
    used.data[:], new.grad = 0, used.grad
    first.step(), second.step()
    assert (used == new).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("name", "head"),
    [("dueling", {"value", "advantage"}), ("two_heads", {"a", "b"}), ("llama", {"lm_head"}), ("raw", {"e"})],
)
def test_the_head_is_the_last_weights_on_each_path(name, head):
    model, shape, *_ = CASES[name]()
    inputs, old = (
        torch.randn(2, *shape) if shape else {"input_ids": torch.ones(2, 3, dtype=int)},
        copy.deepcopy(model.state_dict()),
    )
    remedies.ResetHead().attach(model, optim.SGD(model.parameters(), 0.1), inputs).end_task()
    assert {key.split(".")[0] for key, each in model.state_dict().items() if not torch.equal(each, old[key])} == head


def test_a_head_that_is_tied_to_the_embedding_is_refused():
    model = CASES["gpt2"]().model
    with pytest.raises(ValueError, match="tied"):
        remedies.ResetHead().attach(model, optim.SGD(model.parameters(), 0.1), torch.ones(2, 3, dtype=int))
