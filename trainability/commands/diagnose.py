"""`trainability diagnose`: rank checkpoints on one data set."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from trainability.commands.output import print_json, working
from trainability.numerics.arguments import Progress, one_of
from trainability.numerics.diagnostics.table import DIAGNOSTICS, OF_A_CHECKPOINT
from trainability.numerics.result import fallback_remarks, frame
from trainability.paper_checks.user_code import function_or_name, load_function, result_of

if TYPE_CHECKING:
    from trainability.numerics.diagnostics.passes import Diagnostic
    from trainability.numerics.diagnostics.verdict import Plasticity

PLASTICITY = "plasticity"


class Row(NamedTuple):
    path: Path
    plasticity: "Plasticity | None"
    details: Mapping[str, "Diagnostic"]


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
    steps: Annotated[int | None, typer.Option(help="Training steps: by default 300, and 10 for the forecast.")] = None,
    repeats: Annotated[int, typer.Option(help="How many times each checkpoint trains.")] = 4,
    eval_data: Annotated[Path | None, typer.Option(help="Examples to judge on, in place of a fifth of --data.")] = None,
    diagnostic: Annotated[list[str] | None, typer.Option(help="Measure only this; may be repeated.")] = None,
    rank_by: Annotated[str | None, typer.Option(help="plasticity or a diagnostic; by default the first.")] = None,
    layer: Annotated[str | None, typer.Option(help="The module whose outputs' ranks are taken.")] = None,
    rank_examples: Annotated[int | None, typer.Option(help="Examples behind the representation's ranks.")] = None,
    kernel_examples: Annotated[int | None, typer.Option(help="Examples behind the eNTK and Hessian ranks.")] = None,
    hessian: Annotated[str, typer.Option(help="auto, exact or gram.")] = "auto",
    label_column: Annotated[list[str] | None, typer.Option(help="A CSV's label column; may be repeated.")] = None,
    prefix: Annotated[str | None, typer.Option(help="The keys of one model in a file of several.")] = None,
    train: Annotated[bool, typer.Option("--train", help="Measure in train mode, not eval mode.")] = False,
    device: Annotated[str, typer.Option(help="The torch device to run on.")] = "cpu",
    seed: Annotated[int, typer.Option(help="Seed of the samples.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Rank checkpoints of your own model by how well they learn your data."""
    from torch import nn

    from trainability.numerics.diagnostics.diagnose import chosen_diagnostics, diagnose
    from trainability.numerics.diagnostics.plasticity import Budget, plasticity_of_each
    from trainability.numerics.files.checkpoints import load_checkpoint
    from trainability.numerics.files.datasets import load_data
    from trainability.numerics.generators import globally_seeded
    from trainability.numerics.torch_compat import usable_device

    rank_by = rank_by or (diagnostic or [PLASTICITY])[0]
    usual = [row.name for row in chosen_diagnostics(None, lr)]
    asked = [one_of("diagnostic", each, [PLASTICITY, *OF_A_CHECKPOINT]) for each in [*(diagnostic or usual), rank_by]]
    names = [each for each in asked if each != PLASTICITY]
    chosen_diagnostics(names, lr)  # A diagnostic that lacks --lr is refused before any training.

    def build() -> nn.Module:
        with globally_seeded(seed):
            built = result_of(factory, f"{model}()")
        if not isinstance(built, nn.Module):
            raise TypeError(f"{model}() must return a torch.nn.Module, got {type(built).__name__}")
        return built

    def loaded() -> Iterator[tuple[nn.Module, Progress]]:
        for path in checkpoints:
            yield load_checkpoint(build(), path, prefix).to(target), partial(_report, progress, path)

    with working() as progress:
        target, factory = usable_device(device), load_function(model)
        read = partial(load_data, label_columns=label_column or (), needs_labels=loss != "model")
        examples, objective, method = read(data), function_or_name(loss), function_or_name(optimizer)
        # A bad last file should not cost the work on all before it.
        for path in checkpoints[1:]:
            load_checkpoint(build(), path, prefix)
        found: Iterable[Any] = repeat(None)
        details: Iterable[Any] = repeat({})
        if PLASTICITY in asked:
            budget = Budget(method, lr, _or(batch_size, 32), _or(steps, 300), repeats, seed)
            # Lazy modules get their weights from a checkpoint, so the factory's own models have none.
            reference = None if any(map(nn.parameter.is_lazy, build().parameters())) else factory
            held_out = read(eval_data) if eval_data else None
            found = list(plasticity_of_each(loaded(), examples, objective, held_out, budget, reference))
        if names:
            settings: Any = {
                "batch_size": _or(batch_size, 4),
                "lr": lr,
                "steps": _or(steps, 10),
                "optimizer": method if "probe" in names else None,
                "diagnostics": names,
                "layer": layer,
                "rank_examples": rank_examples,
                "kernel_examples": kernel_examples,
                "hessian": hessian,
                "train": train,
                "seed": seed,
            }
            details = [diagnose(each, examples, objective, **settings, progress=own).details for each, own in loaded()]
    rows = sorted(map(Row, checkpoints, found, details), key=partial(_badness, rank_by))
    (_print_document if as_json else _print_ranking)(rows, rank_by)


