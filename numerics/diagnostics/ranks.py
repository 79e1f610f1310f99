"""The ranks of the representation and of the empirical neural tangent kernel.

The representation Φ has a row for each example, with all of its values in one layer, and is not centred.

The eNTK is K_ij = ⟨∇f(x_i), ∇f(x_j)⟩, where f is everything that the loss reads of the model's outputs. With C outputs
and n examples it is nC × nC. Where C is too large, a sketch takes the place of f: its projections on a few random
directions, the same for every example.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..arguments import Progress, silent
from ..gradients.per_example import MOST_ROWS, Gram, PerExample, Scalars
from ..problem.data import unlabelled
from ..problem.inspection import open_problem
from ..problem.losses import IGNORED, NoLoss
from ..problem.problem import Problem
from ..problem.tensors import agree, widen
from ..quantities import (
    EFFECTIVE_RANK_CONVENTION,
    ENERGY_RANK_CONVENTION,
    Floats,
    effective_rank_of_spectrum,
    energy_rank,
    energy_rank_of_spectrum,
    singular_values,
)
from ..seeds import Rows
from ..torch_compat import interruptible
from ..units.operations import Operation
from ..units.trace import head_inputs
from .passes import (
    TRIAL_ROWS,
    Diagnostic,
    Passes,
    Traced,
    Unmeasurable,
    allowance,
    largest_affordable,
    require_own_gradients,
    shared,
    spectrum_work,
)
from .readiness import loss_gradients
from .table import Need

FEATURE_EXAMPLES = 2048
MOST_FEATURES = 2**28
"""Entries of Φ."""
WIDE = 4096
SMALL_SVD = 2**27
"""Past this many multiplications, the eigenvalues of ΦΦᵀ or ΦᵀΦ are worth their coarser rounding."""

KERNEL_EXAMPLES = 128
LEAST_KERNEL_ROWS, MOST_KERNEL_ROWS = 512, 2048
"""What is wanted of an eNTK, and what is allowed of any kernel, unless the user asks for a number of examples."""
LEAST_EXACT_EXAMPLES = 32
"""Rather than fall below this, the eNTK is sketched."""
MOST_DIRECTIONS = 8
LARGE_WORK = 5e8
FREE_PASS_BYTES = 2**30 + 2**28
"""With factors this small, the Hessian's pass repeats so little of the pass for readiness that it is not charged."""


