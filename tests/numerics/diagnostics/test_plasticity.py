import copy
import io
import math
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

import trainability as tr
from tests.marks import needs_torchscript
from tests.numerics.zoo import ZOO, Net


def mlp(activation=nn.ReLU, width=32):
    return nn.Sequential(nn.Linear(8, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, 3))


def task(count=1000, seed=0):
    inputs = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs[:, :3].argmax(1)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def scaled(model, factor):
    for weight in model.parameters():
        weight.detach().mul_(factor)
    return model


def dead(model=None):
    model = model or mlp()
    model[2].bias.detach().fill_(-20)
    return model


def trained(model, data, steps=100):
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(data[0]), data[1]).backward()
        optimizer.step()
    return optimizer


@pytest.mark.parametrize("make", [dead, lambda: scaled(mlp(nn.Tanh), 50), lambda: scaled(mlp(), 10)])
def test_dead_saturated_and_large_networks_have_lost_it(make):
    found = tr.plasticity(make(), task(), "cross_entropy")
    assert (found.verdict, found.speed.high < 0.6) == ("lost", True)
    assert 0 < found.gap.low < found.gap.mean == pytest.approx(found.loss.mean - found.reference_loss.mean)
    assert found.accuracy.mean < 0.9 < found.reference_accuracy.mean


def test_a_fresh_network_and_a_head_start_have_kept_it():
    model = mlp()
    found = tr.plasticity(model, task(), "cross_entropy", reference=mlp)
    assert (found.verdict, found.speed.low < 1 < found.speed.high) == ("kept", True)
    assert repr(found).startswith(f"Plasticity kept: it learns at {found.speed:.2f} of a fresh network's speed.")
    optimizer = trained(model, task(seed=1))
    found = tr.plasticity(model, task(), "cross_entropy", optimizer, steps=50)
    assert (found.verdict, found.gap.high < 0, found.speed.low > 2) == ("kept", True, True)
    assert found.training.startswith("Adam at step size 0.003, with its state, 50 steps of 32")


def test_the_losses_are_those_of_a_plain_loop_on_the_examples_given():
    model, other, data, unseen = mlp(), mlp(nn.Tanh, 5), task(50), task(30, seed=1)
    found = tr.plasticity(
        model, data, "cross_entropy", lr=3e-3, batch_size=None, steps=9, reference=other, eval_data=unseen
    )
    for each, loss, accuracy in (
        (model, found.loss, found.accuracy),
        (other, found.reference_loss, found.reference_accuracy),
    ):
        trained(each, data, 9)
        assert loss.mean == pytest.approx(F.cross_entropy(each(unseen[0]), unseen[1]).item(), rel=1e-5)
        assert accuracy.mean == pytest.approx((each(unseen[0]).argmax(1) == unseen[1]).float().mean().item())


def test_what_cannot_generalise_is_unclear_even_where_the_dead_network_ends_lower():
    data = task(100)[0], torch.randint(3, (100,))
    found = tr.plasticity(dead(), data, "cross_entropy", lr=0.01)
    assert found.reference_curve[:, -1].mean() < 0.1 < 2 < found.reference_loss.mean
    assert (found.verdict, found.gap.mean < 0) == ("unclear", True)
    assert found.reason.endswith("give more examples")


@pytest.mark.parametrize("apart", [False, True])
def test_a_copy_as_reference_sees_the_same_batches_and_masks(apart):
    model = nn.Sequential(mlp(), nn.BatchNorm1d(3), nn.Dropout(0.2))
    twin = copy.deepcopy(model)
    twin.differs = True if apart else None
    model.differs = None
    found = tr.plasticity(model, task(), "cross_entropy", steps=10, reference=twin)
    np.testing.assert_allclose(found.curve, found.reference_curve, rtol=1e-4)
    assert abs(found.gap.mean) < 1e-3 < found.curve[:, 0].std()


