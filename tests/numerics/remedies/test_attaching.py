"""A remedy beside the user's own training loop."""

import copy
import io
import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.utils.checkpoint import checkpoint

import trainability as tr
from tests.marks import needs_torchscript
from tests.numerics.remedies.cases import (
    ALL,
    ON_UNITS,
    ON_WEIGHTS,
    assert_same,
    batch,
    each_of,
    perceptron,
    started,
    train,
)
from trainability import remedies
from trainability.numerics.problem.tensors import flattened, tensors
from trainability.numerics.remedies.rules import REMEDIES

EVERY = each_of(ALL)
CBP = ON_UNITS[-1]
mse = nn.functional.mse_loss


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def usual_result(remedy, steps=40, **options):
    model, optimizer, attached = started(remedy, **options)
    train(model, optimizer, attached, range(steps))
    return model


def loop_with(remedy, step, steps=24, **options):
    """Trains with `step(model, optimizer, inputs, targets)`, and checks that it makes no difference."""
    model, optimizer, _ = started(remedy, **options)
    for index in range(steps):
        step(model, optimizer, *batch(index))
    assert_same(model, usual_result(remedy, steps, **options), 1e-7)


@EVERY
def test_it_resumes_exactly_from_a_file_and_leaves_the_global_generators_alone(remedy):
    model = perceptron()
    before = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    model, optimizer, attached = started(remedy, model)
    assert_same(model, perceptron())
    train(model, optimizer, attached, range(31))
    saved = through_a_file([each.state_dict() for each in (model, optimizer, attached)], weights_only=True)
    train(model, optimizer, attached, range(31, 76))
    np.testing.assert_equal(
        (torch.get_rng_state().numpy(), random.getstate(), np.random.get_state()[1]), (before[0].numpy(), *before[1:])
    )
    other = perceptron()
    other.load_state_dict(saved[0])
    resumed = started(remedy, other)
    for each, state in zip(resumed, saved, strict=True):
        each.load_state_dict(state)
    train(*resumed, range(31, 76))
    assert_same(model, other)
    assert attached.resets == resumed[2].resets


def stored(remedy):
    """The model and the remedy after 34 steps of SGD in version 0.2.0, and the model as that had it after 76."""
    saved = torch.load(Path(__file__).with_name("states_of_0.2.0.pt"), weights_only=True)[type(remedy).__name__]
    model, optimizer, attached = started(remedy, optimizer=optim.SGD)
    model.load_state_dict(saved["model"])
    attached.load_state_dict(saved["remedy"])
    return saved, (model, optimizer, attached)


@each_of([*(ON_WEIGHTS[index] for index in (2, 3, 5, 6, 7, 8)), *ON_UNITS[1:]])
def test_a_state_that_version_0_2_0_saved_loads_whole(remedy):
    saved, (model, optimizer, attached) = stored(remedy)
    old, new = saved["remedy"], attached.state_dict()
    for key in ("state", "counts", "random", "resets", "first_scales", "weights"):
        assert repr(new[key]) == repr(old[key])
    for layer, steps in old["statistics"].items():
        assert len(new["statistics"][layer]) == len(steps)
        for row, (examples, positions, *old_sums) in zip(new["statistics"][layer], steps, strict=True):
            assert row.tolist() == [examples, positions, *flattened(old_sums).tolist()]
    train(model, optimizer, attached, range(34, 76))
    assert attached.steps == 76


@each_of([ON_WEIGHTS[3], ON_WEIGHTS[7]])
def test_a_remedy_that_draws_no_weights_goes_on_as_version_0_2_0_did(remedy):
    saved, (model, optimizer, attached) = stored(remedy)
    train(model, optimizer, attached, range(34, 76))
    torch.testing.assert_close(dict(model.state_dict()), saved["later"], rtol=0, atol=1e-12)


STATES_OF_0_3_0 = Path(__file__).with_name("states_of_0.3.0.pt")


