"""The model is only read, and yet whatever refers to it gives the right numbers."""

import copy
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import trainability as tr
from tests.numerics.zoo import Net
from trainability.paper_checks.user_metric import evaluate_metric

X, CLASSES = torch.arange(48.0).view(12, 4).sin().double(), torch.arange(12) % 3
MODEL = FEATURES = None


def net(function=lambda s, x: s.b(s.a(x).tanh()), **parts):
    torch.manual_seed(0)
    return Net(function, a=nn.Linear(4, 6), b=nn.Linear(6, 3), **parts).double()


def penalty_in_a_closure():
    model = net()
    weights = list(model.parameters())
    return model, lambda f, y: F.cross_entropy(f, y) + sum(each.square().sum() for each in weights)


def penalty_by_identity():
    model = net()
    starts = {id(each): each.detach() + 1 for each in model.parameters()}
    return model, lambda f, y: F.cross_entropy(f, y) + (model.a.bias - starts[id(model.a.bias)]).square().sum()


def penalty_keyed_by_parameters():
    model = net()
    starts, spared = {each: each.detach() + 1 for each in model.parameters()}, {model.a.bias}

    def loss(f, y):
        pulled = [each for each in model.parameters() if each not in spared]
        return F.cross_entropy(f, y) + sum((each - starts[each]).square().sum() for each in pulled)

    return model, loss


def bound_methods():
    class Agent:
        def __init__(self):
            self.model, self.lock = net(), threading.Lock()
            self.model.a.register_forward_hook(self.keep)

        def keep(self, module, inputs, output):
            with self.lock:
                self.kept = output

        def loss(self, f, y):
            return F.cross_entropy(f, y) + self.kept.square().mean()

    agent = Agent()
    return agent.model, agent.loss


def global_variables():
    global MODEL
    MODEL = net()

    def keep(module, inputs, output):
        global FEATURES
        FEATURES = output * MODEL.a.bias

    MODEL.a.register_forward_hook(keep)
    return MODEL, lambda f, y: F.cross_entropy(f, y) + FEATURES.square().mean()


def methods_that_name_the_model():
    def forward(s, x):
        s.extra = s.a(x).square().mean()
        return s.b(s.a(x).tanh())

    class Base:
        def __call__(self, f, y):
            return F.cross_entropy(f, y) + model.extra

    class Doubled(Base):
        def __call__(self, f, y):
            return 2 * super().__call__(f, y)

    model = net(forward)
    return model, Doubled()


def replaced_forward():
    model = net()
    inner = model.a.forward
    model.a.forward = partial(lambda scale, x: scale * inner(x), 3)
    return model, F.cross_entropy


def through_a_python_module():
    holder = type(sys)("holder")
    holder.model = net()
    return holder.model, lambda f, y: F.cross_entropy(f, y) + holder.model.a(X).square().mean()


@pytest.mark.parametrize(
    "make",
    [
        penalty_in_a_closure,
        penalty_by_identity,
        penalty_keyed_by_parameters,
        bound_methods,
        global_variables,
        methods_that_name_the_model,
        replaced_forward,
        through_a_python_module,
    ],
)
def test_what_refers_to_the_model_follows_the_copy(make):
    model, loss = make()
    strength = tr.readiness(model, (X, CLASSES), loss, batches=2).strength
    start = loss(model(X), CLASSES)
    slopes = torch.autograd.grad(start, list(model.parameters()))
    assert strength == pytest.approx(sum(each.square().sum() for each in slopes).item() / start.item())
    gain = tr.k_step_gain(model, (X, CLASSES), loss, 3, 0.05, None)[3].mean
    for _ in range(3):
        slopes = torch.autograd.grad(loss(model(X), CLASSES), list(model.parameters()))
        for weight, slope in zip(model.parameters(), slopes, strict=True):
            weight.data -= 0.05 * slope
    assert gain == pytest.approx(1 - loss(model(X), CLASSES).item() / start.item())


def noisy(s, x):
    return s.b(F.dropout(s.a(x), 0.3).tanh()) * (1 + random.random() + np.random.rand())


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row] + torch.randn(4) + np.random.normal(size=4) + random.gauss(0, 1), CLASSES[row]


def everything_global():
    generators = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    switches = torch.backends.mha.get_fastpath_enabled(), torch.backends.cuda.flash_sdp_enabled()
    return generators, torch.get_rng_state().tolist(), switches, list(warnings.filters)


def test_nothing_is_changed_even_for_a_moment():
    model, seen = net(noisy, norm=nn.BatchNorm1d(4)), []
    own, hidden = list(model.parameters()), type(sys)("hidden")
    hidden.look = lambda: seen.append((everything_global(), model.training, list(map(id, model.parameters()))))
    model.a.register_forward_hook(lambda *_: hidden.look())
    tr.diagnose(net(noisy), Augmented(), "cross_entropy", None, lr=0.1, steps=1)  # Imports add warning filters.
    before = everything_global()
    tr.diagnose(model, Augmented(), "cross_entropy", None, lr=0.1, steps=1)
    assert seen
    assert all(each == (before, True, list(map(id, own))) for each in seen)


