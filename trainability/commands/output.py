"""What every command prints with: plain text, strict JSON, and progress on stderr."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from time import monotonic
from typing import Any

from rich.console import Console

from trainability.numerics.arguments import Progress, progress_text

LOG_INTERVAL_SECONDS = 10


def console(*, stderr: bool = False) -> Console:
    """A console on which users' text stays text, and which never squeezes a table that goes to a file."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 240)


def print_json(document: Any) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    finite = json.loads(json.dumps(document), parse_constant=lambda _: None)
    sys.stdout.write(json.dumps(finite, indent=2) + "\n")


def print_result(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        sys.stdout.write(f"{result}\n")


@contextmanager
def working() -> Iterator[Progress]:
    """Show progress and the time left on stderr, where whatever the user's own code prints goes too."""
    errors, describe, last_logged = console(stderr=True), progress_text(), monotonic()
    with redirect_stdout(sys.stderr), errors.status("working") as status:

        def show(label: str, done: float, total: float) -> None:
            nonlocal last_logged
            line = describe(label, done, total)
            if errors.is_terminal:
                status.update(errors.render_str(line))
            elif monotonic() - last_logged >= LOG_INTERVAL_SECONDS:
                last_logged = monotonic()
                errors.print(line)

        yield show
