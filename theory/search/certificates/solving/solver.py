"""A program's weights in floating point, by Clarabel's interior-point method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import clarabel
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ....checker.deadline import seconds_left
from .program import Program, triangle

Floats = NDArray[np.float64]

_MOST_WORK = 3e8
"""About the multiplications in one iteration. The solver looks at the clock only between iterations."""
_MOST_UNKNOWNS = 20_000


@dataclass(frozen=True)
class Weights:
    matrices: list[Floats]
    free: Floats

    @property
    def largest(self) -> float:
        return max(float(np.abs(matrix).max()) for matrix in self.matrices)

    @property
    def flat(self) -> Floats:
        """In the order of the program's columns."""
        return np.concatenate([*(each[np.tril_indices(len(each))] for each in self.matrices), self.free])


def weights(program: Program, *, cheapest: bool) -> Weights | None:
    """The cheapest weights, which use few columns, or else central ones, which use all that any solution can use."""
    sizes = [len(cone.basis) for cone in program.cones]
    places = [(cone, row == column) for cone in program.cones for row, column in triangle(len(cone.basis))]
    if (
        sum((size * size / 2) ** 3 / 3 for size in sizes) > _MOST_WORK
        or len(places) + len(program.free) > _MOST_UNKNOWNS
    ):
        return None
    matrix, target = _equations(program)
    bounded, count = len(places), matrix.shape[1]
    # The last unknown scales the target. It is 1, unless the strict cones need it larger to reach a weight of 1.
    scale, strict, costs = np.zeros((3, count + 1))
    scale[-1] = 1
    strict[:bounded] = [cone.is_strict for cone, _ in places]
    # Uneven costs break ties, so that the cheapest weights are a vertex.
    costs[:bounded] = [cone.cost * on_diagonal for cone, on_diagonal in places]
    costs *= cheapest * (1 + np.arange(count + 1) * 0.618034 % 1 / 16)
    # Central weights use the strict cones unasked.
    is_strict = program.is_strict and cheapest
    bounds = np.array([scale, strict] if is_strict else [scale])
    in_cones = (
        sparse.diags([1.0 if on_diagonal else 2**0.5 for _, on_diagonal in places] or [0.0], shape=(bounded, count + 1))
        if bounded
        else sparse.csr_matrix((0, count + 1))
    )
    rows = sparse.vstack([sparse.hstack([matrix, -target[:, None]]), -sparse.csr_matrix(bounds), -in_cones])
    right = np.concatenate([np.zeros(len(target)), -np.ones(len(bounds)), np.zeros(bounded)])
    cones = [
        clarabel.ZeroConeT(len(target)),
        clarabel.NonnegativeConeT(2) if is_strict else clarabel.ZeroConeT(1),
        *(clarabel.PSDTriangleConeT(size) if size > 1 else clarabel.NonnegativeConeT(1) for size in sizes),
    ]
    found = _solved(costs, rows.tocsc(), right, cones)
    return None if found is None else _unpacked(found[:-1] / found[-1], sizes)


def polished(program: Program, factors: Sequence[Floats], free: Floats) -> list[Floats]:
    """Factors F whose matrices FFᵀ meet the equations more closely, at the same ranks, by the Gauss–Newton method."""
    matrix, target = _equations(program)
    factors = list(factors)
    if len(target) * (sum(each.size for each in factors) + len(free)) > 500_000:
        return factors
    for _ in range(30):
        seconds_left()
        residual = matrix @ Weights([each @ each.T for each in factors], free).flat - target
        if np.abs(residual).max() < 1e-14:
            break
        slopes = sparse.block_diag([*map(_slopes, factors), np.eye(len(free))])
        step = np.linalg.lstsq((matrix @ slopes).toarray(), -residual, rcond=1e-10)[0]
        *moves, free_move = np.split(step, np.cumsum([each.size for each in factors]))
        factors = [each + move.reshape(each.shape) for each, move in zip(factors, moves, strict=True)]
        free = free + free_move
    return factors


def _slopes(factor: Floats) -> Floats:
    """How the upper triangle of FFᵀ changes with each entry of F."""
    size, rank = factor.shape
    slopes = np.zeros((size * (size + 1) // 2, size, rank))
    for position, (row, column) in enumerate(triangle(size)):
        slopes[position, row] += factor[column]
        slopes[position, column] += factor[row]
    return slopes.reshape(len(slopes), size * rank)


def _equations(program: Program) -> tuple[Any, Floats]:
    """The columns and the target, with each row divided by its largest entry."""
    columns, rows = [*program.columns(), program.target], {}  # type: tuple[list[Any], dict[Any, int]]
    entries = [
        (float(value), rows.setdefault(key, len(rows)), position)
        for position, column in enumerate(columns)
        for key, value in column.items()
    ]
    values, *where = map(np.array, zip(*entries, strict=True))
    largest = np.zeros(len(rows))
    np.maximum.at(largest, where[0], np.abs(values))
    whole = sparse.csc_matrix((values / largest[where[0]], where), shape=(len(rows), len(columns)))
    return whole[:, :-1], whole[:, -1].toarray().ravel()


def _solved(costs: Floats, rows: Any, right: Floats, cones: list[Any]) -> Floats | None:
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.max_iter = False, 1, 80
    settings.chordal_decomposition_enable = False
    settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = 1e-10
    settings.time_limit = seconds_left() or np.inf
    try:
        solution = clarabel.DefaultSolver(
            sparse.csc_matrix((len(costs),) * 2), costs, rows, right, cones, settings
        ).solve()
    except BaseException as error:
        # A failure inside the solver arrives as a Rust panic, whose class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        return None
    seconds_left()
    found = np.array(solution.x)
    is_near = "Infeasible" not in str(solution.status) and solution.r_prim < 1e-5
    return found if is_near and np.isfinite(found).all() and found[-1] > 0 else None


def _unpacked(flat: Floats, sizes: Sequence[int]) -> Weights:
    *triangles, free = np.split(flat, np.cumsum([size * (size + 1) // 2 for size in sizes], dtype=int))
    matrices = [np.zeros((size, size)) for size in sizes]
    for matrix, entries in zip(matrices, triangles, strict=True):
        lower = np.tril_indices(len(matrix))
        matrix[lower] = matrix.T[lower] = entries
    return Weights(matrices, free)
