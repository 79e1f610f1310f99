"""One traced pass over the data, which serves both the representation's ranks and the state of the units."""

from dataclasses import dataclass

import numpy as np

from .passes import Passes, shared
from .ranks import FeatureCollector
from .table import Need
from .units.statistics import UnitStatistics


@dataclass(frozen=True)
class Collected:
    features: FeatureCollector
    units: UnitStatistics


@shared
def collectors(passes: Passes) -> Collected:
    """Still empty. Making them refuses a `layer` or a sample that will not do."""
    return Collected(FeatureCollector(passes), UnitStatistics(passes))


@shared
def forward_pass(passes: Passes) -> Collected:
    task, found = passes.task, collectors(passes)
    sample = found.features.rows if Need.REPRESENTATION in passes.needs else np.arange(0)
    everything = np.arange(task.size if Need.UNITS in passes.needs else 0)
    # Where an example's units depend on its batch, all the data must stay in the batches that define the loss.
    together = len(everything) > 0 and (len(sample) == task.size or not task.indivisible)
    rest = np.setdiff1d(everything, sample) if together else everything
    done = 0
    for rows, for_ranks, for_units in ((sample, True, together), (rest, False, True)):
        for chunk in task.chunks(rows=rows):
            traced = passes.traced(chunk)
            if for_ranks:
                found.features.add(traced)
            if for_units:
                found.units.add(traced)
            del traced
            passes.progress("hidden layers", done := done + len(chunk), len(sample) + len(rest))
    return found
