"""What the page says of each claim, and of the experiments."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainability.theory.checker.writeup import HOW_TO_READ

from ...report.pages import write_page
from ...report.typesetting import mathml, proof_line, prose
from ..results import GRADES, ORIGINS, VERDICTS, ClaimResult
from .illustrations import illustrations_of

if TYPE_CHECKING:
    from ...study.reporting.tables import Table
    from ...study.small_run import SmallRun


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
        illustrations=illustrations_of({claim.id for claim in claims}),
        small_run=small_run and {"description": small_run.description, "table": _beside_the_paper(small_run)},
        folder=None if results is None else _folder(results),
        grades=GRADES,
        origins=ORIGINS,
        verdicts=VERDICTS,
        how_to_read=HOW_TO_READ,
        mathml=mathml,
        proof_line=proof_line,
        prose=prose,
    )


def _beside_the_paper(small_run: "SmallRun") -> "Table":
    from ...study.reporting.tables import Table
    from ...study.scoring.paper import READINESS, TABLE_2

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
    from ...study.reporting.figures import figure_files
    from ...study.reporting.page import CAPTIONS, pictures_of
    from ...study.reporting.results import load_results

    results = load_results(folder)
    saved = {name: path.read_bytes() for name in CAPTIONS if (path := results.folder / name).is_file()}
    return {
        "name": results.folder.name,
        "description": results.description,
        "tables": results.tables().values(),
        "pictures": pictures_of(saved or figure_files(results.experiment, results.arrays, results)),
    }
