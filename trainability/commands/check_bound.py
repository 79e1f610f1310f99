"""`trainability check-bound`."""

from typing import Annotated, Any

import typer

from trainability.commands.output import print_result, working
from trainability.paper_checks.user_code import names_a_file


def command(
    bound: Annotated[
        str,
        typer.Option(
            help="sharp, paper, upper, k-step, preconditioned, momentum, or your function or statement as FILE.py:NAME."
        ),
    ] = "sharp",
    examples: Annotated[int, typer.Option(help="How many cases to try.")] = 1000,
    seed: Annotated[int, typer.Option(help="Seed of the search.")] = 0,
    upper: Annotated[bool, typer.Option("--upper", help="Your function is an upper bound.")] = False,
    horizon: Annotated[list[int] | None, typer.Option(help="The number of steps, up to 12. Repeatable.")] = None,
    momentum: Annotated[list[float] | None, typer.Option(help="Heavy-ball momentum. Repeatable.")] = None,
    preconditioner: Annotated[str | None, typer.Option(help="Matrices to try: diagonal, definite or any.")] = None,
    adaptive: Annotated[bool, typer.Option("--adaptive", help="Each step takes η = R/β at its iterate.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Try to refute a bound on the gain.

    The cases are SGD steps on smooth problems with a certified smoothness constant and an exact expected gain.
    Exit status 1 means that the bound was refuted.
    """
    from trainability.paper_checks.bound_check.run import check_bound, load_bound

    with working() as progress:
        tested = load_bound(bound) if names_a_file(bound) else bound
        method: Any = {"horizon": horizon or None, "momentum": momentum or None, "preconditioner": preconditioner}
        result = check_bound(tested, examples, seed, upper=upper, **method, adaptive=adaptive, progress=progress)
    print_result(result, as_json)
    raise typer.Exit(int(not result.holds))
