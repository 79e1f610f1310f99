"""Holding examples out, so that the copies of one example all fall on one side."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from ..problem.problem import Problem
from ..problem.tensors import leaves, tensors
from ..seeds import Rows

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 2000


def split(problem: Problem, needed: int, random: np.random.Generator) -> tuple[Rows, Rows]:
    """Rows to hold out, one for each of some distinct inputs, and rows with other inputs to train on.

    Of large data, little more than the `needed` examples is read, and used.
    """
    rows = random.permutation(problem.size)[: MOST_HELD_OUT + max(needed, round(MOST_HELD_OUT / HELD_OUT_SHARE))]
    first = first_alike(problem, rows)
    if len(originals := np.unique(first)) < 2:
        raise ValueError("the data has only one distinct input, so none can be held out: pass eval_data")
    held_out = random.permutation(originals)[: min(math.ceil(HELD_OUT_SHARE * len(originals)), MOST_HELD_OUT)]
    return rows[held_out], rows[~np.isin(first, held_out)]


def first_alike(problem: Problem, rows: Rows) -> Rows:
    """For each row, the place among them of the first one with the same input."""
    first: dict[int, int] = {}
    return np.array([first.setdefault(key, place) for place, key in enumerate(_hashes(problem, rows))])


def _hashes(problem: Problem, rows: Rows) -> Iterator[int]:
    for chunk in problem.chunks(256 if problem.examples.stacked else 1, rows):
        inputs = problem.examples.take(chunk).inputs
        flat = [each.to_dense().cpu().reshape(len(chunk), -1) for each in tensors(inputs) if each.numel()]
        flat = [each + 0 if each.is_floating_point() else each for each in flat]  # This turns −0.0 into 0.0.
        parts = [each.contiguous().view(torch.uint8).numpy() for each in flat]
        others = [each for each in leaves(inputs) if isinstance(each, str | int | float)]
        yield from (hash((*(part[row].tobytes() for part in parts), *others)) for row in range(len(chunk)))