def test_a_loss_and_a_live_optimiser_follow_a_reference_of_another_kind():
    model, other = mlp(), mlp(nn.Tanh)

    def measured(trained, reference):
        optimizer = torch.optim.SGD(
            [{"params": trained[0].parameters(), "lr": 0.3}, {"params": trained[4].parameters()}], 0.1
        )
        penalised = lambda outputs, labels: F.cross_entropy(outputs, labels) + trained[0].weight.square().mean()  # noqa: E731
        return tr.plasticity(trained, task(), penalised, optimizer, steps=5, repeats=2, reference=reference)

    assert measured(model, other).reference_loss.mean == pytest.approx(measured(other, None).loss.mean, rel=1e-5)


def test_a_factory_gives_each_repeat_a_model_whatever_its_width():
    model = mlp()
    found = tr.plasticity(
        model,
        task(40),
        "cross_entropy",
        trained(model, task(), 1),
        batch_size=None,
        steps=1,
        reference=lambda: mlp(width=4),
    )
    assert found.curve.std() < 1e-6 < 1e-3 < found.reference_curve.std()


def test_hooks_act_on_both():
    model = mlp()
    for weight in model.parameters():
        weight.register_hook(torch.zeros_like)
    found = tr.plasticity(model, task(40), "cross_entropy", batch_size=None, steps=3)
    assert np.ptp(found.curve, axis=1).max() < 1e-6 > np.ptp(found.reference_curve, axis=1).max()


def test_divergence_is_reported():
    data = task()[0], task()[0][:, :3]
    found = tr.plasticity(scaled(mlp(nn.SiLU), 30), data, "mse", torch.optim.SGD, 0.05, steps=50)
    assert (found.verdict, found.loss.mean, found.speed.mean) == ("lost", math.inf, 0)
    assert "diverged in 4 of 4" in repr(found)
    found = tr.plasticity(mlp(nn.SiLU), data, "mse", torch.optim.SGD, 1e3, steps=50)
    assert found.verdict == "unclear"
    assert "smaller lr" in found.reason and "speed" not in found.to_dict()
    found.plot().savefig(io.BytesIO())


@pytest.mark.parametrize("collated", [False, True])
def test_the_copies_of_an_example_stay_on_one_side(collated):
    inputs, labels = task(50)[0].repeat(6, 1), torch.randint(3, (50,)).repeat(6)
    items = [{"input": each, "label": label, "kind": "text"} for each, label in zip(inputs, labels, strict=True)]
    collate = lambda items: [torch.stack([each[key] for each in items]) for key in ("input", "label")]  # noqa: E731
    data = DataLoader(items, collate_fn=collate) if collated else (inputs, labels)
    found = tr.plasticity(mlp(), data, "cross_entropy", lr=0.03, steps=60, reference=mlp, repeats=2)
    assert found.training.endswith("240 examples, 10 held out")
    assert found.training_loss < 0.2 < 1 < found.loss.mean


def test_an_attached_remedy_resets_units_in_the_copies_alone():
    model = dead()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    options = {"steps": 60, "repeats": 2, "reference": mlp}
    assert tr.plasticity(model, task(), "cross_entropy", optimizer, **options).loss.mean > 1
    attached = tr.remedies.ReDo(every=5).attach(model, optimizer, task(4)[0])
    assert tr.plasticity(model, task(), "cross_entropy", optimizer, **options).loss.mean < 0.4
    assert (attached.steps, sum(attached.resets.values()), model[2].bias.max().item()) == (0, 0, -20)


def test_a_remedy_pulls_the_reference_to_its_own_start():
    def measured(model, reference):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        tr.remedies.L2Init(strength=1.0).attach(model, optimizer, task(4)[0])
        return tr.plasticity(model, task(), "cross_entropy", optimizer, steps=20, repeats=2, reference=reference)

    model, other = mlp(), scaled(mlp(), 2)
    assert measured(model, other).reference_loss.mean == pytest.approx(measured(other, model).loss.mean, rel=1e-5)


