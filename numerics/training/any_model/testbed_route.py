"""A testbed's network and tasks through torch, for the remedies and networks that the engine does not run."""

from collections.abc import Iterator
from functools import partial

from torch import nn

from ...engine.from_torch.modules import build_optimizer
from ...generators import Purpose, generator
from ...problem.data import open_data
from ...testbeds.tasks import as_labels
from ..engine_trainer import EngineTrainer
from .our_loop import Batches, OurLoop
from .testbed_networks import random_network
from .trainer import TorchTrainer


def through_torch(engine: EngineTrainer) -> TorchTrainer:
    """With the engine's initial weights and order of examples, so that runs stay paired across remedies."""
    loop = OurLoop(engine.stream.loss, partial(build_optimizer, engine.optimizer))
    return TorchTrainer(engine.settings, partial(_models, engine), partial(_tasks, engine), loop)


def _models(engine: EngineTrainer, run: int) -> Iterator[nn.Module]:
    settings, network = engine.settings, engine.network
    random, fresh = (generator(settings.seed, each, run) for each in (Purpose.INITIAL_WEIGHTS, Purpose.FRESH_WEIGHTS))
    while True:
        yield random_network(settings, network.sizes, random)
        random = fresh


def _tasks(engine: EngineTrainer, run: int) -> Iterator[Batches]:
    for (inputs, targets), picks in engine.stream.training_tasks([run]):
        yield Batches(open_data((inputs, as_labels(engine.stream.loss, targets))), picks[0][:, None])
