import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import trainability as tr
from tests.paper_checks.study.own_tasks import small_study
from tests.paper_checks.study.planted import planted_study, scored
from tests.paper_checks.study.test_presets import recorded
from tests.paper_checks.study.tiny import outputs, stamps
from tests.trainability.commands.processes import run_apart
from trainability.numerics.remedies.rules import REMEDIES
from trainability.paper_checks.study.scores import performance_of, trials_of
from trainability.paper_checks.study.settings import candidates, step_sizes

HERE = {"workers": 1, "figures": False}
SHORT = {"runs": 2, "train_tasks": 10, "train_examples": 40, "held_out_tasks": 0}
MINE = """
import trainability as tr

class Scale(tr.remedies.Remedy):
    factor: float = 1.0

    def between_tasks(self, learner, state):
        for weight in learner.weights.values():
            weight *= self.factor
"""


def test_each_comparison_against_scipy(tmp_path):
    def achieved(study):
        return scored(tmp_path, study).performance

    study, random = planted_study(curve=np.ones(31), remedies="none,redo"), np.random.default_rng(0)
    loss, fresh, seconds = random.random((2, 5, 30)), np.full((2, 5, 30), np.nan), 1 + random.random((2, 5, 10))
    timings = np.dstack([np.full((2, 5), 100), seconds.repeat([3] * 9 + [2], axis=2)])
    fresh[..., [0, 28]] = random.random((5, 2))
    found = achieved(replace(study, online={"loss": loss, "fresh_loss": fresh}, seconds=timings))["redo"]
    late = loss[1, :, 27:].mean(axis=1)
    expected = [
        (found, late),
        (found.gap, (loss - fresh)[1, :, 28]),
        (found.difference, late - loss[0, :, 27:].mean(axis=1)),
        (found.change, late - loss[1, :, :3].mean(axis=1)),
        (found.seconds, seconds[1].mean(axis=0)),
        (found.relative_cost, seconds[1].mean(axis=0) / seconds[0].mean(axis=0)),
    ]
    for interval, by_run in expected:
        bounds = stats.ttest_1samp(by_run, 0).confidence_interval()
        assert (interval.mean, interval.low, interval.high) == pytest.approx((by_run.mean(), *bounds))
    together = achieved(replace(study, seconds=random.random((2, 1, 30)).repeat(5, axis=1)))["redo"].seconds
    assert together.low < together.mean < together.high
    for task, used in ((20, (20,)), (3, ())):
        once = np.where(np.arange(30) == task, loss, np.nan)
        sparse = achieved(replace(study, online={"loss": loss, "fresh_loss": once}))["redo"]
        assert (sparse.gap_tasks, sparse.gap.runs) == (used, 5 * len(used))
    loss[0, 2, 29] = np.inf
    lost = achieved(replace(study, online={"loss": loss, "fresh_loss": fresh}))
    assert (lost["none"].diverged, lost["none"].runs, lost["redo"].difference.runs, lost["redo"].runs) == (1, 0, 0, 5)


def test_a_label_is_the_same_remedy_as_its_option(tmp_path):
    labels = ["weight_decay(weight_decay=0.5)", "none", tr.remedies.WeightDecay(0.0), "weight_decay"]
    results = tr.bench("scr", out=tmp_path, remedies=labels, weight_decay=0.5, **SHORT, **HERE)
    none, labelled, idle, flat = results.performance.values()
    assert labelled.mean == flat.mean != none.mean
    assert idle.difference.mean == pytest.approx(0, abs=1e-6)
    assert not (tmp_path / "measurements").exists()
    assert results.cells.empty
    assert tr.load_results(tmp_path).performance["none"].seconds.mean > 0
    assert tr.bench("scr", out=tmp_path, workers=1).performance["none"].mean == none.mean
    assert "Online loss" in repr(results)


