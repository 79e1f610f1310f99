import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import torch

from tests.numerics.engine.oracle import flat_weights, take_step
from tests.numerics.testbeds.small import small_images, small_testbed
from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.engine.network import join
from trainability.numerics.randomness import Stream, generator
from trainability.numerics.testbeds.pmnist import PermutedImages
from trainability.numerics.testbeds.scr import SlowlyChangingRegression
from trainability.numerics.testbeds.settings import Settings
from trainability.numerics.training.engine_trainer import random_layers
from trainability.paper_checks.study.execution.assembly import make_testbed

TESTBEDS = pytest.mark.parametrize("name", ["scr", "pmnist"])


def learn_with_torch(model, optimizer, task, loss):
    """The task's online loss and accuracy."""
    inputs, targets = (torch.tensor(part[task.picks[0]]).double() for part in task.table)
    labels = targets if loss == "mse" else targets.argmax(dim=1)
    outputs = np.vstack(
        [take_step(model, optimizer, x[None], y[None], loss) for x, y in zip(inputs, labels, strict=True)]
    )
    return loss(torch.tensor(outputs), labels).item(), np.mean(outputs.argmax(axis=1) == targets.numpy().argmax(axis=1))


@TESTBEDS
@pytest.mark.parametrize("remedy", ["none", "weight_decay", "shrink_perturb"])
def test_a_whole_run_against_torch(name, remedy):
    testbed = small_testbed(name, train_examples=15, train_lr=0.003, weight_decay=0.5)
    settings, loss, (trained,) = testbed.settings, NamedLoss(testbed.loss), testbed.train([3], remedy)
    source = SlowlyChangingRegression(settings) if name == "scr" else PermutedImages(settings, small_images())
    noise, fresh = ([generator(0, stream, 3)] for stream in (Stream.PERTURBATION, Stream.FRESH_WEIGHTS))

    def random_model(randoms):
        return testbed.module(join(random_layers(testbed.network, "kaiming", randoms))[0]).double()

    model = testbed.module(trained.checkpoints[0]).double()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003, weight_decay=0.5 * (remedy == "weight_decay"))
    for age, task in enumerate(islice(source.training_tasks([3]), 4)):
        if remedy == "shrink_perturb" and age > 0:
            for weight, new in zip(model.parameters(), random_model(noise).parameters(), strict=True):
                weight.data = 0.8 * weight.data + 0.1 * new.data
        scores = {"": learn_with_torch(model, optimizer, task, loss), "fresh_": (np.nan, np.nan)}
        if age % 2:
            np.testing.assert_allclose(trained.checkpoints[(age + 1) // 2], flat_weights(model), atol=2e-5)
        else:
            newcomer = random_model(fresh)
            scores["fresh_"] = learn_with_torch(newcomer, torch.optim.Adam(newcomer.parameters(), lr=0.003), task, loss)
        for prefix, (online_loss, accuracy) in scores.items():
            assert trained.online[f"{prefix}loss"][age] == pytest.approx(online_loss, rel=1e-5, nan_ok=True)
            if name == "pmnist":
                assert trained.online[f"{prefix}accuracy"][age] == pytest.approx(accuracy, nan_ok=True)
    assert trained.ages.tolist() == [0, 2, 4]


@TESTBEDS
def test_a_run_is_the_same_however_the_work_is_split(name):
    testbed = small_testbed(name)
    together = testbed.train(range(10), "shrink_perturb")
    copy = pickle.loads(pickle.dumps(testbed))
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda run: copy.train([run], "shrink_perturb")[0], range(10)))
    for first, second in zip(together, alone, strict=True):
        np.testing.assert_equal((first.checkpoints, first.online), (second.checkpoints, second.online))
    assert len({run.checkpoints[-1].tobytes() for run in together}) == 10


@TESTBEDS
def test_diverged_training_is_reported_as_not_a_number(name):
    (trained,) = small_testbed(name, optimizer="sgd", train_lr=1e6).train([0], "none")
    assert not np.isfinite(trained.checkpoints[-1]).all()
    assert np.isnan(trained.online["accuracy" if name == "pmnist" else "loss"][-1])


@pytest.mark.parametrize(("init", "bound", "bias_bound"), [("kaiming", 0.3**0.5, 0), ("torch", 0.05**0.5, 0.05**0.5)])
def test_initial_weights_fill_their_range(init, bound, bias_bound):
    testbed = small_testbed("scr", widths=(500,), init=init, train_tasks=1, train_examples=1)
    first = testbed.module(testbed.train([0], "none")[0].checkpoints[0])[0]
    assert first.weight.abs().max().item() == pytest.approx(bound, rel=0.01)
    assert first.bias.abs().max().item() == pytest.approx(bias_bound, rel=0.02)


def test_making_a_module_draws_no_random_numbers():
    testbed, state = small_testbed("scr"), torch.get_rng_state()
    testbed.module(np.zeros(141, np.float32))
    assert torch.equal(state, torch.get_rng_state())


@TESTBEDS
def test_training_reports_each_task(name):
    testbed, shares = small_testbed(name), []
    testbed.train(range(2 * testbed.runs_per_job), "none", lambda label, done, total: shares.append(done / total))
    assert shares == [task / 8 for task in range(1, 9)]


@TESTBEDS
def test_the_estimate_is_positive(name):
    assert min(small_testbed(name).estimate_seconds()) > 0


def test_the_estimate_is_positive_on_a_clock_too_coarse_for_its_trials(monkeypatch):
    monkeypatch.setattr("time.thread_time", lambda: 0.0)
    assert min(small_testbed("scr").estimate_seconds()) > 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"widths": (10**5, 10**5)}, "reduce widths"),
        ({"steps": (10**9,)}, "reduce rollouts, steps"),
        ({"held_out_examples": 10**12}, "reduce held_out_examples"),
        ({"train_examples": 10**12}, "reduce train_examples"),
        ({"sampled_batches": 10**12}, "reduce sampled_batches"),
        ({"remedies": ("weight_decay",), "weight_decay": 100}, "weight_decay × train_lr"),
        ({"testbed": "pmnist"}, "only 80 test images"),
    ],
)
def test_impossible_settings_are_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        make_testbed(Settings(**changes), small_images())


def test_large_batches_are_no_burden_where_rows_are_few():
    testbed = small_testbed("scr", batch_size=4096, sampled_batches=128)
    cells = testbed.measure(0, 0, testbed.train([0], "none")[0].checkpoints).cells
    np.testing.assert_allclose(cells["readiness_sampled"], cells["readiness"], rtol=0.05)
