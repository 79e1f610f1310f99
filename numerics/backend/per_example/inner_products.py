"""Adding the inner products of examples' gradients to at least the upper triangle of a Gram matrix.

Where a gradient is g_ic = Σ_t signal_ict inputᵀ_it, ⟨g_ic, g_jd⟩ = Σ_ts ⟨input_it, input_js⟩⟨signal_ict, signal_jds⟩,
and none need be formed. `inputs` is then (examples, positions, p), and `signals` (examples, scalars, positions, q).
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

CACHE_ELEMENTS = 2**18
FLOPS_PER_ELEMENT_MOVED = 30
"""About how many multiplications take as long as writing a number to memory and reading it back."""
_ROWS_AT_ONCE = 128
_THIN_PRODUCT = 5
"""About how much slower a matrix product is if its result has only a few rows and columns."""


def blocks(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def add_row_products(gram: Tensor, rows: Tensor) -> None:
    for block in blocks(len(rows), _ROWS_AT_ONCE):
        gram[block, block.start :] += rows[block] @ rows[block.start :].T


def factored_method(scalars: int, positions: int, p: int, q: int) -> Callable[[Tensor, Tensor, Tensor], None] | None:
    """The cheaper order of summation, or None if forming the gradients is cheaper still."""
    if positions == 1:
        return add_by_pairs
    by_pairs, by_carrying = _factored_work(scalars, positions, p, q)
    if min(by_pairs, by_carrying) >= p * q:
        return None
    return add_by_pairs if by_pairs <= by_carrying else add_by_carrying


def gram_work(examples: int, scalars: int, positions: int, p: int, q: int) -> float:
    """About how many multiplications the Gram matrix of one weight takes, by the method that will be used."""
    rows = examples * scalars
    entries = rows * min(rows, (rows + _ROWS_AT_ONCE) / 2)
    if factored_method(scalars, positions, p, q):
        return entries * min(_factored_work(scalars, positions, p, q))
    return (rows * (positions + 2 * FLOPS_PER_ELEMENT_MOVED) + entries) * p * q


def _factored_work(scalars: int, positions: int, p: int, q: int) -> tuple[float, float]:
    """For one entry, by pairs and by carrying."""
    of_inputs = positions**2 * p / scalars**2
    by_pairs = positions**2 * (q + FLOPS_PER_ELEMENT_MOVED)
    by_carrying = positions * q * ((positions + FLOPS_PER_ELEMENT_MOVED) / scalars + _THIN_PRODUCT)
    return of_inputs + by_pairs, of_inputs + by_carrying


def add_by_pairs(gram: Tensor, inputs: Tensor, signals: Tensor) -> None:
    """Take both inner products for each pair of positions."""
    examples, scalars, positions, _ = signals.shape
    inputs, signals = inputs.flatten(0, 1), signals.flatten(0, 2)
    per_example = scalars * positions
    for block in blocks(examples, _ROWS_AT_ONCE // per_example):
        first, last = block.start, block.stop
        left = inputs[first * positions : last * positions] @ inputs[first * positions :].T
        right = signals[first * per_example : last * per_example] @ signals[first * per_example :].T
        products = right.view(last - first, scalars, positions, -1, scalars, positions)
        products.mul_(left.view(last - first, 1, positions, -1, 1, positions))
        summed = products.sum(2).sum(-1) if positions > 1 else products
        gram[first * scalars : last * scalars, first * scalars :] += summed.reshape((last - first) * scalars, -1)


def add_by_carrying(gram: Tensor, inputs: Tensor, signals: Tensor) -> None:
    """Carry one example's signals over to the other's positions, with a product for each scalar, not each pair."""
    examples, scalars, positions, q = signals.shape
    inputs, signals = inputs.contiguous(), signals.movedim(1, -1).contiguous()
    by_example = gram.view(examples, scalars, examples, scalars)
    for one in range(examples):
        overlaps = inputs[one:] @ inputs[one].T
        for block in blocks(examples - one, 4 * CACHE_ELEMENTS // signals[one].numel()):
            carried = (overlaps[block] @ signals[one].flatten(1)).view(-1, positions * q, scalars)
            others = slice(one + block.start, one + block.stop)
            by_example[one, :, others] += torch.bmm(carried.mT, signals[others].flatten(1, 2)).transpose(0, 1)
