"""The API reference is current, and leaves no argument or result unexplained."""

import inspect
import re
import runpy
from collections.abc import Iterator
from pathlib import Path

import pytest

import trainability as tr

API = runpy.run_path(str(Path(__file__).parent.parent / "docs" / "make_api.py"))
CLASSES = {name: each for name, each in API["EXPORTED"].items() if isinstance(each, type)}
FUNCTIONS = {name: each for name, each in API["EXPORTED"].items() if inspect.isfunction(each)}


def undocumented(function, beside=""):
    """An argument counts if it has an entry under `Args:`, or stands in backticks in the text."""
    text = f"{function.__doc__}\n{beside}"
    names = [each.name for each in API["arguments"](function)]
    return [name for name in names if not re.search(rf"^ +\**{name}: \S|`{name}`", text, re.MULTILINE)]


def test_the_page_is_current():
    assert API["PAGE"].read_text(encoding="utf-8") == API["page"](), "run `python docs/make_api.py`"


def test_a_word_in_passing_does_not_document_an_argument():
    def function(listed, quoted, mentioned, **absent):
        """Takes `quoted`, and one that is mentioned.

        Args:
            listed: Here.
        """

    assert undocumented(function) == ["mentioned", "absent"]


@pytest.mark.parametrize("name", [*FUNCTIONS, "tr.proofs.Proposition"])
def test_every_argument_of_a_function_is_documented(name):
    function = API["EXPORTED"][name]
    assert undocumented(function) == []
    listed = re.findall(r"^    \**(\w+): ", inspect.getdoc(function), re.MULTILINE)
    assert set(listed) <= {each.name for each in API["arguments"](function)}


@pytest.mark.parametrize("name", CLASSES)
def test_every_class_and_every_argument_of_its_methods_is_documented(name):
    kind = CLASSES[name]
    assert not kind.__doc__.startswith(f"{kind.__name__}(")  # What a dataclass has in place of a docstring.
    for method in filter(callable, API["members"](kind).values()):
        assert method.__doc__, method
        assert undocumented(method, beside=kind.__doc__) == [], method


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name.count(".") == 1])
def test_what_a_function_returns_is_a_public_type(name):
    returned = inspect.signature(FUNCTIONS[name]).return_annotation
    is_bare_context = returned == Iterator[None]
    returned = returned if isinstance(returned, str) else returned.__name__
    assert is_bare_context or returned.rpartition(".")[2] in {*tr.__all__, "float", "int", "DataFrame"}
