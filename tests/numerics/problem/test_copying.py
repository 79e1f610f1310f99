"""The model is only read, and yet whatever refers to it gives the right numbers."""

import copy
import dis
import queue
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torch.utils.data import DataLoader

import trainability as tr
from tests.numerics.zoo import Net

X, CLASSES = torch.arange(48.0).view(12, 4).sin().double(), torch.arange(12) % 3
MODEL = FEATURES = None
KEPT = {}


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


def shared_variable():
    model, kept = net(), None

    def keep(module, inputs, output):
        nonlocal kept
        kept = output

    model.a.register_forward_hook(keep)
    return model, lambda f, y: F.cross_entropy(f, y) + kept.square().mean()


def keep_features(module, inputs, output):
    KEPT["features"] = output


def penalised(f, y):
    return F.cross_entropy(f, y) + KEPT["features"].square().mean()


def functions_of_a_module():
    model = net()
    model.a.register_forward_hook(keep_features)
    return model, penalised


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
        shared_variable,
        functions_of_a_module,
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


def test_a_method_that_reads_the_users_own_model_is_refused():
    def forward(s, x):
        s.extra = s.a(x).square().mean()
        return s.b(s.a(x).tanh())

    class Loss:
        def __call__(self, f, y):
            return F.cross_entropy(f, y) + model.extra

    model = net(forward)
    model(X)
    with pytest.raises(ValueError, match="global variable"):
        tr.readiness(model, (X, CLASSES), Loss())


def normalised():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3)).double()


class SelfLabelled(torch.utils.data.Dataset):
    def __init__(self, holder):
        self.holder = holder

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row], 2 * self.holder.model(X)[row].detach()


def collated(dataset):
    return DataLoader(dataset, collate_fn=lambda items: tuple(map(torch.stack, zip(*items, strict=True))))


@pytest.mark.parametrize("wrap", [lambda each: each, DataLoader, collated])
def test_a_dataset_that_holds_the_model_sees_the_copy(wrap):
    model = normalised()
    expected = tr.readiness(model, (X, 2 * normalised().eval()(X).detach()), "mse")
    found = tr.readiness(model, wrap(SelfLabelled(SimpleNamespace(model=model))), "mse")
    assert found.to_dict() == pytest.approx(expected.to_dict())
    assert not model[1].num_batches_tracked


@pytest.mark.parametrize("reader", ["loss", "dataset", "collated"])
@pytest.mark.parametrize("make", [normalised, net, lambda: nn.Sequential(nn.Dropout(), normalised()[0])])
def test_running_the_users_own_modules_is_refused(make, reader):
    holder = type(sys)("holder")
    model = holder.model = make()

    class Loss:
        def __call__(self, f, y):
            return F.cross_entropy(f, y) + model(X).square().mean()

    cases = {
        "loss": ((X, CLASSES), Loss()),
        "dataset": (SelfLabelled(holder), "mse"),
        "collated": (collated(SelfLabelled(holder)), "mse"),
    }
    with pytest.raises(ValueError, match="is run, and not its copy"):
        tr.readiness(model, *cases[reader])
    assert all(map(torch.equal, model.state_dict().values(), make().state_dict().values()))


def test_a_method_that_reads_the_users_own_weights_gets_those_in_use():
    class Loss:
        def __call__(self, f, y):
            return F.cross_entropy(f, y) + sum(each.square().sum() for each in model.parameters())

    model = net()
    found, expected = (
        tr.k_step_gain(each, (X, CLASSES), loss, 3, 0.05) for each, loss in ((model, Loss()), penalty_in_a_closure())
    )
    assert found[3].values == pytest.approx(expected[3].values)


def test_a_stream_rounds_its_own_numbers_for_a_half_precision_model():
    class Rounded(torch.utils.data.IterableDataset):
        def __iter__(self):
            return zip(X.half(), CLASSES, strict=True)

    found, expected = (tr.readiness(net().half(), each, "cross_entropy") for each in (Rounded(), (X.half(), CLASSES)))
    assert found.to_dict() == expected.to_dict()


def noisy(s, x):
    return s.b(F.dropout(s.a(x), 0.3).tanh()) * (1 + torch.rand(()))


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row] + torch.randn(4), CLASSES[row]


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


def in_a_function(block, x, reentrant):
    return checkpoint(block, x, use_reentrant=reentrant)


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda ctx, values: 2 * values)