def test_a_live_optimiser_may_hold_another_network_too():
    actor, critic = mlp(), mlp()
    measured = partial(tr.plasticity, actor, task(), "cross_entropy", steps=5, reference=mlp)
    found = measured(torch.optim.Adam([*actor.parameters(), *critic.parameters()]))
    assert found.loss.mean == pytest.approx(measured("adam").loss.mean, rel=1e-5)
    assert "6 of the optimiser's parameters are not the model's" in repr(found)
    with pytest.raises(ValueError, match="over the model's parameters"):
        measured(torch.optim.Adam(critic.parameters()))


@pytest.mark.parametrize(
    "name", ["in_place", "packed_sequences", "causal_self_attention", "dicts", "tuples", "checkpointed"]
)
def test_unusual_models(name):
    model, inputs, labels = ZOO[name]()
    found = tr.plasticity(model, (inputs, labels), "cross_entropy", steps=3, repeats=2)
    assert math.isfinite(found.gap.high)


def test_padded_batches_of_a_language_model():
    transformers = pytest.importorskip("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, vocab_size=12))

    def collate(items):
        labels = nn.utils.rnn.pad_sequence(items, batch_first=True, padding_value=-100)
        return {"input_ids": labels.clamp(0), "attention_mask": (labels >= 0).long(), "labels": labels}

    loader = DataLoader(
        [torch.arange(start, start + 3 + start % 3) for start in list(range(6)) * 5], collate_fn=collate
    )
    for loss in "model", "cross_entropy":
        found = tr.plasticity(model, loader, loss, lr=0.01, batch_size=8, steps=50, eval_data=loader, repeats=2)
        assert max(found.loss.mean, found.reference_loss.mean) < 1
    assert found.accuracy.mean > 0.9


@needs_torchscript
def test_graphs():
    geometric = pytest.importorskip("torch_geometric")
    edges = torch.tensor([[0, 1], [1, 0]])
    nodes = [torch.randn(2 + index % 3, 4) for index in range(40)]
    graphs = [geometric.data.Data(x=x, edge_index=edges, y=x[:, :1].mean(0)) for x in nodes]

    def forward(self, batch):
        return geometric.nn.global_mean_pool(self.conv(batch.x, batch.edge_index), batch.batch)

    model, loader = Net(forward, conv=geometric.nn.GCNConv(4, 1)), geometric.loader.DataLoader(graphs)
    assert tr.plasticity(model, loader, "mse", lr=0.1, steps=40, repeats=2).loss.mean < 0.05
    assert tr.plasticity(model, loader, steps=3, repeats=2).random_targets


class Augmented(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return torch.randn(8), index % 3


@pytest.mark.parametrize("options", [{}, {"eval_data": Augmented()}, {"reference": mlp}, {"random_targets": True}])
def test_it_leaves_no_trace_and_repeats_itself(options):
    model, data = nn.Sequential(mlp(), nn.BatchNorm1d(3)), task(40) if "eval_data" in options else Augmented()
    optimizer = trained(model, task(), 2)
    model.eval()

    def state():
        held = model.state_dict(), optimizer.state_dict(), [each.grad for each in model.parameters()], model.training
        return repr((held, torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3]))

    before = state()
    first, second = (tr.plasticity(model, data, "cross_entropy", optimizer, steps=3, **options) for _ in range(2))
    assert state() == before
    assert np.array_equal(first.reference_curve, second.reference_curve)
    assert first.gap == second.gap


def test_progress_rises_to_the_whole():
    shares = []
    tr.plasticity(
        mlp(),
        task(),
        "cross_entropy",
        steps=3,
        reference=mlp(width=4),
        progress=lambda _, done, total: shares.append(done / total),
    )
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": 10**9}, "at most"),
        ({"reference": 3}, "reference must be a model"),
        ({"reference": lambda: 3}, "must return a torch.nn.Module"),
        ({"data": task(1)}, "pass eval_data"),
        ({"data": (task()[0].index_fill(0, torch.tensor(5), math.nan), task()[1])}, "inputs hold NaN"),
        ({"data": (task()[0], task()[1].index_fill(0, torch.tensor(5), 7))}, "label 7 is out of range"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.plasticity(**{"model": mlp(), "data": task(), "loss": "cross_entropy", "steps": 30} | options)