def test_tuning_uses_other_runs_and_its_choice_is_what_trains(tmp_path):
    tuned = {"remedies": "none,shrink_perturb(shrink=[0.1, 0.9, 0.95, 1]),weight_decay", "tune": 2, "tuning_runs": 3}
    results = tr.bench("scr", out=tmp_path / "tuned", tuning_lrs="0.001,0.027", **tuned, **SHORT, **HERE)
    assert [len(trials) for trials in results.tuning.values()] == [4, 4, 4]
    assert [trial.settings for trial in results.tuning["none"]] == [{"train_lr": 3**n / 1000} for n in range(4)]
    for label in "none", list(results.tuning)[2]:
        trials, losses = results.tuning[label], []
        for number, settings in enumerate(trial.settings for trial in trials):
            remedy = "none" if label == "none" else f"shrink_perturb(shrink={settings['shrink']})"
            plain = SHORT | {"runs": 5, "remedies": remedy, "train_lr": settings["train_lr"]}
            losses.append(tr.bench("scr", out=tmp_path / f"{label}{number}", **plain, **HERE).arrays.online["loss"][0])
        on_other_runs = np.mean(losses, axis=1, where=np.arange(5)[:, None] >= 2)[:, -1]
        assert [trial.loss.mean for trial in trials] == pytest.approx(on_other_runs)
        assert trials[on_other_runs.argmin()].chosen
        assert results.performance[label].mean == pytest.approx(losses[on_other_runs.argmin()][:2, -1].mean())
    assert f"{label} (shrink, train_lr)" in repr(results)

    before, written = stamps(tmp_path / "tuned", "tuning"), outputs(tmp_path / "tuned")
    shutil.rmtree(tmp_path / "tuned/runs")
    tr.bench("scr", out=tmp_path / "tuned", **HERE)
    assert (stamps(tmp_path / "tuned", "tuning"), outputs(tmp_path / "tuned")) == (before, written)
    again = tr.bench("scr", out=tmp_path / "again", from_dir=tmp_path / "tuned", runs=1, measure="gain", **HERE)
    assert (again.tuning, len(again.cells)) == (results.tuning, 3 * 2 * 3)


def test_every_remedy_gets_as_many_trials_and_its_authors_settings(tmp_path):
    settings = tr.Settings(remedies=list(REMEDIES), tune=3)
    remedies = candidates(settings)
    for name, lrs in step_sizes(settings, remedies).items():
        assert 14 <= len(remedies[name]) * len(lrs) <= 15
        assert (lrs[0], lrs[-1]) == (0.001, 0.1)
        for published in REMEDIES[name].published:
            assert any(published.items() <= dict(tried).items() for tried in remedies[name])
    assert [each.strength for each in remedies["l2_init"]] == [1e-4, 1e-3, 1e-2]


@pytest.mark.parametrize("own", [False, True])
def test_a_trial_at_an_absurd_step_size_only_loses(tmp_path, own):
    tuned = {"remedies": "weight_decay(weight_decay=0.5)", "tune": 1, "tuning_lrs": (1e-8, 0.01, 2, 1e30), "runs": 1}
    if own:
        results = small_study(tmp_path, held=None, held_out_tasks=0, tuning_runs=1, epochs=2, **tuned)
    else:
        results = tr.bench("scr", out=tmp_path, **SHORT | HERE | tuned)
    [trials] = results.tuning.values()
    assert [trial.chosen for trial in trials] == [False, True, False, False]
    assert (trials[0].loss.runs > 0, trials[-1].loss.runs) == (True, 0)


def test_the_fresh_network_has_a_step_size_of_its_own(tmp_path):
    settings = SHORT | HERE | {"checkpoint_every": 9, "remedies": "none,weight_decay(weight_decay=[0, 0.5])"}
    results = tr.bench("scr", out=tmp_path / "tuned", tune=2, **settings)
    best = min(results.fresh_tuning, key=lambda trial: trial.loss.mean)
    assert best.chosen
    assert best.settings not in [trial.settings for trial in results.tuning["none"] if trial.chosen]
    plain = tr.bench("scr", out=tmp_path / "plain", **settings | {"remedies": "none"}, **best.settings)
    np.testing.assert_array_equal(results.arrays.online["fresh_loss"], plain.arrays.online["fresh_loss"][[0, 0]])


