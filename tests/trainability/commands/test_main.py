import subprocess
import sys
from importlib.metadata import version

from tests.trainability.commands.processes import imported, run_apart

COMMANDS = "verify", "counterexample", "check-bound", "diagnose", "bench", "audit"


def test_help_lists_every_command(run_here):
    status, printed, _ = run_here("--help")
    assert status == 0
    assert all(f"\n  {name} " in printed for name in COMMANDS)


def test_the_version_is_the_installed_one(run_here):
    assert run_here("--version") == (0, version("trainability") + "\n", "")


def test_a_mistyped_command_gets_one_line_and_a_hint(run_here):
    status, printed, errors = run_here("verfy")
    assert (status, printed, errors.count("\n")) == (2, "", 1)
    assert "did you mean 'verify'" in errors


def test_a_command_does_not_wait_for_the_imports_of_another():
    done = run_apart("audit", "--help", list_imports=True)
    assert done.returncode == 0 and "typer" in imported(done)
    # Every command needs rich's console, which imports rich's tables in older versions.
    command = [sys.executable, "-X", "importtime", "-c", "import rich.console"]
    unavoidable = imported(subprocess.run(command, capture_output=True, text=True, check=True))
    assert not (imported(done) - unavoidable) & {"trainability.paper_checks.study.settings", "numpy", "rich.table"}
