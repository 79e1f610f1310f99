"""A testbed's network and tasks through torch, for the remedies and networks that the engine does not run."""

from collections.abc import Iterator
from functools import partial

from torch import nn

from trainability.numerics.backend.data.examples import open_data
from trainability.numerics.engine.from_torch.modules import build_optimizer
from trainability.numerics.random_numbers.randomness import Purpose, generator
from trainability.numerics.testbeds.tasks import as_labels
from trainability.numerics.training.any_model.our_loop import Batches, OurLoop
from trainability.numerics.training.any_model.testbed_networks import random_network
from trainability.numerics.training.any_model.trainer import TorchTrainer
from trainability.numerics.training.engine_trainer import EngineTrainer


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
