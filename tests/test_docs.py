"""The manual's code runs and prints what it shows, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import trainability as tr
from trainability.numerics.generators import seeded

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """Each block of Python, and each command whose output is shown, as its language, its code and that output."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", text(page), re.DOTALL | re.MULTILINE)
    return [(language, code, shown) for language, code, shown in blocks if language == "python" or shown]


def assert_shows(shown, printed):
    """Spacing is free, … stands for anything, and decimals may differ a little, as they do between processors."""
    decimal = r"-?\d+\.\d+(?:e[-+]\d+)?"
    pieces = re.split(rf"(\s*…\s*|\s+|{decimal})", shown.strip())
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = [".*?" if "…" in each else r"\s+" if each.isspace() else f"({decimal})" for each in pieces[1::2]]
    found = re.fullmatch("".join(pieces), printed.strip(), re.DOTALL)
    assert found, f"The page shows\n{shown}\nbut its example prints\n{printed}"
    expected = [*map(float, re.findall(decimal, shown))]
    assert [*map(float, found.groups())] == pytest.approx(expected, abs=0.006, rel=0.01), printed


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRAINABILITY_MNIST_DIR", raising=False)
    monkeypatch.setenv("COLUMNS", "120")
    names = {"__name__": "__main__"}
    with seeded(0):
        for language, code, shown in examples(page):
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
                printed = capsys.readouterr().out
            else:
                command = [sys.executable, "-m", *shlex.split(code.replace("\\\n", ""), comments=True)]
                ended = subprocess.run(command, capture_output=True, encoding="utf-8")
                assert ended.returncode in (0, 1), ended.stderr  # 1 is a claim that fell.
                printed = ended.stdout
            if shown:
                assert_shows(shown, printed)


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"], ids=lambda page: page.name
)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text(page), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text(PAGES[0])] == []


@pytest.mark.parametrize("name", tr.__all__)
def test_every_public_name_loads_and_is_in_the_manual(name):
    assert getattr(tr, name).__doc__
    # The reference is made from the names, so it has them all.
    assert any(re.search(rf"tr\.{name}\b", text(page)) for page in PAGES if page.name != "api.md")
