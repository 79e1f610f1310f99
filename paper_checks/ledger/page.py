"""The page of `verify --report`: the claims with their formulas in MathML, pictures of them, and the experiments."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import cache
from html import unescape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

import numpy as np
from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from trainability.numerics.quantities import effective_rank, singular_values
from trainability.numerics.smooth import problems
from trainability.numerics.smooth.bounds import paper, sharp
from trainability.numerics.smooth.steps import take_step
from trainability.theory.checker.printing import Math
from trainability.theory.checker.writeup import HOW_TO_READ

from ..report.pages import Picture, write_page
from .results import GRADES, ORIGINS, VERDICTS, ClaimResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..study.bench import SmallRun
    from ..study.tables import Table

_BLUE, _RED, _GREEN = "#0072B2", "#D55E00", "#009E73"
_BREAK_BEFORE = frozenset("=≥≤<>+−")
_TALL = frozenset({"mfrac", "munder"})
_RESPELLINGS = {r"\operatorname": r"\text", r"\_": "_", r"\mathbf{1}": r"\text{𝟙}", ":=": r"\coloneq", "'": r"\text{′}"}
"""Browsers would space a name as they do a plus sign, show no bold digit, and shrink a prime out of sight."""


def write_verify_page(
    path: Path, claims: Sequence[ClaimResult], small_run: "SmallRun | None", results: str | PathLike[str] | None
) -> None:
    # Many claims share a lemma, which then stands once.
    lemmas = dict.fromkeys(lemma for claim in claims for lemma in claim.lemmas)
    write_page(
        path,
        "verify.html",
        claims=claims,
        lemma_numbers={lemma: number for number, lemma in enumerate(lemmas, start=1)},
        illustrations=list(_illustrations({claim.id for claim in claims})),
        small_run=small_run,
        small_run_table=small_run and _small_run_table(small_run),
        folder=None if results is None else _folder(results),
        grades=GRADES,
        origins=ORIGINS,
        verdicts=VERDICTS,
        how_to_read=HOW_TO_READ,
        mathml=_mathml,
        proof_line=_proof_line,
        prose=prose,
    )


def _small_run_table(small_run: "SmallRun") -> "Table":
    from ..study.claims import READINESS, TABLE_2
    from ..study.tables import Table

    reported = TABLE_2["scr"] | {"readiness": TABLE_2["scr"][READINESS]}
    horizons = list(small_run.accuracy["readiness"])

    def pair(name: str, k: int) -> tuple[str, str]:
        return f"{small_run.accuracy[name][k]}", f"{reported[name][k]:.3f}" if k in reported[name] else "–"

    return Table(
        "Pairwise ranking accuracy, with 95% intervals over runs, beside the paper's Table 2",
        ["diagnostic", *(title for k in horizons for title in (f"ours, k = {k}", "paper"))],
        [[name, *(cell for k in horizons for cell in pair(name, k))] for name in small_run.accuracy],
        (
            "Chance is 0.5. The paper's figures are those that readers of its full text have quoted, and a dash marks "
            "one that we have not seen. Our readiness is exact here, where the paper's is sampled.",
        ),
    )


def _folder(folder: str | PathLike[str]) -> dict[str, Any]:
    from ..study.figures import figure_files
    from ..study.results import CAPTIONS, load_results, pictures_of

    results = load_results(folder)
    saved = {name: path.read_bytes() for name in CAPTIONS if (path := results.folder / name).is_file()}
    drawn = saved or figure_files(results.experiment, results.arrays, results)
    return {"results": results, "pictures": pictures_of(drawn)}


class _Illustration(NamedTuple):
    """Its panels are separate pictures, so that they stack on a narrow screen."""

    title: str
    caption: str
    panels: list[Picture]


def _illustrations(claims: set[str]) -> Iterator[_Illustration]:
    for claim, loss in ("regression-counterexample", "mse"), ("classification-counterexample", "logistic"):
        if claim in claims:
            yield _stuck_checkpoint(loss)
    if claims & {"readiness-bound", "readiness-bound-sharp"}:
        yield _bounds_and_gain()


def _stuck_checkpoint(loss: str, size: int = 16, steps: int = 100) -> _Illustration:
    from .in_torch import STEP_SIZE, stuck_and_random

    (stuck, stays), (random, falls) = runs = stuck_and_random(loss, size, steps)
    spectrum = _axes("Spectrum of the representation", "index", "singular value")
    descent = _axes("Full-batch descent", "step", f"{loss} loss")
    for (features, losses), label, colour in zip(runs, ("counterexample", "random start"), (_RED, _BLUE), strict=True):
        spectrum.plot(range(1, size + 1), singular_values(features), "o-", color=colour, markersize=4, label=label)
        descent.plot(losses, color=colour, label=label)
    spectrum.set(ylim=(0, None), xticks=[1, *range(4, size + 1, 4)])
    descent.set_ylim(bottom=0)
    return _Illustration(
        f"High rank and no progress, under the {loss} loss",
        f"The balanced checkpoint (n = {size}) has an effective rank of {effective_rank(stuck):.1f}, and {steps} steps "
        f"of {STEP_SIZE} take its loss from {stays[0]:.3f} to {stays[-1]:.3f}. The same network from Kaiming weights "
        f"has an effective rank of {effective_rank(random):.1f}, and goes from {falls[0]:.3f} to {falls[-1]:.3f} on "
        "the same task.",
        [_picture(spectrum), _picture(descent)],
    )


def _bounds_and_gain(examples: int = 8, dimension: int = 4, batch_size: int = 4) -> _Illustration:
    families: dict[str, type[problems.Problem]] = {
        "Least squares with Hessian βI": problems.LeastSquares,
        "Logistic regression": problems.LogisticRegression,
        "Robust regression (not convex)": problems.RobustRegression,
    }
    recipe = problems.ProblemRecipe(
        examples, dimension, units=1, condition=1, noise=1, input_scale=1, output_scale=1, warm_up=0, seed=0
    )
    return _Illustration(
        "The readiness bounds against the measured gain",
        f"One SGD step on {examples} random examples in {dimension} dimensions. The gain is exact: every batch of "
        f"{batch_size} is enumerated. The reported bound speaks only of α < 1. The sharp bound holds at every step "
        "size, and equals the gain when the Hessian is βI.",
        [_gain_panel(title, problems.build(family, recipe), batch_size) for title, family in families.items()],
    )


def _gain_panel(title: str, problem: problems.Problem, batch_size: int) -> Picture:
    alphas = (np.arange(55) + 0.5) / 25
    steps = [take_step(problem, batch_size, alpha) for alpha in alphas]
    axes = _axes(title, "relative step size α = ηβ/R", "one-step gain")
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.plot(alphas[::2], [step.gain for step in steps[::2]], "o", color=_BLUE, markersize=4, label="exact gain")
    for bound, label, style, colour in (sharp, "sharp bound", "-", _RED), (paper, "reported bound", "--", _GREEN):
        values = [
            bound(strength=step.strength, reliability=step.reliability, smoothness=step.smoothness, lr=step.lr)
            for step in steps
        ]
        axes.plot(alphas, np.array(values, float), style, color=colour, label=label)
    return _picture(axes)


def _axes(title: str, x_label: str, y_label: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(4, 3.3)).add_axes((0.2, 0.23, 0.77, 0.68))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _picture(axes: "Axes") -> Picture:
    figure = axes.figure.figure
    figure.legend(loc="lower center", ncols=3, frameon=False, fontsize=9, columnspacing=1, handlelength=1.5)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=200, metadata={"Software": None})
    return Picture(f"{axes.get_title()}: {axes.get_ylabel()} against {axes.get_xlabel()}", buffer.getvalue())


@cache
def _mathml(formula: Math) -> Markup:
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


def _proof_line(formula: Math) -> Markup:
    """A line that is no relation is a property, such as smoothness, which reads better in words."""
    return _mathml(formula) if re.search(r"[=<>]|\\([gl]eq|preceq|succ)", formula.latex) else prose(formula.text)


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
