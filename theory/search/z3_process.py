"""A script that asks z3 for a model. It runs in a process of its own, since only a process can be stopped for certain.

It reads the seconds allowed and some SMT-LIB scripts as JSON, and prints a line for each until one has a model.
"""

import faulthandler
import json
import sys
import time
from typing import Any

import z3


def _model(script: str, unknowns: int, seconds: float) -> Any:
    solver = z3.SolverFor("QF_NRA")
    solver.set(timeout=max(1, int(1000 * seconds)))
    solver.from_string(script)
    if (answer := solver.check()) != z3.sat:
        return str(answer)
    values = (solver.model().eval(z3.Real(f"x{number}"), model_completion=True) for number in range(unknowns))
    return [
        [[each.as_long() for each in value.poly()], value.index()]
        if z3.is_algebraic_value(value)
        else value.as_string()
        for value in values
    ]


def _main() -> None:
    seconds, questions = json.load(sys.stdin)
    faulthandler.dump_traceback_later(seconds + 1, exit=True)  # In case nobody is left to stop it.
    end = time.monotonic() + seconds
    for position, (script, unknowns) in enumerate(questions):
        answer = _model(script, unknowns, (end - time.monotonic()) / min(3, len(questions) - position))
        print(json.dumps(answer), flush=True)  # noqa: T201
        if isinstance(answer, list):
            return


if __name__ == "__main__":
    _main()
