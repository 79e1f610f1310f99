import numpy as np
import pytest
import torch
from PIL import Image

import trainability as tr
from trainability.numerics.testbeds.mnist import SAMPLE, read_images


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def with_condition(condition):
    left, _, right = np.linalg.svd(normal(40, 60), full_matrices=False)
    return left * np.geomspace(1, 1 / condition, 40) @ right


def effective_rank_if_stuck(c, tolerance=1e-12):
    """Everything that is promised, by plain torch."""
    before = c.model[0](c.inputs).detach()
    features, value = before.relu(), c.loss(c.model(c.inputs), c.labels)
    for_hidden, for_head = torch.autograd.grad(value, list(c.model.parameters()))
    assert value > 0 and not for_hidden.any()
    assert for_head.norm() <= tolerance * torch.linalg.matrix_norm(features, 2) * c.labels.norm()
    assert before.abs().min() > 0 and torch.linalg.matrix_rank(features, rtol=1e-12 + tolerance) == len(features) - 1
    assert c.recipe.effective_rank == pytest.approx(tr.effective_rank(features))
    return c.recipe.effective_rank


SIGNS = np.resize([1.0, -1.0], 40)


@pytest.mark.parametrize(
    ("labels", "loss"),
    [
        (SIGNS, "mse"),
        (SIGNS, "logistic"),
        (SIGNS > 0, "logistic"),
        (np.arange(40) < 4, "logistic"),
        (np.arange(40) < 1, "logistic"),
        (normal(40, seed=1), "mse"),
        (np.resize([2, 0, -1], 40), "mse"),
    ],
)
def test_it_is_stuck_with_about_the_theorems_effective_rank_or_more(labels, loss):
    c = tr.stuck_network(normal(40, 50), labels, loss)
    ratio = (c.labels.relu().norm() / (-c.labels).relu().norm()).item()
    top = ratio + 1 / ratio
    assert effective_rank_if_stuck(c) >= (top + 38) * top ** (-top / (top + 38)) - 0.02


@pytest.mark.parametrize(
    ("labels", "loss", "least"),
    [
        (np.eye(40)[7], "mse", 38.999),
        (1e-100 * SIGNS, "mse", 38.6),
        (np.r_[1e-17, SIGNS[1:]], "mse", 38.6),
        (np.r_[1e6, SIGNS[1:]], "mse", 38),
        (np.r_[1e14, SIGNS[1:]], "mse", 38),
        (np.r_[-1e-6, np.ones(39)], "mse", 1),
    ],
)
def test_it_is_stuck_at_high_rank_on_extreme_labels(labels, loss, least):
    assert effective_rank_if_stuck(tr.stuck_network(normal(40, 50), labels, loss)) > least


@pytest.mark.parametrize(
    "inputs",
    [
        normal(40, 40),
        1e-150 * normal(40, 50),
        normal(40, 50) * np.geomspace(1e-9, 1e9, 50),
        normal(40, 50) * np.geomspace(1e-3, 1e3, 40)[:, None],
        with_condition(1e7),
        torch.from_numpy(normal(40, 2, 5, 5)).bfloat16().requires_grad_(),
        list(torch.from_numpy(normal(40, 7, 7)).float().requires_grad_()),
        [Image.fromarray(each) for each in (50 * normal(40, 8, 8) ** 2 % 256).astype(np.uint8)],
        normal(50, 40).T[::-1],
    ],
    ids=["square", "tiny", "features", "lengths", "condition", "bfloat16", "tensors", "images", "view"],
)
def test_it_takes_any_independent_inputs(inputs):
    c = tr.stuck_network(inputs, torch.from_numpy(SIGNS)[:, None])
    assert effective_rank_if_stuck(c, 1e-8) > 38.6 and c.inputs.shape == (40, c.recipe.dimension)


def test_descent_stays_put_on_real_digits_where_a_random_start_learns():
    images = read_images(SAMPLE)
    pixels, odd = images.train_pixels[:200] / 255, images.train_labels[:200] % 2
    c = tr.stuck_network(pixels, odd, "logistic")
    assert effective_rank_if_stuck(c) > 198.5 and torch.equal(c.inputs, torch.from_numpy(pixels).flatten(1))

    def gain():
        return tr.k_step_gain(c.model, c.data, c.loss, steps=20, lr=0.1, batch_size=None)[20].mean

    assert abs(gain()) < 1e-12
    c.model[0].weight.detach().normal_(std=0.05, generator=torch.Generator().manual_seed(0))
    assert gain() > 0.2


def test_it_saves_and_loads_and_shares_nothing_with_the_callers_data(tmp_path):
    inputs, labels = normal(5, 9), normal(5)
    c = tr.stuck_network(inputs, labels)
    inputs[:], labels[:] = 0, 0
    c.save(tmp_path)
    loaded = tr.load_counterexample(tmp_path)
    assert loaded.recipe == c.recipe and repr(loaded) == repr(c) and effective_rank_if_stuck(loaded) > 3
    assert all(map(torch.equal, [*loaded.data, *loaded.model.parameters()], [*c.data, *c.model.parameters()]))


def dependent():
    rows = normal(40, 50)
    rows[5] = rows[0] + rows[1]
    return rows


@pytest.mark.parametrize(
    ("inputs", "labels", "loss", "message"),
    [
        (normal(40, 50), SIGNS > 0, "mse", "both signs"),
        (normal(40, 50), -np.ones(40), "mse", "both signs"),
        (normal(40, 50), np.zeros(40), "logistic", "both classes"),
        (normal(40, 50), np.zeros(40), "mse", "both signs"),
        (normal(40, 50), np.arange(40), "logistic", "must be ±1"),
        (normal(40, 50), SIGNS, "cross_entropy", "choose from mse, logistic"),
        (normal(40, 50), SIGNS[:-1], "mse", "40 inputs but 39 labels"),
        (normal(40, 50), np.eye(40), "mse", "one output"),
        (normal(40, 50), np.r_[SIGNS[1:], np.nan], "mse", "NaN or infinity, first at example 39"),
        (normal(40, 50), np.r_[-1e-200, np.ones(39)], "mse", "rounding in float64"),
        (normal(40, 50), np.r_[-1e-100, np.ones(39)], "mse", "rounding in float64"),
        (normal(40, 30), SIGNS, "mse", "at most 30"),
        (normal(40, 50)[[*range(39), 3]], SIGNS, "mse", "input 39 is zero, or a combination"),
        (np.diag(np.arange(40)), SIGNS, "mse", "input 0 is zero"),
        (dependent(), SIGNS, "mse", "input 5 is zero, or a combination"),
        (with_condition(1e12), SIGNS, "mse", r"rounding in float64.*e\+1[12]"),
        (normal(40, 50) * np.geomspace(1, 1e18, 40)[:, None], SIGNS, "mse", "extreme in size"),
        (np.broadcast_to(1.0, (6000, 6000)), SIGNS, "mse", "too many"),
        ([[1, 2], [3]], [1, -1], "mse", "one shape"),
        (["a", "b"], [1, -1], "mse", "real numbers"),
        ([[1]], [1], "mse", "both signs"),
    ],
)
def test_data_without_such_a_network_gets_the_reason(inputs, labels, loss, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.stuck_network(inputs, labels, loss)