def test_the_only_step_size_to_try_is_the_fresh_networks_too(tmp_path):
    tuned = tr.bench("scr", out=tmp_path / "tuned", tune=1, tuning_lrs=0.05, **SHORT, **HERE)
    assert tuned.training.equals(tr.bench("scr", out=tmp_path / "plain", train_lr=0.05, **SHORT, **HERE).training)


@pytest.mark.parametrize(
    ("best", "edges"), [((0.1, 2), ()), ((0.1, 3), ("train_lr",)), ((0, 2), ()), ((0.2, 1), ("rate", "train_lr"))]
)
def test_a_winner_at_an_edge_is_flagged_unless_nothing_lies_beyond(best, edges):
    tried = [{"rate": rate, "to": "zero", "train_lr": lr} for rate in (0, 0.1, 0.2) for lr in (1, 2, 3)]
    losses = np.array([(each["rate"], each["train_lr"]) != best for each in tried], float)[:, None, None]
    losses[0] = np.nan
    [chosen] = [trial for trial in trials_of(tried, losses, losses, -1) if trial.chosen or trial.edges]
    assert ((chosen.settings["rate"], chosen.settings["train_lr"]), chosen.edges) == (best, edges)


def test_the_difference_from_the_best_of_the_others():
    random, labels = np.random.default_rng(0), ("none", "a", "b", "c", "d")
    settings = tr.Settings(remedies=labels, train_tasks=1)
    apart = np.arange(5.0)[:, None, None] * 10 + random.normal(size=(5, 6, 1))
    apart[1, 0] = np.nan
    found = performance_of(settings, {"loss": apart, "accuracy": apart / 100, "reward": apart})
    for label, ours, rival in ("none", 0, 2), ("c", 3, 0):
        bounds = (stats.ttest_rel(*apart[[ours, rival], :, 0]).confidence_interval(1 - 0.05 / n) for n in (3, 1))
        assert (found[label]["from_best"].low, found[label]["from_best"].high) == pytest.approx(
            (next(bounds).low, next(bounds).high)
        )
    assert found["c"]["others"]["accuracy"]["from_best"].mean == pytest.approx(np.mean(apart[3] - apart[4]) / 100)
    assert found["a"]["from_best"].runs == found["c"]["others"]["reward"]["from_best"].runs == 0

    # Where all are equally good, the best of the others is so by luck.
    alike = [performance_of(settings, {"loss": random.normal(size=(5, 6, 1))})["a"]["from_best"] for _ in range(300)]
    assert np.mean([each.low <= 0 <= each.high for each in alike]) >= 0.94


def test_runs_that_agree_exactly_give_no_interval_of_no_width():
    found = performance_of(tr.Settings(train_tasks=1), {"loss": np.array([[[0.3], [0.1 + 0.2]]])})["none"]
    assert (found["mean"], np.isnan(found["low"])) == (pytest.approx(0.3), True)
    score = tr.ranking_accuracy([[1, 3, 2]] * 2, [[1, 2, 3]] * 2)
    assert score.low < 0.4 and score.high > 0.9


@pytest.mark.parametrize("shape", [(2, 2), (2, 4), (3, 3), (5, 2), (12, 2), (3, 2, 9)])
@pytest.mark.parametrize("noise", [0.3, 1])
def test_intervals_of_ranking_accuracy_cover(shape, noise):
    random, truth = np.random.default_rng(1), 1 - np.arctan(noise) / np.pi
    targets = random.normal(size=(400, *shape))
    scores = [tr.ranking_accuracy(each + noise * random.normal(size=shape), each) for each in targets]
    assert np.mean([each.low <= truth <= each.high for each in scores]) >= 0.94


@pytest.mark.parametrize("testbed", ["scr", "pmnist"])
def test_a_testbeds_test_examples_are_of_the_task_just_learnt(tmp_path, testbed):
    settings = SHORT | HERE | {"train_tasks": 3, "train_examples": 2000, "checkpoint_every": 1, "widths": 16}
    plain = tr.bench(testbed, out=tmp_path / "plain", **settings).training
    tested = tr.bench(testbed, out=tmp_path / "tested", test_examples=320, **settings).training
    assert tested[plain.columns].equals(plain)
    assert (tested.test_loss < tested.loss).all() and (tested.fresh_test_loss < tested.fresh_loss).all()


