"""`trainability diagnose`: rank checkpoints on one data set."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainability.commands.diagnose_text import PLASTICITY, Row, as_document, print_ranking
from trainability.commands.output import print_json, working
from trainability.numerics.arguments import Progress, one_of
from trainability.numerics.diagnostics.table import OF_A_CHECKPOINT
from trainability.paper_checks.user_code import function_or_name, load_function, result_of

if TYPE_CHECKING:
    from torch import nn


def command(
    checkpoints: Annotated[list[Path], typer.Argument(help="Torch or safetensors files, or Hugging Face folders.")],
    model: Annotated[str, typer.Option(metavar="FILE.py:FACTORY", help="A function that returns the model.")],
    data: Annotated[Path, typer.Option(help="Inputs and labels, as .npz, .safetensors or CSV.")],
    loss: Annotated[str, typer.Option(help="mse, logistic, cross_entropy, model (its own) or FILE.py:FUNCTION.")],
    optimizer: Annotated[
        str, typer.Option(help="What the checkpoints train with: adam, adamw, sgd, rmsprop or FILE.py:FUNCTION.")
    ] = "adam",
    lr: Annotated[
        float | None, typer.Option(help="Its step size, by default 0.001. Giving it adds the forecast for plain SGD.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="The mini-batch: by default 32, and 4 for readiness.")] = None,
    steps: Annotated[
        int | None, typer.Option(help="Steps of training: by default 300, and 10 for the forecast.")
    ] = None,
    repeats: Annotated[int, typer.Option(help="How many times each checkpoint trains.")] = 4,
    eval_data: Annotated[Path | None, typer.Option(help="Examples to judge on, in place of a fifth of --data.")] = None,
    diagnostic: Annotated[list[str] | None, typer.Option(help="Measure only this; may be repeated.")] = None,
    rank_by: Annotated[
        str | None, typer.Option(help="plasticity, or a diagnostic such as readiness. By default the first measured.")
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
    """Rank checkpoints of your own model by how well they learn your data."""
    from torch.nn.parameter import is_lazy

    from trainability.numerics.diagnostics.diagnose import chosen_diagnostics, diagnose
    from trainability.numerics.diagnostics.plasticity import Budget, plasticity_of_each
    from trainability.numerics.files.checkpoints import load_checkpoint
    from trainability.numerics.files.datasets import load_data
    from trainability.numerics.torch_compat import usable_device

    rank_by = rank_by or (diagnostic or [PLASTICITY])[0]
    usual = [row.name for row in chosen_diagnostics(None, lr)]
    asked = [one_of("diagnostic", each, [PLASTICITY, *OF_A_CHECKPOINT]) for each in [*(diagnostic or usual), rank_by]]
    trains, others = PLASTICITY in asked, [each for each in asked if each != PLASTICITY]
    names = [row.name for row in chosen_diagnostics(others, lr)] if others else []
    with working() as progress:
        target, factory = usable_device(device), load_function(model)
        build = partial(_build, factory, model, seed)
        read = partial(load_data, label_columns=label_column or (), needs_labels=loss != "model")
        examples, objective, method = read(data), function_or_name(loss), function_or_name(optimizer)
        measure = partial(
            diagnose,
            data=examples,
            loss=objective,
            batch_size=4 if batch_size is None else batch_size,
            lr=lr,
            steps=10 if steps is None else steps,
            diagnostics=names,
            optimizer=method if "probe" in names else None,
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
        parts = len(checkpoints) * (trains + bool(names))

        def loaded(first_part: int) -> Iterator[tuple["nn.Module", Progress]]:
            for part, path in enumerate(checkpoints, first_part):
                yield load_checkpoint(build(), path, prefix).to(target), _part_of(progress, path.name, part, parts)

        rows = [Row(path) for path in checkpoints]
        if trains:
            budget = Budget(
                method,
                lr,
                32 if batch_size is None else batch_size,
                300 if steps is None else steps,
                repeats,
                seed,
            )
            # Lazy modules get their weights from a checkpoint, so the factory's own models have none.
            reference = None if any(map(is_lazy, build().parameters())) else factory
            held_out = read(eval_data) if eval_data else None
            found = plasticity_of_each(loaded(0), examples, objective, held_out, budget, reference)
            rows = [row._replace(plasticity=each) for row, each in zip(rows, found, strict=True)]
        if names:
            diagnoses = [measure(each, progress=report) for each, report in loaded(parts - len(checkpoints))]
            rows = [row._replace(details=each.details) for row, each in zip(rows, diagnoses, strict=True)]
    if as_json:
        print_json(as_document(rows, rank_by))
    else:
        print_ranking(rows, rank_by)


def _build(factory: Any, reference: str, seed: int) -> "nn.Module":
    from torch import nn

    from trainability.numerics.generators import globally_seeded

    with globally_seeded(seed):
        model = result_of(factory, f"{reference}()")
    if not isinstance(model, nn.Module):
        raise TypeError(f"{reference}() must return a torch.nn.Module, got {type(model).__name__}")
    return model


def _part_of(progress: Progress, name: str, part: int, parts: int) -> Progress:
    return lambda label, done, total: progress(f"{name}, {label}", part + done / total, parts)
