import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import trainability as tr
from tests.paper_checks.study.planted import planted_study, scored, write_folder


def test_every_number_comes_back_exactly_even_after_a_spreadsheet_sorts_the_rows(tmp_path):
    study = planted_study(remedies="none,shrink_perturb")
    study.cells["effective_rank"][0, 0, 0, :4] = [np.nan, np.inf, -np.inf, 5e-324]
    before = scored(tmp_path, study)
    header, *lines = (tmp_path / "results.csv").read_text().splitlines()
    (tmp_path / "results.csv").write_bytes("\r\n".join([header, *lines[::-1]]).encode("utf-8-sig"))
    results = tr.load_results(tmp_path)
    np.testing.assert_equal(results.arrays.cells, study.cells)
    np.testing.assert_equal(results.arrays.subsampled, study.subsampled)
    np.testing.assert_equal(results.arrays.online, study.online)
    assert results.accuracy == before.accuracy
    assert results.unmeasured == {"effective_rank": 1}
    assert "Rows without a value: effective_rank 1" in repr(results)


def test_reading_the_scores_loads_nothing_heavy(reference):
    script = "import sys, trainability as tr; repr(tr.load_results(sys.argv[1])); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, reference.folder], text=True).split()
    assert "pydantic" in loaded and not {"numba", "scipy", "pandas", "torch"} & set(loaded)


def test_one_run_has_no_interval_and_the_json_stays_strict(tmp_path):
    write_folder(tmp_path, planted_study(runs=1))
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["accuracy"]["readiness"]["10"]["low"] is None
    assert np.isnan(tr.load_results(tmp_path).accuracy["readiness"][10].low)


def test_our_scores_stand_beside_the_papers(tmp_path):
    results = tr.load_results(write_folder(tmp_path, planted_study(readiness_noise=0)))
    assert results.tables()["paper"].rows[0] == ["readiness_sampled", "1", "1.000 [0.978, 1.000]", "0.987"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 99}', "upgrade trainability"),
        ('{"format_version": 1}', "damaged at preset"),
        ("[]", "not written by"),
        ('{"format_ver', "not valid JSON"),
    ],
)
def test_a_foreign_summary_is_refused(tmp_path, text, message):
    (tmp_path / "summary.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        tr.load_results(tmp_path)


@pytest.mark.parametrize(
    "alter",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "".join(text.splitlines(keepends=True)[:6]),
        lambda text: "",
        lambda text: text[:-30] + "\0" * 30,
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",0.5", ",0.6", 1),
        lambda text: text.replace("readiness,", "mine,", 1),
    ],
)
def test_an_altered_csv_file_is_refused(tmp_path, alter):
    path = write_folder(tmp_path, planted_study()) / "results.csv"
    path.write_text(alter(path.read_text()))
    with pytest.raises(ValueError, match=r"results\.csv was altered"):
        tr.load_results(tmp_path)


def test_an_altered_score_is_refused(tmp_path):
    path = write_folder(tmp_path, planted_study()) / "summary.json"
    path.write_text(path.read_text().replace('"mean": 0.', '"mean": 0.1', 1))
    with pytest.raises(ValueError, match="checksum"):
        tr.load_results(tmp_path)


@pytest.mark.parametrize("label", ["NA", "007", 'decay, "strong" ],[ NaN/η'])
def test_a_remedys_label_stays_text_and_needs_no_code(tmp_path, label):
    study = planted_study(remedies="none,weight_decay")
    study = replace(study, settings=study.settings.model_copy(update={"remedies": ("none", label)}))
    results = tr.load_results(write_folder(tmp_path, study))
    assert set(results.cells.remedy) == set(results.accuracy_by_remedy) == {"none", label}
    np.testing.assert_equal(results.arrays.cells, study.cells)


def test_users_text_stays_text_in_markdown():
    page = tr.Table("t", ["name"], [["_my_metric_"]], ("<b>x</b> | [a](b)",)).markdown()
    assert r"\_my_metric\_" in page
    assert r"\<b>x\</b> \| [a\](b)" in page
