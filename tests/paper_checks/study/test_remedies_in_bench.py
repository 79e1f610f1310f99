import numpy as np
import pytest
import torch

import trainability as tr
from trainability.numerics.remedies.rules import REMEDIES

FEW = {"runs": 1, "train_tasks": 2, "train_examples": 30, "checkpoint_every": 2, "workers": 1, "figures": False}


def test_every_remedy_changes_the_training(tmp_path):
    eager = {"redo_every": 9, "cbp_replacement_rate": 0.05, "cbp_maturity": 3, "snr_patience": 100}
    eager |= {"reinit_every": 9, "regrama_every": 9, "clipping_kappa": 1}
    sizes = FEW | {"train_examples": 110, "held_out_tasks": 0}
    with pytest.raises(ValueError, match="normalize_project acts only on layers that are normalised"):
        tr.bench("scr", out=tmp_path, remedies=list(REMEDIES), **eager, **sizes)
    remedies = [name for name in REMEDIES if name != "normalize_project"]
    results = tr.bench("scr", out=tmp_path, remedies=remedies, **eager, **sizes)
    losses = results.training.groupby("remedy").loss.sum()
    assert np.isfinite(losses).all()
    assert (losses.drop("none") != losses["none"]).all()


@pytest.mark.parametrize("network", [{"normalization": "layer"}, {"activation": "crelu"}])
def test_layer_norm_and_crelu_are_trained_and_measured(network, tmp_path):
    small = {"held_out_tasks": 1, "held_out_examples": 20, "subsample_sizes": 10, "rollouts": 2, "steps": 1}

    def error(model, inputs, labels, loss):
        """Of the model's outputs, from those of the network written out."""
        z = model[0](inputs)
        if "activation" in network:
            hidden = torch.cat([z.relu(), (-z).relu()], 1)
        else:
            hidden = torch.nn.functional.layer_norm(z, (5,), model[1].weight, model[1].bias).relu()
        return (model(inputs) - model[-1](hidden)).abs().max()

    results = tr.bench("scr", out=tmp_path, widths=5, metrics=error, **network, **small, **FEW)
    assert np.isfinite(results.cells[["readiness", "gain_1", "outcome_loss"]]).all(axis=None)
    assert set(results.cells.error) == {0}


def test_mini_batches_are_the_same_on_the_engine_and_through_torch(tmp_path, monkeypatch):
    sizes = FEW | {"train_examples": 100, "train_batch_size": 16, "held_out_examples": 160, "held_out_tasks": 1}
    sizes |= {"measure": "outcome,probe", "steps": 1, "rollouts": 2, "subsample_sizes": (), "widths": 20}
    on_engine = tr.bench("pmnist", out=tmp_path / "engine", **sizes)
    monkeypatch.setattr(tr.Settings, "needs_torch", True)
    in_torch = tr.bench("pmnist", out=tmp_path / "torch", **sizes)
    learnt = ["outcome_loss", "outcome_late_loss", "truncated_training", "probe"]
    for frame, columns in ("training", ["loss", "accuracy"]), ("cells", learnt):
        ours, theirs = (getattr(each, frame)[columns] for each in (on_engine, in_torch))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, equal_nan=False)


def test_the_columns_come_in_one_order_on_any_device(tmp_path):
    small = FEW | {"held_out_tasks": 1, "held_out_examples": 20, "rollouts": 2, "steps": 1, "measure": "outcome"}
    here, there = (tr.bench("scr", out=tmp_path / each[-1], device=each, **small) for each in ("cpu", "cpu:0"))
    assert list(here.cells) == list(there.cells)


def test_crelu_has_no_units_to_reset(tmp_path):
    with pytest.raises(ValueError, match="CReLU"):
        tr.bench("scr", out=tmp_path, activation="crelu", remedies="redo", **FEW)