@pytest.mark.parametrize("name", torch.load(STATES_OF_0_3_0, weights_only=True))
def test_a_state_that_version_0_3_0_saved_opens_whole_and_goes_on(name):
    """The file has the remedy and the weights after 34 steps of SGD, and the weights after 76."""
    saved = torch.load(STATES_OF_0_3_0, weights_only=True)[name]
    model, optimizer, attached = started(REMEDIES[name](**saved["remedy"]["settings"]), optimizer=optim.SGD)
    nn.utils.vector_to_parameters(saved["model"], model.parameters())
    attached.load_state_dict(saved["remedy"])
    opened = attached.state_dict()
    assert repr(opened) == repr(saved["remedy"])
    torch.testing.assert_close(tensors(opened), tensors(saved["remedy"]), rtol=0, atol=0)
    train(model, optimizer, attached, range(34, 76))
    torch.testing.assert_close(nn.utils.parameters_to_vector(model.parameters()), saved["later"], rtol=0, atol=1e-9)


@EVERY
def test_once_removed_it_leaves_no_trace(remedy):
    model, optimizer, attached = started(remedy)
    with pytest.warns(UserWarning, match="after 0 steps, and it has never acted") as caught:
        attached.remove()
        attached.remove()
    assert len(caught) == 1
    for each in (*model.modules(), optimizer):
        assert not any(table for name, table in vars(each).items() if "hooks" in name)
    train(model, optimizer, None, range(20))
    assert_same(model, usual_result(remedies.Remedy(), 20))
    with pytest.raises(RuntimeError, match="removed"):
        attached.end_task()


@each_of([ON_WEIGHTS[3], ON_WEIGHTS[7], ON_UNITS[0], CBP])
def test_copies_and_measurements_do_not_reach_it(remedy):
    model, optimizer, attached = started(remedy)
    data, model.remedy = batch(99, 30), attached
    train(model, optimizer, attached, range(13))
    plain = perceptron()
    plain.load_state_dict(model.state_dict())
    for twin in (copy.deepcopy(model), through_a_file(model, weights_only=False)):
        mse(twin(50 * data[0]), data[1]).backward()
        torch.testing.assert_close(twin(data[0]), model(data[0]))
    names = ["readiness", "active_fraction", "effective_rank"]
    assert dict(tr.diagnose(model, data, "mse", diagnostics=names)) == dict(
        tr.diagnose(plain, data, "mse", diagnostics=names)
    )
    tr.k_step_gain(model, data, "mse", steps=9, rollouts=2, optimizer=optimizer)
    train(model, optimizer, attached, range(13, 40))
    assert_same(model, usual_result(remedy))


def test_a_saved_model_loads_without_this_package():
    torch.save(started(CBP)[0], file := io.BytesIO())
    assert b"trainability.numerics" not in file.getvalue()


def test_rollouts_with_the_optimiser_follow_a_rule_on_the_weights():
    model, optimizer, _ = started(remedies.WeightDecay(3), optimizer=optim.Adam)
    plain = perceptron()
    gains = [
        tr.k_step_gain(each, batch(0, 30), "mse", steps=5, rollouts=2, optimizer=own)[5].values
        for each, own in [(model, optimizer), (plain, optim.AdamW(plain.parameters(), 0.01, weight_decay=3))]
    ]
    np.testing.assert_allclose(*gains, rtol=1e-9)


@each_of(ON_UNITS[::3])
def test_passes_that_do_not_train_are_not_counted(remedy):
    def step(model, optimizer, inputs, targets):
        optimizer.zero_grad()
        model(100 * inputs).sum().backward()  # As a discriminator has in the generator's turn.
        optimizer.zero_grad()
        torch.autograd.grad(model(wild := (100 * inputs).requires_grad_()).sum(), wild)
        loss = mse(model(inputs), targets)
        model(100 * inputs)
        with torch.no_grad():
            model(100 * inputs)
        loss.backward()
        model.eval()(100 * inputs)
        model.train()
        optimizer.step()

    loop_with(remedy, step)


@each_of([ON_WEIGHTS[3], *ON_UNITS])
def test_accumulated_gradients_count_as_one_batch(remedy):
    def step(model, optimizer, inputs, targets):
        for rows in (slice(3), slice(3, 8)):
            (mse(model(inputs[rows]), targets[rows], reduction="sum") / targets.numel()).backward()
        optimizer.step()
        optimizer.zero_grad()

    loop_with(remedy, step)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_pass_counts_once(reentrant):
    def step(model, optimizer, inputs, targets):
        optimizer.zero_grad()
        mse(checkpoint(model, inputs.requires_grad_(), use_reentrant=reentrant), targets).backward()
        optimizer.step()

    loop_with(ON_UNITS[2], step)


