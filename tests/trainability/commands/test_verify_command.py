import json
from dataclasses import replace

import pytest

import trainability as tr
from tests.paper_checks.ledger.support import parts_of
from tests.paper_checks.report.page import Page
from tests.trainability.commands.processes import imported, run_apart
from trainability.commands.verify_text import print_ledger
from trainability.numerics.intervals import Interval
from trainability.paper_checks.ledger.claims import CLAIMS
from trainability.paper_checks.ledger.page import small_run_table
from trainability.paper_checks.ledger.results import Evidence
from trainability.paper_checks.study import results as bench_results
from trainability.paper_checks.study.bench import SmallRun
from trainability.paper_checks.study.claims import EmpiricalClaim
from trainability.theory.theorems.one_step import sharp_bound


@pytest.fixture(scope="module")
def whole_ledger(tmp_path_factory):
    page = tmp_path_factory.mktemp("report") / "report.html"
    return run_apart("verify", "--json", "--report", page), Page(page)


def test_the_whole_ledger_ends_with_a_small_run(whole_ledger):
    done, _ = whole_ledger
    document = json.loads(done.stdout)
    assert done.returncode == 0
    assert [(claim["id"], claim["origin"], claim["holds"]) for claim in document["claims"]] == [
        (claim.id, claim.origin, True) for claim in CLAIMS.values()
    ]
    assert "small run" in document["small_run"]["description"]
    scores = document["small_run"]["accuracy"]
    assert {"readiness", "effective_rank", "energy_rank", "entk_rank"} <= set(scores)
    assert scores["readiness"]["10"]["low"] <= scores["readiness"]["10"]["mean"] <= scores["readiness"]["10"]["high"]


def test_the_report_holds_every_claim_the_pictures_and_the_small_run(whole_ledger):
    done, page = whole_ledger
    document = json.loads(done.stdout)
    page.assert_self_contained()
    assert set(CLAIMS) <= page.ids
    for claim in document["claims"]:
        assert (claim["meaning"], claim["idea"]) == (CLAIMS[claim["id"]].meaning, CLAIMS[claim["id"]].idea)
        assert claim["meaning"] in page.text
    assert page.text.count("Idea.") == len(CLAIMS)
    formulas = {each.get("title") for each in page.all("span")}
    for theorem in (each for claim in document["claims"] for each in claim["theorems"] + claim["lemmas"]):
        assert {each["text"] for each in theorem["conclusions"]} <= formulas
    assert "\\" not in page.text, "some LaTeX was left as it is"
    assert len(page.pictures) == 3
    assert "take its loss from 1.000 to 1.000" in page.text
    assert (
        "{mean:.3f} [{low:.3f}, {high:.3f}] 0.988".format(**document["small_run"]["accuracy"]["readiness"]["10"])
        in page.text
    )


def test_the_table_shows_each_verdict_why_a_claim_fails_and_the_small_run(capsys):
    (held,) = tr.verify("strength-ceiling")
    failed = replace(held, id="other", holds=False, evidence=(Evidence("A line is false.", False),))
    score = Interval(mean=0.9, low=0.85, high=0.95, runs=4)
    print_ledger([held, failed], small_run_table(SmallRun("A small run.", {"readiness": {10: score}})))
    printed = " ".join(capsys.readouterr().out.split())
    assert f"strength-ceiling ours proved holds {held.meaning} other ours proved FAILS {held.meaning}" in printed
    assert "other: A line is false. 1 of 2 claims" in printed
    assert printed.endswith("diagnostic ours, k = 10 paper readiness 0.900 [0.850, 0.950] 0.988")


def test_symbolic_claims_print_their_proofs_and_load_no_torch(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    claims = "readiness-bound", "zero-head-gradient", "rank-ceiling", "forecast-one-step"
    done = run_apart("verify", *claims, "--report", tmp_path / "report.html", list_imports=True)
    assert done.returncode == 0
    for expected in "G₁(θ, η) ≥ α(θ, η)·(1 − α(θ, η))·OR(θ)/β", "by the certificate #2/#10", "two-sided descent lemma":
        assert expected in done.stdout
    assert "latex2mathml" in imported(done)
    assert "torch" not in imported(done)


def test_a_claim_opens_with_its_idea_and_keeps_its_lemmas_until_asked(run_here):
    (claim,) = tr.verify("rank-inversion")
    short, full = (" ".join(run_here("verify", claim.id, *more)[1].split()) for more in ([], ["--lemmas"]))
    assert 0 < short.index(claim.idea) < short.index(claim.statement) < short.index("THEOREM 1.")
    assert f"LEMMAS: {len(claim.lemmas)}." in short and "LEMMA 1." not in short
    assert all(f"LEMMA {number}. {each.title}" in full for number, each in enumerate(claim.lemmas, start=1))


def test_a_claim_of_many_theorems_keeps_its_proofs_until_asked(run_here):
    (claim,) = tr.verify("rank-ceiling")
    short, full = (run_here("verify", claim.id, *more)[1] for more in ([], ["--lemmas"]))
    assert (short.count("THEOREM "), short.count("∎")) == (len(claim.theorems), 0) and "`--lemmas`" in short
    assert full.count("∎") == len(claim.theorems + claim.lemmas)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["readiness-bond"], "did you mean 'readiness-bound'"),
        (["--lemmas"], "needs a claim"),
        (["--results", "nowhere"], "nowhere"),
        (["--report", "readiness-bound"], "must end in .html"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    done = run_apart("verify", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_a_claim_that_fails_exits_1(run_here, monkeypatch):
    (part,) = parts_of("strength-ceiling")
    broken = part._replace(theorem=replace(part.theorem, statement=sharp_bound().statement))
    monkeypatch.setitem(CLAIMS, "strength-ceiling", replace(CLAIMS["strength-ceiling"], support=lambda: [broken]))
    status, printed, _ = run_here("verify", "strength-ceiling")
    assert status == 1
    assert "strength-ceiling: FAILS" in printed
    assert "The checker rejects a proof" in printed


@pytest.mark.parametrize(
    ("verdict", "holds", "status"), [("reproduced", True, 0), ("inconclusive", None, 0), ("not reproduced", False, 1)]
)
def test_empirical_claims_join_the_ledger_as_tested(run_here, monkeypatch, verdict, holds, status):
    claim = EmpiricalClaim("scr-readiness-ranks-best", "paper", "It ranks best.", verdict, "Runs: 4.")
    monkeypatch.setattr(bench_results, "empirical_claims", lambda folder: [claim])
    (result,) = tr.verify(claim.id, results="folder")
    assert (result.grade, result.origin, result.holds) == ("tested", "paper", holds)
    ending, printed, _ = run_here("verify", claim.id, "--results", "folder")
    assert ending == status
    assert "Runs: 4." in printed
