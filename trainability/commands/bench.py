"""`trainability bench`."""

import re
import warnings
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args, get_origin

import typer
from rich import box
from rich.table import Column
from rich.table import Table as Grid

from trainability.commands.output import console, print_json, working
from trainability.paper_checks.study.settings import OWN_ONLY, TESTBEDS, Settings
from trainability.paper_checks.user_code import load_function

if TYPE_CHECKING:
    from trainability.paper_checks.study.tables import Table

_ALSO_SHOWN = "|cost|tuning|task_means|paper|(outcome_)?across_remedies|metrics"
_ONLY_HERE = ("metric", "as_json")
"""Every other option is an argument of `bench`."""
_TESTBED_HELP = " or ".join(f"{name} ({testbed.title})" for name, testbed in TESTBEDS.items()) + "."


def command(
    context: typer.Context,
    testbed: Annotated[str, typer.Argument(help=_TESTBED_HELP)],
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The results folder. Work found there is resumed.")],
    from_dir: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="Measure this results folder's checkpoints, and train nothing."),
    ] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="quick (the default), standard, paper, or for pmnist dohare.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings that change the preset.")] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="FILE.py:FUNCTION", help="Score your own metric too. May be repeated.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="MNIST's folder. Also read from TRAINABILITY_MNIST_DIR.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes; one for each core by default.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="The torch device for gains and diagnostics.")] = "cpu",
    figures: Annotated[bool, typer.Option(help="Draw the figures.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print summary.json instead of tables.")] = False,
    **settings: str | None,
) -> None:
    """Run the paper's experiments and rank the diagnostics.

    The options from --seed on change single settings of the preset. Lists take commas: --widths 8,8,8.
    """
    from trainability.paper_checks.study.bench import bench
    from trainability.paper_checks.study.results import TABLES
    from trainability.paper_checks.study.run import MetricWarning
    from trainability.paper_checks.study.tables import MAIN_TABLES, failure_note

    given = {name: value for name, value in context.params.items() if value is not None and name not in _ONLY_HERE}
    references = dict.fromkeys(metric or ())
    with working() as progress, warnings.catch_warnings(action="ignore", category=MetricWarning):
        metrics = {reference.rpartition(":")[2]: load_function(reference) for reference in references}
        if len(metrics) < len(references):
            raise ValueError(f"two metrics share a name: {', '.join(references)}")
        results = bench(**given, metrics=metrics, progress=progress, announce=console(stderr=True).print)
    if as_json:
        print_json(results.summary)
    else:
        console().print(results.description)
        for name, table in results.tables().items():
            if re.fullmatch(MAIN_TABLES + _ALSO_SHOWN, name):
                _print_table(table)
        console().print(f"\nEvery table is in {out / TABLES}.")
    for name in metrics:
        if results.metrics[name].failures == results.metrics[name].calls:
            raise ValueError(failure_note(name, results.metrics[name]))


def _print_table(table: "Table") -> None:
    names, *figures = table.header
    columns = [Column(names, no_wrap=True), *(Column(title, overflow="fold") for title in figures)]
    grid = Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in table.rows:
        grid.add_row(*row)
    console().print(f"\n{table.title}", grid, *table.notes, sep="\n")


def _setting_option(name: str) -> Parameter:
    """The value stays text here, so that options, files and keywords are all checked in one place."""
    field = Settings.model_fields[name]
    is_list = get_origin(field.annotation) is tuple
    item = get_args(field.annotation)[0] if is_list else field.annotation
    choices = get_args(item) if get_origin(item) is Literal else ()
    described = f"{field.description} Choose from: {', '.join(choices)}." if choices else field.description
    option = typer.Option(metavar="VALUE,..." if is_list else "VALUE", help=described)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, option])


# Typer reads its options from the signature, so one option for each setting takes the place of **settings.
*_written_out, _ = signature(command).parameters.values()
_from_settings = [_setting_option(name) for name in Settings.model_fields if name not in ("testbed", *OWN_ONLY)]
command.__signature__ = Signature([*_written_out, *_from_settings])  # type: ignore[attr-defined]
