"""Exact solutions of semidefinite programs with rational coefficients.

Clarabel's interior-point method finds the weights in floating point. Central weights inside the cones survive rounding.
Where the goal is tight they lie on a face, which is guessed in fractions, and the program is solved again within it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain, combinations_with_replacement
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checker.deadline import in_time, seconds_left
from .variables import combined

Floats = NDArray[np.float64]
Vector = dict[Any, Any]
"""The rational entries that are not 0."""
Square = tuple[Any, Fraction, Vector]
"""A cone's label, a positive weight, and a vector v in its first basis. The cone's matrix is Σ weight·vvᵀ."""

_MOST_WORK, _MOST_UNKNOWNS = 3e8, 20_000
"""About the multiplications in one iteration. The solver looks at the clock only between iterations."""
_GRIDS = (1, 2, 4, 12, 120, 10**3, 10**4, 10**6, 10**8, 10**10, 10**13)
_NEGLIGIBLE = (1e-7, 1e-5, 1e-3)
_DENOMINATORS = {1e-11: 30_000, 1e-9: 3000, 1e-7: 300, 1e-5: 40, 1e-3: 9, 3e-2: 2}
"""The largest that is believed at each tolerance."""
_TARGET = -1


@dataclass(frozen=True, eq=False)
class Cone:
    """Columns whose weights form a semidefinite matrix."""

    label: Any
    entries: dict[tuple[int, int], Vector]
    """The column at each place of the upper triangle, in the order of `triangle`."""
    cost: float = 1.0
    basis: Sequence[Vector] = ({0: 1},)
    """What each row of the matrix stands for, as a combination of the rows that the cone started with."""
    is_strict: bool = False

    @property
    def size(self) -> int:
        return len(self.basis)

    def within(self, vectors: Sequence[Vector]) -> "Cone":
        """The face of the cone that holds only combinations of these vectors."""

        def entry(left: Vector, right: Vector) -> Vector:
            return combined((left[i] * right[j], self.entries[min(i, j), max(i, j)]) for i in left for j in right)

        entries = {(row, column): entry(vectors[row], vectors[column]) for row, column in triangle(len(vectors))}
        return replace(self, entries=entries, basis=list(map(self.in_first_basis, vectors)))

    def keeping(self, kept: Sequence[int] | NDArray[np.intp]) -> "Cone":
        """The face that holds only these rows and columns."""
        return self if len(kept) == self.size else self.within([{position: 1} for position in kept])

    def in_first_basis(self, vector: Vector) -> Vector:
        return combined((weight, self.basis[position]) for position, weight in vector.items())


@dataclass(frozen=True)
class Solution:
    squares: list[Square]
    free: dict[Any, Fraction]


@dataclass(frozen=True, eq=False)
class Program:
    """Find weights that make the columns add up to the target."""

    cones: Sequence[Cone]
    free: dict[Any, Vector]
    """Columns whose weights may have either sign, by label."""
    target: Vector
    is_strict: bool = False
    """Whether one of the strict cones, which have one entry each, needs a positive weight."""

    @property
    def sizes(self) -> list[int]:
        return [cone.size for cone in self.cones]

    @cached_property
    def columns(self) -> list[Vector]:
        """One for each unknown: the cones' upper triangles, twice over off the diagonal, and then the free ones."""
        entries = (each for cone in self.cones for each in cone.entries.items())
        doubled = (entry if i == j else {key: 2 * value for key, value in entry.items()} for (i, j), entry in entries)
        return [*doubled, *self.free.values()]

    def pruned(self) -> "Program | None":
        """The program without the squares that nothing could cancel. None if the target is then out of reach."""
        either = set().union(*self.free.values())
        signs: set[tuple[Any, bool]] = set()
        for cone in in_time(self.cones):
            for (row, column), entry in cone.entries.items():
                if row == column:
                    signs.update((key, value > 0) for key, value in entry.items())
                else:
                    either.update(entry)
        if any(key not in either and (key, value > 0) not in signs for key, value in self.target.items()):
            return None
        either.update(self.target)

        def cancels(entry: Vector) -> bool:
            return bool(entry) and all(key in either or (key, value < 0) in signs for key, value in entry.items())

        cones = [cone.keeping([k for k in range(cone.size) if cancels(cone.entries[k, k])]) for cone in self.cones]
        smaller = replace(self, cones=[cone for cone in cones if cone.basis])
        if smaller.sizes != self.sizes:
            return smaller.pruned()
        return self if any(cone.is_strict for cone in cones) >= self.is_strict else None

    @cached_property
    def equations(self) -> Any:
        """A sparse matrix of the columns and of minus the target, with each row divided by its largest entry."""
        from scipy import sparse

        rows: dict[Any, int] = {}
        entries = [
            (float(value), rows.setdefault(key, len(rows)), position)
            for position, column in enumerate([*self.columns, combined([(-1, self.target)])])
            for key, value in column.items()
        ]
        values, *where = map(np.array, zip(*entries, strict=True))
        largest = np.zeros(len(rows))
        np.maximum.at(largest, where[0], abs(values))
        return sparse.csc_matrix((values / largest[where[0]], where))

    @cached_property
    def pivots(self) -> dict[int, Vector] | None:
        """By exact elimination, each pivot unknown as a combination of the target, later pivots and other unknowns.

        None if the equations have no solution.
        """
        rows: dict[Any, Vector] = {key: {_TARGET: -value} for key, value in self.target.items()}
        for position, column in enumerate(self.columns):
            for key, value in column.items():
                rows.setdefault(key, {})[position] = value
        pivots: dict[int, Vector] = {}
        first_free = len(self.columns) - len(self.free)
        for row in in_time(sorted(rows.values(), key=len)):
            for pivot in filter(row.__contains__, pivots):
                factor = row.pop(pivot)
                for other, value in in_time(pivots[pivot].items()):
                    row[other] = row.get(other, 0) + factor * value
                    if not row[other]:
                        del row[other]
            if unknowns := row.keys() - {_TARGET}:
                # A free weight takes up rounding errors at no risk, and a large coefficient keeps them small.
                pivot = max(sorted(unknowns), key=lambda each: inf if each >= first_free else abs(row[each]))
                factor = row.pop(pivot)
                pivots[pivot] = {other: Fraction(-value, factor) for other, value in row.items()}
            elif row:
                return None
        return pivots


