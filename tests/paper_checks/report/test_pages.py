import shutil
from dataclasses import replace

import numpy as np
import pytest

import trainability as tr
from tests.paper_checks.report.page import Page
from tests.paper_checks.study.tiny import TINY
from trainability.paper_checks.ledger.in_torch import stuck_and_random
from trainability.paper_checks.ledger.page import write_verify_page
from trainability.paper_checks.ledger.results import Evidence
from trainability.paper_checks.study.results import empirical_claims
from trainability.paper_checks.study.run import MetricWarning

HERE = {"workers": 1, "figures": False}
MARKUP = "<script>alert('G_k & {{ 7 * 7 }}')</script>"


def broken(model, inputs, labels, loss):
    raise ValueError(MARKUP)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results") / "R&D <b>"
    with pytest.warns(MetricWarning):
        return tr.bench("scr", out=folder, metrics=[broken], **HERE, **TINY)


def assert_shows(page, results):
    page.assert_self_contained()
    assert results.description in page.text
    for table in results.tables().values():
        assert (
            " ".join(" ".join([table.title, *table.header, *np.ravel(table.rows), *table.notes]).split()) in page.text
        )
    for claim in empirical_claims(results.folder):
        assert claim.id in page.ids
        assert claim.evidence.removeprefix(results.description) in page.text
    assert MARKUP in page.text


def test_a_folder_without_figures_has_a_page_without_pictures(results):
    page = Page(results.folder / "report.html")
    assert_shows(page, results)
    assert all(f"{claim.id} {claim.verdict}" in page.text for claim in empirical_claims(results.folder))
    assert page.pictures == []


def test_verify_shows_a_folders_tables_and_draws_the_figures_that_it_lacks(results, tmp_path):
    tr.verify(
        [claim.id for claim in empirical_claims(results.folder)], results=results.folder, report=tmp_path / "a.html"
    )
    page = Page(tmp_path / "a.html")
    assert_shows(page, results)
    assert "R&D <b>" in page.text
    assert len(page.pictures) == 4


def test_bench_leaves_a_page_of_the_users_own(results, tmp_path):
    folder = shutil.copytree(results.folder, tmp_path / "copy")
    (folder / "report.html").write_text("<p>Mine.")
    (folder / "runs/none-0.safetensors").unlink()
    with pytest.raises(ValueError, match="not a report"):
        tr.bench("scr", out=folder, **HERE)
    assert (folder / "report.html").read_text() == "<p>Mine."
    assert not (folder / "runs/none-0.safetensors").exists()


def test_a_claim_comes_with_its_proof_facts_and_evidence_and_a_failure_shows(tmp_path):
    (held,) = tr.verify("strength-ceiling")
    failed = replace(held, id="other", holds=False, evidence=(Evidence("A line is false.", False),))
    write_verify_page(tmp_path / "a.html", [held, failed], None, None)
    page = Page(tmp_path / "a.html")
    for expected in "1 of 2", "other ours proved FAILS", "FAILS A line is false.", "two-sided descent lemma":
        assert expected in page.text
    assert "∇L is β-Lipschitz on the segment" in page.text
    lines = held.theorems[0].steps
    assert {each.text for line in lines for each in (line.formula, line.certificate) if each} <= {
        each.get("title") for each in page.all("span")
    }


def test_a_bounds_report_draws_it_against_the_gain(tmp_path):
    tr.verify("readiness-bound", report=tmp_path / "a.html")
    assert len(Page(tmp_path / "a.html").pictures) == 1


@pytest.mark.parametrize(("loss", "start"), [("mse", 1), ("logistic", np.log(2))])
def test_the_drawn_checkpoint_stays_and_the_random_start_learns(loss, start):
    (features, stays), (_, falls) = stuck_and_random(loss, 8, 20).values()
    np.testing.assert_allclose(stays, [start] * 21)
    assert np.linalg.matrix_rank(features) == 7
    assert falls[-1] < falls[0]
