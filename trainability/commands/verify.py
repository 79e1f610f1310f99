"""`trainability verify`: check the claims, and print them."""

import gc
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer


def command(
    claims: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CLAIM]...", help="Claims to explain: ids, or FILE.py:NAME for your own."),
    ] = None,
    lemmas: Annotated[bool, typer.Option("--lemmas", help="Print every proof, lemma and fact of each CLAIM.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print each CLAIM as LaTeX, and nothing else.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")] = False,
    results: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also judge the empirical claims from a bench folder.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write one page with the proofs, pictures and tables.")
    ] = None,
    coq: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the proofs as Coq files, and have coqc check them.")
    ] = None,
) -> None:
    """Check the proofs of the paper's claims, and of ours.

    With no CLAIM, it checks them all and then runs a small experiment. The exit status is 1 if a claim fails, if one of
    yours is not proved, or if Coq gives no verdict.
    """
    if lemmas and not claims:
        raise ValueError("--lemmas needs a claim, as in `trainability verify readiness-bound --lemmas`")
    if latex and (as_json or not claims):
        raise ValueError("--latex needs a claim and no --json, as in `trainability verify readiness-bound --latex`")
    # Nearly every object made from here on lives to the end, so collecting often would only cost time.
    gc.set_threshold(200_000)
    from trainability.commands.output import print_json, working
    from trainability.commands.verify_text import print_claim, print_ledger
    from trainability.paper_checks.ledger.verify import verify
    from trainability.paper_checks.report.pages import checked_destination

    page = None if report is None else checked_destination(report)
    with working() as progress:
        if claims:
            checked, small_run = verify(claims, results=results, coq=coq, progress=progress), None
        else:
            from trainability.paper_checks.study.bench import small_scr_run
            from trainability.paper_checks.study.workers import WorkerPool

            # The small run goes in a second process, since on first use it spends most of its time compiling.
            with WorkerPool(1) as worker:
                running = worker.submit(small_scr_run)
                checked, small_run = verify(results=results, coq=coq, progress=progress), running.result()
    if page:
        from trainability.paper_checks.ledger.page import write_verify_page

        write_verify_page(page, checked, small_run, results)
        typer.echo(f"Wrote {report}", err=True)
    if as_json:
        print_json({"claims": list(map(asdict, checked))} | ({"small_run": asdict(small_run)} if small_run else {}))
    elif latex and all(claim.holds for claim in checked):
        typer.echo("\n".join(claim.latex for claim in checked))
    elif small_run:
        from trainability.paper_checks.ledger.page import small_run_table

        print_ledger(checked, small_run_table(small_run))
    else:
        for claim in checked:
            print_claim(claim, with_lemmas=lemmas)
    gc.freeze()  # Spares the last collection, at exit.
    if any(each.holds is False or each.grade == "unproved" or (each.in_coq and not each.holds) for each in checked):
        raise typer.Exit(1)
