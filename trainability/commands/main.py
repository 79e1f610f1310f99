"""The entry point: the list of commands, and what each kind of ending prints and returns."""

import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import trainability
from trainability.numerics.arguments import one_of

COMMANDS = ("verify", "counterexample", "check-bound", "diagnose", "bench", "audit")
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

    Exit status: 0 done, 1 a claim or bound failed, 2 bad input.
    """
    if context.invoked_subcommand is None:
        typer.echo(trainability.__version__ if show_version else context.get_help())


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows gives a pipe a code page that has no Greek.
    try:
        sys.exit(app(standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except (ValueError, TypeError, OSError, typer.TyperException) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        typer.echo(f"error: {' '.join(message.split())}", err=True)
        sys.exit(2)
