import runpy
import shutil

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import trainability as tr
from tests.paper_checks.study.own_tasks import Halve, make_model, small_study, tasks
from tests.paper_checks.study.tiny import outputs, stamps
from trainability.paper_checks.study.fingerprint import source_digest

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
        ({"test": tasks}, "test was edited"),
        ({"seed": 1}, r"\(seed was 0, not 1\)"),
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
SHIFT = 0
count = 0

class Net(torch.nn.Module):
    def forward(self, x):
        return helper(x) + 1

def helper(x):
    return x * CONFIG["width"] * TEACHER + SHIFT

def make():
    global count
    count += 1
    LOG.append(1)
    CALLS["n"] += 1
    return Net()
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("x) + 1", "x) + 2", True),
        ("x * CONFIG", "x + CONFIG", True),
        ("def make():", 'print = 3\n\n# A comment.\ndef make():\n    """Words."""', False),
        ("return Net()", "return Net(\n)\nmake()", False),
        ("SHIFT = 0", "SHIFT = 1", True),
        ("count = 0", "count = 1", False),
        ("make(), 5", "make(), 6", False),
        ("lambda: make()", "lambda: make().eval()", True),
    ],
)
def test_a_digest_follows_the_source_that_a_function_reaches(tmp_path, old, new, counts):
    def digest(name, source):
        (tmp_path / name).write_text(source)
        return source_digest(runpy.run_path(str(tmp_path / name), run_name="script")["given"][0])

    script = SCRIPT + "given = lambda: make(), 5"
    assert old in script
    assert (digest("old.py", script) != digest("new.py", script.replace(old, new))) == counts


UNMEASURED = {"held": None, "held_out_tasks": 0}


@pytest.mark.parametrize("place", ["training", "train", "train on numpy", "test"])
def test_an_edit_of_data_that_only_a_later_task_reads_is_found(tmp_path, place):
    scales = [1, 1, 1, 1]

    def scaled(run, index):
        inputs, labels = tasks(run, index)
        return scales[index] * (inputs.numpy() if "numpy" in place else inputs), labels

    given = {place: scaled} if place in ("training", "test") else {"training": scaled, "train": lambda *_: 1}
    assert small_study(tmp_path, **given, **UNMEASURED).training.equals(
        small_study(tmp_path, **given, **UNMEASURED).training
    )
    scales[2] = 1.1
    with pytest.raises(ValueError, match="test gives other" if place == "test" else r"tasks\(0, 2\) gives other"):
        small_study(tmp_path, **given, **UNMEASURED)


def test_tasks_for_train_that_never_repeat_still_resume(tmp_path):
    def unseeded(run, index):
        return np.random.default_rng().normal(size=5)

    given = {"training": unseeded, "train": lambda *_: 1, **UNMEASURED}
    small_study(tmp_path, **given)
    max((tmp_path / "runs").iterdir()).unlink()
    before = stamps(tmp_path, "runs")
    small_study(tmp_path, **given)
    assert before and before.items() < stamps(tmp_path, "runs").items()


def stepping(config, calls):
    def train(model, optimizer, task):
        calls.append(1)
        for _ in range(config["steps"]):
            optimizer.zero_grad()
            loss = cross_entropy(model(task[0]), task[1])
            loss.backward()
            optimizer.step()
        return config["scale"] and config["scale"] * loss

    return train


@pytest.mark.parametrize(("scale", "edit"), [(None, {"steps": 2}), (1, {"scale": 2})])
def test_an_edit_of_what_the_code_reads_is_found_by_training_one_task(tmp_path, scale, edit):
    config, calls = {"steps": 1, "scale": scale}, []
    small_study(tmp_path, train=stepping(config, calls), **UNMEASURED)
    before, calls[:] = outputs(tmp_path), []
    small_study(tmp_path, train=stepping(config, calls), **UNMEASURED)
    assert len(calls) == 1
    with pytest.raises(ValueError, match="training under none has changed"):
        small_study(tmp_path, train=stepping(config | edit, calls), **UNMEASURED)
    assert outputs(tmp_path) == before


def test_training_that_does_not_repeat_still_resumes_and_shows_a_large_edit(tmp_path):
    noises = iter([1e-2, 0] * 4 + [2e-2, 3e-2] * 2)

    def study(steps):
        def train(model, optimizer, task):
            with torch.no_grad():
                model[0].weight += steps[0] + next(noises)

        return small_study(tmp_path, train=train, **UNMEASURED)

    study([1])
    with pytest.warns(UserWarning, match="does not repeat"):
        study([1])
    with pytest.raises(ValueError, match="has changed"):
        study([2])


@pytest.mark.parametrize("own", [True, False])
def test_what_a_remedy_reads_or_holds_counts(tmp_path, own):
    config = {"factor": 0.5}

    class Scale(tr.remedies.Remedy):
        at: tuple[int, ...]

        def between_tasks(self, learner, state):
            for weight in learner.weights.values() if learner.tasks in self.at else ():
                weight *= config["factor"]

    def study(remedy):
        if own:
            return small_study(tmp_path, remedies=[remedy], **UNMEASURED)
        few = {"runs": 1, "train_tasks": 4, "train_examples": 5, "held_out_tasks": 0, "workers": 1, "figures": False}
        return tr.bench("scr", out=tmp_path, remedies=[remedy], **few)

    assert study(Scale((1, 2))).performance["Scale"].mean == study(Scale((1, 2))).performance["Scale"].mean
    with pytest.raises(ValueError, match="Scale had other code"):
        study(Scale((1, 3)))
    config["factor"] = 0.6
    with pytest.raises(ValueError, match="under Scale has changed"):
        study(Scale((1, 2)))


def test_an_optimiser_that_only_the_outcome_uses_counts(tmp_path):
    def study(**config):
        settings = {"held_out_tasks": 1, "runs": 1, "train_tasks": 1, "steps": 1, "workers": 1, "figures": False}
        settings |= {"optimizer": lambda weights: torch.optim.SGD(weights, **config), "measure": "outcome"}
        return tr.study(make_model, tasks, tasks, "cross_entropy", out=tmp_path, train=lambda *_: None, **settings)

    assert study(lr=0.1).cells.equals(study(lr=0.1).cells)
    with pytest.raises(ValueError, match="optimizer gives other values"):
        study(lr=0.2)
