"""`trainability check-bound`."""

from typing import Annotated

import typer

from trainability.commands.output import print_json, working
from trainability.commands.user_code import function_or_name


def command(
    bound: Annotated[str, typer.Option(help="sharp, paper, or your own as FILE.py:FUNCTION.")] = "sharp",
    examples: Annotated[int, typer.Option(help="How many cases to try.")] = 1000,
    seed: Annotated[int, typer.Option(help="Seed of the search.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Try to refute a lower bound on the one-step gain.

    The cases are SGD steps on smooth problems with a certified smoothness constant and an exact expected gain.
    Exit status 1 means that the bound was refuted.
    """
    from trainability.paper_checks.bound_check import check_bound

    with working() as progress:
        result = check_bound(function_or_name(bound), examples, seed, progress=progress)
    if as_json:
        print_json(result.to_dict())
    else:
        typer.echo(result)
    if not result.holds:
        raise typer.Exit(1)
