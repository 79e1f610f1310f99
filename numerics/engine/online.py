"""Many networks learn one task, each from a new optimiser state and one example at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..quantities import Floats
from .in_numpy.passes import example_losses
from .layout import Singles
from .narrow.groups import Members, narrow_online_outputs
from .network import Architecture, ExampleTable, Layers, OptimizerSettings
from .reductions import fold_constant_inputs
from .wide.learner import WideLearner


def summarised_online_losses(
    network: Architecture,
    layers: Layers,
    examples: ExampleTable,
    rows: NDArray[np.int64],
    optimizer: OptimizerSettings,
    summarise: Callable[[Floats], Floats],
) -> Floats:
    """For each network, a summary of the loss that each of the `rows` had before the step on it.

    `summarise` gets a few networks at a time, as (networks, steps).
    No network's numbers depend on which others it is run with.
    """
    route = narrow_online_outputs if network.is_narrow else _wide_online_outputs
    targets, summaries = examples.targets[rows], dict[int, Any]()
    for members, outputs in route(*folded_for(optimizer, network, layers, examples), rows, optimizer):
        losses, _ = example_losses(network.loss, np.ascontiguousarray(outputs), targets)
        summaries.update(zip(members, summarise(losses), strict=True))
    return np.array([summaries[member] for member in range(len(layers[0]))])


def folded_for(
    optimizer: OptimizerSettings, network: Architecture, layers: Layers, examples: ExampleTable
) -> tuple[Architecture, Layers, ExampleTable]:
    """Only narrow ReLU networks are folded: a smooth unit that saturates has gradients as small as Adam's ε."""
    if network.is_narrow and network.activation == "relu":
        return fold_constant_inputs(network, layers, examples, adam=optimizer.adam)
    return network, layers, examples


def _wide_online_outputs(
    network: Architecture,
    layers: Layers,
    examples: ExampleTable,
    rows: NDArray[np.int64],
    optimizer: OptimizerSettings,
) -> Iterator[tuple[Members, Singles]]:
    for member in np.arange(len(layers[0]))[:, None]:
        yield member, WideLearner(network, optimizer, [layer[member] for layer in layers]).learn(examples, rows[None])
