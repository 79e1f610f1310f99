"""`trainability diagnose`: the history of a run's folder, or a ranking of some checkpoints, on one data set."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainability.commands.output import print_json, working
from trainability.numerics.arguments import one_of
from trainability.numerics.diagnostics.table import DIAGNOSTICS, OF_A_CHECKPOINT
from trainability.numerics.result import fallback_remarks, frame
from trainability.paper_checks.report.pages import Picture, checked_destination, write_page
from trainability.paper_checks.user_code import function_or_name, load_function, result_of

if TYPE_CHECKING:
    from trainability.numerics.diagnostics.history import Checkpoint, History
    from trainability.numerics.diagnostics.passes import Diagnostic
    from trainability.numerics.diagnostics.verdict import Plasticity

PLASTICITY = "plasticity"
_ANSWERS = "onset", "unit", "findings", "best_repair", "unusable", "left_out"


def command(
    checkpoints: Annotated[
        list[Path], typer.Argument(help="A run's folder or a quoted pattern; or else checkpoints to rank.")
    ],
    model: Annotated[str, typer.Option(metavar="FILE.py:FACTORY", help="A function that returns the model.")],
    data: Annotated[Path, typer.Option(help="Inputs and labels, as .npz, .safetensors or CSV.")],
    loss: Annotated[
        str | None, typer.Option(help="mse, logistic, cross_entropy, model (its own) or FILE.py:FUNCTION.")
    ] = None,
    optimizer: Annotated[
        str, typer.Option(help="What the checkpoints train with: adam, adamw, sgd, rmsprop or FILE.py:FUNCTION.")
    ] = "adam",
    lr: Annotated[
        float | None, typer.Option(help="Its step size, by default 0.001. In a ranking it also adds the forecast.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="The mini-batch: by default 32, and 4 for readiness.")] = None,
    steps: Annotated[int | None, typer.Option(help="Training steps: by default 300, and 10 for the forecast.")] = None,
    repeats: Annotated[int | None, typer.Option(help="How many times each checkpoint trains; usually 4.")] = None,
    eval_data: Annotated[Path | None, typer.Option(help="Examples to judge on, in place of a fifth of --data.")] = None,
    diagnostic: Annotated[list[str] | None, typer.Option(help="A diagnostic to rank by; may be repeated.")] = None,
    rank_by: Annotated[str | None, typer.Option(help="Rank by plasticity or by this diagnostic.")] = None,
    layer: Annotated[str | None, typer.Option(help="The module whose outputs' ranks are taken.")] = None,
    rank_examples: Annotated[int | None, typer.Option(help="Sample size for the representation's ranks.")] = None,
    kernel_examples: Annotated[int | None, typer.Option(help="Sample size for the eNTK and Hessian ranks.")] = None,
    hessian: Annotated[str, typer.Option(help="How the Hessian is found: auto, exact or gram.")] = "auto",
    label_column: Annotated[list[str] | None, typer.Option(help="A CSV's label column; may be repeated.")] = None,
    prefix: Annotated[str | None, typer.Option(help="Your model's key prefix, if a file has several.")] = None,
    train: Annotated[bool, typer.Option("--train", help="Take the diagnostics in train mode, not eval mode.")] = False,
    device: Annotated[str, typer.Option(help="The torch device to run on.")] = "cpu",
    seed: Annotated[int, typer.Option(help="The seed of all that is random.")] = 0,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write the run's history as a page.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Find when and where a run lost its plasticity.

    Each checkpoint in the run's folder trains on the data, and is compared with new models from --model. Repairs are
    tried on the last. Checkpoints that you name one by one are ranked instead, by their held-out loss after training,
    or by their training loss if new models learn nothing that carries over to held-out examples.

    In the JSON, each of `checkpoints` has `checkpoint`, its `age` or its `rank`, a key for each diagnostic, their
    `details`, its `layers`, and after training `plasticity`. What is not measured or not finite is null. A run also has
    `onset`, `unit`, `findings`, `best_repair`, `repairs`, `unusable` and `left_out`, as in `tr.History`.
    """
    from trainability.numerics.diagnostics.diagnose import chosen_diagnostics, diagnose
    from trainability.numerics.diagnostics.history import Checkpoint, history
    from trainability.numerics.diagnostics.plasticity import Procedure
    from trainability.numerics.files.ages import by_age, is_run
    from trainability.numerics.files.checkpoints import Loader
    from trainability.numerics.files.datasets import load_data
    from trainability.numerics.torch_compat import usable_device

    if report and (rank_by or diagnostic):
        raise ValueError("--report shows a run in order of age, so it cannot go with --rank-by or --diagnostic")
    page = report and checked_destination(report)
    run = checkpoints[0] if len(checkpoints) == 1 and is_run(checkpoints[0]) else None
    is_history, rank_by = page or (run and not (rank_by or diagnostic)), rank_by or (diagnostic or [PLASTICITY])[0]
    usual = [row.name for row in chosen_diagnostics(None, None if is_history else lr, bool(loss))]
    asked = [one_of("diagnostic", each, [PLASTICITY, *OF_A_CHECKPOINT]) for each in [*(diagnostic or usual), rank_by]]
    names = [each for each in asked if each != PLASTICITY]

    def make_model() -> Any:
        built = result_of(factory, f"{model}()")
        return built.to(target) if hasattr(built, "to") else built

    def measured(path: Path) -> Checkpoint:
        def show(label: str, done: float, total: float) -> None:
            progress(f"{path.name}, {label}", done, total)

        loaded = loader.load(path)
        found: Any = None
        diagnosis = diagnose(loaded, examples, objective, diagnostics=names, progress=show, **settings)
        if PLASTICITY in asked:
            with procedure.open(loaded) as experiment:
                found = experiment.plasticity(experiment.unchanged, show)
        return Checkpoint(path, found, diagnosis)

    with working() as progress:
        target, factory, loader = usable_device(device), load_function(model), Loader(make_model, prefix, seed)
        read = partial(load_data, label_columns=label_column or (), order=[], needs_labels=loss not in ("model", None))
        examples, objective = read(data), function_or_name(loss or "") or None
        # Training and the diagnostics each have their own defaults for these two.
        sizes = {name: each for name, each in (("batch_size", batch_size), ("steps", steps)) if each is not None}
        both: Any = {"lr": lr, "seed": seed, **sizes}
        held_out, stepper = eval_data and read(eval_data), function_or_name(optimizer)
        training = both | {"optimizer": stepper, "repeats": repeats, "eval_data": held_out}
        settings = both | {"optimizer": stepper if "probe" in names else None, "layer": layer, "train": train}
        settings |= {"rank_examples": rank_examples, "kernel_examples": kernel_examples, "hessian": hessian}
        if is_history:
            training |= {"diagnostics": names if as_json or page else [], "diagnose_options": settings}
            given = run or checkpoints, make_model, examples, objective
            whole = history(*given, prefix=prefix, progress=progress, **training)
        else:
            checkpoints = [*by_age(run).paths.values()] if run else checkpoints
            # A bad last file should not cost the work on all before it.
            for path in checkpoints[1:]:
                loader.load(path)
            procedure = Procedure(examples, objective, reference=loader.reference(checkpoints[0]), **training)
            rows = dict(enumerate(sorted(map(measured, checkpoints), key=partial(_badness, rank_by)), 1))
    if is_history:
        _show_history(whole, page, as_json)
    elif as_json:
        _print_document("rank", rows, ranked_by=rank_by)
    else:
        typer.echo("\n".join(_ranking(rows, rank_by)))


