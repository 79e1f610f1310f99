"""Questions about real numbers, written in SMT-LIB and put to z3, which `z3_process` runs."""

import json
import subprocess
import sys
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..checker.proofs import Sign
from .expressions import Formulas

_COMPARISONS = {Sign.ZERO: "=", Sign.POSITIVE: ">", Sign.NOT_NEGATIVE: ">="}
_COMMANDS = {
    "unknown": "(define-fun {0} () Real x{1})",
    "+": "(define-fun {0} () Real (+ {1} {2}))",
    "*": "(define-fun {0} () Real (* {1} {2}))",
    "inverse": "(declare-const {0} Real) (assert (ite (= {1} 0) (= {0} 0) (= (* {0} {1}) 1)))",
    "root": "(declare-const {0} Real) (assert (ite (<= {1} 0) (= {0} 0) (and (> {0} 0) (= (* {0} {0}) {1}))))",
}
"""Each gives the name {0} to an operation's result, so that a result that is used many times is written once."""


def question(formulas: Formulas, signs: Sequence[Sign], assumed: int, unknowns: int) -> tuple[str, int]:
    """Can the first `assumed` formulas have their signs while one of the others, if there are others, does not?"""
    commands = [f"(declare-const x{number} Real)" for number in range(unknowns)]

    @cache
    def named(op: str, *parts: object) -> str:
        commands.append(_COMMANDS[op].format(name := f"x{len(commands)}", *parts))
        return name

    values = formulas.computed(
        lambda number: f"(/ {number.numerator} {number.denominator})", {op: partial(named, op) for op in _COMMANDS}
    )
    tests = [f"({_COMPARISONS[sign]} {value} 0)" for value, sign in zip(values, signs, strict=True)]
    if concluded := tests[assumed:]:
        tests[assumed:] = [f"(not (and {' '.join(concluded)}))"]
    return "\n".join(commands + [f"(assert {test})" for test in tests]), unknowns


def answers(questions: list[tuple[str, int]], seconds: float) -> list[Any]:
    """For each question up to the first that has a model: "unsat", "unknown", or a list of what `number` reads."""
    command: list[str | Path] = [sys.executable, "-P", Path(__file__).with_name("z3_process.py")]
    asked = json.dumps([seconds, questions]).encode()
    try:
        printed = subprocess.run(command, input=asked, capture_output=True, timeout=seconds).stdout
    except subprocess.TimeoutExpired as stopped:
        printed = stopped.stdout or b""
    return list(map(json.loads, printed.split(b"\n")[:-1]))


def number(value: Any) -> Any:
    """A fraction, or a root of a polynomial, as `z3_process` writes it."""
    if isinstance(value, str):
        return Fraction(value)
    import sympy

    coefficients, position = value
    return sympy.Poly(coefficients[::-1], sympy.Symbol("x")).real_roots()[position - 1]
