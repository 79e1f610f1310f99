"""A semidefinite program with rational coefficients: weights that make some columns add up to a target.

A program's weights in floating point, by Clarabel's interior-point method.

From a solver's weights to exact ones.

Central weights inside the cones survive rounding. Where the goal is tight they lie on a face, so the face is guessed in
fractions and the program is solved again within it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, combinations_with_replacement
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checker.deadline import in_time, seconds_left
from .variables import combined

Column = dict[Any, Any]
"""Its rational entries, by row."""
Vector = dict[Any, Any]
"""Its entries, by position in a cone's first basis."""


@dataclass(frozen=True, eq=False)
class Cone:
    """The weights of its entries form a semidefinite matrix."""

    label: Any
    entries: dict[tuple[int, int], Column]
    """The upper triangle."""
    basis: tuple[Vector, ...]
    cost: float = 1.0
    is_strict: bool = False

    def within(self, vectors: Sequence[Vector]) -> "Cone":
        """The same cone with only the combinations of these vectors, given in the present basis."""
        entries = {
            (row, column): combined(
                (a * b, self.entries[min(i, j), max(i, j)])
                for i, a in vectors[row].items()
                for j, b in vectors[column].items()
            )
            for row, column in triangle(len(vectors))
        }
        return replace(self, entries=entries, basis=tuple(map(self.in_first_basis, vectors)))

    def keeping(self, kept: Sequence[int]) -> "Cone":
        entries = {(row, column): self.entries[kept[row], kept[column]] for row, column in triangle(len(kept))}
        return replace(self, entries=entries, basis=tuple(self.basis[position] for position in kept))

    def in_first_basis(self, vector: Vector) -> Vector:
        return combined((weight, self.basis[position]) for position, weight in vector.items())


@dataclass(frozen=True, eq=False)
class Program:
    cones: tuple[Cone, ...]
    free: dict[Any, Column]
    """Columns whose weights may have either sign, by label."""
    target: Column
    is_strict: bool = False
    """Whether one of the strict cones, which have one entry each, needs a positive weight."""

    def columns(self) -> Iterator[Column]:
        """One for each unknown: the cones' upper triangles, twice over off the diagonal, then the free ones."""
        for cone in self.cones:
            for row, column in triangle(len(cone.basis)):
                entry = cone.entries[row, column]
                yield entry if row == column else {key: 2 * value for key, value in entry.items()}
        yield from self.free.values()

    @property
    def outline(self) -> object:
        """The same for two programs that differ only in their order."""
        rows = frozenset(Counter(key for column in self.columns() for key in column).items())
        return rows, tuple(sorted(len(cone.basis) for cone in self.cones))

    def pruned(self) -> "Program | None":
        """Without the columns that nothing could cancel. None if the target is then out of reach."""
        kept, free = {cone: list(range(len(cone.basis))) for cone in self.cones}, self.free
        while True:
            rising, falling = defaultdict(int), defaultdict(int)  # type: tuple[dict[Any, int], dict[Any, int]]
            unsigned = list(free.values())
            for cone, positions in in_time(kept.items()):
                for row, column in combinations_with_replacement(positions, 2):
                    if row != column:
                        unsigned.append(cone.entries[row, column])
                        continue
                    for key, value in cone.entries[row, row].items():
                        (rising if value.numerator > 0 else falling)[key] += 1
            for entry in unsigned:
                for key in entry:
                    rising[key] += 1
                    falling[key] += 1
            if not all((rising if value > 0 else falling)[key] for key, value in self.target.items()):
                return None

            def cancels(entry: Column, own: int, rising: Any = rising, falling: Any = falling) -> bool:
                return bool(entry) and all(
                    key in self.target or (rising[key] + falling[key] > 2 if own else rising[key] and falling[key])
                    for key in entry
                )

            still = {
                cone: [each for each in positions if cancels(cone.entries[each, each], 0)]
                for cone, positions in kept.items()
            }
            still_free = {label: entry for label, entry in free.items() if cancels(entry, 1)}
            if still == kept and len(still_free) == len(free):
                cones = tuple(cone.keeping(positions) for cone, positions in kept.items() if positions)
                lacks_strict = self.is_strict and not any(cone.is_strict for cone in cones)
                return None if lacks_strict else replace(self, cones=cones, free=free)
            kept, free = still, still_free


def triangle(size: int) -> list[tuple[int, int]]:
    """The upper triangle, column by column, as the solver wants it."""
    return [(row, column) for column in range(size) for row in range(column + 1)]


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
    import clarabel
    from scipy import sparse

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
    found = _by_clarabel(costs, rows.tocsc(), right, cones)
    return None if found is None else _unpacked(found[:-1] / found[-1], sizes)