@each_of([*ON_WEIGHTS[:8:3], ON_WEIGHTS[7], CBP])
@pytest.mark.parametrize("by_keyword", [False, True])
def test_a_closure_as_lightning_passes_one(remedy, by_keyword):
    def step(model, optimizer, inputs, targets):
        def closure():
            optimizer.zero_grad()
            mse(model(inputs), targets).backward()

        optimizer.step(closure=closure) if by_keyword else optimizer.step(closure)

    loop_with(remedy, step)


def test_an_optimiser_that_calls_its_parents_step_is_treated_once():
    class Mine(optim.Adam):
        def step(self, closure=None):
            return super().step(closure)

    assert_same(usual_result(ON_WEIGHTS[3]), usual_result(ON_WEIGHTS[3], optimizer=Mine))


@pytest.mark.parametrize("fused", [False, True])
@each_of([ON_WEIGHTS[3], CBP])
def test_a_gradient_scaler_and_the_steps_that_it_skips(remedy, fused):
    def run(scaler, overflows):
        model = perceptron().float()
        optimizer = optim.Adam(model.parameters(), 0.01, fused=fused)
        attached = remedy.attach(model, optimizer, batch(0)[0])
        for index in range(24):
            inputs, targets = (each.float() for each in batch(index))
            for factor in [torch.inf] * overflows + [1]:
                optimizer.zero_grad()
                scaler.scale(mse(model(factor * inputs), targets)).backward()
                scaler.step(optimizer)
                scaler.update()
        assert attached.steps == 24
        return model

    assert_same(run(torch.amp.GradScaler("cpu"), 1), run(torch.amp.GradScaler("cpu", enabled=False), 0), 1e-6)


@EVERY
@pytest.mark.parametrize("kind", [optim.RMSprop, optim.Rprop, optim.Adafactor, partial(optim.LBFGS, max_iter=2)])
def test_other_optimisers(remedy, kind):
    model, optimizer, attached = started(remedy, optimizer=kind)
    for inputs, _ in map(batch, range(15)):

        def closure(inputs=inputs):
            optimizer.zero_grad()
            (loss := mse(model(inputs), inputs[:, :3])).backward()
            return loss

        optimizer.step(closure)
    attached.end_task()
    assert attached.steps == 15
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_weight_decay_follows_each_groups_schedule_and_spares_what_is_not_trained():
    def run(kind, decay, remedy):
        model = perceptron()
        model[4].bias.requires_grad_(False)
        optimizer = kind([{"params": model[2].parameters()}, {"params": model[4].parameters(), "lr": 0.1}], **decay)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        attached = remedy.attach(model, optimizer)
        for index in range(5):
            train(model, optimizer, attached, [index])
            schedule.step()
        return model

    assert_same(
        run(optim.Adam, {}, remedies.WeightDecay(2)), run(optim.AdamW, {"weight_decay": 2}, remedies.Remedy()), 1e-12
    )


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.token = nn.Embedding(9, 6, sparse=True), nn.Parameter(3 + torch.randn(1, 1, 6))
        self.norm, self.conv, self.head = nn.LayerNorm(6), nn.Conv1d(6, 4, 3), nn.Linear(4, 2)

    def forward(self, ids):
        return self.head(self.conv(self.norm(self.table(ids) + self.token).mT).relu().mean(-1))


@EVERY
def test_embeddings_norms_and_raw_parameters(remedy):
    torch.manual_seed(0)
    model, ids = Tokens(), torch.randint(9, (5, 4))
    optimizer = optim.SGD(model.parameters(), 0.01)
    attached = remedy.attach(model, optimizer, ids)
    model(ids).square().mean().backward()
    optimizer.step()
    attached.end_task()
    # None of them is clipped or pulled to 0.
    assert min(model.norm.weight.min(), model.table.weight.max(), model.token.mean()) > 0.85


