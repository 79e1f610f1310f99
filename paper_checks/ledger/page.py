"""The page of `verify --report`: the claims with their formulas in MathML, pictures of them, and the experiments."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import cache
from html import unescape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, tostring

import numpy as np
from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from trainability.numerics.quantities import effective_rank, singular_values
from trainability.numerics.result import figure
from trainability.numerics.smooth import problems
from trainability.numerics.smooth.bounds import paper, sharp
from trainability.numerics.smooth.steps import take_step
from trainability.theory.checker.printing import Math
from trainability.theory.checker.writeup import HOW_TO_READ

from ..report.pages import Picture, write_page
from .results import GRADES, ORIGINS, VERDICTS, ClaimResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..study.bench import SmallRun
    from ..study.tables import Table

_BREAK_BEFORE = frozenset("=≥≤<>+−")
_TALL = frozenset({"mfrac", "munder"})
_RESPELLINGS = {r"\operatorname": r"\text", r"\_": "_", r"\mathbf{1}": r"\text{𝟙}", ":=": r"\coloneq", "'": r"\text{′}"}
"""Browsers would space a name as they do a plus sign, show no bold digit, and shrink a prime out of sight."""


def write_verify_page(
    path: Path, claims: Sequence[ClaimResult], small_run: "SmallRun | None", results: str | PathLike[str] | None
) -> None:
    write_page(
        path,
        "verify.html",
        claims=claims,
        # Many claims share a lemma, which then stands once.
        lemmas=list(dict.fromkeys(lemma for claim in claims for lemma in claim.lemmas)),
        pictures=list(_pictures({claim.id for claim in claims})),
        small_run=small_run and small_run_table(small_run),
        folder=None if results is None else _folder(results),
        grades=GRADES,
        origins=ORIGINS,
        verdicts=VERDICTS,
        how_to_read=HOW_TO_READ,
        mathml=_mathml,
        proof_line=_proof_line,
        prose=prose,
    )


def small_run_table(small_run: "SmallRun") -> "Table":
    """The experiment that ends `trainability verify`, beside the paper's figures."""
    from ..study.claims import READINESS, TABLE_2
    from ..study.tables import Table

    reported = TABLE_2["scr"] | {"readiness": TABLE_2["scr"][READINESS]}

    def pair(name: str, k: int) -> tuple[str, str]:
        return f"{small_run.accuracy[name][k]}", f"{reported[name][k]:.3f}" if k in reported[name] else "–"

    return Table(
        "Pairwise ranking accuracy, with 95% intervals over runs, beside the paper's Table 2",
        ["diagnostic", *(title for k in small_run.accuracy["readiness"] for title in (f"ours, k = {k}", "paper"))],
        [[name, *(cell for k in scores for cell in pair(name, k))] for name, scores in small_run.accuracy.items()],
        (
            f"{small_run.description} Chance is 0.5. The paper's figures are those that readers of its full text have "
            "quoted, and a dash marks one that we have not seen. Our readiness is exact, where the paper's is sampled.",
        ),
    )


def _folder(folder: str | PathLike[str]) -> dict[str, Any]:
    from ..study.figures import figure_files
    from ..study.results import CAPTIONS, load_results, pictures_of

    results = load_results(folder)
    saved = {name: path.read_bytes() for name in CAPTIONS if (path := results.folder / name).is_file()}
    drawn = saved or figure_files(results.experiment, results.arrays, results)
    return {"results": results, "pictures": pictures_of(drawn)}


def _pictures(claims: set[str]) -> Iterator[Picture]:
    for claim, loss in ("regression-counterexample", "mse"), ("classification-counterexample", "logistic"):
        if claim in claims:
            yield _stuck_checkpoint(loss)
    if claims & {"readiness-bound", "readiness-bound-sharp"}:
        yield _bounds_and_gain()


def _stuck_checkpoint(loss: str) -> Picture:
    from .in_torch import STEP_SIZE, stuck_and_random

    shown = figure(9, 3.2)
    spectrum, descent = shown.subplots(1, 2)
    caption = f"High rank and no progress: one network on 16 examples takes full-batch steps of {STEP_SIZE}."
    for start, (features, losses) in stuck_and_random(loss, size=16, steps=100).items():
        spectrum.plot(range(1, 17), singular_values(features), "o-")
        descent.plot(losses, label=start)
        caption += (
            f" From {start}, whose effective rank is {effective_rank(features):.1f}, they take its loss from "
            f"{losses[0]:.3f} to {losses[-1]:.3f}."
        )
    spectrum.set(title="Spectrum of the representation", xlabel="index", ylabel="singular value", ylim=0)
    descent.set(title=f"Descent under the {loss} loss", xlabel="step", ylabel="loss", ylim=0)
    return _picture(shown, caption)


def _bounds_and_gain() -> Picture:
    families: dict[str, type[problems.Problem]] = {
        "Least squares with Hessian βI": problems.LeastSquares,
        "Logistic regression": problems.LogisticRegression,
        "Non-convex regression": problems.RobustRegression,
    }
    settings: Any = dict.fromkeys(("units", "condition", "noise", "input_scale", "output_scale"), 1)
    shown, alphas = figure(9, 3.2), np.linspace(0.02, 2.18, 28)
    for axes, (title, family) in zip(shown.subplots(1, 3), families.items(), strict=True):
        problem = problems.build(family, np.random.default_rng(0), examples=8, dimension=4, warm_up=0, **settings)
        steps = [take_step(problem, 4, alpha) for alpha in alphas]
        axes.plot(alphas, [step.gain for step in steps], ".", label="exact gain")
        for bound, label in (sharp, "sharp bound"), (paper, "reported bound"):
            values = [
                bound(strength=step.strength, reliability=step.reliability, smoothness=step.smoothness, lr=step.lr)
                for step in steps
            ]
            axes.plot(alphas, np.array(values, float), label=label)
        axes.set(title=title, xlabel="relative step size α = ηβ/R", ylabel="one-step gain")
    return _picture(
        shown,
        "The readiness bounds against the gain of one SGD step, on 8 random examples in 4 dimensions. The gain is "
        "exact, since every batch of 4 is enumerated. The reported bound speaks only of α < 1. The sharp bound holds "
        "at every step size, and equals the gain when the Hessian is βI.",
    )


def _picture(shown: "Figure", caption: str) -> Picture:
    shown.legend(*shown.axes[-1].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    shown.savefig(png := io.BytesIO(), format="png", dpi=160)
    return Picture(caption, png.getvalue())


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
