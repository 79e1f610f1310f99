"""`trainability audit`."""

from pathlib import Path
from typing import Annotated

import typer

import trainability
from trainability.commands.output import print_json, print_result, working
from trainability.paper_checks.user_code import function_or_name

_KIND = "Try only labels, noise, curvature or scale, or for the outcome start, recovery or rank. May be repeated."


def command(
    metric: Annotated[str, typer.Argument(help="FILE.py:FUNCTION, or a diagnostic such as readiness.")] = "",
    target: Annotated[str, typer.Option(help="What it should predict: gain, or outcome (the final loss).")] = "gain",
    examples: Annotated[int, typer.Option(help="How many random pairs of each kind to try after the fixed ones.")] = 30,
    seed: Annotated[int | None, typer.Option(help="The seed: 0 by default, or with --replay the saved one.")] = None,
    kind: Annotated[list[str] | None, typer.Option(help=_KIND)] = None,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder to save the witnesses in.")] = None,
    replay: Annotated[Path | None, typer.Option(help="Measure the witnesses saved in this folder again.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Try to fool a metric of trainability.

    It looks for a witness: two cases that the metric ties or puts in the wrong order, although training does clearly
    better on one of them. Exit status 1 means that it found one.
    """
    if replay and (out or kind):
        raise ValueError("--replay takes no --out, and no --kind: name that kind's own folder")
    if replay:
        raise typer.Exit(_replay(replay.expanduser(), metric, seed, as_json))
    if not metric:
        raise ValueError("name a metric: FILE.py:FUNCTION, or a diagnostic such as readiness")
    with working() as progress:
        function = function_or_name(metric)
        result = trainability.audit(
            function, target=target, examples=examples, seed=seed or 0, kinds=kind, out=out, progress=progress
        )
    print_result(result, as_json)
    if not (result.falsified or result.survived):
        raise ValueError(next(iter(result.failures)))
    raise typer.Exit(int(result.falsified))


def _replay(folder: Path, metric: str, seed: int | None, as_json: bool) -> int:
    """The exit status: 1 if any witness, in this folder or beneath it, still fools its metric."""
    if not (records := sorted(folder.rglob("witness.json"))):
        raise ValueError(f"{folder} holds no saved witness")
    with working():
        function = function_or_name(metric) or None
        witnesses = [trainability.load_witness(each.parent).replay(function, seed=seed) for each in records]
    fooled = any(witness.fooled for witness in witnesses)
    if as_json:
        print_json({"falsified": fooled, "witnesses": [witness.to_dict() for witness in witnesses]})
    else:
        for witness in witnesses:
            typer.echo(f"{witness.kind}: {witness.name} is {'fooled' if witness.fooled else 'not fooled'}; {witness}")
    return int(fooled)