def triangle(size: int) -> list[tuple[int, int]]:
    """The places of the upper triangle, column by column, as the solver wants them."""
    return [(row, column) for column in range(size) for row in range(column + 1)]


def solve(whole: Program) -> Solution | None:
    """An exact solution, if one is found. It uses few columns where it can."""
    if not (program := whole.pruned()) or (cheapest := _weights(program, cheapest=True)) is None:
        return None
    # The cheapest weights tell which columns are needed, and only then does their rank matter.
    return _on_faces(program, cheapest, depth=2) or _central(program, depth=3)


def _central(program: Program, depth: int) -> Solution | None:
    if (found := _weights(program, cheapest=False)) is None:
        return None
    return _rounded(program, found) or _on_faces(program, found, depth)


def _on_faces(program: Program, found: Floats, depth: int) -> Solution | None:
    """Solve the program again on each face that these weights seem to lie on."""
    if not depth:
        return None
    *triangles, free = np.split(found, np.cumsum([len(cone.entries) for cone in program.cones]))
    matrices = list(map(symmetric_from, triangles, program.sizes))
    # For each cone, the weight that counts as 0. The margin of a strict goal may be tiny, so it has a floor of its own.
    is_strict, largest = np.array([cone.is_strict for cone in program.cones]), np.array(list(map(np.max, matrices)))
    floors = [np.where(is_strict, max(largest * is_strict) / 100, share * max(largest)) for share in _NEGLIGIBLE]
    diagonals = list(map(np.diagonal, matrices))
    kept = (map(np.flatnonzero, map(np.greater, diagonals, each)) for each in floors)
    faces: Iterable[Iterable[Cone]] = (map(Cone.keeping, program.cones, each) for each in kept)
    tried = [program.sizes]
    for cones in chain(faces, _ranges(program, matrices, free, floors)):
        face = replace(program, cones=list(cones))
        if face.sizes not in tried and (pruned := face.pruned()) and pruned.pivots is not None:
            tried.append(face.sizes)
            if solution := _central(pruned, depth - 1):
                return solution
    return None


