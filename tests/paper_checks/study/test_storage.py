import copy
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import trainability as tr
from tests.paper_checks.study.tiny import TINY, outputs, stamps
from trainability.paper_checks.study.store import Part, whole_part, write_part

HERE = {"workers": 1, "figures": False}


def test_any_models_checkpoints_are_stored_with_buffers_and_optimiser_state(tmp_path):
    def make_model():
        model = nn.ModuleDict({"stem / η": nn.Conv2d(1, 2, 3), "norm": nn.BatchNorm2d(2).double()})
        model.register_buffer("mask", torch.ones(0, dtype=torch.bool))
        return model

    def train(model, optimizer, task):
        states.append(copy.deepcopy(model.state_dict()))
        model["norm"](model["stem / η"](torch.randn(4, 1, 3, 3)).double()).square().sum().backward()
        optimizer.step()
        last[:] = copy.deepcopy((model.state_dict(), optimizer.state[model["norm"].bias]))

    states, last, sizes = [], [], {"runs": 1, "train_tasks": 2, "remedies": {"none/τ=0.1": "none"}}
    tr.study(make_model, lambda run, index: None, None, "mse", out=tmp_path, train=train, **sizes, **HERE)
    [path] = (tmp_path / "runs").iterdir()
    stored = load_file(path)
    expected = {f"model/{key}": torch.stack([each[key] for each in (*states, last[0])]) for key in last[0]}
    expected |= {f"optimizer/norm.bias.{key}": value[None] for key, value in last[1].items()}
    torch.testing.assert_close({key: stored[key] for key in expected}, expected, rtol=0, atol=0)
    assert (stored["tasks/age"].tolist(), len(stored["cost/seconds"])) == ([0, 1, 2], 2)


def test_a_change_to_any_byte_of_a_part_is_detected(tmp_path):
    path = tmp_path / "part"
    write_part(path, Part({"cells/a": np.arange(2.0), "cells/b": np.arange(2)}, {"seconds": "1.5"}))
    content = path.read_bytes()
    assert whole_part(path)
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        assert not whole_part(path), content[: at + 1]


def test_stored_runs_serve_other_measuring_settings(reference, tmp_path):
    other = TINY | {"lr": 1e-4, "steps": 3, "rollouts": 4}
    expected = tr.bench("scr", out=tmp_path / "trained", **HERE, **other)
    (tmp_path / "reused").mkdir()
    shutil.copy(expected.folder / "experiment.json", tmp_path / "reused")
    shutil.copytree(reference.folder / "runs", tmp_path / "reused/runs")
    before = stamps(tmp_path / "reused", "runs")
    assert outputs(tr.bench("scr", out=tmp_path / "reused", **HERE).folder) == outputs(expected.folder)
    assert stamps(tmp_path / "reused", "runs") == before


def test_a_damaged_metric_is_left_out_until_it_is_named_again(finished):
    metrics = {"mine": lambda model, inputs, labels, loss: loss(model(inputs), labels)}
    expected = tr.bench("scr", out=finished, metrics=metrics, **HERE).accuracy["mine"]
    path = finished / "metrics/mine/none-0-1.safetensors"
    path.write_bytes(path.read_bytes()[:-16] + bytes(16))
    with pytest.warns(UserWarning, match="mine are unfinished or damaged"):
        assert "mine" not in tr.bench("scr", out=finished, **HERE).accuracy
    assert tr.bench("scr", out=finished, metrics=metrics, **HERE).accuracy["mine"] == expected