def test_shrink_and_perturb_draws_anew_each_time():
    model, _, attached = started(remedies.ShrinkPerturb(shrink=0, perturb=1))
    seen = [model[2].weight.detach().clone()]
    for _ in range(2):
        attached.end_task()
        seen.append(model[2].weight.detach().clone())
    assert len({each.sum().item() for each in seen}) == 3


def test_a_reset_head_goes_on_training_with_the_same_optimiser():
    model, optimizer, attached = started(remedies.ResetHead("zero"))
    train(model, optimizer, attached, range(25))
    assert not model[4].weight.any()
    train(model, optimizer, attached, [25])
    assert model[4].weight.any()


def test_ones_own_remedy():
    class ResetTheBusiest(remedies.Remedy):
        after: int = 3
        reads = ("size",)

        def after_step(self, learner, state):
            if learner.steps == self.after:
                state["chosen"] = learner.statistics()["0"]["size"][-1].argmax()
                learner.reset_units({"0": [state["chosen"]]})

    model, optimizer, attached = started(ResetTheBusiest())
    train(model, optimizer, attached, range(2))
    busiest = model[:2](batch(2)[0]).mean(0).argmax()
    train(model, optimizer, attached, [2])
    assert (~model[2].weight.any(0)).nonzero().tolist() == [[busiest]]
    assert through_a_file(attached.state_dict())["state"] == {"chosen": busiest}


def test_between_tasks_no_values_are_under_way():
    class Reader(remedies.Remedy):
        reads, lookback = ("values", "size"), 2

        def steps_until_due(self, learner, state):
            return 4

        def between_tasks(self, learner, state):
            seen.extend(learner.statistics().values())

    seen, (model, optimizer, attached) = [], started(Reader())
    train(model, optimizer, attached, range(3))
    attached.end_task()
    assert seen and all(each["values"].shape[1] == 0 and each["size"].any() for each in seen)


def test_it_says_so_if_it_sees_no_units():
    model, optimizer, attached = started(remedies.ReDo(every=1))
    optimizer.step()
    with pytest.warns(UserWarning, match="no backward pass"):
        attached.remove()
    assert_same(model, perceptron())


def test_bad_input_names_its_cause():
    model, optimizer, attached = started(remedies.ReDo())
    cases = {
        "needs a batch of inputs": lambda: remedies.ReDo().attach(model, optimizer),
        "to find the head": lambda: remedies.ResetHead().attach(model, optimizer),
        "take no labels": lambda: remedies.ReDo().attach(model, optimizer, batch(0)),
        "trains none": lambda: remedies.L2Init().attach(perceptron(), optimizer),
        "torch optimiser": lambda: remedies.L2Init().attach(model, optim.Adam),
        "line search": lambda: remedies.L2Init().attach(
            model, optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")
        ),
        "every": lambda: remedies.ReDo(every=0),
        "treshold": lambda: remedies.ReDo(treshold=0.1),
        "in its remedy": lambda: attached.load_state_dict(started(CBP)[2].state_dict()),
        "in its settings": lambda: attached.load_state_dict(started(ON_UNITS[0])[2].state_dict()),
        "no state of a remedy": lambda: attached.load_state_dict(optimizer.state_dict()),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_an_ordinary_constructor_is_told_where_settings_go():
    class Mine(remedies.Remedy):
        def __init__(self, rate):
            self.rate = rate

    with pytest.raises(AttributeError, match="annotated field"):
        Mine(0.1)


@needs_torchscript
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_torchscript_takes_a_rule_on_weights_but_no_resets():
    with pytest.raises(TypeError, match="before it is scripted"):
        started(remedies.ReDo(), torch.jit.script(perceptron()))

    train(*(parts := started(remedies.L2Init())), [0])
    assert_same(torch.jit.script(parts[0]), parts[0])

    def normalised():
        return nn.Sequential(perceptron(), nn.LayerNorm(3).double())

    for remedy in (remedies.WeightDecay(0.5), remedies.L2Init(0.5), remedies.WeightClipping(0.9)):
        model, optimizer, attached = started(remedy, torch.jit.script(normalised()))
        train(model, optimizer, attached, range(3))
        assert_same(model, usual_result(remedy, 3, model=normalised()), 1e-12)
