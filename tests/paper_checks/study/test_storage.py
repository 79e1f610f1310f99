import shutil

import numpy as np
import pytest
import torch
from torch import nn

import trainability as tr
from tests.paper_checks.study.tiny import TINY, outputs, stamps
from trainability.numerics.training.continual import Checkpoints, TrainedRun
from trainability.paper_checks.study.storage.folder import Folder
from trainability.paper_checks.study.storage.parts import is_whole, write_part

HERE = {"workers": 1, "figures": False}


def stack(states):
    return {key: np.stack([state[key].numpy() for state in states]) for key in states[0]}


def test_any_models_checkpoints_come_back_with_buffers_and_optimiser_state(tmp_path):
    model = nn.ModuleDict({"stem / η": nn.Conv2d(1, 2, 3), "norm": nn.BatchNorm2d(2).double()})
    model.register_buffer("mask", torch.ones(0, dtype=torch.bool))
    states = [
        {key: each + age > 0 if key == "mask" else each + age for key, each in model.state_dict().items()}
        for age in (0, 5, 9)
    ]
    moments = [{"norm.bias.exp_avg": torch.full((2,), age)} for age in (5.0, 9.0)]
    checkpoints = Checkpoints(np.array([0, 5, 9]), stack(states), stack(moments))
    Folder(tmp_path).write_run("redo/τ=0.1", 0, TrainedRun(checkpoints, {}, {"seconds": np.ones(9)}))
    assert len(list((tmp_path / "runs").iterdir())) == 1
    run = Folder(tmp_path).read_run("redo/τ=0.1", 0)
    for found, state, kept in zip(run.checkpoints, states, [{}, *moments], strict=True):
        for ours, theirs in [(found.model, state), (found.optimizer, kept)]:
            assert list(ours) == list(theirs)
            torch.testing.assert_close({key: torch.tensor(each) for key, each in ours.items()}, theirs, rtol=0, atol=0)
    assert [each.age for each in run.checkpoints] == [0, 5, 9] and run.cost["seconds"].sum() == 9


def test_a_change_to_any_byte_of_a_part_is_detected(tmp_path):
    path = tmp_path / "part"
    write_part(path, {"cells": {"a": np.arange(2.0), "b": np.arange(2)}}, {"seconds": "1.5"})
    content = path.read_bytes()
    assert is_whole(path)
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        assert not is_whole(path), content[: at + 1]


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
