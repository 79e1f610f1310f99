"""What the remedies ask of a device, as far as a CPU can show it."""

import pytest
import torch
from torch import nn, optim
from torch.overrides import TorchFunctionMode

from tests.numerics.remedies.cases import ON_UNITS, ON_WEIGHTS, assert_same, batch, each_of, perceptron, started
from tests.numerics.units.models import CASES
from trainability import remedies

WAITS = {"item", "cpu", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero"}


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.made.append((func.__name__, [*args, *(kwargs or {}).values()]))
        return func(*args, **kwargs or {})


def learn(model, optimizer, batches):
    for inputs, targets in batches:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()


@each_of(ON_WEIGHTS + ON_UNITS)
def test_the_default_device_does_not_matter(remedy):
    def run(device):
        model, batches = perceptron(bias=-2), list(map(batch, range(15)))
        optimizer = optim.SGD(model.parameters(), 0.01, momentum=0.5)
        with torch.device(device):
            attached = remedy.attach(model, optimizer, batches[0][0])
            learn(model, optimizer, batches)
            attached.load_state_dict(attached.state_dict())
            attached.end_task()
            learn(model, optimizer, batches)
        return model

    assert_same(run("meta"), run("cpu"))


@pytest.mark.parametrize("name", ["flattened", "layer_norm", "batch_norm_after", "grouped", "raw", "recurrent_reader"])
def test_any_wiring_is_found_under_a_default_device_and_no_tensor_moves_as_it_widens(name):
    model, shape, killers, _ = CASES[name]()
    optimizer, inputs = optim.SGD(model.parameters(), 0.01), torch.randn(4, *shape)
    with torch.device("meta"), Calls() as calls:
        attached = remedies.ReDo(threshold=0.99, every=1).attach(model, optimizer, inputs)
        model(inputs).sum().backward()
        optimizer.step()
    assert attached.resets.keys() == killers.keys()
    assert all(attached.resets.values())
    for function, arguments in calls.made:
        moves = any(isinstance(each, str | torch.device) for each in arguments)
        assert not (function == "to" and moves and any(each is torch.float64 for each in arguments))


@pytest.mark.parametrize(
    ("remedy", "waits"),
    [
        (remedies.UPGD(), 0),
        (remedies.Spectral(), 0),
        (remedies.NormalizeProject(), 0),
        (remedies.ContinualBackprop(), 0),
        (remedies.ReDo(every=10), 0),
        (remedies.SelfNormalizedResets(), 1),
    ],
)
def test_how_often_a_step_without_a_reset_waits_for_the_device(remedy, waits):
    model, optimizer, _ = started(remedy, optimizer=optim.SGD)
    batches = list(map(batch, range(3)))
    with Calls() as calls:
        learn(model, optimizer, batches)
    assert sum(name in WAITS for name, _ in calls.made) == 3 * waits
    assert waits or all(name != "numpy" for name, _ in calls.made)


@each_of(ON_UNITS)
def test_units_are_summed_where_the_model_has_moved_since_it_was_attached(remedy):
    model, (inputs, _) = perceptron(), batch(0)
    attached = remedy.attach(model, optim.SGD(model.parameters(), 0.01), inputs)
    watchers = attached._treatment.learner.watchers.values()
    for watcher in watchers:
        watcher.watching = True
    model.to("meta")(inputs.to("meta")).sum().backward()
    assert {watcher.current.device.type for watcher in watchers} == {"meta"}
