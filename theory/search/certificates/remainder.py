"""What is left of a goal that has no certificate."""

from dataclasses import replace
from fractions import Fraction

from ...checker.language.terms import Term
from .laurent import Laurent, Powers, times
from .solving.program import Cone, Program
from .solving.rounding import solve
from .variables import Variables
from .writing import signed, spelled_out, written_sum


def shortest_remainder(program: Program, goal: Laurent, scale: Powers, variables: Variables) -> Term | None:
    """Let any monomial stand in the certificate with either sign, at a cost that grows with its length."""
    rows = dict.fromkeys([*goal, *(key for column in program.columns() for key in column)])
    left_over = [
        Cone(
            (powers, side),
            {(0, 0): {powers: Fraction(side)}},
            ({0: Fraction(1)},),
            10.0 + variables.length(powers) ** 2,
        )
        for powers in rows
        if variables.is_named(powers)
        for side in (1, -1)
    ]
    solution = solve(replace(program, cones=(*program.cones, *left_over), target=goal)) if goal else None
    if solution is None:
        return None
    labels = {cone.label for cone in left_over}
    parts = [
        signed(variables, label[1] * weight * variables.orientation(scale), times(label[0], scale, -1))
        for label, weight, _ in solution.squares
        if label in labels
    ]
    return spelled_out(written_sum(sorted(parts, key=lambda part: part[0]))) if parts else None
