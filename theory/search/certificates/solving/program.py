"""A semidefinite program with rational coefficients: weights that make some columns add up to a target."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

from ....checker.deadline import in_time
from ..laurent import combined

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