def polished(program: Program, factors: Sequence[Floats], free: Floats) -> list[Floats]:
    """Factors F whose matrices FFᵀ meet the equations more closely, at the same ranks, by the Gauss–Newton method."""
    from scipy import sparse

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
    from scipy import sparse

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


def _by_clarabel(costs: Floats, rows: Any, right: Floats, cones: list[Any]) -> Floats | None:
    import clarabel
    from scipy import sparse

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


_GRIDS = (1, 2, 4, 12, 120, 10**3, 10**4, 10**6, 10**8, 10**10, 10**13)
_NEGLIGIBLE = (1e-7, 1e-5, 1e-3)
_DENOMINATORS = {1e-11: 30_000, 1e-9: 3000, 1e-7: 300, 1e-5: 40, 1e-3: 9, 3e-2: 2}
"""The largest that is believed at each tolerance."""
_TARGET = -1
_MOST_TO_SHORTEN = 14


@dataclass(frozen=True)
class Solution:
    squares: list[tuple[Any, Fraction, Vector]]
    """A cone's label, a positive weight, and a vector in its first basis."""
    free: dict[Any, Fraction]


def solve(program: Program) -> Solution | None:
    """A small solution is then tried without each of its parts, so that it is short to read."""
    best = _solved(program)
    if best is None or len(used := _parts(best)) > _MOST_TO_SHORTEN:
        return best
    for part in reversed(used):
        if len(_parts(best)) > 2 and part in _parts(best):
            kept = set(_parts(best)) - {part}
            cones = [
                cone.keeping([k for k in range(len(cone.basis)) if (cone.label, k) in kept]) for cone in program.cones
            ]
            free = {label: column for label, column in program.free.items() if (label, None) in kept}
            best = _solved(replace(program, cones=tuple(cone for cone in cones if cone.basis), free=free)) or best
    return best


def _parts(solution: Solution) -> list[tuple[Any, int | None]]:
    in_squares = dict.fromkeys((label, position) for label, _, vector in solution.squares for position in vector)
    return [*((label, None) for label in solution.free), *in_squares]


def _solved(program: Program) -> Solution | None:
    if (pruned := program.pruned()) is None:
        return None
    if not pruned.cones:
        return _rounded(pruned, np.zeros(len(pruned.free)))
    if (cheapest := weights(pruned, cheapest=True)) is None:
        return None
    # The cheapest weights tell which columns are needed, and only then does their rank matter.
    return (
        _within(pruned, _used_parts(pruned, cheapest, _NEGLIGIBLE[1::-1]), depth=2)
        or _central(pruned, depth=3)
        or _within(pruned, _ranges(pruned, cheapest, _NEGLIGIBLE[:2]), depth=1)
    )


def _central(program: Program, depth: int) -> Solution | None:
    if (found := weights(program, cheapest=False)) is None:
        return None
    faces = chain(_used_parts(program, found, _NEGLIGIBLE), _ranges(program, found, _NEGLIGIBLE))
    return _rounded(program, found.flat) or _within(program, faces, depth)


def _within(program: Program, faces: Iterable[Program], depth: int) -> Solution | None:
    tried = {_sizes(program)}
    for face in faces if depth else ():
        if _sizes(face) not in tried and (pruned := face.pruned()) and _eliminated(pruned) is not None:
            tried.add(_sizes(face))
            if solution := _central(pruned, depth - 1):
                return solution
    return None


def _sizes(program: Program) -> tuple[tuple[Any, int], ...]:
    return tuple((cone.label, len(cone.basis)) for cone in program.cones if cone.basis)


def _floors(program: Program, found: Weights, share: float) -> list[float]:
    """For each cone, the weight that counts as 0. The margin of a strict goal may be tiny, and is judged by itself."""
    pairs = zip(program.cones, found.matrices, strict=True)
    margin, largest = max((matrix.max() for cone, matrix in pairs if cone.is_strict), default=0), found.largest
    return [margin / 100 if cone.is_strict else share * largest for cone in program.cones]


def _used_parts(program: Program, found: Weights, negligible: Sequence[float]) -> Iterator[Program]:
    """The program without the elements of each basis that have next to no weight."""
    for share in negligible:
        pairs = zip(found.matrices, _floors(program, found, share), strict=True)
        kept = (np.flatnonzero(matrix.diagonal() > floor).tolist() for matrix, floor in pairs)
        yield replace(program, cones=tuple(map(Cone.keeping, program.cones, kept)))


