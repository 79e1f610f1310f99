"""Users' remedies on the engine, against the same ones attached to a torch model."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

from tests.numerics.engine.oracle import as_vectors, build_module
from tests.numerics.remedies.cases import assert_same, each_of
from tests.numerics.testbeds.small import small_setup
from trainability import remedies


class PullBack(remedies.Remedy):
    def start(self, learner):
        return learner.copy_weights(learner.weights)

    def after_step(self, learner, state):
        for name, weight in learner.weights.items():
            weight += 0.1 * (state[name] - weight)

    def between_tasks(self, learner, state):
        state.update(self.start(learner))


class PullBackOnArrays(PullBack):
    on_engine = True


class ThroughFlatViews(remedies.Remedy):
    def after_step(self, learner, state):
        for weight in learner.weights.values():
            weight.view(-1)[-1] -= 0.01 * weight.abs().view(-1).max()
            weight.flatten()[::3] *= 0.99


class Rebinding(remedies.Remedy):
    def after_step(self, learner, state):
        for weight in learner.weights.values():
            weight.data = weight.data.clamp(-0.3, 0.3)

    def between_tasks(self, learner, state):
        for weight in learner.weights.values():
            weight.data = weight.data / 2


class PenaltyByAutograd(remedies.Remedy):
    def before_step(self, learner, state):
        for name, weight in learner.weights.items():
            with torch.enable_grad():
                (slope,) = torch.autograd.grad(weight.pow(4).sum(), weight)
            weight.grad.mul_(0.5)
            learner.add_to_gradient(name, slope * learner.step_size(name))

    def after_step(self, learner, state):
        for name, gradient in learner.gradients.items():
            learner.weights[name].sub_(gradient, alpha=0.001)


class RebindingGradients(remedies.Remedy):
    def before_step(self, learner, state):
        for name, weight in learner.weights.items():
            if name.endswith("bias"):
                weight.grad = -weight.grad
            else:
                weight.grad.data = weight.grad + 0.1 * weight


class ByEveryStatistic(remedies.Remedy):
    reads = ("values", "mean", "size", "firing", "incoming", "outgoing", "contribution", "gradient")

    def after_step(self, learner, state):
        for layer, seen in learner.statistics().items():
            total = seen["values"].max(axis=1) + sum(seen[name] for name in self.reads[1:])
            learner.weights[f"{layer}.bias"].sub_(torch.tensor(total[0]), alpha=0.001)


OWN = PullBack, PullBackOnArrays, ThroughFlatViews, Rebinding, RebindingGradients, PenaltyByAutograd, ByEveryStatistic


@each_of([kind() for kind in OWN])
@pytest.mark.parametrize(("testbed", "optimizer", "batch_size"), [("pmnist", "sgd", 1), ("scr", "adam", 3)])
def test_it_does_what_it_does_to_a_torch_model(remedy, testbed, optimizer, batch_size):
    sizes = {"train_tasks": 2, "train_examples": 15, "train_batch_size": batch_size}
    setup = small_setup(testbed, optimizer=optimizer, train_lr=0.01, **sizes)
    run = setup.trainer.train([0], remedy)[0]
    twin, last = (build_module(setup.trainer.network, each).double() for each in as_vectors(run.checkpoints))
    stepper = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer](twin.parameters(), lr=0.01)
    attached = remedy.attach(twin, stepper, torch.ones(2, setup.stream.inputs))
    loss = nn.functional.mse_loss if testbed == "scr" else nn.functional.cross_entropy
    for age, task in enumerate(islice(setup.stream.training_tasks([0]), 2)):
        if age:
            attached.end_task()
        parts = (torch.tensor(part[task.picks[0]]).double().split(batch_size) for part in task.table)
        for inputs, targets in zip(*parts, strict=True):
            stepper.zero_grad()
            loss(twin(inputs), targets).backward()
            stepper.step()
    assert_same(last, twin, 2e-5)
    assert torch.is_grad_enabled()


def test_gradients_are_refused_to_a_remedy_for_which_none_are_kept():
    class Late(remedies.Remedy):
        after_step = PenaltyByAutograd.after_step

    with pytest.raises(ValueError, match="defines before_step"):
        small_setup("scr").trainer.train([0], Late())


def test_a_subclass_may_use_torch_and_the_global_generators():
    class Noisy(remedies.ReDo):
        def between_tasks(self, learner, state):
            assert learner.statistics() == {}
            for weight in learner.weights.values():
                weight.add_(torch.randn_like(weight), alpha=np.random.random())

    setup, found = small_setup("scr", train_lr=0), []
    for seed in 1, 2:
        before = torch.manual_seed(seed).get_state()
        found.append(as_vectors(setup.trainer.train([0], Noisy())[0].checkpoints))
        assert torch.get_rng_state().equal(before)
    np.testing.assert_equal(*found)
    assert np.diff(found[0], axis=0).all()


WITHOUT_TORCH = """
import sys
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.training.continual import train_runs
from trainability.paper_checks.study.bench import setup_of
from trainability.paper_checks.study.settings import Settings

for batch_size in 1, 4:
    settings = Settings(train_tasks=2, train_examples=120, checkpoint_every=2, train_batch_size=batch_size)
    for name, kind in REMEDIES.items():
        if kind.on_engine or name == "none":
            train_runs(setup_of(settings).engine, settings, [0], kind())
assert "torch" not in sys.modules
"""


def test_the_remedies_that_work_on_arrays_load_no_torch():
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], check=True)