def test_a_remedy_from_a_file_trains_on_the_same_data(tmp_path):
    (tmp_path / "my remedy.py").write_text(MINE)
    (config := tmp_path / "study.toml").write_text(
        'remedies = ["none", "my remedy.py:Scale", "my remedy.py:Scale(factor=0)"]'
    )
    options = [word for name, value in SHORT.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    done = run_apart(
        "bench", "scr", "--config", config, "--out", tmp_path / "out", "--no-figures", "--workers", "1", *options
    )
    assert done.returncode == 0, done.stderr
    results = tr.load_results(tmp_path / "out")
    for engine, torch, _ in results.arrays.online.values():
        np.testing.assert_allclose(torch, engine, rtol=1e-2)
    assert results.performance["Scale(factor=0)"].difference.mean > 0

    (tmp_path / "my remedy.py").write_text(MINE.replace("*=", "/= 1 +"))
    with pytest.raises(ValueError, match="Scale had other code"):
        tr.bench("scr", out=tmp_path / "out", config=config, **SHORT, **HERE)
    (tmp_path / "out/runs/Scale-1.safetensors").unlink()
    with pytest.raises(ValueError, match="name the remedies again"):
        tr.bench("scr", out=tmp_path / "out", **HERE)


@pytest.mark.parametrize(
    ("remedies", "message"),
    [
        ("redo(treshold=1)", "did you mean 'threshold'"),
        ("redo(threshold=7)", "threshold cannot be 7"),
        ("redo(0.1)", "SETTING=VALUE"),
        ("redo(every=print(1))", "SETTING=VALUE"),
        ("redo(every=1", "cannot read"),
        ("redo(every=[1, 2])", "give tune"),
        ("rdo", "did you mean 'redo'"),
        ({"=1+1": "redo"}, "starts with a letter"),
        ({"none": "redo"}, "without a remedy"),
        ({"a": "redo", "A": "none"}, "two remedies"),
    ],
)
def test_bad_remedies_name_their_cause(tmp_path, remedies, message):
    with pytest.raises(ValueError, match=message):
        tr.bench("scr", out=tmp_path, remedies=remedies)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("none,redo,redo(threshold=0.025)", ["none", "redo", "redo(threshold=0.025)"]),
        ("none, redo(threshold=0.025, every=500)", ["none", "redo(threshold=0.025, every=500)"]),
        ("none,redo,l2_init(strength=[1e-4, 1e-2])", ["none", "l2_init(strength=[1e-4, 1e-2])", "redo"]),
        ("none,my remedy.py:Scale(factor=0.1),my remedy.py:Scale", ["none", "Scale(factor=0.1)", "Scale"]),
    ],
)
def test_remedies_as_text(tmp_path, monkeypatch, text, labels):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my remedy.py").write_text(MINE)
    assert recorded(tmp_path / "out", remedies=text, tune=2)["settings"]["remedies"] == labels


def test_the_published_scorer():
    values, targets = np.random.default_rng(0).integers(4, size=(2, 3, 2, 6))

    def by_pairs(value, target):
        pairs = [(i, j) for i in range(6) for j in range(6) if target[i] > target[j]]
        return np.mean([(1 + np.sign(value[i] - value[j])) / 2 for i, j in pairs])

    expected = [np.mean(list(map(by_pairs, *run))) for run in zip(values, targets, strict=True)]
    assert (tr.ranking_accuracy(values, targets).mean, tr.ranking_accuracy(values, targets).runs) == (
        pytest.approx(np.mean(expected)),
        3,
    )
    assert tr.ranking_accuracy([1, 1, 2], [1, 2, 3], ties="drop").mean == 1
    with pytest.raises(ValueError, match="share a shape"):
        tr.ranking_accuracy([1, 2], [1, 2, 3])
