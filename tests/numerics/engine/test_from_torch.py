import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from tests.numerics.engine.oracle import torch_rollout_losses
from trainability.numerics.engine.from_torch import rollouts as bridge
from trainability.numerics.engine.from_torch.modules import ACTIVATION_MODULES, recognise
from trainability.numerics.problem.losses import NamedLoss

BATCHES = np.random.default_rng(0).integers(50, size=(11, 4, 3))
STEPS = (1, 4)


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def _always_faster(monkeypatch):
    monkeypatch.setattr(bridge, "torch_seconds", lambda *_: 1e6)


def perceptron(width=6, activation=nn.ReLU):
    return nn.Sequential(nn.Linear(8, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, 3))


def labels_for(loss):
    return {"mse": torch.randn(50, 3), "logistic": torch.randn(50, 3).sign(), "cross_entropy": torch.randint(3, (50,))}[
        loss
    ]


def assert_follows_torch(model, inputs, labels, loss):
    before = [weight.clone() for weight in model.parameters()]
    initial, finals = bridge.engine_losses(
        *recognise(model, inputs.ndim, str(loss)), inputs, labels, BATCHES, STEPS, 0.1
    )
    assert all(map(torch.equal, before, model.parameters()))
    expected = torch_rollout_losses(model.double(), inputs.double(), labels, loss, BATCHES, STEPS, 0.1)
    np.testing.assert_allclose(np.column_stack([np.full(len(finals), initial), finals]), expected, rtol=2e-6)


@pytest.mark.usefixtures("_always_faster")
@pytest.mark.parametrize("loss", NamedLoss)
@pytest.mark.parametrize("width", [6, 60])
@pytest.mark.parametrize("threads", [1, 2])
def test_losses_follow_torch(monkeypatch, loss, width, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert_follows_torch(perceptron(width), torch.randn(50, 8), labels_for(loss), loss)


@pytest.mark.usefixtures("_always_faster")
@pytest.mark.parametrize("activation", ACTIVATION_MODULES.values())
def test_nesting_flattening_idle_modules_and_missing_biases(activation):
    shared = activation()
    body = nn.Sequential(nn.Linear(8, 5, bias=False), shared, nn.Dropout(0.5), nn.Linear(5, 4), shared)
    model = nn.Sequential(nn.Flatten(), body, nn.Identity(), nn.Linear(4, 3, bias=False)).eval()
    assert_follows_torch(model, torch.randn(50, 4, 2).transpose(1, 2), labels_for("mse"), NamedLoss.MSE)


class Doubling(nn.Linear):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


def replace_module(index, module):
    return lambda model: model.__setitem__(index, module)


CHANGES = {
    "subclass": replace_module(2, Doubling(6, 6)),
    "mixed activations": replace_module(1, nn.Tanh()),
    "another slope": lambda model: [model.__setitem__(i, nn.LeakyReLU(0.2)) for i in (1, 3)],
    "approximate gelu": lambda model: [model.__setitem__(i, nn.GELU("tanh")) for i in (1, 3)],
    "two linear layers in a row": replace_module(1, nn.Identity()),
    "mismatched sizes": replace_module(2, nn.Linear(5, 6)),
    "a final activation": lambda model: model.append(nn.ReLU()),
    "live dropout": lambda model: model.insert(2, nn.Dropout(0.1)),
    "normalisation": lambda model: model.insert(1, nn.LayerNorm(6)),
    "a reused layer": lambda model: model.insert(2, nn.Sequential(model[2], nn.ReLU())),
    "a shared bias": lambda model: setattr(model[2], "bias", model[0].bias),
    "frozen": lambda model: model[0].bias.requires_grad_(False),
    "reparametrised": lambda model: nn.utils.parametrizations.weight_norm(model[0]),
    "a forward hook": lambda model: model[1].register_forward_hook(lambda *_: None),
    "a hook on the whole": lambda model: model.register_forward_pre_hook(lambda *_: None),
    "a backward hook": lambda model: model[2].register_full_backward_hook(lambda *_: None),
    "a replaced forward": lambda model: setattr(model[1], "forward", torch.sin),
    "float64": lambda model: model.double(),
    "bfloat16": lambda model: model.bfloat16(),
    "another device": lambda model: model.to("meta"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_anything_else_is_left_to_torch(change):
    model = perceptron()
    assert recognise(model, 2, "mse") is not None
    CHANGES[change](model)
    assert recognise(model, 2, "mse") is None


def test_global_hooks_and_autocast_are_left_to_torch():
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert recognise(perceptron(), 2, "mse") is None
    with torch.autocast("cpu"):
        assert recognise(perceptron(), 2, "mse") is None


@pytest.mark.usefixtures("_always_faster")
@pytest.mark.parametrize(
    ("inputs", "labels", "loss"),
    [
        (torch.ones(50, 2, 8), torch.ones(50, 2, 3), "mse"),
        (torch.ones(50, 8).double(), torch.ones(50, 3), "mse"),
        (torch.ones(50, 8), torch.full((50, 3), 0.1, dtype=torch.float64), "mse"),
        (torch.ones(50, 8), torch.full((50,), -100), "cross_entropy"),
    ],
)
def test_data_that_the_engine_would_misread_is_left_to_torch(inputs, labels, loss):
    assert bridge.engine_losses(*recognise(perceptron(), 2, loss), inputs, labels, BATCHES, STEPS, 0.1) is None


def test_a_small_job_does_not_even_load_numba():
    script = """
import sys, numpy, torch
from trainability.numerics.engine.from_torch.rollouts import engine_losses
from trainability.numerics.engine.from_torch.modules import recognise
model = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.ReLU(), torch.nn.Linear(2, 1))
data = torch.ones(3, 1)
print(engine_losses(*recognise(model, 2, "mse"), data, data, numpy.zeros((2, 1, 4), int), (1,), 0.1))
print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["None", "False"]