def test_searches_and_metrics_leave_the_generators_alone_throughout():
    model, states, hidden = net(), [], type(sys)("hidden")
    hidden.look = lambda: states.append(everything_global()[:2])

    def metric(model, inputs, labels, loss):
        torch.manual_seed(3)
        first = torch.rand(())
        torch.manual_seed(3)
        assert first == torch.rand(())
        hidden.look()
        return first + np.random.rand()

    hidden.look()
    tr.check_bound(lambda *, lr: hidden.look() or -1e9, examples=5)
    evaluate_metric(metric, model, X, CLASSES, F.cross_entropy, batch_size=1, lr=1, steps=1, seed=0)
    hidden.look()
    assert states == states[:1] * 8


@pytest.mark.parametrize(("function", "data"), [(noisy, (X, CLASSES)), (net().function, Augmented())])
def test_measurements_beside_training_give_their_solo_results(function, data):
    model, done = net(function), threading.Event()

    def measure(seed):
        return tr.k_step_gain(model, data, "cross_entropy", 4, 0.1, rollouts=4, seed=seed, train=True)[4].mean

    def train():
        optimizer = torch.optim.SGD(model.parameters(), 0.0)
        while not done.is_set():
            F.cross_entropy(model(X), CLASSES).backward()
            optimizer.step()

    solo = [measure(seed) for seed in (0, 1, 0, 1)]
    assert solo[0] == solo[2] != solo[1]
    with ThreadPoolExecutor(3) as pool:
        training = pool.submit(train)
        try:
            assert list(pool.map(measure, (0, 1, 0, 1))) == solo
        finally:
            done.set()
        training.result()


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_under_gradient_checkpointing(reentrant):
    def block(s, x):
        return s.b(F.dropout(x, 0.5).tanh())

    gain = partial(tr.k_step_gain, data=(X, CLASSES), loss="cross_entropy", steps=2, lr=0.1, rollouts=2, train=True)
    saving = net(lambda s, x: checkpoint(block, s, s.a(x), use_reentrant=reentrant))
    assert gain(saving)[2] == gain(net(lambda s, x: block(s, s.a(x))))[2]


def test_checkpointing_that_cannot_be_reached_is_refused_where_it_repeats_draws():
    library = type(sys)("library")
    library.run = partial(checkpoint, use_reentrant=False)
    model = net(lambda s, x: library.run(lambda h: s.b(F.dropout(h, 0.5).tanh()), s.a(x)))
    with pytest.raises((NotImplementedError, ValueError), match="gradient checkpointing repeats"):
        tr.readiness(model, (X, CLASSES), "cross_entropy", train=True)


def test_compiled_parts_run_uncompiled():
    def backend(graph, inputs):
        pytest.fail("something was compiled")

    model = net(torch.compile(net().function, backend=backend))
    model.a = torch.compile(model.a, backend=backend)
    model.b.compile(backend=backend)
    assert tr.readiness(model, (X, CLASSES), "cross_entropy") == tr.readiness(net(), (X, CLASSES), "cross_entropy")


def test_state_kept_in_helper_objects():
    class Statistics:
        def __init__(self):
            self.mean, self.seen = np.zeros(4), {"rows": [torch.zeros(())]}

    def forward(s, x):
        s.statistics.mean += 1
        s.statistics.seen["rows"][0] += 1
        return s.b(s.a(x) + torch.rand(6, generator=s.generator))

    model = net(forward, statistics=Statistics(), generator=torch.Generator())
    before = copy.deepcopy(model.generator)
    tr.readiness(model, (X, CLASSES), "cross_entropy", batches=2)
    assert not model.statistics.mean.any()
    assert not model.statistics.seen["rows"][0]
    assert torch.equal(model.generator.get_state(), before.get_state())


@pytest.mark.parametrize("function", [noisy, net().function])
def test_a_ctrl_c_as_any_block_begins_or_ends(function):
    model, kept = net(function), []
    measure = partial(tr.k_step_gain, model, (X, CLASSES), "cross_entropy", 1, rollouts=3)
    expected = measure()[1]

    def interrupted_at(moment):
        def interrupt(frame, event, _):
            nonlocal moment
            if (event, frame.f_code.co_name) in (("return", "__enter__"), ("call", "__exit__")):
                moment -= 1
                if not moment:
                    sys.setprofile(None)
                    raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            measure()
        except KeyboardInterrupt as interruption:
            kept.append(interruption)  # As a notebook does.
            return True
        finally:
            sys.setprofile(None)
        return False

    moment = 0
    while interrupted_at(moment := moment + 1):
        assert torch.is_grad_enabled()
        assert not torch.overrides.has_torch_function((X,))
        with pytest.warns(UserWarning, match="performance drop"):
            torch.vmap(lambda row: row.clone().addcmul_(row, row))(X)
        torch.manual_seed(0)
        assert torch.equal(torch.rand(2), torch.rand(2, generator=torch.Generator().manual_seed(0)))
    assert moment > 20
    assert measure()[1] == expected
