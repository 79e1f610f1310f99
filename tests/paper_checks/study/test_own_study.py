import os
import random
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy import stats
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

import trainability as tr
from tests.marks import reads_pickles
from tests.paper_checks.study.own_tasks import FEW, Halve, make_model, small_study, tasks
from tests.paper_checks.study.tiny import outputs

ONLY_GAINS = {"measure": "gain", "runs": 1}


def my_loss(model, inputs, labels, loss):
    return loss(model(inputs), labels)


def fixed(run, index):
    torch.manual_seed(100 * run + index)
    return tasks(run, index)


def seeded_model():
    torch.manual_seed(5)
    return make_model()


def plain_training(count, remedy=None):
    """One full-batch step on each task, so that the order of the examples does not matter."""
    model, losses, accuracies, states = seeded_model(), [], [], []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for index in range(count):
        states.append({name: each.clone() for name, each in model.state_dict().items()})
        if index and remedy:
            torch.nn.utils.vector_to_parameters(
                remedy * nn.utils.parameters_to_vector(model.parameters()), model.parameters()
            )
        inputs, labels = fixed(0, index)
        optimizer.zero_grad()
        (loss := cross_entropy(scores := model(inputs), labels)).backward()
        optimizer.step()
        losses.append(loss.item())
        accuracies.append((scores.argmax(1) == labels).float().mean().item())
    return losses, accuracies, [*states, model.state_dict()]


def test_the_whole_study_with_remedies_a_metric_and_figures(tmp_path):
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    remedies = ["none", "redo(every=5)", Halve()]
    results = small_study(tmp_path, remedies=remedies, metrics=my_loss, subsample_sizes=10, figures=True)
    assert (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before
    assert list(results.performance) == ["none", "redo(every=5)", "Halve"]
    cells = results.cells
    assert len(cells) == 3 * 2 * 3
    assert (
        cells[["gain_2", "readiness", "hessian_rank", "active_fraction", "outcome_loss", "probe"]]
        .notna()
        .all(axis=None)
    )
    np.testing.assert_allclose(cells.my_loss, cells.loss, rtol=1e-5)
    assert cells.query("age == 0").groupby("run").loss.nunique().tolist() == [1, 1]
    assert results.performance["Halve"].gap_tasks == (3,)
    assert {"performance.png", "figure3.png", "figure4.png", "report.html"} <= {
        each.name for each in tmp_path.iterdir()
    }
    program = (
        f"import sys, trainability as tr; print(tr.load_results({str(tmp_path)!r})); assert 'torch' not in sys.modules"
    )
    assert (
        "Halve"
        in subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, encoding="utf-8").stdout
    )


def test_training_and_measuring_match_a_plain_loop(tmp_path):
    settings = {key: each for key, each in FEW.items() if key != "train_lr"} | ONLY_GAINS
    settings |= {"optimizer": lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9), "train_batch_size": 80}
    results = tr.study(seeded_model, fixed, fixed, cross_entropy, out=tmp_path, remedies=["none", Halve()], **settings)
    for label, factor in (("Halve", 0.5), ("none", None)):
        losses, accuracies, states = plain_training(4, factor)
        rows = results.training[results.training.remedy == label]
        np.testing.assert_allclose(rows[["loss", "accuracy"]].T, [losses, accuracies], rtol=1e-4)
    model = make_model()
    model.load_state_dict(states[-1])
    assert results.cells.readiness[2] == pytest.approx(
        tr.readiness(model, fixed(0, 0), "cross_entropy", 8).readiness, 1e-3
    )
    fresh = cross_entropy(seeded_model()(fixed(0, 3)[0]), fixed(0, 3)[1]).item()
    assert results.performance["none"].gap.mean == pytest.approx(losses[3] - fresh, abs=1e-5)


