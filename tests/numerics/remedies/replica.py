"""One of the two processes of test_replicas.py: `python -m tests.numerics.remedies.replica RANK FOLDER`.

It runs every scene, and saves what each gave.
"""

import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn, optim
from torch.distributed.algorithms.join import Join
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP

import trainability as tr
from tests.numerics.remedies.cases import ALL, ON_UNITS, batch
from tests.numerics.zoo import Net
from trainability import remedies

WAYS = "wrapper", "module", "module_before_wrapping", "closure", "part_that_is_never_called"
STEPS = 20
REMEDIES = [each for each in ALL if getattr(each, "every", 0) < STEPS]
CBP = ON_UNITS[-1]


def ways(remedy):
    """Every remedy is attached in the first three, and one on units and one on weights in all."""
    return WAYS if remedy == CBP or isinstance(remedy, remedies.L2Init) else WAYS[:3]


class Recording(remedies.Remedy):
    reads = ("values", "mean", "size", "firing", "incoming", "outgoing", "contribution", "gradient")

    def after_step(self, learner, state):
        state.update(learner.statistics())


def network(seed):
    """It has something for every remedy: dead units, a matrix before a normalisation, and one that is not."""
    torch.manual_seed(seed)
    layers = nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 7), nn.LayerNorm(7), nn.ReLU(), nn.Linear(7, 3)
    layers[0].weight.data[:3], layers[0].bias.data[:3], layers[3].bias.data[0] = 0, -0.5, -3
    return nn.Sequential(*layers).double()


def share(step, rank):
    """Rank `None` has the examples of both."""
    return tuple(each[slice(None) if rank is None else slice(8 * rank, 8 * rank + 8)] for each in batch(step, 16))


def learn(model, optimizer, attached, steps, rank, by_closure=False):
    for step in steps:

        def closure(step=step):
            inputs, targets = share(step, rank)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()

        optimizer.step(closure) if by_closure else (closure(), optimizer.step())
        if step % 12 == 11:
            attached.end_task()


def started(remedy, rank, way="module"):
    """Each process has its own weights, inputs and seed."""
    model = network(rank or 0)
    optimizer = optim.Adam(model.parameters(), 0.01)
    wrapper = None if rank is None or way in WAYS[2:] else DDP(model)
    attached = remedy.attach(wrapper if way == "wrapper" else model, optimizer, share(0, rank)[0], seed=rank or 0)
    if way == "part_that_is_never_called":
        wrapper = DDP(Net(lambda m, x: m.part[3:](m.part[:3](x)), part=model))
    return model, model if rank is None else wrapper or DDP(model), optimizer, attached


def trained(remedy, rank, way="module"):
    model, *rest = started(remedy, rank, way)
    learn(*rest, range(STEPS), rank, way == "closure")
    return model.state_dict(), rest[-1].resets


def statistics(rank):
    _, *rest = started(Recording(), rank)
    learn(*rest, [0], rank)
    return rest[-1].state_dict()["state"]


def a_layer_that_one_process_skips(rank):
    torch.manual_seed(0)
    parts = {name: nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3)) for name in "ab"}
    model = Net(lambda m, x: m.a(x) + m.b(x) if m.both else m.a(x), **parts).double()
    optimizer, model.both = optim.SGD(model.parameters(), 0), True
    attached, model.both = Recording().attach(model, optimizer, share(0, rank)[0]), rank == 1
    learn(DDP(model, find_unused_parameters=True), optimizer, attached, [0], rank)
    return attached.state_dict()["state"]["b.0"]["mean"], model.b[:2](share(0, 1)[0]).detach().mean(0)


def a_task_ends_before_the_first_step(rank):
    model, *rest = started(remedies.ShrinkPerturb(), rank, "module_before_wrapping")
    rest[-1].end_task()
    learn(*rest, range(3), rank)
    return model.state_dict()


def resumed_from_the_first_process(rank):
    parts = model, wrapper, optimizer, attached = started(CBP, rank)
    learn(*parts[1:], range(17), rank)
    saved = [[each.state_dict() for each in (model, optimizer, attached)] if rank == 0 else None]
    distributed.broadcast_object_list(saved)
    other, wrapper, optimizer, attached = started(CBP, rank)
    for each, state in zip((other, optimizer, attached), saved[0], strict=True):
        each.load_state_dict(state)
    learn(wrapper, optimizer, attached, range(17, STEPS), rank)
    return other.state_dict(), attached.resets


def the_first_process_works_alone(rank):
    """It saves, evaluates and measures between the steps, and in the end it trains on without the other."""
    model, wrapper, optimizer, attached = started(CBP, rank)
    learn(wrapper, optimizer, attached, range(17), rank)
    if rank == 0:
        model.requires_grad_(False)
        attached.state_dict()
        model.requires_grad_(True)
        with torch.no_grad():
            wrapper(batch(0)[0])
        tr.k_step_gain(wrapper, batch(0, 30), "mse", steps=9, rollouts=2, optimizer=optimizer)
        tr.plasticity(model, batch(0, 200), "mse", optimizer, steps=20, repeats=2)
    learn(wrapper, optimizer, attached, range(17, STEPS), rank)
    together = {name: each.clone() for name, each in model.state_dict().items()}, attached.resets
    learn(model, optimizer, attached, range(0 if rank else STEPS), rank)
    return together


def models_of_their_own(rank):
    model = network(rank)
    if distributed.is_initialized():
        model = DDP(model, process_group=[distributed.new_group([each]) for each in (0, 1)][rank])
    optimizer = optim.Adam(model.parameters(), 0.01)
    learn(model, optimizer, CBP.attach(model, optimizer, share(0, rank)[0]), range(STEPS + 9 * rank), rank)
    return list(map(torch.Tensor.detach, model.parameters()))


def refusals(rank):
    def sharded():
        model = fully_shard(network(0), mesh=init_device_mesh("cpu", (2,)))
        remedies.WeightDecay().attach(model, optim.Adam(model.parameters()))

    def zero():
        model = network(0)
        remedies.WeightDecay().attach(model, ZeroRedundancyOptimizer(model.parameters(), optim.Adam))

    def uneven():
        _, *rest = started(CBP, rank)
        with Join(rest[:1]):
            learn(*rest, [0], rank)

    def by_hand(remedy=CBP):
        model = network(0)
        optimizer = optim.Adam(model.parameters(), 0.01)
        for weight in model.parameters():
            weight.register_post_accumulate_grad_hook(lambda each: distributed.all_reduce(each.grad))
        learn(model, optimizer, remedy.attach(model, optimizer, share(0, rank)[0]), range(STEPS), rank)
        return model.state_dict()

    found = {"weights_by_hand": by_hand(remedies.ShrinkPerturb())}
    for attempt in sharded, zero, uneven, by_hand:
        try:
            attempt()
        except (TypeError, ValueError) as refusal:
            found[attempt.__name__] = str(refusal)
    return found


SCENES = (
    statistics,
    a_layer_that_one_process_skips,
    a_task_ends_before_the_first_step,
    resumed_from_the_first_process,
    the_first_process_works_alone,
    models_of_their_own,
    refusals,
)

if __name__ == "__main__":
    own, folder = int(sys.argv[1]), Path(sys.argv[2])
    torch.set_num_threads(1)
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=own, world_size=2, timeout=timedelta(minutes=3))
    results = {
        f"{place} {way}": trained(remedy, own, way) for place, remedy in enumerate(REMEDIES) for way in ways(remedy)
    }
    torch.save(results | {scene.__name__: scene(own) for scene in SCENES}, folder / f"{own}.pt")
    distributed.barrier()
    distributed.destroy_process_group()
