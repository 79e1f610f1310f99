"""The Jacobian J of a model's outputs, over its distinct inputs, as products that never form it."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arguments import Progress
from ..backend.autograd_graph import gradient
from ..backend.per_example.gram import require_own_gradients
from ..backend.task import Task
from ..backend.tensors import tensors
from ..diagnostics.ranks.entk import entk
from ..random_numbers.batches import Rows

KEPT_BYTES = 2**30


class _Graph(NamedTuple):
    outputs: Tensor
    signal: Tensor
    pulled: Tensor
    """Jᵀ·signal, as a differentiable function of the signal."""


class Jacobian:
    """A = √w·J, with one row for each output of each distinct input, and w the number of times that the input occurs.

    A unit vector z then stands for the residual z/√w on every copy of an input, whose gradient is along Aᵀz.
    All vectors are float64, on the CPU.
    """

    def __init__(self, task: Task) -> None:
        require_own_gradients(task.traits.model_coupling)
        self.task = task
        self.outputs_each = self._run(task.trial_rows)[0].numel()
        self.distinct, self.copy_of, counts = _distinct_rows(task)
        self.root_counts = torch.from_numpy(counts).double().sqrt().repeat_interleave(self.outputs_each)
        self.rows, self.columns = len(self.root_counts), task.model.size
        self._kept: list[_Graph] = []

    @torch.no_grad()
    def outputs(self) -> Tensor:
        """The model's outputs on the distinct inputs."""
        return torch.cat([self._run(rows).cpu().double() for rows, _ in self._chunks(0, len(self.distinct))])

    def kernel(self, progress: Progress) -> Tensor:
        """AAᵀ."""
        kernel = entk(self.task).matrix(self.distinct, progress, "eNTK").cpu()
        return kernel.mul_(self.root_counts).mul_(self.root_counts[:, None])

    def pull(self, values: Tensor, start: int = 0) -> Tensor:
        """Aᵀz, for the z that holds `values` from row `start` on and is zero elsewhere."""
        first, before = divmod(start, self.outputs_each)
        signal = values * self.root_counts[start : start + len(values)]
        signal = torch.nn.functional.pad(signal, (before, -(before + len(values)) % self.outputs_each))
        total, whole = values.new_zeros(self.columns), len(values) == self.rows
        for index, (rows, part) in enumerate(self._chunks(first, len(signal) // self.outputs_each)):
            outputs = self._kept[index].outputs if self._kept and whole else self._run(rows).flatten()
            total += self._gradient(outputs @ signal[part].to(outputs), retain_graph=True).cpu()
        return total

    def push(self, direction: Tensor) -> Tensor:
        """Av, as the derivative of zᵀAv with respect to z. The model must be twice differentiable."""
        graphs = self._kept or (self._graph(rows) for rows, _ in self._chunks(0, len(self.distinct)))
        parts = [
            gradient(each.pulled @ direction.to(each.pulled), {"z": each.signal}, retain_graph=True)["z"].cpu()
            for each in graphs
        ]
        return torch.cat(parts) * self.root_counts

    def keep_graphs(self) -> None:
        """If there is room, so that each later product is one backward pass."""
        chunks = [rows for rows, _ in self._chunks(0, len(self.distinct))]
        if 2 * (len(self.distinct) * self.task.traits.example_bytes + len(chunks) * 8 * self.columns) <= KEPT_BYTES:
            self._kept = [self._graph(rows) for rows in chunks]

    def _graph(self, rows: Rows) -> _Graph:
        with self.task.twice_differentiable():
            outputs = self._run(rows).flatten()
        signal = torch.zeros_like(outputs, requires_grad=True)
        return _Graph(outputs, signal, self._gradient(outputs @ signal, create_graph=True))

    def _run(self, rows: Rows) -> Tensor:
        return self.task.outputs(self.task.take(rows).inputs)

    def _gradient(self, value: Tensor, **options: bool) -> Tensor:
        parts = gradient(value, self.task.model.weights, **options)
        return torch.cat([part.flatten() for part in parts.values()])

    def _chunks(self, first: int, count: int) -> Iterator[tuple[Rows, slice]]:
        """`count` distinct inputs from number `first` on, a chunk at a time, with each chunk's place in their rows."""
        done = 0
        for rows in self.task.chunks(rows=self.distinct[first : first + count]):
            yield rows, slice(done, done := done + len(rows) * self.outputs_each)


def _distinct_rows(task: Task) -> tuple[Rows, Rows, Rows]:
    """The first example with each input, which of those each example equals, and how many equal each."""
    numbers: dict[bytes, int] = {}
    copy_of = []
    for rows in task.chunks():
        # Adding zero turns −0.0 into 0.0.
        columns = [(each.cpu() + 0).reshape(len(rows), -1).contiguous() for each in tensors(task.take(rows).inputs)]
        for record in torch.cat([column.view(torch.uint8) for column in columns], dim=1).numpy():
            copy_of.append(numbers.setdefault(hashlib.sha256(record).digest(), len(numbers)))
    _, firsts, counts = np.unique(copy_of, return_index=True, return_counts=True)
    return firsts, np.array(copy_of), counts