def _ranges(program: Program, matrices: list[Floats], free: Floats, floors: list[Floats]) -> Iterator[Iterable[Cone]]:
    """The cones within the ranges of the matrices, where those have bases of simple fractions."""
    roots = [(values, vectors * np.sqrt(abs(values))) for values, vectors in map(np.linalg.eigh, matrices)]
    seen = [program.sizes]
    for each in floors:
        factors = [whole[:, values > floor] for (values, whole), floor in zip(roots, each, strict=True)]
        if (ranks := [factor.shape[1] for factor in factors]) in seen:
            continue
        seen.append(ranks)
        ranges = list(map(_echelon, _polished(program, factors, free)))
        for tolerance in _DENOMINATORS:
            bases: list[Any] = [[_in_fractions(vector, tolerance) for vector in basis] for basis in ranges]
            if None not in chain(*bases):
                yield map(Cone.within, program.cones, bases)


def symmetric_from(upper: Any, size: int) -> Any:
    """The symmetric matrix that has these entries in the order of `triangle`."""
    matrix, lower = np.zeros((size, size), dtype=upper.dtype), np.tril_indices(size)
    matrix[lower] = matrix.T[lower] = upper
    return matrix


def _weights(program: Program, *, cheapest: bool) -> Floats | None:
    """The cheapest weights, which use few columns, or else central ones, which use all that any solution can use."""
    import clarabel
    from scipy import sparse

    count = len(program.columns) + 1
    if sum(size**6 for size in program.sizes) / 24 > _MOST_WORK or count > _MOST_UNKNOWNS:
        return None
    # The last unknown scales the target. It is 1, unless the strict cones need it larger to reach a weight of 1.
    scale, strict, costs, on_diagonal = np.zeros((4, count))
    places = [(cone.is_strict, cone.cost, row == column) for cone in program.cones for row, column in cone.entries]
    bounded, scale[-1] = len(places), 1
    strict[:bounded], costs[:bounded], on_diagonal[:bounded] = zip(*places, strict=True)
    # Uneven costs break ties, so that the cheapest weights are a vertex.
    costs *= cheapest * on_diagonal * (1 + np.arange(count) * 0.618034 % 1 / 16)
    # Central weights use the strict cones unasked.
    bounds = np.array([scale, strict] if program.is_strict and cheapest else [scale])
    in_cones = sparse.diags(np.sqrt(2 - on_diagonal[:bounded]), shape=(bounded, count))
    rows, equalities = -sparse.vstack([program.equations, bounds, in_cones], "csc"), program.equations.shape[0]
    cones = [
        clarabel.ZeroConeT(equalities),
        clarabel.NonnegativeConeT(2) if len(bounds) == 2 else clarabel.ZeroConeT(1),
        *(clarabel.PSDTriangleConeT(size) if size > 1 else clarabel.NonnegativeConeT(1) for size in program.sizes),
    ]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.max_iter = False, 1, 80
    settings.chordal_decomposition_enable = False
    settings.static_regularization_constant = 1e-7  # With less, dependent equations stop it at its first step.
    settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = 1e-10
    settings.time_limit = seconds_left() or inf
    right = np.repeat([0.0, -1.0, 0.0], [equalities, len(bounds), bounded])
    no_quadratic_cost = sparse.csc_matrix((count, count))
    try:
        solution = clarabel.DefaultSolver(no_quadratic_cost, costs, rows, right, cones, settings).solve()
    except BaseException as error:
        # A failure inside the solver arrives as a Rust panic, whose class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        return None
    seconds_left()
    found = np.array(solution.x)
    is_near = "Infeasible" not in str(solution.status) and solution.r_prim < 1e-5
    return found[:-1] / found[-1] if is_near and np.isfinite(found).all() and found[-1] > 0 else None


