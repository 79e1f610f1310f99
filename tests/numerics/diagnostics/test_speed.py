import copy
import math
import re
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from tests.numerics.diagnostics.test_plasticity import dead, mlp, task


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


class Geared(nn.Module):
    """Under SGD, it follows the path of its twin at `speed` times the pace."""

    def __init__(self, speed):
        super().__init__()
        self.weight, self.gear = nn.Parameter(torch.zeros(8, 3)), speed**0.5

    def forward(self, inputs):
        return self.gear * inputs @ self.weight


def regression(count=1000, noise=0.3):
    inputs = torch.randn(count, 8)
    return inputs, inputs[:, :3] + noise * torch.randn(count, 3)


@pytest.mark.parametrize(("speed", "verdict"), [(0.1, "lost"), (0.55, "lost"), (1, "kept"), (3, "kept")])
def test_the_speed_is_the_ratio_of_the_steps_needed(speed, verdict):
    found = tr.plasticity(Geared(speed), regression(), "mse", "sgd", 0.02, steps=60, reference=Geared(1))
    assert (found.speed.mean, found.verdict) == (pytest.approx(speed, rel=0.06), verdict)
    assert found.to_dict()["speed_low"] == found.speed.low <= found.speed.mean <= found.speed.high


def test_a_slow_model_is_not_saved_by_both_having_converged():
    found = tr.plasticity(Geared(0.3), regression(), "mse", "sgd", 0.2, steps=150, reference=Geared(1))
    assert abs(found.gap.mean) < 0.01
    assert (found.verdict, found.speed.mean) == ("lost", pytest.approx(0.3, rel=0.3))


def test_a_twin_has_a_speed_of_one_although_both_overfit():
    inputs, labels = task(120)
    data, model = (inputs, torch.where(torch.rand(120) < 0.3, torch.randint(3, (120,)), labels)), mlp()
    found = tr.plasticity(model, data, "cross_entropy", lr=0.01, eval_data=task(300, 1), reference=copy.deepcopy(model))
    assert found.loss.mean > math.log(3) > 0.1 > found.training_loss
    assert found.speed.mean == pytest.approx(1, abs=0.01)


def test_the_interval_holds_the_true_speed():
    measured = partial(tr.plasticity, Geared(0.5), loss="mse", optimizer="sgd", lr=0.05, steps=40, reference=Geared(1))
    speeds = [measured(regression(noise=1), seed=seed).speed for seed in range(10)]
    assert sum(each.low <= 0.5 <= each.high for each in speeds) >= 8
    assert all(0.3 < each.low < each.high < 0.8 for each in speeds)


@pytest.mark.parametrize("loss", ["mse", lambda outputs, labels: F.l1_loss(outputs, labels)])
@pytest.mark.parametrize("bias", [2000, 1500])
def test_a_head_start_towards_the_best_constant_is_not_kept(loss, bias):
    inputs, model = task()[0], dead()
    model[4].bias.data[:] = bias
    found = tr.plasticity(model, (inputs, 2000 + 500 * inputs[:, :3]), loss, steps=20, reference=mlp)
    assert (found.gap.high < 0, found.verdict) == (True, "unclear")


@pytest.mark.parametrize("loss", ["cross_entropy", "model"])
def test_learning_only_how_common_each_class_is_is_not_kept(loss):
    class Blind(nn.Linear):
        def forward(self, inputs, labels=None):
            logits = self.bias.expand(len(inputs), 3)
            return {"logits": logits} | ({} if labels is None else {"loss": F.cross_entropy(logits, labels)})

    data, model = (task()[0], (torch.rand(1000) < 0.1).long()), Blind(8, 3)
    found = tr.plasticity(model, data, loss, lr=0.01, steps=30, reference=copy.deepcopy(model))
    assert found.curve[:, -1].mean() < 0.8 * found.curve[:, 0].mean()
    assert (found.verdict, math.isnan(found.speed.mean)) == ("unclear", True)


def test_there_is_no_speed_where_the_reference_learns_nothing():
    found = tr.plasticity(mlp(), task(), "cross_entropy", lr=0.01, steps=60, reference=dead())
    assert found.accuracy.mean > 0.9
    assert (found.verdict, math.isnan(found.speed.mean), found.reference_learned) == ("unclear", True, False)


def test_a_model_that_training_ruins_is_not_kept():
    model, data = Geared(1), regression()
    model.gear, model.weight.data[:3] = 10, torch.eye(3) / 10
    found = tr.plasticity(model, data, "mse", lr=0.2, steps=40, reference=Geared(1))
    assert (found.speed.low > 1, found.verdict) == (True, "unclear")
    assert found.reason.endswith("use a smaller lr")


def test_the_change_that_is_named_settles_it():
    measured = partial(
        tr.plasticity, Geared(0.7), regression(2000, 1), "mse", "sgd", 0.03, steps=100, reference=Geared(1)
    )
    found = measured(eval_data=regression(16, 1))
    wanted = re.search(r"give ([\d,]+) examples as eval_data$", found.reason)
    assert (found.verdict, bool(wanted)) == ("unclear", True), found
    assert measured(eval_data=regression(int(wanted[1].replace(",", "")), 1)).verdict == "lost"
    assert measured(repeats=1).reason.endswith("use repeats=4")