class FeatureCollector:
    """Collects Φ from traced passes: the outputs of the chosen layer, or by default the inputs to all the heads."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self._problem = passes, passes.problem
        self._examples: list[dict[str, Tensor]] = []
        """For each example, its values in each branch into the output."""
        self._axes: dict[tuple[str, torch.Size], int | None] = {}
        self._failure = ""
        self._name = f"layer {passes.layer}" if passes.layer else "last hidden layer"
        self._units = sum(each.value.numel() for each in self._parts(passes.trial).values()) // TRIAL_ROWS

    @cached_property
    def rows(self) -> Rows:
        """The sample of examples."""
        options, units, size = self._passes.options, self._units, self._problem.size
        most = min(2 * MOST_FEATURES // max(units, 1), MOST_ROWS if units > WIDE else size)
        if min(options.rank_examples or 0, size) > most:
            raise ValueError(
                f"{options.rank_examples:,} examples of the {units:,} units of {self._name} do not fit: "
                f"ask for rank_examples of at most {most:,}"
            )
        allowed = allowance(self._passes, Need.REPRESENTATION)
        count = options.rank_examples or largest_affordable(
            min(FEATURE_EXAMPLES, size),
            2,
            lambda count: count * units <= MOST_FEATURES and spectrum_work(count, units) <= allowed,
        )
        return self._problem.sample(count, options.seed)

    def add(self, traced: Traced) -> None:
        block = {name: self._by_example(name, part, traced) for name, part in self._parts(traced).items()}
        if all(each is not None for each in block.values()):
            rows = zip(*block.values(), strict=True)
            self._examples += [dict(zip(block, own, strict=True)) for own in rows]
        elif self._runs_alone:
            self._examples += map(self._alone, traced.rows)
        else:
            self._failure = f"{self._name} does not have one row for each example"

    def effective_rank(self) -> Diagnostic:
        return self._rank(effective_rank_of_spectrum, EFFECTIVE_RANK_CONVENTION)

    def energy_rank(self) -> Diagnostic:
        return self._rank(energy_rank_of_spectrum, ENERGY_RANK_CONVENTION)

    def _rank(self, rank: Callable[[Floats], Any], convention: str) -> Diagnostic:
        value, examples = float(rank(self._spectrum)), len(self.rows)
        convention = f"{self._name} ({self._units:,} units): {convention}"
        return Diagnostic(value, convention, examples, cap=examples if examples < self._units else None)

    @cached_property
    def _spectrum(self) -> Floats:
        if self._failure or not any(self._examples):
            raise Unmeasurable(
                self._failure or "no hidden layer was found beneath the model's head: name one with layer="
            )
        model = self._problem.model
        # Shorter sequences end in zeros, and so does a branch that an example did not take.
        names, empty = dict.fromkeys(chain(*self._examples)), torch.zeros(0, dtype=model.dtype, device=model.device)
        branches = ([each.pop(name, empty) for each in self._examples] for name in names)
        matrix = torch.cat([pad_sequence(rows, batch_first=True) for rows in branches], 1)
        self._units = matrix.shape[1]
        self._problem.require_finite(self._name, float(matrix.min()), float(matrix.max()))
        return spectrum_of(matrix)

    def _parts(self, traced: Traced) -> dict[str, Operation]:
        layer = self._passes.layer
        return {"": layer.outputs(traced.graph, one=True)[0]} if layer else head_inputs(traced.graph)

    def _alone(self, row: int) -> dict[str, Tensor]:
        parts = self._parts(self._passes.traced(np.array([row])))
        return {name: part.value.detach().flatten().clone() for name, part in parts.items()}

    @property
    def _runs_alone(self) -> bool:
        return not (self._problem.traits.model_coupling or self._problem.traits.needs_pairs)

    def _by_example(self, name: str, part: Operation, traced: Traced) -> Sequence[Tensor] | None:
        """A row for each example. None if they cannot be told apart, or if padding gave them values of its own."""
        values, count = part.value.detach(), len(traced.rows)
        if (real := traced.real_positions(part)) is not None:
            return [own[kept].flatten() for own, kept in zip(values, real, strict=True)]

        def along(axis: int) -> Sequence[Tensor]:
            return values.movedim(axis, 0).reshape(count, -1).clone().unbind()

        shape = values.shape
        if count == 1 or self._problem.traits.perceptron:
            return along(0)
        if not self._runs_alone:
            return along(shape.index(count)) if count in shape else None
        if (name, shape) not in self._axes:
            # The examples' axis is the one whose two ends are what the first example and the last give alone.
            alone = [self._alone(row).get(name) for row in traced.rows[[0, -1]]]
            axes = [axis for axis, size in enumerate(shape) if size and size % count == 0]
            # Equal rows would fit any axis.
            axes = axes if len(axes) == 1 or not agree(alone[0], alone[1], 0) else []
            fitting = (axis for axis in axes if agree(alone, along(axis)[:: count - 1], self._problem.tolerance))
            self._axes[name, shape] = next(fitting, None)
        return None if (axis := self._axes[name, shape]) is None else along(axis)


def spectrum_of(matrix: Tensor) -> Floats:
    """Singular values in float64. Of a large matrix, those below about 1e-6 of the largest come out as 0."""
    if matrix.numel() * min(matrix.shape) <= SMALL_SVD:
        return singular_values(matrix)
    blocks = map(widen, (matrix if len(matrix) <= matrix.shape[1] else matrix.T).split(WIDE, 1))
    squares = abs(np.linalg.eigvalsh(sum((block @ block.T).cpu().numpy() for block in blocks)))
    return np.sqrt(squares * (squares > squares.max() * len(squares) * np.finfo(float).eps))


def entk_rank(passes: Passes) -> Diagnostic:
    """The energy rank of the eNTK, or of its sketch."""
    kernel, directions, examples = planned_entk(passes)
    sketch = f" of {directions} random projection{'s' * (directions > 1)} of the outputs" if directions else ""
    return kernel_rank(passes, kernel, examples, "eNTK", f"the eNTK{sketch}", "sketch" if directions else "exact")


@interruptible
def entk_matrix(model: nn.Module, inputs: Any, *, dtype: torch.dtype | None = None) -> Tensor:
    """K in float64, computed in `dtype`, by default the model's. Row i·C + c is output c of example i.

    >>> entk_matrix(nn.Linear(2, 1, bias=False), torch.tensor([[1.0, 2.0], [3.0, 4.0]])).tolist()
    [[5.0, 11.0], [11.0, 25.0]]
    """
    with open_problem(model, unlabelled(inputs), NoLoss(), dtype=dtype) as problem:
        return entk(problem, np.arange(problem.size))


def entk(problem: Problem, rows: Rows, progress: Progress = silent) -> Tensor:
    """K for these examples of a problem that is already open."""
    count = sum(map(math.prod, _output_shapes(problem, -1)))
    return Gram(output_gradients(problem), output_scalars(problem), count).matrix(rows, progress, "eNTK")


@shared
def planned_entk(passes: Passes) -> tuple[Gram, int, int]:
    """The kernel, the number of directions of its sketch or 0 if it is exact, and its number of examples."""
    problem, seed = passes.problem, passes.options.seed
    shapes = _output_shapes(problem, -1)
    # The trial's first example is the smallest, and its last the largest.
    count, same_for_all = sum(map(math.prod, shapes)), problem.examples.stacked or shapes == _output_shapes(problem, 0)
    # On a large model, checking a second route would take longer than the kernel, and more memory.
    is_large = passes.forward_work > LARGE_WORK and not problem.indivisible
    examples = loss_gradients(passes) if is_large else output_gradients(problem, seed)
    require_own_gradients(problem.traits.model_coupling)

    def kernel(directions: int) -> Gram:
        return Gram(examples, output_scalars(problem, directions, seed), directions or count)

    def fits(directions: int, examples: int = KERNEL_EXAMPLES) -> bool:
        return _is_affordable(passes, kernel(directions), min(examples, problem.size), Need.ENTK)

    if asked := min(passes.options.kernel_examples or 0, problem.size):
        too_many = count > MOST_ROWS // KERNEL_EXAMPLES and asked > kernel(0).most_examples
        directions = MOST_DIRECTIONS if too_many or not same_for_all else 0
        kernel(directions).require_fit(asked)
    elif same_for_all and (count == 1 or fits(0, LEAST_EXACT_EXAMPLES)):
        directions = 0
    else:
        directions = largest_affordable(min(MOST_DIRECTIONS, max(count - 1, 1)), 1, fits)
    wanted = KERNEL_EXAMPLES if directions else max(KERNEL_EXAMPLES, LEAST_KERNEL_ROWS // count)
    return kernel(directions), directions, asked or affordable_examples(passes, kernel(directions), wanted, Need.ENTK)


@torch.no_grad()
def _output_shapes(problem: Problem, trial_row: int) -> list[torch.Size]:
    """Of f on one example of the trial. It refuses a model that has no eNTK."""
    require_own_gradients(problem.traits.model_coupling)
    outputs = problem.read_outputs(problem.outputs(problem.take(problem.trial_rows[[trial_row]]).inputs))
    if not any(map(torch.numel, outputs)):
        raise Unmeasurable("the loss reads none of the model's outputs")
    return [each.shape for each in outputs]


def output_gradients(problem: Problem, seed: int = 0) -> PerExample:
    """The route to each example's gradients of f, which is checked on one random direction."""
    # Unlike the loss, the outputs need not be the same with padding.
    batched = problem.examples.stacked and problem.traits.batch_first
    examples = PerExample(problem, output_scalars(problem, 1, seed), batched=batched)
    require_own_gradients(problem.traits.model_coupling)
    return examples


