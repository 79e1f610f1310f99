"""From a solver's weights to exact ones.

Central weights inside the cones survive rounding. Where the goal is tight they lie on a face, so the face is guessed in
fractions and the program is solved again within it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain
from math import inf
from typing import Any

import numpy as np
from scipy.linalg import qr

from ....checker.deadline import in_time
from .program import Cone, Program, Vector, triangle
from .solver import Floats, Weights, polished, weights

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
