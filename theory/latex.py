"""A theorem and its proof as LaTeX, for a paper that uses amsmath, amssymb and amsthm."""

import re
from collections.abc import Iterable

from .checker.language.spelling import latex_name
from .checker.reading.writeup import Line, Meaning, WrittenStatement

_IN_TEXT = {
    **{each: "\\" + each for each in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "“": "``",
    "”": "''",
    "–": "--",
    "—": "---",
    "[": "{[}",
    "]": "{]}",
}
_IN_MATH = {
    "ℝ": r"\mathbb{R}",
    "×": r"\times",
    "·": r"\cdot",
    "−": "-",
    "…": r"\dots",
    "‖": r"\|",
    "√": r"\surd",
    "≥": r"\geq",
    "≤": r"\leq",
    "⪯": r"\preceq",
    "≻": r"\succ",
    "<": "<",
    ">": ">",
    "|": "|",
    "Σ": r"\Sigma",
    "²": "{}^2",
    "³": "{}^3",
    "ᵀ": r"{}^\top",
    "⁻": "{}^-",
    "¹": "{}^1",
    "½": r"\frac12",
    "𝟙": r"\mathbf{1}",
}
_CERTIFICATES = (
    r"A certificate is what a line's greater side minus its lesser side expands to, and in it $\#k$ stands for that "
    r"difference in line $k$."
)


def latex_of(statement: WrittenStatement, environment: str = "theorem") -> str:
    """Formulas are set inline, where long ones can break."""
    parts = [rf"\begin{{{environment}}}[{{{text(statement.title)}}}]"]
    parts += [f"Take any {text('; '.join(statement.letters))}."] if statement.letters else []
    parts += _defined(each for each in statement.definitions if each.in_statement)
    parts += ["Assume", *_numbered(statement.assumptions), "Then"] if statement.assumptions else []
    parts += [rf"\[ {conclusion.latex} \]" for conclusion in statement.conclusions]
    parts += [rf"\end{{{environment}}}", r"\begin{proof}", _CERTIFICATES]
    parts += _defined(each for each in statement.definitions if not each.in_statement)
    parts += _numbered(statement.steps)
    cited = ", ".join(rf"\#{number}" for number in statement.concluded_in)
    return "\n".join([*parts, f"The statement is {cited}.", r"\end{proof}", ""])


def text(words: str) -> str:
    r"""Words that stay words, whatever characters they hold.

    >>> print(text("50% of θ in ℝ^p"))
    50\% of $\theta$ in $\mathbb{R}^{p}$
    """

    def spelled(found: re.Match[str]) -> str:
        if found["axes"]:
            axes = r" \times ".join(map(latex_name, found["axes"].strip("()").split("×")))
            return rf"$\mathbb{{R}}^{{{axes}}}$"
        character = found[0]
        if character in _IN_MATH or (not character.isascii() and latex_name(character) != character):
            return f"${_IN_MATH.get(character, latex_name(character))}$"
        return _IN_TEXT.get(character, character)

    return re.sub(r"ℝ\^(?P<axes>\w+|\(\w+×\w+\))|.", spelled, " ".join(words.split())).replace("$$", "${}$")


def _defined(meanings: Iterable[Meaning]) -> list[str]:
    shown = [_inline(each.formula.latex) + (f" ({text(each.meaning)})" if each.meaning else "") for each in meanings]
    return [f"Write {'; '.join(shown)}."] if shown else []


def _numbered(lines: Iterable[Line]) -> list[str]:
    items = [rf"  \item[\#{line.number}] " + r"\quad " * line.depth + _explained(line) for line in lines]
    return [r"\begin{itemize}", *items, r"\end{itemize}"] if items else []


def _explained(line: Line) -> str:
    if line.reason == "assumed":
        return _inline(line.formula.latex)
    certificate = f" {_inline(line.certificate.latex)}" if line.certificate else ""
    values = f", with {', '.join(_inline(each.latex) for each in line.values)}" if line.values else ""
    return f"{_inline(line.formula.latex)}, {text(line.reason)}{certificate}{values}."


def _inline(formula: str) -> str:
    return f"${formula}$"