def output_scalars(problem: Problem, directions: int = 0, seed: int = 0) -> Scalars:
    """All of f, or its projections on so many directions.

    A direction is a product of one vector of random signs for each axis, so that it takes little memory. A shorter
    sequence gets the first of the signs that a longer one gets.
    """

    def projected(tensor: int, values: Tensor) -> Tensor:
        values = torch.atleast_1d(values)
        draws = (
            np.random.default_rng([seed, tensor, axis]).random((length, MOST_DIRECTIONS))[:, :directions]
            for axis, length in enumerate(values.shape)
        )
        *others, last = (torch.from_numpy(np.sign(each - 0.5, dtype=np.float32)).to(values) for each in draws)
        values = values @ last
        for vectors in reversed(others):
            values = (values * vectors).sum(-2)
        return values

    def scalars(outputs: Any, labels: Any) -> Tensor:
        parts = []
        for tensor, values in enumerate(problem.read_outputs(outputs)):
            # The loss reads nothing at the positions of a sequence whose labels are ignored.
            if isinstance(labels, Tensor) and labels.ndim > 1 and labels.shape == values.shape[:-1]:
                values = values if labels.is_floating_point() else values * (labels != IGNORED)[..., None]
            # Without a first axis of examples, the outputs are those of one example, in whatever layout.
            values = values.sum(0) if problem.traits.batch_first else values
            parts.append(projected(tensor, values) if directions else values.flatten())
        return torch.stack(parts).sum(0) if directions else torch.cat(parts)

    return scalars


def kernel_rank(passes: Passes, kernel: Gram, examples: int, stage: str, what: str, method: str) -> Diagnostic:
    """The energy rank of a Gram matrix of gradients, on a random sample of so many examples."""
    rows = passes.problem.sample(examples, passes.options.seed)
    matrix = kernel.matrix(rows, passes.progress, stage)
    rank, cap = float(energy_rank(matrix)), len(matrix) if len(matrix) < passes.problem.model.size else None
    return Diagnostic(rank, f"99% energy rank of {what}", len(rows), method, cap, route=kernel.examples.route)


def affordable_examples(passes: Passes, kernel: Gram, wanted: int, need: Need) -> int:
    """As many of the examples wanted as the budget allows, but at least two, whatever they cost."""
    if kernel.most_examples < 2:
        raise Unmeasurable("the gradients of two examples are too large")
    return largest_affordable(min(wanted, passes.problem.size), 2, partial(_is_affordable, passes, kernel, need=need))


def _is_affordable(passes: Passes, kernel: Gram, examples: int, need: Need) -> bool:
    rows = examples * kernel.count
    free_bytes = FREE_PASS_BYTES if need is Need.HESSIAN else 0
    work = kernel.work(examples, passes.forward_work, free_bytes) + spectrum_work(rows, rows)
    return rows <= MOST_KERNEL_ROWS and 2 * examples <= kernel.most_examples and work <= allowance(passes, need)
