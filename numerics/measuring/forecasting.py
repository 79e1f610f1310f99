"""The forecast of a testbed's checkpoints, through the engine."""

from ..arguments import horizons
from ..diagnostics.forecast.design import TINY_PARAMETERS, design, usual_budget
from ..diagnostics.forecast.perceptrons import forecast_networks, sorted_examples
from ..engine.network import Architecture, Layers
from ..engine.reductions import fold_constant_inputs
from ..quantities import Columns
from ..random_numbers.randomness import Purpose, derived_seed
from ..testbeds.tasks import TaskData
from .settings import MeasuringSettings


def forecast_seed(settings: MeasuringSettings, run: int, task: int) -> int:
    return derived_seed(settings.seed, Purpose.FORECAST, run, task)


def plain_rollouts(settings: MeasuringSettings, parameters: int, run: int, task: int) -> tuple[int, int]:
    """The number and the seed of the forecast's rival: as many plain rollouts as take the engine the same time."""
    return 32 if parameters <= TINY_PARAMETERS else 8, derived_seed(settings.seed, Purpose.PLAIN_ROLLOUTS, run, task)


def forecast_columns(
    settings: MeasuringSettings, network: Architecture, layers: Layers, held_out: TaskData, seed: int
) -> Columns:
    order, steps = sorted_examples(network, *held_out), horizons(settings.steps)
    plan = design(order, steps, settings.batch_size, usual_budget(network.parameter_count, compiled=True), seed)
    gains = forecast_networks(*fold_constant_inputs(network, layers, held_out.table), plan, settings.lr)
    return {f"forecast_{k}": each for k, each in gains.items()}
