"""The rank of a Gram matrix of gradients."""

from trainability.numerics import spectra
from trainability.numerics.backend.per_example.gram import Gram
from trainability.numerics.diagnostics.diagnosis import Diagnostic
from trainability.numerics.diagnostics.passes import Passes


def gram_rank(passes: Passes, kernel: Gram, default: int, stage: str, what: str, method: str) -> Diagnostic:
    rows = passes.task.sample(
        passes.options.kernel_examples or kernel.affordable_examples(default), passes.options.seed
    )
    matrix = kernel.matrix(rows, passes.progress, stage)
    cap = len(matrix) if len(matrix) < passes.task.model.size else None
    return Diagnostic(float(spectra.energy_rank(matrix)), f"99% energy rank of {what}", len(rows), method, cap)