def _ranges(program: Program, found: Weights, negligible: Sequence[float]) -> Iterator[Program]:
    """The program within the ranges of the weights, where those have bases of simple fractions."""
    spectra, seen = [np.linalg.eigh(matrix) for matrix in found.matrices], {tuple(map(len, found.matrices))}
    for share in negligible:
        pairs = zip(spectra, _floors(program, found, share), strict=True)
        factors = [(vectors * np.sqrt(abs(values)))[:, values > floor] for (values, vectors), floor in pairs]
        if (ranks := tuple(factor.shape[1] for factor in factors)) in seen:
            continue
        seen.add(ranks)
        ranges = [_echelon(factor) for factor in polished(program, factors, found.free)]
        for tolerance in _DENOMINATORS:
            bases = [[_in_fractions(vector, tolerance) for vector in each] for each in ranges]
            if all(vector is not None for basis in bases for vector in basis):
                yield replace(program, cones=tuple(map(Cone.within, program.cones, bases)))  # type: ignore[arg-type]


def _echelon(factor: Floats) -> Floats:
    """The basis of the factor's range that is the identity on its best coordinates, as rows."""
    from scipy.linalg import qr

    if not factor.shape[1]:
        return factor.T
    spanning = qr(factor, mode="economic")[0].T
    pivots = qr(spanning, mode="r", pivoting=True)[1][: len(spanning)]
    return np.linalg.solve(spanning[:, pivots], spanning)


def _in_fractions(vector: Floats, tolerance: float) -> Vector | None:
    """None unless each entry is nearer to a simple fraction than chance would put it."""
    simple = [Fraction(float(entry)).limit_denominator(_DENOMINATORS[tolerance]) for entry in vector]
    is_near = all(abs(fraction - entry) <= tolerance for fraction, entry in zip(simple, vector, strict=True))
    return {position: fraction for position, fraction in enumerate(simple) if fraction} if is_near else None


def _eliminated(program: Program) -> dict[int, dict[int, Fraction]] | None:
    """Each pivot unknown as a combination of the target and of later pivots or other unknowns. None if inconsistent."""
    rows: dict[Any, dict[int, Fraction]] = {key: {_TARGET: -value} for key, value in program.target.items()}
    for position, column in enumerate(program.columns()):
        for key, value in column.items():
            rows.setdefault(key, {})[position] = value
    pivots: dict[int, dict[int, Fraction]] = {}
    age: dict[int, int] = {}
    first_free = sum(len(cone.entries) for cone in program.cones)
    for row in sorted(rows.values(), key=len):
        while solved := [position for position in in_time(row) if position in pivots]:
            factor = row.pop(position := min(solved, key=age.__getitem__))
            for other, value in pivots[position].items():
                row[other] = row.get(other, 0) + factor * value
                if not row[other]:
                    del row[other]
        if unknowns := [position for position in row if position != _TARGET]:
            # A free weight takes up rounding errors at no risk, and a large coefficient keeps them small.
            pivot = max(
                unknowns, key=lambda position: (inf if position >= first_free else abs(row[position]), -position)
            )
            factor, age[pivot] = row.pop(pivot), len(age)
            pivots[pivot] = {other: Fraction(-value, factor) for other, value in row.items()}
        elif row:
            return None
    return pivots


def _rounded(program: Program, flat: Floats) -> Solution | None:
    """The weights on the coarsest grid that keeps them in the cones, with the pivots meeting the target exactly."""
    if (pivots := _eliminated(program)) is None:
        return None
    for grid in _GRIDS:
        values = {position: Fraction(round(value * grid), grid) for position, value in enumerate(flat.tolist())}
        # No weight in a cone depends on a free one, so those that are no pivots can be left out.
        values |= dict.fromkeys(range(len(flat) - len(program.free), len(flat)), Fraction(0))
        values[_TARGET] = Fraction(1)
        for pivot, row in in_time(reversed(pivots.items())):
            values[pivot] = sum((value * values[other] for other, value in row.items()), Fraction(0))
        remaining, squares, is_strict = iter(values.values()), [], False
        for cone in program.cones:
            found = _squares({place: next(remaining) for place in triangle(len(cone.basis))}, len(cone.basis))
            if found is None:
                break
            squares += [(cone.label, weight, cone.in_first_basis(vector)) for weight, vector in found]
            is_strict |= cone.is_strict and bool(found)
        else:
            if is_strict or not program.is_strict:
                free = zip(program.free, remaining, strict=False)
                return Solution(squares, {label: value for label, value in free if value})
    return None


def _squares(upper: dict[tuple[int, int], Fraction], size: int) -> list[tuple[Fraction, Vector]] | None:
    """The matrix as a sum of weights times vvᵀ, or None if it is not semidefinite."""
    found = []
    for row in in_time(range(size)):
        pivot, rest = upper[row, row], {column: upper[row, column] for column in range(row, size) if upper[row, column]}
        if pivot < 0 or (rest and not pivot):
            return None
        if pivot:
            found.append((pivot, vector := {column: value / pivot for column, value in rest.items()}))
            for first, second in ((a, b) for a in vector for b in vector if row < a <= b):
                upper[first, second] -= rest[first] * vector[second]
    return found
