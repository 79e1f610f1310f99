"""What release 0.3.0 wrote still opens, whole, and resumes. The files in version-3 are never written again."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

import trainability as tr
from tests.paper_checks.study.tiny import stamps
from tests.stored import user_code
from tests.stored.test_version_1 import columns
from tests.stored.test_version_2 import HERE, assert_same_numbers, summary_of

STORED = Path(__file__).parent / "version-3"


def bench(out):
    settings = user_code.BENCH | user_code.TUNED | {"test_examples": 8}
    return tr.bench("scr", out=out, metrics=user_code.output_size, **HERE, **settings)


def study(out):
    return user_code.study(out, test=user_code.tasks, tune=1, **user_code.TUNED)


def assert_holds(found, stored, place=""):
    """Every stored value is there. A later release may add keys."""
    if isinstance(stored, list):
        assert len(found) == len(stored), place
        found, stored = dict(enumerate(found)), dict(enumerate(stored))
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value, f"{place}/{key}")
    else:
        assert found == stored, place


@pytest.mark.parametrize("name", ["results", "study"])
def test_a_finished_folder_opens_whole(name):
    results, summary = tr.load_results(STORED / name), summary_of(STORED / name)
    for frame, file in ((results.cells, "results.csv"), (results.training, "training.csv")):
        for column, values in columns(STORED / name / file).items():
            np.testing.assert_array_equal(frame[column], values, err_msg=column)
    loaded = json.loads(TypeAdapter(tr.Results).dump_json(results))
    assert_holds(loaded["experiment"], {each.name: summary[each.name] for each in fields(results.experiment)})
    for key in summary.keys() - loaded["experiment"].keys() - {"format_version", "conventions", "checksums"}:
        assert_holds(loaded[key], summary[key], key)
    assert_holds(loaded["performance"], json.loads((STORED / name / "cost.json").read_text())["remedies"])
    for trials in *results.tuning.values(), results.fresh_tuning:
        assert sum(each.chosen for each in trials) == 1
    assert [each.score("test_loss").gap.runs for each in results.performance.values()] == [2, 2]


@pytest.mark.parametrize(("name", "resume"), [("results", bench), ("study", study)])
def test_an_unfinished_folder_resumes_with_the_same_numbers(tmp_path, name, resume):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    for kind in "tuning", "runs", "measurements":
        max((folder / kind).iterdir()).unlink()
    before = stamps(folder, "tuning", "runs", "measurements")
    resume(folder)
    assert before.items() < stamps(folder, "tuning", "runs", "measurements").items()
    assert_same_numbers(folder, STORED / name)
