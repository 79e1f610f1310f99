"""`trainability diagnose`: rank checkpoints on one data set."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from trainability.commands.output import console, print_json, working
from trainability.numerics.diagnostics.table import DIAGNOSTICS, chosen_diagnostics
from trainability.numerics.progress import Progress
from trainability.paper_checks.user_code import load_function

if TYPE_CHECKING:
    from torch import nn

    from trainability.numerics.diagnostics.diagnosis import Diagnosis

    Ranking = list[tuple[Path, Diagnosis]]


def command(
    checkpoints: Annotated[list[Path], typer.Argument(help="Torch or safetensors files, or Hugging Face folders.")],
    model: Annotated[str, typer.Option(metavar="FILE.py:FACTORY", help="A function that returns the model.")],
    data: Annotated[Path, typer.Option(help="Inputs and labels, as .npz, .safetensors or CSV.")],
    loss: Annotated[str, typer.Option(help="mse, logistic, cross_entropy, model (its own) or FILE.py:FUNCTION.")],
    batch_size: Annotated[int, typer.Option(help="The SGD mini-batch that readiness is for.")] = 4,
    lr: Annotated[float | None, typer.Option(help="Your step size: adds the forecast and the safe step.")] = None,
    steps: Annotated[int, typer.Option(help="The horizon of the forecast.")] = 10,
    diagnostic: Annotated[list[str] | None, typer.Option(help="Measure only this; may be repeated.")] = None,
    rank_by: Annotated[
        str | None, typer.Option(help="The diagnostic to rank by; by default readiness, or with --lr the forecast.")
    ] = None,
    layer: Annotated[str | None, typer.Option(help="The module whose outputs' ranks are taken.")] = None,
    rank_examples: Annotated[int | None, typer.Option(help="Examples behind the representation's ranks.")] = None,
    kernel_examples: Annotated[int | None, typer.Option(help="Examples behind the eNTK and Hessian ranks.")] = None,
    hessian: Annotated[str, typer.Option(help="auto, exact or gram.")] = "auto",
    label_column: Annotated[list[str] | None, typer.Option(help="A CSV's label column; may be repeated.")] = None,
    prefix: Annotated[
        str | None, typer.Option(help="Of a file with several models, the keys of the one to take.")
    ] = None,
    train: Annotated[bool, typer.Option("--train", help="Measure in train mode, not eval mode.")] = False,
    device: Annotated[str, typer.Option(help="The torch device to run on.")] = "cpu",
    seed: Annotated[int, typer.Option(help="Seed of the samples.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Rank checkpoints of your own model by how well they will train on your data."""
    from trainability.numerics.devices import usable_device
    from trainability.numerics.diagnostics.diagnose import diagnose
    from trainability.numerics.files.checkpoints import load_checkpoint
    from trainability.numerics.files.datasets import load_data

    names = [row.name for row in chosen_diagnostics(diagnostic or None, lr)]
    rank_by = rank_by or ("forecast" if lr is not None and not diagnostic else names[0])
    with working() as progress:
        target, build = usable_device(device), partial(_build, load_function(model), model, seed)
        measure = partial(
            diagnose,
            data=load_data(data, label_column or (), needs_labels=loss != "model"),
            loss=load_function(loss) if ":" in loss else loss,
            batch_size=batch_size,
            lr=lr,
            steps=steps,
            diagnostics=[*names, rank_by],
            layer=layer,
            rank_examples=rank_examples,
            kernel_examples=kernel_examples,
            hessian=hessian,  # type: ignore[arg-type]
            train=train,
            seed=seed,
        )
        # A bad last file should not cost the work on all before it.
        for path in checkpoints[1:]:
            load_checkpoint(build(), path, prefix)
        found = [
            measure(load_checkpoint(build(), path, prefix).to(target), progress=_part_of(progress, index, checkpoints))
            for index, path in enumerate(checkpoints)
        ]
    ranking = _ranked(list(zip(checkpoints, found, strict=True)), rank_by)
    if as_json:
        print_json(
            {"ranked_by": rank_by, "checkpoints": [_as_json(rank, *each) for rank, each in enumerate(ranking, 1)]}
        )
    else:
        _print_table(ranking, rank_by)


def _build(factory: Any, reference: str, seed: int) -> "nn.Module":
    from torch import nn

    from trainability.numerics.backend.model.copying.copier import Copier, State
    from trainability.numerics.seeding import seeded

    try:
        with seeded(seed):
            model = Copier(state=State.NONE)(factory)()
    except Exception as error:
        raise ValueError(f"calling {reference}() raised {type(error).__name__}: {error}") from error
    if not isinstance(model, nn.Module):
        raise TypeError(f"{reference}() must return a torch.nn.Module, got {type(model).__name__}")
    return model


def _part_of(progress: Progress, index: int, checkpoints: list[Path]) -> Progress:
    return lambda label, done, total: progress(
        f"{checkpoints[index].name}, {label}", index + done / total, len(checkpoints)
    )


def _ranked(results: "Ranking", name: str) -> "Ranking":
    sign = -DIAGNOSTICS[name].sign
    return sorted(results, key=lambda each: math.inf if math.isnan(each[1][name]) else sign * each[1][name])


def _as_json(rank: int, path: Path, diagnosis: "Diagnosis") -> dict[str, Any]:
    details = {name: asdict(each) for name, each in diagnosis.details.items()}
    return {"checkpoint": str(path), "rank": rank, **diagnosis, "details": details}


def _print_table(ranking: "Ranking", rank_by: str) -> None:
    names = list(ranking[0][1])
    table = Table("rank", "checkpoint", box=None, pad_edge=False)
    for name in names:
        table.add_column(name.replace("_", "\n"), justify="right")
    for rank, (path, diagnosis) in enumerate(ranking, 1):
        table.add_row(str(rank), str(path), *(each.shown for each in diagnosis.details.values()))
    out = console()
    # Wider than the terminal if need be: a cut number or name is worse than a wrapped line.
    out.width = max(out.width, sum(max(map(len, map(str, column.cells)), default=0) + 13 for column in table.columns))
    out.print(f"Most trainable first, by {rank_by}.\n", table, "", sep="\n")
    for name in names:
        for description in dict.fromkeys(diagnosis.details[name].description for _, diagnosis in ranking):
            out.print(f"{name}: {description}", soft_wrap=True)
