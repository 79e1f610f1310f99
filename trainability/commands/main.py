"""The entry point: the list of commands, and what each kind of ending prints and returns."""

import os
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import trainability
from trainability.numerics.arguments import one_of

COMMANDS = ("verify", "counterexample", "check-bound", "diagnose", "bench", "audit")
BAD_INPUT, UNEXPECTED, INTERRUPTED, OUTPUT_CLOSED = 2, 3, 130, 141
"""Exit statuses. 1 means that a claim or bound failed, and only a command's own `typer.Exit(1)` gives it."""
_PLAIN: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}


class _LazyCommands(TyperGroup):
    """Each command's module loads when it is asked for, so that none waits for the imports of another."""

    def list_commands(self, context: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, context: Any, name: str) -> Any:
        module = import_module(f"trainability.commands.{one_of('command', name, COMMANDS).replace('-', '_')}")
        single = typer.Typer(**_PLAIN)
        single.command(name)(module.command)
        return typer.main.get_command(single)


app = typer.Typer(cls=_LazyCommands, **_PLAIN)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Study why neural networks stop learning.

    Run `trainability COMMAND --help` for a command's options. The exit status is 0 on success, 1 if a claim, a bound or
    a metric was refuted, 2 for bad input, and 3 for an unexpected error.
    """
    if context.invoked_subcommand is None:
        typer.echo(trainability.__version__ if show_version else context.get_help())


def main() -> None:
    # A stream that was closed before we started is None, and its descriptor would go to the next file opened.
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115, PTH123
            os.set_inheritable(getattr(sys, name).fileno(), True)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows gives a pipe a code page that has no Greek.
    try:
        status = app(standalone_mode=False)
        sys.stdout.flush()
    except BaseException as error:
        status = _status_after(error)
        _drop_what_cannot_be_written()
    # Python takes a Ctrl-C that once passed through `exec` for unhandled, and ignores our status until the next `exec`.
    exec("")
    sys.exit(status)


def _status_after(error: BaseException) -> int:
    # typer and rich both turn a broken pipe into an exit with status 1.
    if isinstance(error.__context__ if isinstance(error, SystemExit) else error, BrokenPipeError):
        return OUTPUT_CLOSED
    if isinstance(error, typer.Abort | KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, ValueError | TypeError | OSError | typer.TyperException):
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        status, text = BAD_INPUT, f"error: {' '.join(message.split())}"
    else:
        status, text = UNEXPECTED, "".join(traceback.format_exception(error)).rstrip()
    with suppress(OSError):
        typer.echo(text, err=True)
    return status


def _drop_what_cannot_be_written() -> None:
    """Otherwise Python tries again as it exits, complains, and replaces the status with 120."""
    for stream in filter(None, [sys.__stdout__, sys.__stderr__]):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
