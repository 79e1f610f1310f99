"""Real runs of descent from a counterexample and from a random start, to draw."""

from typing import NamedTuple

import numpy as np
import torch

from trainability.numerics.diagnostics.k_step_gain import k_step_gain
from trainability.numerics.instances.counterexample import Counterexample, counterexample
from trainability.numerics.quantities import Floats
from trainability.numerics.torch_compat import one_thread

from ..measurements import layer_outputs


class DescentCurve(NamedTuple):
    features: Floats
    """The representation at the start."""
    losses: Floats
    """At the start, and after each step."""


@one_thread()
def stuck_and_random(loss: str, n: int, steps: int, lr: float) -> tuple[DescentCurve, DescentCurve]:
    """Full-batch descent on the balanced task, from its checkpoint and from Kaiming weights in the same network."""
    stuck, random = (counterexample("balanced", n, loss) for _ in range(2))
    generator = torch.Generator().manual_seed(0)
    hidden, head = random.model.parameters()
    torch.nn.init.kaiming_normal_(hidden, nonlinearity="relu", generator=generator)
    torch.nn.init.kaiming_normal_(head, nonlinearity="linear", generator=generator)
    return _run(stuck, steps, lr), _run(random, steps, lr)


def _run(c: Counterexample, steps: int, lr: float) -> DescentCurve:
    gains = k_step_gain(c.model, c.data, c.loss, steps=range(1, steps + 1), lr=lr, batch_size=None)
    left = 1 - np.array([0, *(gain.mean for gain in gains.values())])
    return DescentCurve(layer_outputs(c)[-1].numpy(), gains.loss * left)
