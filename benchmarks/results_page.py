"""Fill the tables and figures of docs/results.md from results folders.

    python benchmarks/results_page.py [--results FOLDER]... [--sweep FOLDER]

Each block of the page between `<!-- NAME -->` and `<!-- end -->` is replaced. Blocks without a folder stay as they are.
"""

import argparse
import re
import shutil
from pathlib import Path

from sweep import STEPS, folders, sensitivity

import trainability as tr
from trainability.paper_checks.study.reporting.claims import empirical_claims
from trainability.paper_checks.study.reporting.tables import Table, escape

DOCS = Path(__file__).parent.parent / "docs"
TABLES = ("ranking", "paper", "without_ties", "across_runs")
FIGURES = {
    "training": "The online loss beside a fresh network's",
    "figure3": "Gains and diagnostics against the number of tasks",
    "figure4": "Accuracy against the share of data used",
}


def results_block(folder: Path) -> tuple[str, str]:
    results = tr.load_results(folder)
    testbed, tables = results.settings.testbed, results.tables()
    claims = [[claim.id, claim.verdict, claim.evidence] for claim in empirical_claims(folder)]
    parts = [
        escape(results.description),
        Table("The paper's claims", ["claim", "verdict", "evidence"], claims).markdown(),
        *(tables[name].markdown() for name in TABLES),
    ]
    (DOCS / "figures").mkdir(exist_ok=True)
    for name, caption in FIGURES.items():
        shutil.copyfile(folder / f"{name}.png", DOCS / "figures" / f"{testbed}-{name}.png")
        parts.append(f"![{caption}](figures/{testbed}-{name}.png)")
    return f"{testbed} results", "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, action="append", default=[])
    parser.add_argument("--sweep", type=Path)
    options = parser.parse_args()
    blocks = dict(map(results_block, options.results))
    for testbed in STEPS if options.sweep else ():
        if all((folder / "summary.json").exists() for folder in folders(options.sweep, testbed).values()):
            blocks[f"{testbed} sweep"] = sensitivity(options.sweep, testbed).markdown()

    def filled(block: re.Match[str]) -> str:
        return f"<!-- {block[1]} -->\n{blocks[block[1]]}\n<!-- end -->" if block[1] in blocks else block[0]

    page = DOCS / "results.md"
    text = re.sub(r"<!-- ([\w ]+) -->\n.*?<!-- end -->", filled, page.read_text(encoding="utf-8"), flags=re.DOTALL)
    page.write_text(text, encoding="utf-8")
    print(f"filled: {', '.join(blocks) or 'nothing'}")


if __name__ == "__main__":
    main()
