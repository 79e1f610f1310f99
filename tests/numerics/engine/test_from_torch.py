import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import trainability as tr
from tests.numerics.engine.oracle import torch_rollout_losses
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.seeds import draw_batches

STEPS, ROLLOUTS = (1, 4), 11


@pytest.fixture(autouse=True)
def _seeded_and_forced():
    with torch.random.fork_rng(), tr.force(route="engine"):
        torch.manual_seed(0)
        yield


def perceptron(width=6, activation=nn.ReLU):
    return nn.Sequential(nn.Linear(8, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, 3))


def labels_for(loss):
    labels = {
        "mse": torch.randn(50, 3),
        "logistic": torch.randn(50, 3).sign(),
        "cross_entropy": torch.randint(3, (50,)),
    }
    return labels[loss]


def gains(model, inputs, labels, loss="mse", **options):
    return tr.k_step_gain(
        model, (inputs, labels), loss, STEPS, 0.1, **{"batch_size": 3, "rollouts": ROLLOUTS} | options
    )


def assert_follows_torch(model, inputs, labels, loss):
    before = [weight.clone() for weight in model.parameters()]
    found = gains(model, inputs, labels, loss)
    assert found.route == ("engine", "")
    assert all(map(torch.equal, before, model.parameters()))
    batches = draw_batches(50, ROLLOUTS, STEPS[-1], 3, seed=0)
    expected = torch_rollout_losses(model.double(), inputs.double(), labels, NamedLoss(loss), batches, STEPS, 0.1)
    kept = np.column_stack([np.ones(ROLLOUTS), *(1 - gain.values for gain in found.values())])
    np.testing.assert_allclose(found.loss * kept, expected, rtol=2e-6)


@pytest.mark.parametrize("loss", ["mse", "logistic", "cross_entropy"])
@pytest.mark.parametrize("width", [6, 60])
@pytest.mark.parametrize("threads", [1, 2])
def test_losses_follow_torch(loss, width, threads):
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_follows_torch(perceptron(width), torch.randn(50, 8), labels_for(loss), loss)
    finally:
        torch.set_num_threads(usual)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU])
def test_nesting_flattening_idle_modules_and_missing_biases(activation):
    shared = activation()
    body = nn.Sequential(nn.Linear(8, 5, bias=False), shared, nn.Dropout(0.5), nn.Linear(5, 4), shared)
    model = nn.Sequential(nn.Flatten(), body, nn.Identity(), nn.Linear(4, 3, bias=False)).eval()
    assert_follows_torch(model, torch.randn(50, 4, 2).transpose(1, 2), labels_for("mse"), "mse")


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
    "a hook on a gradient": lambda model: model[2].weight.register_hook(torch.neg),
    "a replaced forward": lambda model: setattr(model[1], "forward", torch.sin),
    "float64": lambda model: model.double(),
}


def route(model, **options):
    return gains(model, torch.randn(50, 8), labels_for("mse"), rollouts=2, train=True, **options).route


@pytest.mark.parametrize("change", CHANGES)
def test_anything_else_is_left_to_torch(change):
    model = perceptron()
    assert route(model).name == "engine"
    CHANGES[change](model)
    found = route(model)
    assert found.name != "engine" and found.reason


def test_global_hooks_other_optimisers_and_full_batches_are_left_to_torch():
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert route(perceptron()).name != "engine"
    assert route(perceptron(), optimizer="adam").name != "engine"
    assert route(perceptron(), batch_size=None).name != "engine"


def test_a_limit_on_memory_is_obeyed():
    with tr.force(memory=1000):
        assert route(perceptron()).name != "engine"


@pytest.mark.parametrize(
    ("inputs", "labels", "loss"),
    [
        (torch.ones(50, 2, 8), torch.ones(50, 2, 3), "mse"),
        (torch.ones(50, 8), torch.full((50, 3), 0.1, dtype=torch.float64), "mse"),
        (torch.ones(50, 8), torch.tensor([-100, 1] * 25), "cross_entropy"),
        (torch.ones(50, 8), torch.full((50, 3), 1 / 3), "cross_entropy"),
        (torch.ones(50, 8), torch.ones(50, 3), nn.HuberLoss()),
    ],
)
def test_data_that_the_engine_would_misread_is_left_to_torch(inputs, labels, loss):
    assert gains(perceptron(), inputs, labels, loss, rollouts=2).route.name != "engine"


def test_a_small_job_does_not_even_load_numba():
    script = """
import sys, torch, trainability as tr
model = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.ReLU(), torch.nn.Linear(2, 1))
data = torch.ones(3, 1)
print(tr.k_step_gain(model, (data, data), "mse", 1, rollouts=2).route.name == "engine", "numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]
