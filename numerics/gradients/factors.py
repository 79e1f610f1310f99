"""One weight's gradients for many examples, kept in the factored form that backpropagation gives them.

A linear layer's gradient for example i is g_i = Σ_t δ_it x_itᵀ, over the positions t that share the weight, where x
is the layer's input and δ its output gradient. So ⟨g_i, g_j⟩ = Σ_ts ⟨x_it, x_js⟩⟨δ_it, δ_js⟩, without forming g_i.

Axes: b examples, t positions, c scalars that are differentiated for each example, p inputs and q outputs of the layer.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..problem.tensors import tensors, widen, with_tensors
from ..routes import memory_limit

MOVE_WORK = 30
"""About how many multiplications take as long as writing a number to memory and reading it back."""
CACHE_BYTES = 2**20
BLOCK_BYTES = 2**26
BLOCK_ROWS = 128


class Factor(Protocol):
    """The gradients g_ic of one weight, for b examples and c scalars of each."""

    def dense(self) -> Tensor:
        """The gradients themselves, as (b, c, size of the weight)."""

    def add_moments(self, sums: Tensor, scales: Tensor) -> Tensor:
        """Add Σ_i scales[k, i]·g_i to each row k of `sums`, and return each ‖g_i‖² in float64. Here c is 1."""

    def add_gram(self, gram: Tensor) -> None:
        """Add ⟨g_ic, g_jd⟩ to at least the upper triangle of a (bc, bc) matrix."""


@dataclass
class Dense(Factor):
    """Gradients that have been formed."""

    values: Tensor

    def dense(self) -> Tensor:
        return self.values

    def add_moments(self, sums: Tensor, scales: Tensor) -> Tensor:
        sums.addmm_(scales, self.values[:, 0])
        return _squares(self.values)

    def add_gram(self, gram: Tensor) -> None:
        rows = self.values.flatten(0, 1)
        for block in _blocks(len(rows), BLOCK_ROWS):
            gram[block, block.start :] += rows[block] @ rows[block.start :].T


@dataclass
class Outer(Factor):
    """g_i = Σ_t δ_it x_itᵀ, as for a linear layer, or for a convolution whose x are the patches of its images."""

    inputs: Tensor
    """(b, t, p)"""
    deltas: Tensor
    """(b, t, c, q)"""
    transposed = False

    def dense(self) -> Tensor:
        return self._products(self.deltas)

    def add_moments(self, sums: Tensor, scales: Tensor) -> Tensor:
        x, deltas = self.inputs, self.deltas[:, :, 0]
        x, deltas = (deltas, x) if self.transposed else (x, deltas)
        (b, t, p), q, k = x.shape, deltas.shape[-1], len(sums)
        if t > 1 and t**2 * (p + q + MOVE_WORK) > (k * MOVE_WORK / 4 - (k - 1) * t) * p * q:
            # Forming the gradients is cheaper, if they are taken a few at a time so that they stay in the cache.
            squares = [
                Dense((deltas[rows].mT @ x[rows]).view(-1, 1, p * q)).add_moments(sums, scales[:, rows])
                for rows in _blocks(b, CACHE_BYTES // sums[0].nbytes)
            ]
            return torch.cat(squares)
        for total, scale in zip(sums, scales[..., None, None], strict=True):
            total.view(q, p).addmm_((deltas * scale).flatten(0, 1).T, x.flatten(0, 1))
        if t == 1:
            return _squares(x) * _squares(deltas)
        return widen(((x @ x.mT) * (deltas @ deltas.mT)).sum((1, 2))).clamp(min=0)

    def add_gram(self, gram: Tensor) -> None:
        (b, t, c, q), p = self.deltas.shape, self.inputs.shape[-1]
        by_pairs, by_forming = gram_work(b, t, c, p, q)
        if by_forming < by_pairs:
            for deltas in self.deltas.split(max(1, memory_limit(BLOCK_BYTES) // (gram[0].nbytes * p)), -1):
                Dense(self._products(deltas)).add_gram(gram)
            return
        x, deltas, by_example = self.inputs.contiguous(), self.deltas.contiguous(), gram.view(b, c, b, c)
        for rows in _blocks(b, BLOCK_ROWS // (t * c)):
            later = slice(rows.start, None)
            products = torch.inner(deltas[rows], deltas[later])
            products *= torch.inner(x[rows, :, None], x[later, :, None])
            by_example[rows, :, later] += products.sum(1).sum(3) if t > 1 else products[:, 0, :, :, 0]

    def _products(self, deltas: Tensor) -> Tensor:
        return torch.einsum("btcq,btp->bcpq" if self.transposed else "btcq,btp->bcqp", deltas, self.inputs).flatten(2)


class Transposed(Outer):
    """g_i = Σ_t x_it δ_itᵀ, for a linear layer that stores its weight transposed, as GPT-2's do."""

    transposed = True


