"""What `attach` refuses, and a remedy that has never acted."""

import warnings

import pytest
import torch
from torch import nn, optim

from tests.numerics.remedies.cases import ALL, batch, each_of, perceptron, started, train
from trainability import remedies


class Lion(optim.Optimizer):
    def __init__(self, params, lr, beta=0.9):
        super().__init__(params, {"lr": lr, "beta": beta})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                self.update(weight, self.state[weight], group)

    def update(self, weight, state, group):
        weight -= group["lr"] * state.setdefault("m", 0 * weight).lerp_(weight.grad, 1 - group["beta"]).sign()


class Averaging(Lion):
    """As a schedule-free optimiser does, it moves the weights towards a sequence of its own."""

    def update(self, weight, state, group):
        state["k"] = state.get("k", 0) + 1
        weight.lerp_(state.setdefault("other", weight.clone()).sub_(group["lr"] * weight.grad), 1 / state["k"])


class DualAveraging(Lion):
    """As MADGRAD does, it computes the weights from the first ones."""

    def update(self, weight, state, group):
        total = state.setdefault("total", 0 * weight).add_(weight.grad)
        weight.lerp_(state.setdefault("first", weight.clone()) - group["lr"] * total, 0.1)


class Quantised(Lion):
    def update(self, weight, state, group):
        state["m"] = (weight.grad > 0).to(torch.uint8)


class Sharp(optim.SGD):
    def step(self, closure):
        (weight, *_), size = self.param_groups[0]["params"], 0.05
        weight.data += size
        closure()
        weight.data -= size
        super().step()


class Wrapping(optim.Optimizer):
    def __init__(self, params, lr):
        self.inner = optim.Adam(params, lr)
        super().__init__(self.inner.param_groups, {})


class Broken(Lion):
    def step(self):
        raise RuntimeError("call train() first")


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Averaging, "undo"),
        (DualAveraging, "undo"),
        (Quantised, "quantised"),
        (Sharp, "could not be built"),
        (Wrapping, "another optimiser"),
        (Broken, "could not be built"),
    ],
)
def test_an_optimiser_that_cannot_be_vouched_for_is_refused_by_name(kind, reason):
    with pytest.raises(TypeError, match=f"{kind.__name__}: .*{reason}"):
        started(remedies.ShrinkPerturb(), optimizer=kind)


def test_a_plain_optimiser_of_ones_own_is_tried_without_being_touched():
    model, before = perceptron(), torch.get_rng_state()
    model, optimizer, attached = started(remedies.ReDo(threshold=0, every=2), model, Lion)
    assert not optimizer.state
    assert torch.equal(torch.get_rng_state(), before)
    train(model, optimizer, attached, range(2))
    assert optimizer.state[model[2].weight]["m"].any(0).tolist() == [False] * 3 + [True] * 6


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@each_of(ALL)
def test_half_precision_is_refused_for_small_changes_and_takes_large_ones(remedy, dtype):
    model = perceptron().to(dtype)
    between_tasks = remedy.overrides("between_tasks") and not getattr(remedy, "every", 0)
    if remedy.reads or between_tasks or isinstance(remedy, remedies.WeightClipping):
        model, optimizer, attached = started(remedy, model, optim.SGD)
        for index in range(12):
            model(batch(index)[0].to(dtype)).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        attached.end_task()
        assert all(each.dtype is dtype and each.isfinite().all() for each in model.parameters())
    else:
        with pytest.raises(TypeError, match=f"{dtype}.*round"):
            started(remedy, model)


def test_a_model_that_is_cast_after_attach_is_refused_at_its_next_step():
    model, optimizer, _ = started(remedies.WeightDecay())
    model.bfloat16()
    with pytest.raises(TypeError, match="bfloat16"):
        optimizer.step()


def test_an_optimiser_without_a_step_size_is_named_if_one_is_needed():
    model, optimizer, attached = started(remedies.WeightDecay())
    optimizer.param_groups[0]["lr"] = None
    with pytest.raises(ValueError, match="Adam has no lr"):
        train(model, optimizer, attached, [0])


def test_a_decay_that_single_precision_would_round_away_is_refused_but_not_for_a_warm_up():
    model = nn.Linear(2, 2)
    optimizer = optim.SGD(model.parameters(), 1e-3)
    with pytest.raises(ValueError, match=r"1e-08, which torch\.float32 would round away"):
        remedies.WeightDecay(1e-5).attach(model, optimizer)
    assert not any(table for each in (model, optimizer) for name, table in vars(each).items() if "hooks" in name)
    optim.lr_scheduler.LinearLR(optimizer, 1e-6)
    remedies.WeightDecay().attach(model, optimizer)


@pytest.mark.parametrize(
    "remedy",
    [remedies.ShrinkPerturb(), remedies.ReDo(), remedies.NormalizeProject(), remedies.ContinualBackprop()],
    ids=["no task ends", "not yet due", "no normalisation", "no mature unit"],
)
def test_a_remedy_that_has_never_acted_says_so(remedy):
    model, optimizer, attached = started(remedy)
    train(model, optimizer, attached, range(5))
    assert "never acted" in str(attached)
    with pytest.warns(UserWarning, match="after 5 steps, and it has never acted") as caught:
        attached.remove()
    assert caught[0].filename == __file__


class ThroughData(remedies.Remedy):
    def after_step(self, learner, state):
        learner.weights["0.bias"].data *= 0.5


@each_of([*(each for each in ALL if not isinstance(each, remedies.NormalizeProject)), ThroughData(), remedies.Remedy()])
def test_one_that_has_acted_does_not_even_once_it_is_resumed(remedy):
    parts, resumed = started(remedy), started(remedy)[2]
    train(*parts, range(max(25, getattr(remedy, "every", 0))))
    resumed.load_state_dict(parts[2].state_dict())
    with warnings.catch_warnings(action="error"):
        for attached in parts[2], resumed:
            assert "never acted" not in str(attached)
            attached.remove()
