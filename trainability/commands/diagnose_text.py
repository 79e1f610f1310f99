"""The order of the checkpoints of `trainability diagnose`, as a table and as JSON."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.table import Table

from trainability.commands.output import console
from trainability.numerics.diagnostics.table import DIAGNOSTICS

if TYPE_CHECKING:
    from trainability.numerics.diagnostics.passes import Diagnostic
    from trainability.numerics.diagnostics.verdict import Plasticity

PLASTICITY = "plasticity"
_INTERVALS = ("loss", "reference_loss", "gap", "accuracy", "reference_accuracy")


class Row(NamedTuple):
    path: Path
    plasticity: "Plasticity | None" = None
    details: Mapping[str, "Diagnostic"] = {}


def as_document(rows: list[Row], rank_by: str) -> dict[str, Any]:
    checkpoints = []
    for rank, (path, found, details) in enumerate(_ranked(rows, rank_by), 1):
        values = {name: each.value for name, each in details.items()}
        own: dict[str, Any] = {"checkpoint": str(path), "rank": rank, **values}
        if found:
            own[PLASTICITY] = {name: asdict(getattr(found, name)) for name in _INTERVALS}
            own[PLASTICITY] |= {name: getattr(found, name) for name in ("verdict", "reason", "training_loss", "notes")}
        checkpoints.append(own | {"details": {name: asdict(each) for name, each in details.items()}})
    first = rows[0].plasticity
    return {"ranked_by": rank_by, **({"training": first.training} if first else {}), "checkpoints": checkpoints}


def print_ranking(rows: list[Row], rank_by: str) -> None:
    from trainability.numerics.diagnostics.diagnose import scope_of

    rows, names = _ranked(rows, rank_by), list(rows[0].details)
    results = [row.plasticity for row in rows if row.plasticity]
    out = console()
    out.print(_headline(results, rank_by), soft_wrap=True)
    if results:
        _print_table(rows, [_outcome_cells(each) for each in results])
        first = results[0]
        accuracy = f", accuracy {first.reference_accuracy.mean:.1%}" if first.reference_accuracy.runs else ""
        lines = [
            f"Training: {first.training}.",
            f"Reference: {first.reference}; loss {first.reference_loss:.3g}{accuracy}.",
        ]
        unclear = dict.fromkeys(f"Unclear: {each.reason}." for each in results if each.verdict == "unclear")
        out.print(*lines, *unclear, *(f"Note: {each}." for each in first.notes), sep="\n", soft_wrap=True)
    if names:
        _print_table(rows, [{name: each.shown for name, each in row.details.items()} for row in rows])
    for name in names:
        for description in dict.fromkeys(row.details[name].description for row in rows):
            out.print(f"{name}: {description}", soft_wrap=True)
    for line in scope_of(names):
        out.print(line, soft_wrap=True)


def _ranked(rows: list[Row], name: str) -> list[Row]:
    def badness(row: Row) -> float:
        if name == PLASTICITY and (found := row.plasticity):
            # Where nothing carries over, the held-out loss would favour a network that cannot learn at all.
            value = found.loss.mean if found.reference_learned or math.isinf(found.loss.mean) else found.training_loss
        else:
            value = -DIAGNOSTICS[name].sign * row.details[name].value
        return math.inf if math.isnan(value) else value

    return sorted(rows, key=badness)


def _headline(results: list["Plasticity"], rank_by: str) -> str:
    if rank_by != PLASTICITY:
        return f"{'Highest' if DIAGNOSTICS[rank_by].sign > 0 else 'Lowest'} first, by {rank_by}."
    if results[0].reference_learned:
        return "Most trainable first, by plasticity: the loss after training on the data."
    return "Most trainable first, by plasticity: the training loss, since the reference learned nothing that held."


def _outcome_cells(found: "Plasticity") -> dict[str, str]:
    cells = {"verdict": found.verdict, "final_loss": f"{found.loss.mean:.4g}", "gap": f"{found.gap:.3g}"}
    if found.accuracy.runs or found.reference_accuracy.runs:
        cells["accuracy"] = f"{found.accuracy.mean:.1%}" if found.accuracy.runs else "not measured"
    return cells if found.reference_learned else cells | {"training_loss": f"{found.training_loss:.4g}"}


def _print_table(rows: list[Row], cells: list[dict[str, str]]) -> None:
    table, names = Table("rank", "checkpoint", box=None, pad_edge=False), [*sorted(cells, key=len)[-1]]
    for name in names:
        table.add_column(name.replace("_", "\n"), justify="right")
    for rank, (row, own) in enumerate(zip(rows, cells, strict=True), 1):
        table.add_row(str(rank), str(row.path), *(own.get(name, "not measured") for name in names))
    out = console()
    # Wider than the terminal if need be: a cut number or name is worse than a wrapped line.
    out.width = max(out.width, sum(max(map(len, map(str, column.cells)), default=0) + 13 for column in table.columns))
    out.print("", table, "", sep="\n")