def _polished(program: Program, factors: list[Floats], free: Floats) -> list[Floats]:
    """Factors F whose matrices FFᵀ meet the equations more closely, at the same ranks, by the Gauss–Newton method."""
    from scipy import sparse

    ends = np.cumsum([each.size for each in factors])
    for _ in in_time(range(30) if program.equations.shape[0] * (ends[-1] + len(free)) <= 500_000 else ()):
        triangles = [(each @ each.T)[np.tril_indices(len(each))] for each in factors]
        residual = program.equations @ np.concatenate([*triangles, free, [1]])
        if abs(residual).max() < 1e-14:
            break
        slopes = program.equations[:, :-1] @ sparse.block_diag([*map(_slopes, factors), sparse.eye_array(len(free))])
        *moves, free_move = np.split(np.linalg.lstsq(slopes.toarray(), -residual, rcond=1e-10)[0], ends)
        factors = [each + move.reshape(each.shape) for each, move in zip(factors, moves, strict=True)]
        free = free + free_move
    return factors


def _slopes(factor: Floats) -> Floats:
    """How the upper triangle of FFᵀ changes with each entry of F."""
    half = np.einsum("ik,jl->ijkl", np.eye(len(factor)), factor)
    slopes = (half + half.swapaxes(0, 1))[np.tril_indices(len(factor))]
    return slopes.reshape(len(slopes), factor.size)


def _echelon(factor: Floats) -> Floats:
    """The basis of the factor's range that is the identity on its best coordinates, as rows."""
    from scipy.linalg import qr

    if not factor.size:
        return factor.T
    spanning = np.linalg.qr(factor)[0].T
    return np.linalg.solve(spanning[:, qr(spanning, mode="r", pivoting=True)[1][: len(spanning)]], spanning)


def _in_fractions(vector: Any, tolerance: float) -> Vector | None:
    """None unless each entry is nearer to a simple fraction than chance would put it."""
    simple = [Fraction(entry).limit_denominator(_DENOMINATORS[tolerance]) for entry in vector]
    is_near = abs(vector - simple).max() <= tolerance
    return {position: each for position, each in enumerate(simple) if each} if is_near else None


def _rounded(program: Program, found: Floats) -> Solution | None:
    """The weights on the coarsest grid that keeps them in the cones, with the pivots meeting the target exactly."""
    if program.pivots is None:
        return None
    # No weight in a cone depends on a free one, so those that are no pivots can be left out.
    weights = found[: len(found) - len(program.free)].tolist() + [0] * len(program.free)
    for grid in _GRIDS:
        values: list[Any] = [*(Fraction(round(weight * grid), grid) for weight in weights), Fraction(1)]
        for pivot, row in in_time(reversed(program.pivots.items())):
            values[pivot] = sum(value * values[other] for other, value in row.items())
        remaining, squares, is_strict = iter(values), [], False
        for cone in program.cones:
            parts = _squares(dict(zip(cone.entries, remaining, strict=False)), cone.size)
            if parts is None:
                break
            squares += [(cone.label, weight, cone.in_first_basis(vector)) for weight, vector in parts]
            is_strict |= cone.is_strict and bool(parts)
        else:
            if is_strict or not program.is_strict:
                free = zip(program.free, remaining, strict=False)
                return Solution(squares, {label: value for label, value in free if value})
    return None


def _squares(upper: dict[tuple[int, int], Fraction], size: int) -> list[tuple[Fraction, Vector]] | None:
    """The matrix as a sum of weights times vvᵀ, by an LDLᵀ factorisation, or None if it is not semidefinite."""
    found = []
    for row in in_time(range(size)):
        pivot, rest = upper[row, row], {column: upper[row, column] for column in range(row, size) if upper[row, column]}
        if pivot < 0 or (rest and not pivot):
            return None
        if pivot:
            found.append((pivot, vector := {column: value / pivot for column, value in rest.items()}))
            for first, second in combinations_with_replacement(rest, 2):
                upper[first, second] -= rest[first] * vector[second]
    return found