def _badness(name: str, row: "Checkpoint") -> float:
    if name == PLASTICITY:
        found = row.plasticity
        # Where nothing carries over, the held-out loss would favour a network that cannot learn at all.
        value = found.loss.mean if found.reference_learned else found.training_loss
    else:
        value = -DIAGNOSTICS[name].sign * row.diagnosis[name]
    return math.inf if math.isnan(value) else value


def _show_history(run: "History", page: Path | None, as_json: bool) -> None:
    if page:
        run.plot().savefig(image := BytesIO(), format="png", dpi=130)
        picture = Picture("Speed, with its 95% interval, readiness and the layers, against age.", image.getvalue())
        write_page(page, "history.html", run=run, last=run._last, picture=picture)
    if as_json:
        answers = {name: getattr(run, name) for name in _ANSWERS}
        _print_document("age", run.checkpoints, repairs=run._repairs, **answers)
    else:
        typer.echo(run)


def _print_document(key: str, rows: "dict[int, Checkpoint]", **answers: Any) -> None:
    """Each checkpoint's entry has its rank or its age under this `key`."""
    entries = []
    for number, (path, found, diagnosis) in rows.items():
        entries.append(entry := {key: number, "checkpoint": str(path), **diagnosis})
        entry["details"] = {name: _plain(each) for name, each in diagnosis.details.items()}
        entry["layers"] = diagnosis.layers.to_dict("index")
        if found:
            entry[PLASTICITY] = _plain(found) | {"training_loss": found.training_loss}
            answers["training"] = found.training
    print_json(answers | {"checkpoints": entries})


def _plain(result: "Diagnostic | Plasticity") -> dict[str, Any]:
    fields = {name: each for name, each in asdict(result).items() if not name.endswith("curve")}
    return fields | {"route": result.route and result.route._asdict()}


def _ranking(rows: "dict[int, Checkpoint]", rank_by: str) -> Iterable[str]:
    """A heading, a table that goes on in further blocks if it is wide, and each remark once."""
    from trainability.numerics.diagnostics.diagnose import scope_of

    table, doubts, remarks = dict[str, dict[str, str]](), [], []
    for rank, (path, found, diagnosis) in rows.items():
        cells = table[f"{rank:<6}{path}"] = {}
        if found:
            cells |= {"verdict": found.verdict, "speed": f"{found.speed:.2f}"}
            cells |= {"final_loss": f"{found.loss.mean:.4g}", "training_loss": f"{found.training_loss:.4g}"}
            doubts += [f"{path} is unclear: {found.reason}."] * (found.verdict == "unclear")
            remarks += found._remarks()
        for name, each in diagnosis.details.items():
            cells[name] = each.shown
            remarks += [f"{name}: {each.description}", *fallback_remarks(each.route)]
    if rank_by == PLASTICITY:
        rank_by = "final_loss" if found.reference_learned else "training_loss"
    heading, text = f"Most trainable first, judging by {rank_by}.", frame(table, "rank  checkpoint")
    return dict.fromkeys([heading, f"\n{text.to_string(line_width=100)}\n", *doubts, *remarks, *scope_of(diagnosis)])
