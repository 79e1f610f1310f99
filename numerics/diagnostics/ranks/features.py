"""Collecting the representation Φ: a row for each example, with all of its values in the layer, not centred."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ...backend.per_example.gram import MOST_ROWS, Unmeasurable
from ...backend.tensors import agree, widen
from ...backend.tracing.graph import Operation
from ...backend.tracing.hidden_layers import head_inputs
from ...quantities import singular_values
from ...random_numbers.batches import Rows
from .. import budget
from ..passes import TRIAL_ROWS, Passes, Traced
from ..table import Need

DEFAULT_EXAMPLES = 2048
MOST_ELEMENTS = 2**28
WIDE = 4096
SMALL_SVD = 2**27
"""Past this many multiplications, the eigenvalues of ΦΦᵀ or ΦᵀΦ are worth their coarser rounding."""

Block = dict[str, Tensor]
"""Some rows of Φ, with the columns of each branch into the output under its name."""


class FeatureCollector:
    """Of the module that `layer` names, by default of the inputs to all of the model's heads."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self._task = passes, passes.task
        self._blocks: list[Block] = []
        self._axes: dict[tuple[str, torch.Size], int | None] = {}
        self._failure: str | None = None
        self.name = "last hidden layer" if passes.layer is None else f"layer {passes.layer}"
        self.units = sum(each.value.numel() for each in self._parts(passes.trial).values()) // TRIAL_ROWS

    @cached_property
    def rows(self) -> Rows:
        """The sample of examples."""
        options, units = self._passes.options, max(self.units, 1)
        most = min(2 * MOST_ELEMENTS // units, MOST_ROWS)
        if units > WIDE and min(options.rank_examples or 0, self._task.size) > most:
            raise ValueError(
                f"{options.rank_examples:,} examples of the {units:,} units of {self.name} do not fit: "
                f"ask for rank_examples of at most {most:,}"
            )
        allowance = budget.allowance(self._passes, Need.REPRESENTATION)
        count = options.rank_examples or budget.largest_affordable(
            min(DEFAULT_EXAMPLES, self._task.size),
            2,
            lambda count: count * units <= MOST_ELEMENTS and budget.spectrum_work(count, units) <= allowance,
        )
        return self._task.sample(count, options.seed)

    def add(self, traced: Traced) -> None:
        block = self._together(traced)
        if block is None and (self._task.traits.model_coupling or self._task.traits.needs_pairs):
            self._failure = f"{self.name} does not have one row for each example"
        elif block is None:
            self._blocks += [self._alone(traced.rows[index : index + 1]) for index in range(len(traced.rows))]
        elif block:
            self._blocks.append(block)
        widths = self._widths() if self._count() > 2 * WIDE else {}
        if 0 < sum(widths.values()) <= WIDE:
            # R has the singular values of QR, in far fewer rows.
            compact = torch.linalg.qr(widen(self._matrix()), mode="r").R
            self._blocks = [dict(zip(widths, compact.split(list(widths.values()), 1), strict=True))]

    def spectrum(self) -> NDArray[np.float64]:
        """The singular values of Φ."""
        if self._failure or not self._count():
            raise Unmeasurable(
                self._failure or "no hidden layer was found beneath the model's head: name one with layer="
            )
        matrix, self._blocks = self._matrix(), []
        self.units = matrix.shape[1]
        self._task.require_finite(self.name, float(matrix.min()), float(matrix.max()))
        return spectrum_of(matrix)

    def _parts(self, traced: Traced) -> dict[str, Operation]:
        if self._passes.layer is None:
            return head_inputs(traced.graph)
        return {"": self._passes.layer.outputs(traced.graph, one=True)[0]}

    def _together(self, traced: Traced) -> Block | None:
        """None if the examples cannot be told apart in the batch, or if padding gave them values of its own."""
        block, count = {}, len(traced.rows)
        for name, part in self._parts(traced).items():
            values, real = part.value.detach(), traced.real_positions(part)
            if real is not None:
                rows = [own[kept].flatten() for own, kept in zip(values, real, strict=True)]
                block[name] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            elif (axis := self._example_axis(name, part, traced.rows)) is not None:
                block[name] = values.movedim(axis, 0).reshape(count, -1).clone()
            else:
                return None
        return block

    def _example_axis(self, name: str, part: Operation, rows: Rows) -> int | None:
        values, count, traits = part.value.detach(), len(rows), self._task.traits
        positions = [axis for axis in range(values.ndim) if axis - values.ndim not in (part.unit_axes or ())]
        if values.ndim and (count == 1 or [values.shape[axis] for axis in positions] == [count]):
            return positions[0] if positions else 0
        if traits.model_coupling or traits.needs_pairs:
            return values.shape.index(count) if count in values.shape else None
        if (name, values.shape) not in self._axes:
            alone = [self._alone(rows[index : index + 1]).get(name) for index in (0, count - 1)]
            axes = [axis for axis, size in enumerate(values.shape) if size and size % count == 0]
            # Equal rows would fit any axis.
            axes = axes if len(axes) == 1 or not agree(alone[0], alone[1], 0) else []
            ends = {axis: values.movedim(axis, 0).reshape(count, -1)[[0, -1]].unbind() for axis in axes}
            fitting = (axis for axis in axes if agree(alone, ends[axis], self._task.tolerance))
            self._axes[name, values.shape] = next(fitting, None)
        return self._axes[name, values.shape]

    def _alone(self, row: Rows) -> Block:
        parts = self._parts(self._passes.traced(row))
        return {name: part.value.detach().reshape(1, -1).clone() for name, part in parts.items()}

    def _count(self) -> int:
        return sum(map(_height, self._blocks))

    def _widths(self) -> dict[str, int]:
        names = dict.fromkeys(name for block in self._blocks for name in block)
        return {name: max(block[name].shape[1] for block in self._blocks if name in block) for name in names}

    def _matrix(self) -> Tensor:
        """Shorter sequences end in zeros, and so does a branch that an example did not take."""
        widths = self._widths()

        def filled(block: Block) -> Tensor:
            nothing = next(iter(block.values()))[:, :0]
            parts = ((block.get(name, nothing), width) for name, width in widths.items())
            return torch.cat([functional.pad(part, (0, width - part.shape[1])) for part, width in parts], 1)

        return torch.cat([filled(block) for block in self._blocks if block])


def _height(block: Block) -> int:
    return len(next(iter(block.values()), ()))


def spectrum_of(matrix: Tensor) -> NDArray[np.float64]:
    """Singular values in float64. Of a large matrix, those below about 1e-6 of the largest come out as 0."""
    if matrix.numel() * min(matrix.shape) <= SMALL_SVD:
        return singular_values(matrix)
    blocks = map(widen, (matrix if len(matrix) <= matrix.shape[1] else matrix.T).split(WIDE, 1))
    squares = np.abs(np.linalg.eigvalsh(sum(block @ block.T for block in blocks).cpu().numpy()))  # type: ignore[union-attr]
    return np.sqrt(np.where(squares > squares.max() * len(squares) * np.finfo(np.float64).eps, squares, 0))
