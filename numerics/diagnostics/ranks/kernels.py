"""The rank of a Gram matrix of gradients, on as many examples as the budget allows."""

from torch import Tensor

from ... import quantities as spectra
from ...backend.per_example.gradients import PerExample
from ...backend.per_example.gram import Gram, Unmeasurable
from .. import budget
from ..diagnosis import Diagnostic
from ..moments import loss_route
from ..passes import Passes, shared
from ..table import Need

DEFAULT_EXAMPLES = 128
DEFAULT_ROWS = 2048


def is_affordable(passes: Passes, kernel: Gram, examples: int, need: Need) -> bool:
    rows = examples * kernel.scalars
    if rows > DEFAULT_ROWS or 2 * examples > kernel.most_examples():
        return False
    work = kernel.work(examples, budget.forward_work(passes)) + budget.spectrum_work(rows, rows)
    return work <= budget.allowance(passes, need)


def affordable_examples(passes: Passes, kernel: Gram, wanted: int, need: Need) -> int:
    """At least two, which the least kernel needs, whatever they cost."""
    if kernel.most_examples() < 2:
        raise Unmeasurable("the gradients of two examples are too large")
    wanted = min(wanted, passes.task.size)
    return budget.largest_affordable(wanted, 2, lambda count: is_affordable(passes, kernel, count, need))


@shared
def shared_loss_route(passes: Passes) -> PerExample:
    return loss_route(passes.task)


def gram_rank(passes: Passes, matrix: Tensor, examples: int, what: str, method: str) -> Diagnostic:
    cap = len(matrix) if len(matrix) < passes.task.model.size else None
    return Diagnostic(float(spectra.energy_rank(matrix)), f"99% energy rank of {what}", examples, method, cap)
