"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import trainability as tr
from trainability.numerics.generators import seeded

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def code(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("page", list(filter(code, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRAINABILITY_MNIST_DIR", raising=False)
    with seeded(0):
        exec(compile(code(page), page.name, "exec"), {"__name__": "__main__"})


def test_the_readmes_example_prints_what_it_shows(capsys):
    with seeded(0):
        exec(code(PAGES[0]), {})
    printed, shown = capsys.readouterr().out, re.search(r"```text\n(Plasticity.*?)```", text(PAGES[0]), re.DOTALL)[1]
    decimal = re.compile(r"\d+\.\d+")
    assert decimal.split(printed) == decimal.split(shown)
    # Other processors round otherwise.
    assert [*map(float, decimal.findall(printed))] == pytest.approx([*map(float, decimal.findall(shown))], abs=0.006)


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
