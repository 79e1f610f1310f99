"""The probe of many perceptrons, on the engine."""

import numpy as np

from ..diagnostics.probe import probe_plan, probe_value
from ..engine.network import BETA1, Architecture, Layers, OptimizerSettings, Pacing
from ..engine.paced import paced_losses
from ..quantities import Floats
from ..testbeds.tasks import TaskData


def probe_networks(network: Architecture, layers: Layers, task: TaskData, optimizer: OptimizerSettings) -> Floats:
    """For a task that is learnt one example at a time. NaN if it has too few examples."""
    if (plan := probe_plan(len(task.picks), 1)) is None:
        return np.full(len(layers[0]), np.nan)
    pacing = Pacing(plan.pace, plan.momentum(BETA1))
    return probe_value(*paced_losses(network, layers, task.table, task.picks[plan.batches], optimizer, pacing))
