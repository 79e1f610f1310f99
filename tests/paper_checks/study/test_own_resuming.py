import shutil

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tests.paper_checks.study.own_tasks import Halve, make_model, small_study, tasks
from tests.paper_checks.study.tiny import outputs, stamps
from trainability.paper_checks.study.fingerprint import Fingerprint

SETTINGS = {"measure": "gain", "remedies": {"none": "none", "mine": Halve()}}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return small_study(tmp_path_factory.mktemp("own"), **SETTINGS).folder


def test_a_crash_in_the_users_tasks_can_be_mended_and_resumed(whole, tmp_path):
    def crashing(run, index):
        return tasks(run, index) if (run, index) != (1, 2) else 1 / 0

    with pytest.raises(ZeroDivisionError):
        small_study(tmp_path, training=crashing, **SETTINGS)
    before = stamps(tmp_path, "runs")
    assert len(before) == 1
    small_study(tmp_path, **SETTINGS)
    assert before.items() <= stamps(tmp_path, "runs").items()
    assert outputs(tmp_path)["results.csv"] == outputs(whole)["results.csv"]


def test_code_that_has_stored_nothing_may_be_mended(whole, tmp_path):
    class Halve(Edited):
        def between_tasks(self, learner, state):
            raise KeyError

    with pytest.raises(KeyError):
        small_study(tmp_path, train=lambda model, optimizer, task: {}["typo"], **SETTINGS)
    with pytest.raises(KeyError):
        small_study(tmp_path, **SETTINGS | {"remedies": {"none": "none", "mine": Halve()}})
    assert len(stamps(tmp_path, "runs")) == 2
    small_study(tmp_path, **SETTINGS)
    assert outputs(tmp_path) == outputs(whole)


def with_tanh():
    model = make_model()
    model[2] = nn.Tanh()
    return model


def one_label_changed(run, index):
    inputs, labels = tasks(run, index)
    labels[7] = (labels[7] + ((run, index) == (1, 2))) % 3
    return inputs, labels


class Edited(Halve):
    def between_tasks(self, learner, state):
        pass


Edited.__name__ = "Halve"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"model": with_tanh}, "make_model was edited"),
        ({"training": one_label_changed}, r"tasks\(1, 2\) gives other data"),
        (
            {"held": lambda run, index: tasks(run, index) if run == 0 else one_label_changed(1, 2)},
            "held_out gives other",
        ),
        ({"loss": lambda scores, labels: cross_entropy(scores, labels).clamp(max=50)}, "loss was edited"),
        ({"optimizer": torch.optim.RMSprop}, "optimizer was edited"),
        ({"remedies": {"none": "none", "mine": Halve(0.4)}}, "mine had other settings"),
        ({"remedies": {"none": "none", "mine": Edited()}}, "mine had other code"),
        ({"seed": 1}, r"\(seed is 0, not 1\)"),
    ],
)
def test_an_edit_is_refused_and_nothing_is_lost(whole, tmp_path, edit, cause):
    folder = shutil.copytree(whole, tmp_path / "copy")
    before = stamps(folder, "runs", "measurements")
    with pytest.raises(ValueError, match=cause):
        small_study(folder, **SETTINGS | edit)
    assert (stamps(folder, "runs", "measurements"), outputs(folder)) == (before, outputs(whole))


SCRIPT = """
import torch
CONFIG, LOG, CALLS, TEACHER = {"width": 3}, [], {"n": 0}, torch.ones(2)

class Net(torch.nn.Module):
    def forward(self, x):
        return helper(x) + 1

def helper(x):
    return x * CONFIG["width"] * TEACHER

def make():
    LOG.append(1)
    CALLS["n"] += 1
    return Net()
"""


def fingerprint(source):
    exec(source, scope := {"__name__": "a_notebook"})
    return Fingerprint(scope["make"]).hex


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("x) + 1", "x) + 2", True),
        ("x * CONFIG", "x + CONFIG", True),
        ('"width": 3', '"width": 4', True),
        ("ones(2)", "zeros(2)", True),
        ("def make():", 'print = 3\n\n# A comment.\ndef make():\n    """Words."""', False),
        ("return Net()", "return Net()\nmake()", False),
    ],
)
def test_a_fingerprint_follows_only_what_the_code_reads(old, new, counts):
    assert old in SCRIPT
    assert (fingerprint(SCRIPT.replace(old, new)) != fingerprint(SCRIPT)) == counts