def _or(given: int | None, default: int) -> int:
    """Zero is kept, so that it is refused."""
    return default if given is None else given


def _report(progress: Progress, path: Path, label: str, done: float, total: float) -> None:
    progress(f"{path.name}, {label}", done, total)


def _badness(name: str, row: Row) -> float:
    if name == PLASTICITY and (found := row.plasticity):
        # Where nothing carries over, the held-out loss would favour a network that cannot learn at all.
        value = found.loss.mean if found.reference_learned or math.isinf(found.loss.mean) else found.training_loss
    else:
        value = -DIAGNOSTICS[name].sign * row.details[name].value
    return math.inf if math.isnan(value) else value


def _print_document(rows: list[Row], rank_by: str) -> None:
    document: dict[str, Any] = {"ranked_by": rank_by, "checkpoints": []}
    for rank, (path, found, details) in enumerate(rows, 1):
        own: dict[str, Any] = {"checkpoint": str(path), "rank": rank, **{name: details[name].value for name in details}}
        own["details"] = {name: _plain(each) for name, each in details.items()}
        if found:
            document["training"] = found.training
            own[PLASTICITY] = {name: each for name, each in _plain(found).items() if not name.endswith("curve")}
            own[PLASTICITY]["training_loss"] = found.training_loss
        document["checkpoints"].append(own)
    print_json(document)


def _plain(result: "Diagnostic | Plasticity") -> dict[str, Any]:
    return asdict(result) | {"route": result.route and result.route._asdict()}


def _print_ranking(rows: list[Row], rank_by: str) -> None:
    from trainability.numerics.diagnostics.diagnose import scope_of

    results, names = [row.plasticity for row in rows if row.plasticity], list(rows[0].details)
    if rank_by != PLASTICITY:
        order = f"{'Highest' if DIAGNOSTICS[rank_by].sign > 0 else 'Lowest'} first, by {rank_by}."
    elif results[0].reference_learned:
        order = "Most trainable first, by plasticity: the loss after training on the data."
    else:
        order = "Most trainable first, by plasticity: the training loss, since the reference learned nothing that held."
    lines, routes = [order], [each.route for row in rows for each in row.details.values()]
    if results:
        first, routes = results[0], [*routes, *(each.route for each in results)]
        cells = [{"verdict": each.verdict, **each.to_dict(), "training_loss": each.training_loss} for each in results]
        lines += [_table(rows, cells), f"Training: {first.training}.", f"Reference: {first.reference}."]
        lines += [f"Unclear: {each.reason}." for each in results if each.verdict == "unclear"]
        lines += [f"Note: {each}." for each in first.notes]
    if names:
        lines.append(_table(rows, [{name: row.details[name].shown for name in names} for row in rows]))
        lines += [f"{name}: {row.details[name].description}" for name in names for row in rows]
    typer.echo("\n".join(dict.fromkeys([*lines, *scope_of(names), *fallback_remarks(*routes)])))


def _table(rows: list[Row], cells: list[dict[str, Any]]) -> str:
    """A wide table goes on in further blocks."""
    table = frame({f"{rank + 1:<6}{row.path}": cells[rank] for rank, row in enumerate(rows)}, "rank  checkpoint")
    return f"\n{table.to_string(float_format='{:.4g}'.format, na_rep='not measured', line_width=140)}\n"
