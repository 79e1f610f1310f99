"""How much work `diagnose` spends where the user leaves a sample's size open.

It aims at three plain gradients or ten seconds on one core, whichever is more. Work is counted in
multiplications, from the model's shapes, and never timed: so results repeat, and checkpoints of one architecture get
the same samples.
"""

from collections.abc import Callable

from ..backend.per_example.gram import WORK_FOR_A_CALL
from .passes import TRIAL_ROWS, Passes, shared
from .table import Need

WORK_IN_A_SECOND = 5e10
WORK_FOR_A_BYTE = 5
"""For one pass over an activation: an operation that acts entry by entry is bound by memory."""
WORK_FOR_A_WEIGHT = 100
"""For writing one entry of a gradient and squaring it, which a small batch does not hide."""
FIXED_GRADIENTS = 2.5
"""What readiness and the pass over the units take, on all the data."""
_SHARES = {Need.ENTK: 0.45, Need.HESSIAN: 0.25, Need.REPRESENTATION: 0.2, Need.UNITS: 0.1}
# Readiness is sampled where examples have no gradients of their own, and then these two mostly have no value.
_SHARES[Need.EXAMPLE_GRADIENTS] = _SHARES[Need.ENTK] + _SHARES[Need.HESSIAN]


@shared
def forward_work(passes: Passes) -> float:
    """For one example. A backward pass takes twice as much, half of it for the weights' gradients."""
    products = sum(each.multiplications for each in passes.trial.graph.operations) / TRIAL_ROWS
    return products + WORK_FOR_A_BYTE * passes.task.traits.example_bytes


def allowance(passes: Passes, need: Need) -> float:
    """The work that this part may take, whichever other diagnostics were asked for."""
    gradient = 3 * forward_work(passes) * passes.task.size
    return _SHARES[need] * max((3 - FIXED_GRADIENTS) * gradient, 8 * WORK_IN_A_SECOND - FIXED_GRADIENTS * gradient)


def batch_gradient_work(passes: Passes, batch_size: int) -> float:
    """For the squared norm of one mini-batch's gradient."""
    task = passes.task
    passes_work = 3 * batch_size * forward_work(passes)
    return passes_work + task.traits.operations * WORK_FOR_A_CALL + task.model.size * WORK_FOR_A_WEIGHT


def largest_affordable(wanted: int, least: int, fits: Callable[[int], bool]) -> int:
    """`wanted`, or else the largest power of two that fits, and never less than `least`."""
    count = wanted
    while count > least and not fits(count):
        count = max(least, 1 << (count - 1).bit_length() - 1)
    return count


def spectrum_work(rows: int, columns: int) -> float:
    """Of the singular values of a matrix, in float64."""
    short, long = sorted((rows, columns))
    return 2 * short**2 * long + 3 * short**3
