"""`trainability audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import trainability
from trainability.commands.output import print_json, print_result, working
from trainability.paper_checks.user_code import function_or_name


def command(
    metric: Annotated[str | None, typer.Argument(help="FILE.py:FUNCTION, or a built-in such as readiness.")] = None,
    target: Annotated[str | None, typer.Option(help="gain (the default), or outcome: the final loss.")] = None,
    examples: Annotated[int, typer.Option(help="Pairs to search for each kind, beyond the constructions.")] = 30,
    seed: Annotated[int | None, typer.Option(help="Seed of the search: 0, or with --replay the saved one.")] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(help="Only labels, noise, curvature or scale; for outcome, start, recovery or rank. Repeatable."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder to save the witnesses in.")] = None,
    replay: Annotated[Path | None, typer.Option(help="Measure the witnesses saved in this folder again.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Try to fool a metric of trainability.

    Looks for two cases that the metric ties or misorders although their gains, or their final losses, are far apart.
    Exit status 1 means that it was fooled.
    """
    if replay and out:
        raise ValueError("--replay saves nothing, so it takes no --out")
    if replay:
        raise typer.Exit(int(_replay(replay.expanduser(), metric, target, kind, seed, as_json)))
    if metric is None:
        raise ValueError("name a metric: FILE.py:FUNCTION, or a built-in such as readiness")
    with working() as progress:
        function, target = function_or_name(metric), target or "gain"
        result = trainability.audit(
            function, target=target, examples=examples, seed=seed or 0, kinds=kind or None, out=out, progress=progress
        )
    print_result(result, as_json)
    if result.falsified:
        if not as_json:
            typer.echo(f"witnesses saved in {out}" if out else "to save the witnesses for --replay, add --out DIR")
        raise typer.Exit(1)
    if not result.survived:
        raise ValueError(next(iter(result.failures)))


def _replay(folder: Path, metric: str | None, target: str | None, kinds: Any, seed: int | None, as_json: bool) -> bool:
    """Whether any of the chosen witnesses, in this folder or those beneath it, still fools its metric."""
    with working():
        function = metric and function_or_name(metric)
        records = sorted([*folder.glob("witness.json"), *folder.glob("*/witness.json")])
        saved = [trainability.load_witness(record.parent) for record in records]
        chosen = [each for each in saved if target in (None, each.target) and (not kinds or each.kind in kinds)]
        witnesses = [each.replay(function, seed=seed) for each in chosen]
    if not witnesses:
        held = ", ".join(f"{each.kind} (target {each.target})" for each in saved)
        raise ValueError(f"{folder} holds " + (f"witnesses only of {held}" if held else "no saved witness"))
    fooled = any(witness.fooled for witness in witnesses)
    if as_json:
        print_json({"falsified": fooled, "witnesses": [witness.to_dict() for witness in witnesses]})
    else:
        for witness in witnesses:
            typer.echo(f"{witness.kind}: {witness.name} is {'fooled' if witness.fooled else 'not fooled'}; {witness}")
    return fooled