@dataclass
class Lookup(Factor):
    """g_i holds δ_it in the row that position t looked up, as for an embedding."""

    indices: Tensor
    """(b, t)"""
    deltas: Tensor
    """(b, t, c, q)"""
    table_rows: int

    def dense(self) -> Tensor:
        b, _, c, q = self.deltas.shape
        indices, examples, parts = self._touched()
        table = parts.new_zeros(b, c, self.table_rows, q)
        table[examples, :, indices] = parts
        return table.flatten(2)

    def add_moments(self, sums: Tensor, scales: Tensor) -> Tensor:
        indices, examples, parts = self._touched()
        sums.view(len(sums), self.table_rows, -1).index_add_(1, indices, scales[:, examples, None] * parts[:, 0])
        squares = _squares(parts)
        return squares.new_zeros(len(self.indices)).index_add_(0, examples.to(squares.device), squares)

    def add_gram(self, gram: Tensor) -> None:
        indices, examples, parts = self._touched()
        rows = torch.arange(len(gram), device=gram.device).view(len(self.indices), -1)[examples]
        counts = indices.unique_consecutive(return_counts=True)[1].tolist()
        for sharing, vectors in zip(rows.split(counts), parts.split(counts), strict=True):
            vectors = vectors.flatten(0, 1)
            gram[sharing.view(-1, 1), sharing.flatten()] += vectors @ vectors.T

    def _touched(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each row of the table that an example looks up, in order, with that example and its gradient there."""
        b, deltas = len(self.indices), self.deltas.flatten(0, 1)
        keys = self.indices.long() * b + torch.arange(b, device=deltas.device)[:, None]
        pairs, inverse = keys.flatten().unique(return_inverse=True)
        return pairs // b, pairs % b, deltas.new_zeros(len(pairs), *deltas.shape[1:]).index_add_(0, inverse, deltas)


@dataclass
class Tied(Factor):
    """The sum of both, for a table that is an embedding and an output layer, as in a language model."""

    lookup: Lookup
    outer: Outer

    def dense(self) -> Tensor:
        return self.lookup.dense() + self.outer.dense()

    def add_moments(self, sums: Tensor, scales: Tensor) -> Tensor:
        cross = torch.cat([self._cross(slice(j, j + 1), j) for j in range(scales.shape[1])]).flatten()
        return self.lookup.add_moments(sums, scales) + self.outer.add_moments(sums, scales) + 2 * widen(cross)

    def add_gram(self, gram: Tensor) -> None:
        self.lookup.add_gram(gram)
        self.outer.add_gram(gram)
        cross = torch.cat([self._cross(slice(None), j) for j in range(len(self.lookup.indices))], 2).flatten(0, 1)
        gram += cross + cross.T

    def _cross(self, rows: slice, j: int) -> Tensor:
        """The inner products of these examples' gradients as an output layer with example j's as an embedding."""
        overlaps = torch.inner(self.outer.inputs[rows], self.lookup.deltas[j])
        return torch.einsum("btcs,btsd->bcd", self.outer.deltas[rows, ..., self.lookup.indices[j].long()], overlaps)


def gram_work(b: int, t: float, c: int, p: float, q: float) -> tuple[float, float]:
    """About how many multiplications a layer's Gram matrix takes: by pairs of positions, and by forming each g_i."""
    rows = b * c
    entries = rows * min(rows, (rows + BLOCK_ROWS) / 2)
    return entries * t**2 * (p / c**2 + q + MOVE_WORK), (rows * (t + 2 * MOVE_WORK) + entries) * p * q


def summed(uses: Sequence[Factor]) -> Factor:
    """The gradients of a weight that the same examples use several times."""
    kinds = set(map(type, uses))
    if kinds == {Lookup, Outer}:
        return Tied(*(summed([use for use in uses if type(use) is kind]) for kind in (Lookup, Outer)))  # type: ignore[arg-type]
    if len(uses) > 1 and (len(kinds) > 1 or Dense in kinds):
        return Dense(sum(use.dense() for use in uses))  # type: ignore[arg-type]
    return _joined(uses, lambda parts: torch.cat(parts, 1))


def stacked(batches: Sequence[Factor]) -> Factor:
    """The gradients of several batches as one. Examples with fewer positions are padded with zeros."""
    if len(set(map(type, batches))) > 1:
        batches = [Dense(batch.dense()) for batch in batches]
    return _joined(batches, lambda parts: pad_sequence([row for part in parts for row in part], batch_first=True))


def _joined(factors: Sequence[Factor], join: Callable[[Any], Tensor]) -> Factor:
    if len(factors) == 1:
        return factors[0]
    return with_tensors(factors[0], list(map(join, zip(*map(tensors, factors), strict=True))))


def _blocks(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def _squares(values: Tensor) -> Tensor:
    return widen(torch.linalg.vector_norm(values[:, 0], dim=1)).square()
