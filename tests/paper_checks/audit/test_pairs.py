"""Each kind's pairs differ in what the kind names and in nothing else, by plain autograd."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import trainability as tr


def pairs(kind, target="gain"):
    """Every pair that an audit shows to a metric which is never fooled."""
    cases, settings = [], []

    def spy(model, inputs, labels, loss, *, lr, batch_size, steps):
        cases.append(tr.WitnessCase(model, inputs, labels, loss))
        settings.append({"loss": loss, "lr": lr, "batch_size": batch_size, "steps": steps})
        return 0 if kind == "scale" else len(cases) % 2

    assert tr.audit(spy, target=target, kinds=kind, examples=10).verdicts[kind].cases == len(cases) / 2 >= 5
    return [SimpleNamespace(cases=cases[at : at + 2], **settings[at]) for at in range(0, len(cases), 2)]


def constant(model, inputs, labels, loss):
    return 7


def with_gains(witness, *figures):
    both = zip(witness.cases, figures, strict=True)
    cases = [case._replace(gain=gain, stderr=stderr) for case, (gain, stderr) in both]
    return replace(witness, cases=tuple(cases))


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
        learnable, stalled = (pair.loss(pair.cases[0].model(task.inputs), task.labels) for task in pair.cases)
        inputs = pair.cases[0].inputs
        assert torch.equal(inputs, pair.cases[1].inputs) and pair.batch_size is None
        assert learnable.item() == pytest.approx(stalled.item())
        assert gradients(pair.cases[0].model, stalled).norm() < 1e-12
        assert pair.lr <= len(inputs) / (2 * top_eigenvalue(pair.cases[0].model, inputs))


def test_noise_pairs_share_the_whole_loss_surface_but_not_the_gradients_variance():
    generator = torch.Generator().manual_seed(0)
    for pair in pairs("noise"):
        elsewhere = copy.deepcopy(pair.cases[0].model)
        for weight in elsewhere.parameters():
            weight.detach().normal_(generator=generator)
        for model in (pair.cases[0].model, elsewhere):
            torch.testing.assert_close(*(errors(model, task).mean() for task in pair.cases))
        quiet, noisy = (
            gradients(pair.cases[0].model, errors(pair.cases[0].model, task)).var(0).sum() for task in pair.cases
        )
        assert noisy > 1.5 * quiet and pair.batch_size


def test_curvature_pairs_share_the_loss_and_every_examples_gradient():
    for pair in pairs("curvature"):
        flat, sharp = (errors(pair.cases[0].model, task) for task in pair.cases)
        torch.testing.assert_close(flat.mean(), sharp.mean())
        torch.testing.assert_close(gradients(pair.cases[0].model, flat), gradients(pair.cases[0].model, sharp))
        lower, higher = (top_eigenvalue(pair.cases[0].model, task.inputs) for task in pair.cases)
        assert higher > 3.9 * lower


def test_scale_pairs_have_a_zero_head_and_proportional_labels():
    for pair in pairs("scale"):
        first, second = pair.cases
        factor = second.labels.norm() / first.labels.norm()
        assert (
            not pair.cases[0].model[-1].weight.any() and (pair.steps, pair.loss) == (1, "mse") and abs(factor - 1) > 0.5
        )
        torch.testing.assert_close(second.labels, factor * first.labels)


def test_the_catalogue_holds_every_family_and_deep_activation():
    sources = tr.audit(constant, kinds="labels").verdicts["labels"].sources
    assert set(sources) == {"balanced", "twins", "silent", "deep", "random", "trained"}
    deep = [pair for pair in pairs("labels") if len(pair.cases[0].model) > 3]
    assert len({(type(pair.cases[0].model[1]), pair.loss) for pair in deep}) == 6 * 2


@pytest.fixture(scope="module")
def witness():
    return tr.audit(constant, kinds="noise").witnesses[0]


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
def test_a_pair_needs_a_wide_and_certain_gap(witness, first, second, expected):
    assert with_gains(witness, first, second).fooled == expected
