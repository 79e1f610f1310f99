import threading

import numpy as np
import pytest

import trainability as tr
from tests.paper_checks.study.tiny import stamps

HERE = {"workers": 1, "figures": False}


def my_loss(model, inputs, labels, loss):
    return loss(model(inputs), labels)


def constant(value):
    return lambda model, inputs, labels, loss: value


def test_a_metric_sees_the_stored_checkpoints_and_nothing_else_is_computed(finished):
    before = stamps(finished, "runs", "measurements")
    results = tr.bench("scr", out=finished, metrics=[my_loss], **HERE)
    np.testing.assert_allclose(results.cells.my_loss, results.cells.loss, rtol=1e-4)
    assert results.difference_from_readiness["my_loss"] == results.difference_from_readiness["loss"]
    assert results.metrics["my_loss"].seconds_per_checkpoint > 0
    assert stamps(finished, "runs", "measurements") == before

    values = stamps(finished, "metrics")
    assert "my_loss" in tr.bench("scr", out=finished, **HERE).accuracy
    tr.bench("scr", out=finished, metrics=my_loss, **HERE)
    assert stamps(finished, "metrics") == values


def test_a_metric_that_declares_steps_has_a_column_for_each(finished):
    def horizon(model, inputs, labels, loss, *, steps, lr, batch_size):
        return steps + lr * batch_size

    results = tr.bench("scr", out=finished, metrics=[horizon], **HERE)
    assert (set(results.cells.horizon_1), set(results.cells.horizon_10)) == ({1.004}, {10.004})
    assert results.accuracy["horizon"][10].mean == 0.5


def test_a_metric_that_declares_run_and_index_is_told_its_held_out_task(finished):
    def place(model, inputs, labels, loss, *, run, index):
        return 100 * run + index

    cells = tr.bench("scr", out=finished, metrics=[place], **HERE).cells
    assert cells.place.nunique() > 2
    assert list(cells.place) == list(100 * cells.run + cells.task)


def test_an_edit_is_noticed_even_where_a_spot_check_would_miss_it(reference, finished):
    target = reference.cells.loss[1]

    def spike(height):
        return lambda *case: height * (abs(my_loss(*case).item() / target - 1) < 1e-5)

    for height in (1, 2):
        assert tr.bench("scr", out=finished, metrics={"mine": spike(height)}, **HERE).cells.mine[1] == height


def test_a_change_in_what_the_metric_reads_is_noticed(finished, tmp_path):
    knob = tmp_path / "knob.txt"

    def reads_a_file(model, inputs, labels, loss):
        return float(knob.read_text())

    for value in (1, 2):
        knob.write_text(str(value))
        assert set(tr.bench("scr", out=finished, metrics=[reads_a_file], **HERE).cells.reads_a_file) == {value}


def test_a_metric_that_cannot_be_pickled_runs_here(finished):
    lock = threading.Lock()
    results = tr.bench("scr", out=finished, metrics=[lambda *case: lock.locked()], workers=2, figures=False)
    assert set(results.cells["lambda"]) == {0}


def test_a_failing_metric_is_named_and_spoils_nothing(reference, finished):
    def vandal(model, inputs, labels, loss):
        next(model.parameters()).data.zero_()
        return 1.0

    with pytest.warns(tr.MetricWarning, match="vandal failed in 60 of 60 calls.*changed the model"):
        results = tr.bench("scr", out=finished, metrics=[vandal, my_loss], **HERE)
    assert results.summary["accuracy"]["vandal"]["1"]["mean"] is None
    assert results.accuracy["my_loss"] == results.accuracy["loss"] == reference.accuracy["loss"]


@pytest.mark.parametrize("names", [["loss"], ["gain_1"], ["gain"], ["run"], ["x_10"], ["=1+1"], ["../up"], ["a", "A"]])
def test_names_that_would_clash_are_refused(finished, names):
    with pytest.raises(ValueError, match="name"):
        tr.bench("scr", out=finished, metrics=dict.fromkeys(names, constant(1)), **HERE)


def test_no_metric_can_replace_a_built_in_column(reference, finished):
    for name in [*reference.accuracy, *reference.cells]:
        with pytest.raises(ValueError, match="would clash"):
            tr.bench("scr", out=finished, metrics={name: constant(1)}, **HERE)


def test_a_metric_that_draws_from_numpy_repeats_and_leaves_the_generator_alone(finished):
    def error(model, inputs, labels, loss, *, seed):
        return np.random.rand() - np.random.RandomState(seed).rand()

    before = np.random.get_state()[1].tolist()
    assert set(tr.bench("scr", out=finished, metrics=error, **HERE).cells.error) == {0}
    assert np.random.get_state()[1].tolist() == before
