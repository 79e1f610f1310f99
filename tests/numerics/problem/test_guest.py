"""Traces that only a rare branch, a library or a hook would leave."""

import copy
import random
import warnings
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import trainability as tr

INPUTS = torch.linspace(-1, 1, 160).view(40, 4)
LABELS = torch.arange(40) % 3


def network(middle=nn.Tanh):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), middle(), nn.Linear(8, 3))


def generators():
    return (
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    )


def measure(model, data, loss="cross_entropy"):
    return tr.readiness(model, data, loss, batches=16), tr.k_step_gain(model, data, loss, 2, 0.1, rollouts=4)[2].mean


class RarelyNoisy(nn.Linear):
    def forward(self, inputs):
        if (inputs == INPUTS[1, 0]).any():
            inputs = inputs + torch.randn_like(inputs)
        return super().forward(inputs)


class Augmented(Dataset):
    def __init__(self, augment):
        self.augment = augment

    def __len__(self):
        return len(INPUTS)

    def __getitem__(self, row):
        return self.augment(INPUTS[row]), LABELS[row]


def test_a_draw_on_a_rare_branch_is_private_and_not_exact():
    model = RarelyNoisy(4, 3)
    before, found = generators(), measure(model, (INPUTS, LABELS))
    assert generators() == before and found == measure(model, (INPUTS, LABELS))
    assert found[0].method == "sampled"


def test_an_augmentation_draws_privately():
    model, data = network(), Augmented(lambda x: x + torch.rand(4) if torch.rand(()) < 0.1 else x)
    before, found = generators(), measure(model, data)
    assert generators() == before and found == measure(model, data)
    assert found != measure(model, (INPUTS, LABELS))


class Monitor:
    def __init__(self):
        self.calls, self.seen = 0, defaultdict(list, output=[])

    def note(self, module, inputs, output):
        self.calls += 1
        self.seen["output"].append(output)


def test_what_hooks_write_to_is_left_alone():
    model, monitor, kept, total, calls = network(), Monitor(), [], torch.zeros(()), 0

    def count(module, inputs, output):
        nonlocal calls
        calls += 1
        kept.append(output)
        total.add_(output.detach().sum())

    model[0].register_forward_hook(monitor.note)
    model[1].register_forward_hook(count)
    found = measure(model, (INPUTS, LABELS))[0]
    assert (monitor.calls, monitor.seen, kept, total, calls) == (0, {"output": []}, [], 0, 0)
    assert found.readiness == pytest.approx(measure(network(), (INPUTS, LABELS))[0].readiness, rel=1e-5)


def test_a_loss_reads_what_the_measurements_own_hook_wrote():
    model, kept = network(), {}
    model[1].register_forward_hook(lambda module, inputs, output: kept.update(hidden=output))

    def loss(outputs, labels):
        return nn.functional.cross_entropy(outputs, labels) + kept["hidden"].square().mean()

    found = tr.readiness(model, (INPUTS, LABELS), loss, None)
    assert not kept
    value = loss(model(INPUTS), LABELS)
    squared = sum(each.square().sum() for each in torch.autograd.grad(value, list(model.parameters())))
    assert found.strength == pytest.approx((squared / value).item(), rel=1e-5)


def test_vmap_does_not_warn_of_our_calls_but_still_of_the_users():
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), nn.Mish())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tr.diagnose(model, (INPUTS, LABELS), "cross_entropy")
    assert not caught
    with pytest.warns(UserWarning, match="performance drop"):
        torch.vmap(lambda row: row.clone().addcmul_(row, row))(INPUTS)


@pytest.mark.parametrize("live", [False, True])
def test_a_gain_measured_again_in_float64_is_of_the_same_checkpoint(live):
    def gain(train_meanwhile):
        model = network(lambda: nn.LayerNorm(8))
        optimizer = torch.optim.Adam(model.parameters())

        def train(*_):
            nn.functional.cross_entropy(model(INPUTS), LABELS).backward()
            optimizer.step()

        train()
        options = {"optimizer": optimizer if live else None} | ({"progress": train} if train_meanwhile else {})
        return tr.k_step_gain(model, (INPUTS, LABELS), "cross_entropy", 1, 1e-9, rollouts=3, **options)[1].mean

    assert gain(True) == gain(False) != 0


class ZeroState(nn.GRU):
    def forward(self, inputs):
        return super().forward(inputs[None] @ torch.eye(4), torch.zeros(1, len(inputs), 3))[0][0]


def test_float32_constants_do_not_keep_a_gain_from_float64():
    torch.manual_seed(0)
    model = ZeroState(4, 3)
    twin = copy.deepcopy(model).double()
    value = nn.functional.cross_entropy(nn.GRU.forward(twin, INPUTS[None].double())[0][0], LABELS)
    squared = sum(each.square().sum() for each in torch.autograd.grad(value, list(twin.parameters())))
    found = tr.k_step_gain(model, (INPUTS, LABELS), "cross_entropy", 1, 1e-7, None)[1].mean
    assert found == pytest.approx(1e-7 * (squared / value).item(), rel=1e-4)


def test_rrelu_draws_nothing_in_eval_mode():
    assert measure(network(nn.RReLU), DataLoader(Augmented(torch.clone)))[0].method == "exact"


def test_a_model_that_draws_from_pythons_generator_is_sampled():
    model = network()
    model.register_forward_hook(lambda module, inputs, outputs: outputs * random.uniform(1, 2))
    found = tr.readiness(model, (INPUTS, LABELS), "cross_entropy", batches=2)
    assert (found.method, "draws random numbers" in found.notes[0]) == ("sampled", True)


class NoisyInTraining(nn.ReLU):
    def forward(self, inputs):
        return super().forward(inputs + torch.randn_like(inputs) if self.training else inputs)


def test_a_draw_that_is_never_made_changes_no_diagnostic():
    found, expected = (
        tr.diagnose(network(each), (INPUTS, LABELS), "cross_entropy") for each in (NoisyInTraining, nn.ReLU)
    )
    assert found.to_dict() == pytest.approx(expected.to_dict(), rel=1e-5)
