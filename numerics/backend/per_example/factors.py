"""One weight's gradients for many examples, kept in the factored form that backpropagation gives them.

Axes: b examples, c differentiated scalars of each, g groups of a convolution, t positions that share the weight.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..tensors import widen
from .inner_products import CACHE_ELEMENTS, FLOPS_PER_ELEMENT_MOVED, add_row_products, blocks, factored_method

BLOCK_ELEMENTS = 2**24


@dataclass(frozen=True)
class Dense:
    values: Tensor
    """(b, c, size of the weight)"""

    def dense(self) -> Tensor:
        return self.values

    def moments(self) -> tuple[Tensor, Tensor]:
        """Σ‖g_i‖² in float64, and Σg_i, flat."""
        return self.squares(), self.total()

    def squares(self) -> Tensor:
        return _squared_rows(self.values).sum()

    def total(self) -> Tensor:
        return self.values.flatten(0, 1).sum(0)

    def scaled(self, scales: Tensor) -> "Dense":
        """With each example's gradient multiplied by its own number."""
        return Dense(_scaled(self.values, scales))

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
    transposed: bool = False
    """Whether the weight is (p, q), and not (q, p)."""

    def dense(self) -> Tensor:
        return self._as_weight(self._products())

    def _products(self) -> Tensor:
        return torch.einsum("bcgtq,bgtp->bcgqp", self.signals, self.inputs).flatten(2)

    def _as_weight(self, flat: Tensor) -> Tensor:
        if self.transposed:
            return flat.unflatten(-1, (-1, self.inputs.shape[-1])).mT.flatten(-2)
        if self.kernel == 1:
            return flat
        return flat.unflatten(-1, (-1, self.kernel, self.inputs.shape[-1] // self.kernel)).mT.flatten(-3)

    def moments(self) -> tuple[Tensor, Tensor]:
        squares = self._factored_squares()
        return self._formed_moments() if squares is None else (squares, self.total())

    def squares(self) -> Tensor:
        # With no total to form, the product that forms each gradient is saved too.
        squares = self._factored_squares(saved=self.inputs.shape[2])
        return self._formed_moments()[0] if squares is None else squares

    def _factored_squares(self, saved: int = 0) -> Tensor | None:
        """None if forming each gradient is cheaper."""
        inputs, signals = self.inputs, self.signals[:, 0]
        (*_, positions, p), q = inputs.shape, signals.shape[-1]
        if positions == 1:
            return (_squared_rows(inputs) * _squared_rows(signals)).sum()
        if positions**2 * (p + q + FLOPS_PER_ELEMENT_MOVED) < (saved + FLOPS_PER_ELEMENT_MOVED / 4) * p * q:
            return widen(((inputs @ inputs.mT) * (signals @ signals.mT)).sum((2, 3))).clamp(min=0).sum()
        return None

    def _formed_moments(self) -> tuple[Tensor, Tensor]:
        inputs, signals = self.inputs, self.signals[:, 0]
        (examples, groups, _, p), q = inputs.shape, signals.shape[-1]
        squares, total = widen(inputs.new_zeros(())), inputs.new_zeros(groups * p * q)
        for rows in blocks(examples, CACHE_ELEMENTS // len(total)):
            block = Dense((inputs[rows].mT @ signals[rows]).flatten(1)[:, None]).moments()
            squares, total = squares + block[0], total.add_(block[1])
        return squares, self._as_weight(total.view(groups, p, q).mT.flatten())

    def total(self) -> Tensor:
        inputs, signals = (each.transpose(0, 1).flatten(1, 2) for each in (self.inputs, self.signals[:, 0]))
        return (inputs.mT @ signals).flatten() if self.transposed else self._as_weight((signals.mT @ inputs).flatten())

    def scaled(self, scales: Tensor) -> "Outer":
        if self.inputs.shape[-1] < self.signals.shape[-1]:
            return replace(self, inputs=_scaled(self.inputs, scales))
        return replace(self, signals=_scaled(self.signals, scales))

    def add_gram(self, gram: Tensor) -> None:
        (_, scalars, groups, positions, q), p = self.signals.shape, self.inputs.shape[-1]
        if add_factored := factored_method(scalars, positions, p, q):
            for group in range(groups):
                add_factored(gram, self.inputs[:, group], self.signals[:, :, group])
        else:
            for units in blocks(q, BLOCK_ELEMENTS // (len(gram) * groups * p)):
                Dense(Outer(self.inputs, self.signals[..., units])._products()).add_gram(gram)

    def widened(self) -> "Outer":
        return replace(self, inputs=widen(self.inputs), signals=widen(self.signals))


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
        return self.squares(), self.total()

    def squares(self) -> Tensor:
        return _squared_rows(self._touched()[2]).sum()

    def total(self, onto: Tensor | None = None) -> Tensor:
        q = self.signals.shape[-1]
        table = self.signals.new_zeros(self.table_rows, q) if onto is None else onto.view(-1, q)
        return table.index_add_(0, self.indices.flatten(), self.signals[:, 0].flatten(0, 1)).flatten()

    def scaled(self, scales: Tensor) -> "Lookup":
        return replace(self, signals=_scaled(self.signals, scales))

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


@dataclass(frozen=True)
class Tied:
    """The sum of both, for a table that is an embedding and an output layer, as in a language model."""

    lookup: Lookup
    outer: Outer

    def dense(self) -> Tensor:
        return self.lookup.dense() + self.outer.dense()

    def moments(self) -> tuple[Tensor, Tensor]:
        return self.squares(), self.total()

    def squares(self) -> Tensor:
        inputs, signals = self.outer.inputs[:, 0], self.outer.signals[:, 0, 0]
        at_rows = signals.gather(2, self.lookup.indices[:, None].expand(-1, signals.shape[1], -1))
        cross = widen((at_rows * (inputs @ self.lookup.signals[:, 0].mT)).sum((1, 2))).sum()
        return self.outer.squares() + self.lookup.squares() + 2 * cross

    def total(self) -> Tensor:
        return self.lookup.total(self.outer.total())

    def scaled(self, scales: Tensor) -> "Tied":
        return Tied(self.lookup.scaled(scales), self.outer.scaled(scales))

    def add_gram(self, gram: Tensor) -> None:
        self.lookup.add_gram(gram)
        self.outer.add_gram(gram)
        inputs, signals = self.outer.inputs[:, 0], self.outer.signals[:, :, 0]
        columns = [
            torch.einsum("bcts,btds->bcd", signals[..., indices], torch.einsum("btp,dsp->btds", inputs, own))
            for indices, own in zip(self.lookup.indices, self.lookup.signals, strict=True)
        ]
        cross = torch.cat(columns, 2).flatten(0, 1)
        gram += cross + cross.T

    def widened(self) -> "Tied":
        return Tied(self.lookup.widened(), self.outer.widened())


Factor = Dense | Outer | Lookup | Tied


def _scaled(values: Tensor, scales: Tensor) -> Tensor:
    return values * scales.to(values).view(-1, *[1] * (values.ndim - 1))


def _squared_rows(values: Tensor) -> Tensor:
    return widen(torch.linalg.vector_norm(values.flatten(0, -2), dim=1)).square()
