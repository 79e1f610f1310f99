import numpy as np
import pytest

from tests.numerics.testbeds.small import small_setup, trained
from trainability.numerics.measuring import engine_measurer
from trainability.numerics.training import engine_trainer


@pytest.mark.parametrize(("name", "sizes"), [("scr", {"rollouts": 300}), ("pmnist", {"rollouts": 20})])
def test_the_estimate_matches_a_clock_that_counts_steps(monkeypatch, name, sizes):
    setup, steps = small_setup(name, train_tasks=140, train_examples=5, **sizes), [0]
    learn, rollouts = engine_trainer._learn, engine_measurer.rollout_losses

    def counted(work, count):
        return lambda *arguments: (steps.append(count(*arguments)), work(*arguments))[1]

    monkeypatch.setattr("time.thread_time", lambda: sum(steps))
    monkeypatch.setattr(engine_trainer, "_learn", counted(learn, lambda _, task, *rest: task.picks.shape[1]))
    cost = counted(rollouts, lambda _, layers, table, plan: len(layers[0]) * plan.batches.size)
    monkeypatch.setattr(engine_measurer, "rollout_losses", cost)
    estimates, start = setup.estimate_seconds(), sum(steps)
    checkpoints, middle = trained(setup).checkpoints, sum(steps)
    setup.measurer.measure(0, 0, checkpoints)
    np.testing.assert_allclose(estimates, [middle - start, sum(steps) - middle], rtol=0.01)


def test_the_estimate_is_positive_on_a_clock_too_coarse_for_its_trials(monkeypatch):
    monkeypatch.setattr("time.thread_time", lambda: 0.0)
    assert min(small_setup("scr").estimate_seconds()) > 0


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("scr", {"widths": (10**5, 10**5)}, "reduce widths"),
        ("scr", {"steps": (10**9,)}, "reduce rollouts, steps"),
        ("scr", {"held_out_examples": 10**12}, "reduce held_out_examples"),
        ("scr", {"train_examples": 10**12}, "reduce train_examples"),
        ("scr", {"sampled_batches": 10**12}, "reduce sampled_batches"),
        ("scr", {"remedies": ("weight_decay",), "weight_decay": 100}, "weight_decay × train_lr"),
        ("scr", {"remedies": ("prayer",)}, "unknown remedy"),
        ("pmnist", {"held_out_examples": 81}, "only 80 test images"),
    ],
)
def test_impossible_settings_are_refused(name, changes, cause):
    with pytest.raises(ValueError, match=cause):
        small_setup(name, **changes)