def test_the_users_function_trains_under_a_remedy(tmp_path):
    def train(model, optimizer, seed, *, index, state):
        assert state.setdefault("next", index) == index
        state["next"] += 1
        inputs, labels = fixed(0, seed)
        optimizer.zero_grad()
        (loss := cross_entropy(model(inputs), labels)).backward()
        optimizer.step()
        return {"loss": loss, "reward": [index, index + 2]}

    def optimizer(weights):
        return torch.optim.SGD(weights, lr=0.1, momentum=0.9)

    settings = {key: each for key, each in FEW.items() if key != "train_lr"} | ONLY_GAINS
    settings |= {"train": train, "optimizer": optimizer, "remedies": ["redo(every=99)", Halve()]}
    results = tr.study(seeded_model, lambda run, index: index, fixed, "cross_entropy", out=tmp_path, **settings)
    np.testing.assert_allclose(results.training.loss, plain_training(4)[0] + plain_training(4, 0.5)[0], rtol=1e-5)
    assert results.performance["Halve"].others["reward"].mean == 4
    assert np.isnan(results.performance["Halve"].difference.mean)


def test_an_optimiser_may_be_named(tmp_path):
    settings = {"held": None, "held_out_tasks": 0, "runs": 1}
    named = small_study(tmp_path / "name", optimizer="rmsprop", **settings)
    assert named.training.equals(small_study(tmp_path / "class", optimizer=torch.optim.RMSprop, **settings).training)
    assert "RMSprop step 0.01" in named.description


def test_a_remedy_that_never_acted_is_pointed_out(tmp_path):
    results = small_study(tmp_path, held=None, held_out_tasks=0, remedies=["none", "redo", Halve()])
    assert [note.split()[0] for note in results.tables()["performance"].notes if "exactly as none" in note] == ["redo"]


def test_tasks_that_are_no_data_and_a_function_that_returns_nothing(tmp_path):
    settings = {"training": lambda run, index: "a game", "held": None, "held_out_tasks": 0, "figures": True}
    results = small_study(tmp_path / "idle", train=lambda *given: None, remedies=["none", "l2_init"], **settings)
    assert f"{results.performance['l2_init']}" == "not measured"
    with pytest.raises(ValueError, match="nothing to draw"):
        results.plot()
    with pytest.raises(ValueError, match="give held_out"):
        small_study(tmp_path / "redo", train=lambda *given: None, remedies="redo", **settings)


@reads_pickles
def test_saved_checkpoints_keep_the_ages_in_their_names(tmp_path):
    (saved := tmp_path / "saved").mkdir()
    states, model = plain_training(2)[2], make_model().eval()
    for step, state in zip((2, 10, 11), states, strict=True):
        torch.save({"model": state, "step": step}, saved / f"step{step}.pt")
    settings = {"held_out_tasks": 1, "rollouts": 2, "steps": 1, "measure": "gain", "workers": 1, "figures": False}

    def study(out, checkpoints):
        return tr.study(
            make_model, None, fixed, "cross_entropy", out=tmp_path / out, checkpoints=checkpoints, **settings
        )

    expected = [model.load_state_dict(state) and my_loss(model, *fixed(0, 0), cross_entropy).item() for state in states]
    results = study("folder", saved)
    np.testing.assert_allclose(results.cells.loss, expected, rtol=1e-5)
    assert results.cells.age.tolist() == study("list", sorted(saved.iterdir())).cells.age.tolist() == [2, 10, 11]
    torch.save(states[0], saved / "best.pt")
    with pytest.warns(UserWarning, match="left out.*best.pt"):
        assert study("folder", saved).cells.equals(results.cells)
    assert study("nameless", [saved / "best.pt", saved / "step10.pt"]).cells.age.tolist() == [0, 1]
    (saved / "best.pt").unlink()
    assert f"{results.performance['none']}" == "not measured"
    by_age = {50: saved / "step10.pt", 5: saved / "step2.pt"}
    assert study("ages", [by_age, by_age]).cells.age.tolist() == [5, 50, 5, 50]
    torch.save(states[0], saved / "step11.pt")
    with pytest.raises(ValueError, match="checkpoints have changed"):
        study("folder", saved)
    with pytest.raises(ValueError, match="no such checkpoint"):
        study("typo", [saved / "step2.pt", saved / "step3.pt"])


