"""One weight's gradients for many examples, kept in the factored form that backpropagation gives them.

Axes: b examples, c differentiated scalars of each, g groups of a convolution, t positions that share the weight.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from trainability.numerics.backend.per_example.inner_products import (
    CACHE_ELEMENTS,
    FLOPS_PER_ELEMENT_MOVED,
    add_row_products,
    blocks,
    factored_method,
)
from trainability.numerics.backend.tensors import widen

BLOCK_ELEMENTS = 2**24


@dataclass(frozen=True)
class Dense:
    values: Tensor
    """(b, c, size of the weight)"""

    def dense(self) -> Tensor:
        return self.values

    def moments(self) -> tuple[Tensor, Tensor]:
        """Σ‖g_i‖² in float64, and Σg_i, flat."""
        return _squared_rows(self.values).sum(), self.values.flatten(0, 1).sum(0)

    def add_gram(self, gram: Tensor) -> None:
        """Add ⟨g_i, g_j⟩ to at least the upper triangle of a (bc, bc) matrix."""
        add_row_products(gram, self.values.flatten(0, 1))

    def widened(self) -> "Dense":
        return Dense(widen(self.values))


@dataclass(frozen=True)
class Outer:
    """g_i = Σ_t signal_it inputᵀ_it, as for a linear layer or a convolution."""

    inputs: Tensor
    """(b, g, t, p)"""
    signals: Tensor
    """(b, c, g, t, q)"""
    kernel: int = 1
    """The size of a convolution's kernel, over which p runs first, where the weight runs over its channels first."""

    def dense(self) -> Tensor:
        return self._as_weight(self._products())

    def _products(self) -> Tensor:
        return torch.einsum("bcgtq,bgtp->bcgqp", self.signals, self.inputs).flatten(2)

    def _as_weight(self, flat: Tensor) -> Tensor:
        if self.kernel == 1:
            return flat
        return flat.unflatten(-1, (-1, self.kernel, self.inputs.shape[-1] // self.kernel)).mT.flatten(-3)

    def moments(self) -> tuple[Tensor, Tensor]:
        inputs, signals = self.inputs, self.signals[:, 0]
        (examples, groups, positions, p), q = inputs.shape, signals.shape[-1]
        if positions == 1:
            squares = (_squared_rows(inputs) * _squared_rows(signals)).sum()
        elif positions**2 * (p + q + FLOPS_PER_ELEMENT_MOVED) < FLOPS_PER_ELEMENT_MOVED * p * q / 4:
            squares = widen(((inputs @ inputs.mT) * (signals @ signals.mT)).sum((2, 3))).clamp(min=0).sum()
        else:
            squares, total = widen(inputs.new_zeros(())), inputs.new_zeros(groups * p * q)
            for rows in blocks(examples, CACHE_ELEMENTS // len(total)):
                block = Dense((inputs[rows].mT @ signals[rows]).flatten(1)[:, None]).moments()
                squares, total = squares + block[0], total.add_(block[1])
            return squares, self._as_weight(total.view(groups, p, q).mT.flatten())
        total = signals.transpose(0, 1).flatten(1, 2).mT @ inputs.transpose(0, 1).flatten(1, 2)
        return squares, self._as_weight(total.flatten())

    def add_gram(self, gram: Tensor) -> None:
        (_, scalars, groups, positions, q), p = self.signals.shape, self.inputs.shape[-1]
        if add_factored := factored_method(scalars, positions, p, q):
            for group in range(groups):
                add_factored(gram, self.inputs[:, group], self.signals[:, :, group])
        else:
            for units in blocks(q, BLOCK_ELEMENTS // (len(gram) * groups * p)):
                Dense(Outer(self.inputs, self.signals[..., units])._products()).add_gram(gram)

    def widened(self) -> "Outer":
        return Outer(widen(self.inputs), widen(self.signals), self.kernel)


@dataclass(frozen=True)
class Lookup:
    """g_i holds signal_it in row index_it, as for an embedding."""

    indices: Tensor
    """(b, t)"""
    signals: Tensor
    """(b, c, t, q)"""
    table_rows: int

    def dense(self) -> Tensor:
        examples, scalars, _, q = self.signals.shape
        table = self.signals.new_zeros(examples, scalars, self.table_rows, q)
        return table.scatter_add_(2, self.indices[:, None, :, None].expand_as(self.signals), self.signals).flatten(2)

    def moments(self) -> tuple[Tensor, Tensor]:
        indices, _, sums = self._touched()
        total = sums.new_zeros(self.table_rows, sums.shape[-1]).index_add_(0, indices, sums[:, 0])
        return _squared_rows(sums).sum(), total.flatten()

    def add_gram(self, gram: Tensor) -> None:
        indices, examples, sums = self._touched()
        scalars = sums.shape[1]
        rows = examples[:, None] * scalars + torch.arange(scalars, device=examples.device)
        counts = indices.unique_consecutive(return_counts=True)[1].tolist()
        for sharing, vectors in zip(rows.split(counts), sums.split(counts), strict=True):
            sharing, vectors = sharing.flatten(), vectors.flatten(0, 1)
            gram[sharing[:, None], sharing] += vectors @ vectors.T

    def widened(self) -> "Lookup":
        signals = widen(self.signals)
        return Lookup(self.indices.to(signals.device), signals, self.table_rows)

    def _touched(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each table row that an example touches, in order, with that example and its gradient there."""
        count = len(self.indices)
        keys = self.indices.long() * count + torch.arange(count, device=self.indices.device)[:, None]
        pairs, inverse = keys.flatten().unique(return_inverse=True)
        signals = self.signals.transpose(1, 2).flatten(0, 1)
        sums = signals.new_zeros(len(pairs), *signals.shape[1:]).index_add_(0, inverse, signals)
        return pairs // count, pairs % count, sums


Factor = Dense | Outer | Lookup


def add(uses: Sequence[Factor]) -> Factor:
    """The gradients of a weight that is used several times."""
    joined = _join(uses, lambda parts, axis: torch.cat(parts, axis))
    return joined or Dense(sum((use.dense() for use in uses[1:]), uses[0].dense()))


def stack(parts: Sequence[Factor]) -> Factor:
    """The gradients of several batches as one."""
    return _join(parts, _padded_rows) or Dense(torch.cat([part.dense() for part in parts]))


def zeros_like(factor: Factor, examples: int) -> Factor:
    """Zero gradients, in the same form, for examples that never used the weight."""

    def zeros(tensor: Tensor) -> Tensor:
        return tensor.new_zeros(examples, *tensor.shape[1:])

    if isinstance(factor, Outer):
        return Outer(zeros(factor.inputs), zeros(factor.signals), factor.kernel)
    if isinstance(factor, Lookup):
        return Lookup(zeros(factor.indices), zeros(factor.signals), factor.table_rows)
    return Dense(zeros(factor.values))


def _join(parts: Sequence[Factor], join: Callable[[list[Tensor], int], Tensor]) -> Factor | None:
    """Factors of one form, joined by a function of their tensors and their axis of positions."""
    if len(parts) == 1:
        return parts[0]
    outers = [part for part in parts if isinstance(part, Outer)]
    if len(outers) == len(parts) and len({part.inputs.shape[1] for part in outers}) == 1:
        inputs, signals = join([part.inputs for part in outers], 2), join([part.signals for part in outers], 3)
        return Outer(inputs, signals, outers[0].kernel)
    lookups = [part for part in parts if isinstance(part, Lookup)]
    if len(lookups) == len(parts):
        indices, signals = join([part.indices for part in lookups], 1), join([part.signals for part in lookups], 2)
        return Lookup(indices, signals, lookups[0].table_rows)
    return None


def _padded_rows(parts: list[Tensor], axis: int) -> Tensor:
    longest = max(part.shape[axis] for part in parts)
    later_axes = (0, 0) * (parts[0].ndim - axis - 1)
    padded = (functional.pad(part, (*later_axes, 0, longest - part.shape[axis])) for part in parts)
    return torch.cat(parts if all(part.shape[axis] == longest for part in parts) else list(padded))


def _squared_rows(values: Tensor) -> Tensor:
    return widen(torch.linalg.vector_norm(values.flatten(0, -2), dim=1)).square()
