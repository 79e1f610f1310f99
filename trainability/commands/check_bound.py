"""`trainability check-bound`."""

from typing import Annotated, Any

import typer

from trainability.commands.output import print_result, working
from trainability.paper_checks.user_code import names_a_file

_BOUND = "sharp, paper, upper, k-step, preconditioned or momentum, or your own function or statement as FILE.py:NAME."


def command(
    bound: Annotated[str, typer.Option(help=_BOUND)] = "sharp",
    examples: Annotated[int, typer.Option(help="How many cases to try.")] = 1000,
    seed: Annotated[int, typer.Option(help="The seed of the search.")] = 0,
    upper: Annotated[bool, typer.Option("--upper", help="Your function bounds the gain from above.")] = False,
    horizon: Annotated[list[int] | None, typer.Option(help="Steps in a case, up to 12. May be repeated.")] = None,
    momentum: Annotated[list[float] | None, typer.Option(help="SGD's momentum, up to 1. May be repeated.")] = None,
    preconditioner: Annotated[str | None, typer.Option(help="The kind of matrix: diagonal, definite or any.")] = None,
    adaptive: Annotated[bool, typer.Option("--adaptive", help="Size each step as reliability / smoothness.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Try to refute a bound on the gain of SGD.

    The gain is the share of the loss that a step removes. It is computed exactly, over all batches, on small problems
    whose smoothness is proved. Exit status 1 means that the bound was refuted.
    """
    from trainability.paper_checks.bound_check.run import check_bound, load_bound

    with working() as progress:
        tested = load_bound(bound) if names_a_file(bound) else bound
        method: Any = {"horizon": horizon, "momentum": momentum, "preconditioner": preconditioner, "adaptive": adaptive}
        result = check_bound(tested, examples, seed, upper=upper, progress=progress, **method)
    print_result(result, as_json)
    raise typer.Exit(int(not result.holds))
