"""`trainability counterexample`: build a checkpoint that misleads a diagnostic, and save it."""

from pathlib import Path
from typing import Annotated

import typer

from trainability.constructions.families import DEAD, FAMILIES, RANGES


def command(
    family: Annotated[str, typer.Argument(help="balanced, twins or silent, which are stuck at high rank, or dead.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder to save it in.")],
    n: Annotated[int, typer.Option("--n", help="The number of examples.")] = 16,
    loss: Annotated[str, typer.Option(help="The loss: mse, or for balanced and twins also logistic.")] = "mse",
    width: Annotated[int | None, typer.Option(help="The units in a layer: a multiple of the default.")] = None,
    seed: Annotated[int | None, typer.Option(help="Shuffle the examples and the units.")] = None,
    depth: Annotated[int, typer.Option(help="The number of hidden layers, for balanced.")] = 1,
    activation: Annotated[str, typer.Option(help=f"For balanced: {', '.join(RANGES)}.")] = "relu",
) -> None:
    """Save a network that scores well and cannot learn its task.

    Full-batch descent cannot move balanced, twins or silent at all, although their features have a high rank. The dead
    family has a high readiness, although it can only learn a constant.
    """
    from trainability.numerics.instances.counterexample import counterexample

    built = counterexample(family, n, loss, width, seed, depth=depth, activation=activation)
    built.save(out)
    typer.echo(f"Saved {built} in {out}")
    if family == DEAD.name:
        typer.echo(
            "By the theorem: full-batch readiness 3.2, and one step of 0.5 gains 0.8. Both speak of the next steps, "
            "relative to its own loss of 5: no unit fires, and the loss never falls below 1."
        )
    elif (depth, activation) == (1, "relu"):
        ranks = FAMILIES[family].ranks(n)
        typer.echo(
            f"By the closed forms: rank {ranks.rank}, effective rank {ranks.effective_rank:.6g}, "
            f"energy rank {ranks.energy_rank}, eNTK rank {ranks.entk_rank}; full-batch gain 0."
        )
    else:
        typer.echo(f"By the theorem: effective rank at least {0.9 * (n - 1):g} in each layer; full-batch gain 0.")
