"""The table of layers, the layers that stand out, and how a diagnosis is shown."""

import copy
import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import Net
from trainability.numerics.diagnostics.layers import duplicates


def perceptron(activation=nn.ReLU, widths=(20, 64, 64, 64), seed=0):
    torch.manual_seed(seed)
    hidden = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), activation())]
    inputs = torch.randn(300, widths[0])
    return nn.Sequential(*hidden, nn.Linear(widths[-1], 3)), (inputs, (inputs @ torch.randn(widths[0], 3)).argmax(1))


def convolutional(activation=nn.ReLU, seed=0):
    torch.manual_seed(seed)
    hidden = [part for pair in itertools.pairwise((3, 24, 24, 24)) for part in (nn.Conv2d(*pair, 3), activation())]
    data = torch.randn(40, 3, 10, 10), torch.randint(3, (40,))
    return nn.Sequential(*hidden, nn.Flatten(), nn.Linear(24 * 16, 3)), data


def diagnosed(model, data, **options):
    return tr.diagnose(model, data, "cross_entropy", diagnostics=["strength", "active_fraction"], **options)


def test_the_columns_against_their_definitions():
    model, (inputs, labels) = perceptron(widths=(20, 16, 8))
    model[2].bias.data[:2] = -99
    model[2].weight.data[5:], model[2].bias.data[5:] = 2 * model[2].weight[4].abs(), 1
    found = diagnosed(model, (inputs, labels)).layers
    F.cross_entropy(model(inputs), labels).backward()
    squares = {name: each.grad.square().sum().item() for name, each in model.named_parameters()}
    assert found.activation.to_dict() == {"0": "relu", "2": "relu"}
    assert found.drop(columns="activation").loc["2"].to_dict() == pytest.approx(
        {
            "units": 8,
            "active_fraction": 6 / 8,
            "dormant_fraction": ((h := model[:4](inputs)).mean(0) <= 0.1 * h.mean()).double().mean().item(),
            "frozen_fraction": 2 / 8,
            "duplicate_fraction": 2 / 8,
            "effective_rank": oracle.effective_rank(h),
            "rank_rows": 300,
            "gradient_share": (squares["2.weight"] + squares["2.bias"]) / sum(squares.values()),
            "weight_norm": nn.utils.parameters_to_vector(model[2].parameters()).norm().item(),
        },
        rel=1e-4,
    )


def test_duplicates_in_a_layer_too_wide_to_compare_at_once():
    values = torch.randn(50, 60, generator=torch.Generator().manual_seed(0))
    assert duplicates(torch.cat([values, 3 * values[:, :25] + 1, -values], 1), at_once=4) == 25


def kill(layer):
    layer.bias[: len(layer.bias) * 3 // 4] = -99


def duplicate(layer):
    copied = torch.arange(len(layer.bias)) % 6
    layer.weight[:], layer.bias[:] = layer.weight[copied], layer.bias[copied]


def collapse(layer):
    layer.weight[:] = torch.randn(len(layer.bias), 1).mul(layer.weight[0].flatten()).view_as(layer.weight)
    layer.bias.zero_()


FAULTS = {
    "dead": (nn.ReLU, kill, "dead"),
    "all dead": (nn.ReLU, lambda layer: layer.bias.fill_(-99), "dead"),
    "saturated": (nn.Tanh, lambda layer: layer.bias.fill_(20), "frozen"),
    "silent": (nn.GELU, lambda layer: (layer.weight.mul_(0.1), layer.bias.fill_(-5)), "frozen"),
    "dormant": (nn.Tanh, lambda layer: (layer.weight[6:].mul_(1e-3), layer.bias[6:].zero_()), "dormant"),
    "duplicates": (nn.ReLU, duplicate, "duplicates"),
    "low rank": (nn.Tanh, collapse, "rank"),
    "large": (nn.ReLU, lambda layer: layer.weight.mul_(10), "large"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("make", [perceptron, convolutional])
def test_a_planted_fault_is_found_in_its_layer(make, fault):
    activation, plant, word = FAULTS[fault]
    for place in (0, 2, 4):
        healthy, data = make(activation, seed=place)
        with torch.no_grad():
            plant((model := copy.deepcopy(healthy))[place])
        for reference in (None, healthy):
            found = diagnosed(model, data, reference=reference)
            assert list(found.findings) == [str(place)]
            assert word in str(found).partition(f"Layer {place} stands out")[2]


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.GELU, nn.Sigmoid])
@pytest.mark.parametrize("widths", [(20, 64, 64, 64), (2, 64, 64), (10, 8, 8), (50, *[32] * 8), (100, 256, 4, 256)])
def test_no_false_alarm_before_or_after_training(activation, widths):
    model, data = perceptron(activation, widths)
    assert "No hidden layer stands out" in str(diagnosed(model, data))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(100):
        optimizer.zero_grad()
        F.cross_entropy(model(data[0]), data[1]).backward()
        optimizer.step()
    assert diagnosed(model, data).findings == {}


def test_a_reference_is_shown_beside_the_model():
    model, data = perceptron()
    alone = diagnosed(other := perceptron(seed=1)[0], data).layers
    both = diagnosed(model, data, reference=lambda: other).layers
    assert both.reference_effective_rank.equals(alone.effective_rank)
    assert both[alone.columns].equals(diagnosed(model, data).layers)
    with pytest.raises(ValueError, match="none of the model's hidden layers"):
        diagnosed(model, data, reference=nn.Linear(20, 3))


def test_a_diagnosis_in_a_notebook():
    name = "<b>$\\wrong$"
    model = Net(
        lambda s, x: s.head(s.get_submodule(name)(x).relu()), head=nn.Linear(16, 3), **{name: nn.Linear(20, 16)}
    )
    model.get_submodule(name).bias.data.fill_(-99)
    data = perceptron()[1]
    found = tr.diagnose(model, data, "cross_entropy", rank_examples=5, reference=model)
    page = found._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;" in page and "next few small steps" in page
    assert found.to_frame().value.to_dict() == dict(found)
    assert found.to_dict("x/")["x/effective_rank_cap"] == 5
    assert found.plot()._repr_png_().startswith(b"\x89PNG")
