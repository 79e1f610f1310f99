"""Each kind's pairs differ in what the kind names and in nothing else, by plain autograd."""

import copy

import pytest
import torch
from torch import nn

from trainability.paper_checks.audit.judging import MeanGain, decisive
from trainability.paper_checks.audit.pairs import build_pair
from trainability.paper_checks.audit.recipes import catalogue, recipes
from trainability.paper_checks.search import search


def pairs(kind):
    drawn = []
    search(recipes(kind), drawn.append, examples=15, seed=1)
    return [pair for pair in map(build_pair, catalogue(kind) + drawn) if pair]


def gradients(model, values):
    weights = list(model.parameters())
    rows = [torch.autograd.grad(value, weights, retain_graph=True) for value in values.flatten()]
    return torch.stack([nn.utils.parameters_to_vector(row) for row in rows])


def top_eigenvalue(model, inputs):
    return torch.linalg.matrix_norm(gradients(model, model(inputs)), 2).item() ** 2


def errors(model, task):
    return (model(task.inputs) - task.labels).square()


def test_label_pairs_share_inputs_and_loss_and_take_small_full_batch_steps():
    for pair in pairs("labels"):
        learnable, stalled = (pair.loss(pair.models[0](task.inputs), task.labels) for task in pair.tasks)
        inputs = pair.tasks[0].inputs
        assert torch.equal(inputs, pair.tasks[1].inputs) and pair.batch_size is None
        assert learnable.item() == pytest.approx(stalled.item())
        assert gradients(pair.models[0], stalled).norm() < 1e-12
        assert pair.lr <= len(inputs) / (2 * top_eigenvalue(pair.models[0], inputs))


def test_noise_pairs_share_the_whole_loss_surface_but_not_the_gradients_variance():
    generator = torch.Generator().manual_seed(0)
    for pair in pairs("noise"):
        elsewhere = copy.deepcopy(pair.models[0])
        for weight in elsewhere.parameters():
            weight.detach().normal_(generator=generator)
        for model in (pair.models[0], elsewhere):
            torch.testing.assert_close(*(errors(model, task).mean() for task in pair.tasks))
        quiet, noisy = (gradients(pair.models[0], errors(pair.models[0], task)).var(0).sum() for task in pair.tasks)
        assert noisy > 1.5 * quiet and pair.batch_size


def test_curvature_pairs_share_the_loss_and_every_examples_gradient():
    for pair in pairs("curvature"):
        flat, sharp = (errors(pair.models[0], task) for task in pair.tasks)
        torch.testing.assert_close(flat.mean(), sharp.mean())
        torch.testing.assert_close(gradients(pair.models[0], flat), gradients(pair.models[0], sharp))
        lower, higher = (top_eigenvalue(pair.models[0], task.inputs) for task in pair.tasks)
        assert higher > 3.9 * lower


def test_scale_pairs_have_a_zero_head_and_proportional_labels():
    for pair in pairs("scale"):
        first, second = pair.tasks
        factor = second.labels.norm() / first.labels.norm()
        assert not pair.models[0][-1].weight.any() and (pair.steps, pair.loss) == (1, "mse") and abs(factor - 1) > 0.5
        torch.testing.assert_close(second.labels, factor * first.labels)


def test_the_catalogue_holds_every_family_and_deep_activation():
    origins = {recipe.origin for recipe in catalogue("labels")}
    assert {origin.source for origin in origins} == {"balanced", "twins", "silent", "deep", "random", "trained"}
    assert len([origin for origin in origins if origin.source == "deep"]) == 6 * 2


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((0.3, 0), (0, 0), True),
        ((0.24, 0), (0, 0), False),
        ((0, 0), (0.3, 0), False),
        ((0.3, 0.04), (0, 0.03), False),
        ((0.3, 0), (float("-inf"), float("nan")), False),
    ],
)
def test_a_pair_needs_a_wide_and_certain_gap(first, second, expected):
    assert decisive(build_pair(catalogue("noise")[0]), MeanGain(*first), MeanGain(*second)) == expected