@pytest.mark.parametrize("returned", [(0.5, 93.0), [(0.5, 93.0)], {"loss": (0.5, 93.0)}])
def test_a_tuple_of_scores_is_not_averaged(tmp_path, returned):
    with pytest.raises(TypeError, match=r"train must return.*93"):
        small_study(tmp_path, train=lambda *_: returned, **ONLY_GAINS)


@pytest.mark.parametrize("place", ["training", "lazy", "train", "held", "test"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_data_that_is_not_finite_is_no_divergence(tmp_path, place, value):
    def holed(run, index):
        inputs, labels = tasks(run, index)
        inputs[41, 0, 1, 1] = value if index == 1 else 0
        return Rows(inputs, labels) if place == "lazy" else (inputs.numpy(), labels)

    class Rows(Dataset):
        def __init__(self, *columns):
            self.rows = [*zip(*columns, strict=True)]

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return self.rows[index]

    special = {"lazy": {"training": holed}, "train": {"training": holed, "train": lambda *_: 1}}
    given = special.get(place, {place: holed})
    with pytest.raises(ValueError, match=r"\(0, 1\).* holds NaN or infinity"):
        small_study(tmp_path, held_out_tasks=2, **given, **ONLY_GAINS)


def test_the_scores_on_test_data_match_a_plain_loop(tmp_path):
    def test(run, index):
        return fixed(7, index)

    settings = {"held": None, "held_out_tasks": 0, "runs": 1, "train_batch_size": 80, "train_lr": 0.1, "test": test}
    settings["optimizer"] = lambda weights, lr: torch.optim.SGD(weights, lr=lr, momentum=0.9)
    results = small_study(tmp_path, seeded_model, fixed, remedies=["none", Halve(), Halve(1e30)], **settings)
    for label, factor in ("none", None), ("Halve", 0.5):
        model, expected = make_model().eval(), []
        for index, state in enumerate(plain_training(4, factor)[2][1:]):
            model.load_state_dict(state)
            scores, labels = model(test(0, index)[0]), test(0, index)[1]
            expected.append([cross_entropy(scores, labels).item(), (scores.argmax(1) == labels).double().mean()])
        rows = results.training[results.training.remedy == label]
        np.testing.assert_allclose(rows[["test_loss", "test_accuracy"]], expected, rtol=1e-4)
        assert rows.fresh_test_loss.iloc[0] == rows.test_loss.iloc[0]
        gap = results.performance[label].score("test_loss").gap.mean
        assert gap == pytest.approx(expected[-1][0] - rows.fresh_test_loss.iloc[-1], abs=1e-5)
    assert results.performance["Halve(factor=1e+30)"].diverged == 1
    assert "Test accuracy over the last tenth" in repr(results)


def test_tuning_by_a_test_score_and_of_a_functions_step_size(tmp_path):
    settings = {"held": None, "held_out_tasks": 0, "runs": 1, "train_tasks": 2, "tune": 1, "tuning_runs": 1}
    settings |= {"tuning_lrs": (1e-5, 0.03), "optimizer": lambda weights, lr: torch.optim.Adam(weights, lr)}
    trials = small_study(tmp_path / "a", test=tasks, epochs=5, tune_by="test_accuracy", **settings).tuning["none"]
    assert trials[0].score.mean < 0.6 < trials[1].score.mean <= 1
    assert [(each.chosen, each.edges) for each in trials] == [(False, ()), (True, ("train_lr",))]
    with pytest.raises(ValueError, match=r"tuning goes by test_loss .* have loss, accuracy"):
        small_study(tmp_path / "b", tune_by="test_loss", **settings)


class Sentences(Dataset):
    def __init__(self):
        self.items = [(np.random.randint(1, 9, np.random.randint(2, 6)), np.random.randint(2)) for _ in range(40)]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def padded(items):
    words = nn.utils.rnn.pad_sequence([torch.tensor(each) for each, _ in items], batch_first=True)
    return words, torch.tensor([label for _, label in items])


def bag_of_words():
    return nn.Sequential(nn.EmbeddingBag(9, 6, mode="sum", padding_idx=0), nn.Dropout(0.1), nn.Tanh(), nn.Linear(6, 2))


def test_a_loader_with_a_collate_fn_and_numpys_own_seed(tmp_path):
    def loader(run, index):
        np.random.seed(index)
        return DataLoader(Sentences(), batch_size=4, shuffle=True, collate_fn=padded)

    def mean_label(model, inputs, labels, loss):
        return labels.float().mean()

    results = small_study(tmp_path, bag_of_words, loader, loader, runs=1, subsample_sizes=10, metrics=mean_label)
    assert results.cells[["gain_1", "readiness", "outcome_loss"]].notna().all(axis=None)
    assert results.cells.mean_label[0] == pytest.approx(np.mean([label for _, label in loader(0, 0).dataset]))


def test_a_bfloat16_model_that_the_user_holds_is_left_alone(tmp_path):
    model = make_model().bfloat16()
    before = {name: each.clone() for name, each in model.state_dict().items()}
    results = small_study(tmp_path, lambda: model, remedies=["none", "redo(every=3)"], metrics=my_loss, **ONLY_GAINS)
    assert model.training
    assert all(torch.equal(each, before[name]) for name, each in model.state_dict().items())
    np.testing.assert_allclose(results.cells.my_loss, results.cells.loss, rtol=0.03)
    assert results.cells.loss.nunique() > 2


def test_a_metric_draws_from_its_seed_even_inside_a_library(tmp_path):
    def error(model, inputs, labels, loss, *, seed):
        wanted = torch.rand((), generator=torch.Generator().manual_seed(seed))
        return abs(torch.rand(()) - wanted) + abs(stats.uniform.rvs() - np.random.RandomState(seed).rand())

    before = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert set(small_study(tmp_path, metrics=error, **ONLY_GAINS).cells.error) == {0}
    assert (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before


def test_a_gradient_mask_holds_in_training(tmp_path):
    def masked():
        model = make_model()
        model[4].weight.register_hook(torch.zeros_like)
        return model

    small_study(tmp_path, masked, held=None, held_out_tasks=0, runs=1)
    stacks = load_file(tmp_path / "runs/none-0.safetensors")
    assert [np.array_equal(*stacks[f"model/{name}"][[0, -1]]) for name in ("4.weight", "4.bias")] == [True, False]


def test_a_signed_loss_has_an_outcome_and_no_gain(tmp_path):
    results = small_study(tmp_path, loss=lambda scores, labels: cross_entropy(scores, labels) - 5)
    assert f"{results.accuracy['readiness'][1]}" == "not measured"
    assert results.cells.gain_1.isna().all()
    assert results.cells.gain_1_diverged.isna().all()
    assert results.outcome.accuracy["weight_norm"]["outcome_loss"].runs == 2
    assert results.performance["none"].mean < 0


def test_divergence_is_reported_and_not_averaged_away(tmp_path):
    results = small_study(tmp_path, remedies=["none", Halve(1e30)], optimizer="sgd", measure="gain,outcome")
    lost = results.performance["Halve(factor=1e+30)"]
    assert (lost.diverged, f"{lost}", results.performance["none"].diverged) == (2, "not measured", 0)
    assert "diverged in 2 of 2 runs" in (tmp_path / "tables.md").read_text(encoding="utf-8")


def test_workers_and_from_dir_give_the_same_numbers(tmp_path):
    class Local(Halve):
        pass

    settings = {"remedies": ["none", Local()], "runs": 1, "measure": "gain,outcome"}
    small_study(tmp_path / "here", **settings)
    (tmp_path / "processes").mkdir()

    def noted(run, index):
        (tmp_path / "processes" / str(os.getpid())).touch()
        return tasks(run, index)

    small_study(tmp_path / "apart", training=noted, **settings, workers=2)
    assert len(list((tmp_path / "processes").iterdir())) > 1
    for name in ("results.csv", "training.csv"):
        assert outputs(tmp_path / "apart")[name] == outputs(tmp_path / "here")[name]
    small_study(tmp_path / "trained", held=None, held_out_tasks=0, **settings)
    small_study(tmp_path / "measured", from_dir=tmp_path / "trained", runs=1)
    assert outputs(tmp_path / "measured")["results.csv"] == outputs(tmp_path / "here")["results.csv"]


@pytest.mark.parametrize("daemon", [False, True])
def test_a_thread_that_draws_meanwhile_neither_disturbs_nor_is_disturbed(tmp_path, daemon):
    settings = {"held": None, "held_out_tasks": 0, "runs": 1}
    alone, stop, drawn = small_study(tmp_path / "alone", **settings), threading.Event(), []

    def draw():
        return torch.rand(1).item(), np.random.rand(), random.random()

    def keep_drawing():
        while not stop.wait(0.002):
            drawn.append(draw())

    def seed():
        torch.manual_seed(1), np.random.seed(1), random.seed(1)

    seed()
    (thread := threading.Thread(target=keep_drawing, daemon=daemon)).start()
    try:
        beside = small_study(tmp_path / "beside", **settings)
    finally:
        stop.set()
        thread.join()
    seed()
    assert drawn == [draw() for _ in drawn]
    assert beside.training.equals(alone.training)


def test_a_notebooks_own_threads_leave_the_work_in_this_process(tmp_path):
    class Heartbeat(threading.Thread):
        __module__ = "ipykernel.heartbeat"

        def run(self):
            stop.wait()

    def noted(run, index):
        processes.add(os.getpid())
        return tasks(run, index)

    stop, processes = threading.Event(), set()
    (thread := Heartbeat(daemon=True)).start()
    try:
        with warnings.catch_warnings(action="error"):
            small_study(tmp_path, training=noted, held=None, held_out_tasks=0, runs=1)
    finally:
        stop.set()
        thread.join()
    assert processes == {os.getpid()}


def test_code_that_cannot_leave_the_process_warns_of_other_threads(tmp_path):
    stop = threading.Event()

    class ThroughTorch(tr.remedies.Remedy):
        def between_tasks(self, learner, state):
            assert not stop.is_set()

    few = {"runs": 1, "train_tasks": 2, "checkpoint_every": 1, "train_examples": 5, "held_out_tasks": 0}
    (thread := threading.Thread(target=lambda: stop.wait())).start()
    try:
        with pytest.warns(UserWarning, match="other threads must not draw"):
            small_study(tmp_path / "own", lambda: stop and make_model(), held=None, held_out_tasks=0, runs=1)
        with pytest.warns(UserWarning, match="other threads must not draw"):
            tr.bench("scr", out=tmp_path / "bench", remedies=[ThroughTorch()], workers=1, figures=False, **few)
    finally:
        stop.set()
        thread.join()


def test_a_cluster_with_threads_gives_the_same_numbers(tmp_path):
    distributed = pytest.importorskip("distributed")
    here = small_study(tmp_path / "here", measure="gain")
    place = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **place) as cluster:
        there = small_study(tmp_path / "there", measure="gain", workers=None, scheduler=cluster.scheduler_address)
    assert outputs(there.folder) == outputs(here.folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": make_model()}, "function that builds the model"),
        ({"model": lambda: None}, "must return a torch.nn.Module"),
        ({"training": lambda index: 0}, r"function of \(run, index\)"),
        ({"training": None}, "give tasks"),
        ({"training": lambda run, index: 3}, r"tasks\(0, 0\) returned"),
        (
            {"held": lambda run, index: (np.random.default_rng().random((9, 1, 4, 4)), np.zeros(9, int))},
            "two different",
        ),
        ({"held": lambda run, index: (torch.ones(9, 5), torch.zeros(9).long())}, "failed on examples"),
        ({"widths": 5}, "bench's networks"),
        ({"subsample_sizes": 81}, "has 80 examples"),
        ({"train": lambda model: 0}, "train must be"),
        ({"optimizer": torch.optim.SGD(make_model().parameters())}, "each run needs its own"),
        ({"optimizer": lambda weights: None}, "train_lr would have no effect"),
        ({"remedies": [print]}, "subclass of tr.remedies.Remedy"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small_study(tmp_path, **changes)
    assert not list(tmp_path.iterdir())
