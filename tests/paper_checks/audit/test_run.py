import copy
import math
import random

import numpy as np
import pytest
import torch

import trainability as tr

ORDERING = {"labels", "noise", "curvature"}


def fallen(audit):
    assert not audit.failures
    return {kind for kind, verdict in audit.verdicts.items() if verdict.falsified}


def plain_gain(model, inputs, labels, loss, *, batch_size, lr, steps, seed, rollouts=6):
    rng, after = np.random.default_rng(seed), []
    for _ in range(rollouts if batch_size else 1):
        moved = copy.deepcopy(model)
        weights = list(moved.parameters())
        for _ in range(steps):
            rows = rng.integers(len(inputs), size=batch_size) if batch_size else slice(None)
            slopes = torch.autograd.grad(loss(moved(inputs[rows]), labels[rows]), weights)
            for weight, slope in zip(weights, slopes, strict=True):
                weight.data -= lr * slope
        after.append(loss(moved(inputs), labels).item())
    return 1 - np.mean(after) / loss(model(inputs), labels).item()


def rescaled_gain(model, inputs, labels, loss, *, batch_size, lr, steps, seed):
    return math.exp(plain_gain(model, inputs, labels, loss, batch_size=batch_size, lr=lr, steps=steps, seed=seed))


def gradient_norm(model, inputs, labels, loss):
    loss(model(inputs), labels).backward()
    return sum(weight.grad.square().sum() for weight in model.parameters()).sqrt()


def readiness_by_torch_func(model, inputs, labels, loss):
    def example_loss(weights, example, label):
        return loss(torch.func.functional_call(model, weights, example[None]), label[None])

    parts = torch.vmap(torch.func.grad(example_loss), (None, 0, 0))(dict(model.named_parameters()), inputs, labels)
    gradients = torch.cat([part.flatten(1) for part in parts.values()], dim=1)
    second_moment = gradients.square().sum(1).mean()
    return gradients.mean(0).norm() ** 4 / (loss(model(inputs), labels) * second_moment + 1e-300)


def test_the_hessian_rank_reads_labels_and_still_falls_on_them():
    assert tr.audit("hessian_rank", kinds="labels").falsified


@pytest.mark.parametrize("name", ["effective_rank", "energy_rank", "entk_rank", "active_fraction"])
def test_label_free_diagnostics_fall_on_labels_in_every_family(name):
    verdict = tr.audit(name, kinds="labels").verdicts["labels"]
    assert verdict.falsified and {"balanced", "twins", "silent", "deep", "trained"} <= set(verdict.sources)


def test_readiness_falls_on_curvature_alone_and_its_witness_holds_in_plain_torch():
    audit = tr.audit("readiness", examples=10)
    assert audit.falsified and fallen(audit) == {"curvature"}
    labels = audit.verdicts["labels"]
    assert labels.cases > 21 and str(labels) == f"no counterexample in {labels.cases} cases"
    (witness,) = audit.witnesses
    first, second = witness.cases
    assert first.gain > 0 > second.gain and first.score == pytest.approx(second.score)
    for case in witness.cases:
        again = plain_gain(*case[:4], batch_size=None, lr=witness.lr, steps=witness.steps, seed=0)
        assert again == pytest.approx(case.gain)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("strength", {"noise", "curvature"}),
        (rescaled_gain, set()),
        (lambda model, inputs, labels, loss: 7, ORDERING),
        (lambda model, inputs, labels, loss: loss(model(inputs), labels), {*ORDERING, "scale"}),
        (gradient_norm, {"noise", "curvature", "scale"}),
        (lambda *case: 1e-30 * readiness_by_torch_func(*case), {"curvature"}),
        (lambda *case: 1e6 + readiness_by_torch_func(*case), {"curvature"}),
        (lambda *case: -readiness_by_torch_func(*case), ORDERING),
    ],
    ids=["strength", "exp(gain)", "constant", "loss", "gradient norm", "tiny OR", "shifted OR", "-OR"],
)
def test_verdicts(metric, expected):
    assert fallen(tr.audit(metric, examples=10)) == expected


def test_the_gain_itself_survives():
    audit = tr.audit("gain", examples=0)
    assert audit.survived and not audit.falsified and "no proof" in str(audit)


def test_noise_misorders_but_is_not_said_to_depend_on_scale():
    rng = np.random.default_rng(0)
    assert fallen(tr.audit(lambda *case: rng.random(), examples=0)) == ORDERING


@pytest.mark.parametrize("seed", [0, 1])
def test_the_search_finds_and_shrinks_what_the_catalogue_misses(seed):
    def blind_on_large_tasks(model, inputs, labels, loss):
        return 0 if inputs.shape[1] >= 8 else gradient_norm(model, inputs, labels, loss)

    assert tr.audit(blind_on_large_tasks, kinds="labels", examples=0).survived
    (witness,) = tr.audit(blind_on_large_tasks, kinds="labels", seed=seed).witnesses
    assert witness.cases[0].inputs.shape == (8, 8) and witness.steps == 1 and witness.replay().fooled


def raises(model, inputs, labels, loss):
    raise KeyError("oops")


def gives_nan(model, inputs, labels, loss):
    return math.nan


def gives_text(model, inputs, labels, loss):
    return "1"


def vandal(model, inputs, labels, loss):
    inputs.zero_()
    labels.zero_()
    model[0].weight.data += 1
    return 0


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (raises, "raises raised KeyError: 'oops'"),
        (gives_nan, "gives_nan returned NaN"),
        (gives_text, "gives_text returned str, not one number"),
        (vandal, "vandal changed the model (0.weight)"),
    ],
)
def test_a_broken_metric_is_named_and_spoils_no_later_audit(metric, message):
    audit = tr.audit(metric, kinds="labels", examples=0)
    assert not audit.falsified and not audit.survived and audit.verdicts["labels"].status == "untested"
    assert audit.failures == {message: 21} and message in str(audit)
    assert tr.audit(gradient_norm, kinds="labels", examples=0).verdicts["labels"].cases == 21


def test_a_metric_that_fails_on_some_pairs_is_judged_on_the_rest():
    audit = tr.audit(lambda model, inputs, labels, loss: 1 / (loss == "mse"), kinds="labels")
    assert audit.falsified and audit.verdicts["labels"].cases == 13 and sum(audit.failures.values()) == 8


def test_global_state_is_neither_needed_nor_changed():
    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    before = states()
    with torch.inference_mode():
        assert tr.audit(gradient_norm, kinds="labels", examples=5, seed=9).survived
    assert states() == before


@pytest.mark.parametrize(("target", "expected"), [("gain", {"curvature"}), ("outcome", {"start"})])
def test_the_default_device_changes_nothing(target, expected, tmp_path):
    """A process builds each pair once, so the seed is one that no other test searches with."""
    torch.set_default_device("meta")
    try:
        audit = tr.audit("readiness", target=target, examples=3, seed=77, out=tmp_path, progress=None)
        assert fallen(audit) == expected and tr.load_witness(tmp_path / min(expected)).replay().fooled
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("readyness", {}, "did you mean 'readiness'"),
        ("age", {}, "unknown metric"),
        (lambda model: 0, {}, "must take"),
        (None, {}, "must be a function"),
        ("loss", {"kinds": ["label"]}, "did you mean 'labels'"),
        ("loss", {"kinds": []}, "empty"),
        ("loss", {"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused(metric, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.audit(metric, **options)
