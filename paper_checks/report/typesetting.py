"""The ledger's formulas as MathML, which a browser sets with no script and no network."""

import re
from functools import cache
from html import unescape
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from trainability.theory.checker.printing import Math

_BREAK_BEFORE = frozenset("=≥≤<>+−")
_TALL = frozenset({"mfrac", "munder"})
_RESPELLINGS = {r"\operatorname": r"\text", r"\_": "_", r"\mathbf{1}": r"\text{𝟙}", ":=": r"\coloneq", "'": r"\text{′}"}
"""Browsers would space a name as they do a plus sign, show no bold digit, and shrink a prime out of sight."""


@cache
def mathml(formula: Math) -> Markup:
    """Browsers never break a <math> element, so each outermost term gets one of its own."""
    latex = formula.latex
    for usual, better in _RESPELLINGS.items():
        latex = latex.replace(usual, better)
    (row,) = convert_to_element(latex)
    for element in row.iter():
        _adapt(element)
    pieces: list[list[Element]] = [[]]
    for element in row:
        if element.tag == "mo" and element.text in _BREAK_BEFORE:
            is_infix = bool(pieces[-1]) and pieces[-1][-1].tag != "mo"
            element.set("form", "infix" if is_infix else "prefix")
            if is_infix:
                pieces.append([])
        pieces[-1].append(element)
    return Markup('<span class="formula" title="{}">{}</span>').format(
        formula.text, Markup("<wbr>").join(map(_math, pieces))
    )


def proof_line(formula: Math) -> Markup:
    """A line that is no relation is a property, such as smoothness, which reads better in words."""
    return mathml(formula) if re.search(r"[=<>]|\\([gl]eq|preceq|succ)", formula.latex) else prose(formula.text)


def _math(elements: list[Element]) -> Markup:
    math = Element("math", displaystyle="true")
    math.extend(elements)
    return Markup(tostring(math, encoding="unicode", short_empty_elements=False))


def _adapt(element: Element) -> None:
    # The converter leaves its characters as entities, which would be escaped a second time.
    element.text = element.text and unescape(element.text)
    if not any(inner.tag in _TALL for inner in element.iter()):
        for bracket in element.findall("mo[@stretchy='true']"):
            bracket.set("stretchy", "false")


def prose(text: str) -> Markup:
    """One of the ledger's sentences, with its subscripts and exponents set as such.

    >>> prose("G_k < 2^(−2/n) in energy_rank")
    Markup('G<sub>k</sub> &lt; 2<sup>−2/n</sup> in energy_rank')
    """
    lowered = re.sub(r"(?<![a-z])([A-Za-z𝟙])_(\w+)", r"\1<sub>\2</sub>", str(escape(text)))
    return Markup(re.sub(r"\^(?:\(([^()]*)\)|(\w+))", r"<sup>\1\2</sup>", lowered))
