"""`trainability audit`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import trainability
from trainability.commands.output import print_json, print_result, working
from trainability.paper_checks.user_code import function_or_name


def command(
    metric: Annotated[
        str | None,
        typer.Argument(help="FILE.py:FUNCTION, or a built-in such as readiness or effective_rank.", show_default=False),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(help="gain (the default), or outcome: the loss at which a checkpoint ends.", show_default=False),
    ] = None,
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
    if replay is not None and out is not None:
        raise ValueError("--replay saves nothing, so it takes no --out")
    with working():
        function = metric and function_or_name(metric)
    if replay is not None:
        raise typer.Exit(int(_replay(replay, function, target, kind, seed, as_json)))
    if function is None:
        raise ValueError("name a metric: FILE.py:FUNCTION, or a built-in such as readiness")
    with working() as progress:
        result = trainability.audit(
            function,
            target="gain" if target is None else target,
            examples=examples,
            seed=seed or 0,
            kinds=kind or None,
            out=out,
            progress=progress,
        )
    print_result(result, as_json)
    if result.falsified and not as_json:
        typer.echo(f"witnesses saved in {out}" if out else "to save the witnesses for --replay, add --out DIR")
    if not result.falsified and not result.survived:
        raise ValueError(next(iter(result.failures)))
    raise typer.Exit(int(result.falsified))


def _replay(
    folder: Path,
    metric: Callable[..., Any] | str | None,
    target: str | None,
    kinds: list[str] | None,
    seed: int | None,
    as_json: bool,
) -> bool:
    """Whether any of the chosen witnesses still fools its metric."""
    from trainability.paper_checks.audit.witness import load_witnesses

    with working():
        saved = load_witnesses(folder.expanduser())
        chosen = [each for each in saved if target in (None, each.target) and (not kinds or each.kind in kinds)]
        witnesses = [each.replay(metric, seed=seed) for each in chosen]
    if not witnesses:
        raise ValueError(
            f"{folder} holds witnesses only of {', '.join(each.kind for each in saved)} (target {saved[0].target})"
        )
    fooled = any(witness.fooled for witness in witnesses)
    if as_json:
        print_json({"falsified": fooled, "witnesses": [witness.to_dict() for witness in witnesses]})
    else:
        for witness in witnesses:
            typer.echo(f"{witness.kind}: {witness.name} is {'fooled' if witness.fooled else 'not fooled'}; {witness}")
    return fooled
