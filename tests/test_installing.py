"""Every way to install gives one package, also from a checkout without symbolic links."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import run

ROOT = Path(__file__).parent.parent
USE = """
import importlib.util, sys
sys.path.insert(1, sys.argv[1])
import trainability as tr
from trainability.numerics import quantities
assert quantities.__file__.startswith(sys.argv[2]), quantities.__file__
assert importlib.util.find_spec("constructions") is None
import numerics, theory
print(numerics.OWNER, theory.OWNER, tr.energy_rank([[1, 0], [0, 1]]))
"""


def checkout(folder, links):
    for name in ("trainability", "build_support", *run.SUBPACKAGES):
        unwanted = shutil.ignore_patterns("__pycache__", *(run.SUBPACKAGES if name == "trainability" else ()))
        shutil.copytree(ROOT / name, folder / name, ignore=unwanted)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for name in run.SUBPACKAGES:
        link = folder / "trainability" / name
        link.symlink_to(f"../{name}") if links else link.write_text(f"../{name}")
    return folder


def build(source, kind):
    script = f"from hatchling import build; print(build.build_{kind}('dist'))"
    return source / "dist" / subprocess.check_output([sys.executable, "-c", script], cwd=source, text=True).strip()


def use(tmp_path, installed, source):
    """Beside a user's own theory.py and numerics.py, and a folder that is named like the clone."""
    work = tmp_path / "work"
    (work / "trainability").mkdir(parents=True)
    for name in ("theory", "numerics"):
        (work / f"{name}.py").write_text("OWNER = 'mine'")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-c", USE, installed, source]
    return subprocess.check_output(command, cwd=work, env=environment, text=True).split()


@pytest.mark.parametrize("links", [False] if os.name == "nt" else [False, True])
def test_the_wheel_and_the_sdists_wheel_hold_every_file_once(tmp_path, links):
    source = checkout(tmp_path / "clone", links)
    files = (path for name in run.SUBPACKAGES for path in (source / name).rglob("*") if path.is_file())
    expected = {f"trainability/{path.relative_to(source).as_posix()}" for path in files}
    wheel = zipfile.ZipFile(build(source, "wheel"))
    names = wheel.namelist()
    assert len(names) == len(set(names)) and expected < set(names)
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"trainability"}
    with tarfile.open(build(source, "sdist")) as sdist:
        sdist.extractall(tmp_path / "sdist", filter="data")
    assert zipfile.ZipFile(build(next((tmp_path / "sdist").iterdir()), "wheel")).namelist() == names
    wheel.extractall(tmp_path / "site")
    assert use(tmp_path, tmp_path / "site", tmp_path / "site") == ["mine", "mine", "2"]


def test_an_editable_install_reads_a_checkout_without_links(tmp_path):
    source = checkout(tmp_path / "clone", links=False)
    wheel = zipfile.ZipFile(build(source, "editable"))
    (added,) = (name for name in wheel.namelist() if ".dist-info" not in name)
    folder = wheel.read(added).decode()
    assert [path.name for path in Path(folder).iterdir()] == ["trainability"]
    assert use(tmp_path, folder, source / "numerics") == ["mine", "mine", "2"]


def pretend(monkeypatch, system, machine, release):
    monkeypatch.setattr(run.sys, "platform", system)
    monkeypatch.setattr(run.platform, "machine", lambda: machine)
    monkeypatch.setattr(run.platform, "mac_ver", lambda: (release, (), machine))
    monkeypatch.setattr(run.platform, "libc_ver", lambda: ("glibc", release))


@pytest.mark.parametrize(
    ("system", "machine", "release", "unpinned"),
    [
        ("linux", "x86_64", "2.28", []),
        ("linux", "aarch64", "2.35", ["z3-solver"]),
        ("linux", "aarch64", "2.39", []),
        ("darwin", "arm64", "13.6.1", ["torch"]),
        ("darwin", "arm64", "14.0", []),
    ],
)
def test_only_a_version_with_no_build_is_unpinned(monkeypatch, system, machine, release, unpinned):
    pretend(monkeypatch, system, machine, release)
    dropped = set((ROOT / "constraints.txt").read_text().splitlines()) - set(run.pins())
    assert [line.split("==")[0] for line in dropped] == unpinned


def test_an_intel_mac_is_told_before_any_download(monkeypatch):
    pretend(monkeypatch, "darwin", "x86_64", "14.5")
    with pytest.raises(SystemExit, match="Intel Macs"):
        run.install("", cpu=False)


@pytest.mark.parametrize(("cpu", "size"), [(False, "2.9 GB"), (True, "0.4 GB")])
def test_the_size_is_said_before_the_download(monkeypatch, tmp_path, capsys, cpu, size):
    pretend(monkeypatch, "linux", "x86_64", "2.36")
    monkeypatch.setattr(run, "ENVIRONMENT", tmp_path)
    monkeypatch.setattr(run.venv, "create", lambda *_, **__: None)
    calls = []
    monkeypatch.setattr(run, "pip_install", lambda *arguments: calls.append((capsys.readouterr().err, arguments)))
    for _ in range(2):
        run.install("", cpu)
    assert size in calls[0][0]
    assert [run.TORCH_CPU_INDEX in arguments for _, arguments in calls] == ([True, False] if cpu else [False])
