"""The forecast of a testbed's checkpoints, through the engine."""

from ..diagnostics.forecast_estimator import TINY_PARAMETERS
from ..generators import Purpose, derived_seed
from .settings import MeasuringSettings


def forecast_seed(settings: MeasuringSettings, run: int, task: int) -> int:
    return derived_seed(settings.seed, Purpose.FORECAST, run, task)


def plain_rollouts(settings: MeasuringSettings, parameters: int, run: int, task: int) -> tuple[int, int]:
    """The number and the seed of the forecast's rival: as many plain rollouts as take the engine the same time."""
    return 32 if parameters <= TINY_PARAMETERS else 8, derived_seed(settings.seed, Purpose.PLAIN_ROLLOUTS, run, task)
