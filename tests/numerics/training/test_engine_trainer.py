import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from tests.numerics.engine.oracle import as_vectors, build_module, flat_weights, join, take_step
from tests.numerics.testbeds.small import small_setup, trained
from trainability.numerics.perceptrons import random_layers
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.seeds import Purpose, generator
from trainability.remedies import Remedy, ShrinkPerturb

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
    setup = small_setup(name, train_examples=15, train_lr=0.003, weight_decay=0.5, train_tasks=5)
    loss, run = NamedLoss(setup.stream.loss), trained(setup, 3, remedy)
    noise, fresh = ([generator(0, stream, 3)] for stream in (Purpose.REMEDY, Purpose.FRESH_WEIGHTS))

    def random_model(randoms):
        return build_module(
            setup.trainer.network, join(random_layers(setup.trainer.network, "kaiming", randoms))[0]
        ).double()

    model = setup.trainer.module(run.checkpoints[0]).double()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003, weight_decay=0.5 * (remedy == "weight_decay"))
    for age, task in enumerate(islice(setup.stream.training_tasks([3]), 4)):
        if remedy == "shrink_perturb" and age > 0:
            for weight, new in zip(model.parameters(), random_model(noise).parameters(), strict=True):
                weight.data = 0.8 * weight.data + 0.1 * new.data
        scores = {"": learn_with_torch(model, optimizer, task, loss), "fresh_": (np.nan, np.nan)}
        if age % 2:
            np.testing.assert_allclose(as_vectors(run.checkpoints)[(age + 1) // 2], flat_weights(model), atol=2e-5)
        else:
            newcomer = random_model(fresh)
            scores["fresh_"] = learn_with_torch(newcomer, torch.optim.Adam(newcomer.parameters(), lr=0.003), task, loss)
        for prefix, (online_loss, accuracy) in scores.items():
            assert run.online[f"{prefix}loss"][age] == pytest.approx(online_loss, rel=1e-5, nan_ok=True)
            if name == "pmnist":
                assert run.online[f"{prefix}accuracy"][age] == pytest.approx(accuracy, nan_ok=True)
    assert run.checkpoints.ages.tolist() == [0, 2, 4]
    assert list(run.checkpoints.model) == list(model.state_dict())
    states = {f"{name}.{key}": each for name, w in model.named_parameters() for key, each in optimizer.state[w].items()}
    assert states.keys() == run.checkpoints.optimizer.keys()
    for key, value in states.items():
        [last] = run.checkpoints.optimizer[key]
        np.testing.assert_allclose(last, value, atol=1e-3 * value.abs().max().item(), err_msg=key)


@TESTBEDS
def test_a_run_is_the_same_however_the_work_is_split(name):
    trainer, remedy = small_setup(name).trainer, ShrinkPerturb()
    together = trainer.train(range(trainer.runs_per_job), remedy) + trainer.train([trainer.runs_per_job], remedy)
    copy = pickle.loads(pickle.dumps(trainer))
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda run: copy.train([run], remedy)[0], range(len(together))))
    for first, second in zip(together, alone, strict=True):
        np.testing.assert_equal((vars(first.checkpoints), first.online), (vars(second.checkpoints), second.online))
    assert len({as_vectors(run.checkpoints)[-1].tobytes() for run in together}) == len(together)


@TESTBEDS
def test_diverged_training_is_reported_as_not_a_number(name):
    run = trained(small_setup(name, optimizer="sgd", train_lr=1e6))
    assert not np.isfinite(as_vectors(run.checkpoints)[-1]).all()
    assert np.isnan(run.online["accuracy" if name == "pmnist" else "loss"][-1])


@pytest.mark.parametrize(("init", "bound", "bias_bound"), [("kaiming", 0.3**0.5, 0), ("torch", 0.05**0.5, 0.05**0.5)])
def test_initial_weights_fill_their_range(init, bound, bias_bound):
    setup = small_setup("scr", widths=(500,), init=init, train_tasks=1, train_examples=1)
    first = setup.trainer.module(trained(setup).checkpoints[0])[0]
    assert first.weight.abs().max().item() == pytest.approx(bound, rel=0.01)
    assert first.bias.abs().max().item() == pytest.approx(bias_bound, rel=0.02)


def test_making_a_module_draws_no_random_numbers():
    setup, state = small_setup("scr"), torch.get_rng_state()
    setup.trainer.module(trained(setup).checkpoints[0])
    assert torch.equal(state, torch.get_rng_state())


@TESTBEDS
def test_training_reports_each_task(name):
    setup, shares = small_setup(name), []
    setup.trainer.train([0], Remedy(), lambda label, done, total: shares.append(done / total))
    assert shares == [task / 4 for task in range(1, 5)]


def test_an_unknown_optimiser_or_initialisation_is_an_error():
    trainer = small_setup("scr").trainer
    for name in ("optimizer", "init"):
        unchecked = replace(trainer, settings=trainer.settings.model_copy(update={name: "lion"}))
        with pytest.raises((ValueError, KeyError), match="lion"):
            unchecked.train([0], Remedy())