class Checkpointed(nn.Module):
    """A class is not copied, so its methods name torch's own `checkpoint`."""

    def __init__(self, spelling, reentrant=False, middle=lambda h: F.dropout(h, 0.5).tanh()):
        super().__init__()
        torch.manual_seed(0)
        self.spelling, self.reentrant, self.middle = spelling, reentrant, middle
        self.a, self.b = nn.Linear(4, 6).double(), nn.Linear(6, 3).double()

    def block(self, hidden):
        return self.b(self.middle(hidden))

    def forward(self, x):
        match self.spelling:
            case "name":
                return checkpoint(self.block, self.a(x), use_reentrant=self.reentrant)
            case "two methods":
                return torch.utils.checkpoint.checkpoint(self.block, self.first(x), use_reentrant=self.reentrant)
            case "sequence":
                return checkpoint_sequential([self.a, self.middle, self.b], 2, x, use_reentrant=self.reentrant)
            case "function":
                return in_a_function(self.block, self.a(x), self.reentrant)
        return self.block(self.a(x))

    def first(self, x, *, scale=1):
        return scale * checkpoint(self.a, x, use_reentrant=self.reentrant)  # Its input needs no gradient.


@pytest.mark.parametrize(
    ("spelling", "reentrant"), list(product(["name", "two methods", "sequence", "function"], [False, True]))
)
def test_checkpointing_in_a_method_gives_the_numbers_without_it(spelling, reentrant):
    gain = partial(tr.k_step_gain, data=(X, CLASSES), loss="cross_entropy", steps=2, lr=0.1, rollouts=4, train=True)
    model = Checkpointed(spelling, reentrant)
    assert gain(model)[2].values == pytest.approx(gain(Checkpointed(None))[2].values)
    assert "forward" not in vars(model)
    found, expected = (
        tr.diagnose(Checkpointed(each, reentrant, torch.tanh), (X, CLASSES), "cross_entropy", lr=0.1, steps=2)
        for each in (spelling, None)
    )
    assert found.to_dict() == pytest.approx(expected.to_dict())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_around_a_custom_function(reentrant):
    found, expected = (Checkpointed(each, reentrant, Doubled.apply) for each in ("function", None))
    for measure in (tr.readiness, partial(tr.plasticity, steps=3)):
        assert str(measure(found, (X, CLASSES), "cross_entropy")) == str(
            measure(expected, (X, CLASSES), "cross_entropy")
        )


@pytest.mark.parametrize("reentrant", [False, True])
def test_another_thread_still_checkpoints_during_a_measurement(reentrant):
    def runs_of_a_block():
        runs, inputs = [], X.clone().requires_grad_()
        checkpoint(lambda x: runs.append(1) or x.exp(), inputs, use_reentrant=reentrant).sum().backward()
        return len(runs)

    def look():
        with ThreadPoolExecutor(1) as pool:
            seen.add(pool.submit(runs_of_a_block).result())

    model, seen, hidden, before = net(), set(), type(sys)("hidden"), dict(vars(torch.utils.checkpoint))
    hidden.look = look
    model.a.register_forward_hook(lambda *_: hidden.look())
    tr.readiness(model, (X, CLASSES), "cross_entropy")
    assert seen == {2} and vars(torch.utils.checkpoint) == before


def test_compiled_parts_run_uncompiled():
    def backend(graph, inputs):
        pytest.fail("something was compiled")

    model = net(torch.compile(net().function, backend=backend))
    model.a = torch.compile(model.a, backend=backend)
    model.b.compile(backend=backend)
    assert tr.readiness(model, (X, CLASSES), "cross_entropy") == tr.readiness(net(), (X, CLASSES), "cross_entropy")


def test_what_cannot_be_copied_is_shared(tmp_path):
    class Slotted:
        __slots__ = ("calls",)

    model, waiting, log, counter = net(), queue.Queue(), list(range(20_000)), Slotted()
    counter.calls = 0

    def hook(*_):
        counter.calls += 1
        log.append(None)
        waiting.put(counter.calls)
        file.write(".")

    with (tmp_path / "log").open("w") as file:
        model.a.register_forward_hook(hook)
        tr.readiness(model, (X, CLASSES), "cross_entropy")
    assert (counter.calls, len(log), waiting.get_nowait(), waiting.get_nowait()) == (0, 20_000, 1, 2)
    assert (tmp_path / "log").read_text().startswith("..")


def test_state_that_is_nested_too_deeply_is_refused():
    model = net()
    model.history = reduce(lambda earlier, _: [earlier], range(100_000), [])
    with pytest.raises(TypeError, match="the Net holds something that cannot be copied"):
        tr.readiness(model, (X, CLASSES), "cross_entropy")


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
            name, frame.f_trace_opcodes = frame.f_code.co_name, True
            step = event == "opcode" and dis.opname[frame.f_code.co_code[frame.f_lasti]]
            if (name, step) == ("__enter__", "RETURN_VALUE") or (name == "__exit__" and step):
                frame.f_trace_opcodes, moment = False, moment - 1
                if not moment:
                    raise KeyboardInterrupt
                return lambda *_: None
            return interrupt if name in ("__enter__", "__exit__") else None

        sys.settrace(interrupt)
        try:
            measure()
        except KeyboardInterrupt as interruption:
            kept.append(interruption)  # As a notebook does.
            return True
        finally:
            sys.settrace(None)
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
