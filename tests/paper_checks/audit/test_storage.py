import json
import shutil

import pytest
import safetensors.torch
import torch

import trainability as tr


def initial_loss(model, inputs, labels, loss):
    return loss(model(inputs), labels)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return tr.audit(initial_loss, examples=0, seed=3, out=folder), folder


def test_each_witness_loads_and_replays_to_the_same_figures(saved):
    audit, folder = saved
    assert json.loads((folder / "audit.json").read_text()) == audit.to_dict() and len(audit.witnesses) == 4
    for witness in audit.witnesses:
        loaded = tr.load_witness(folder / witness.kind)
        assert loaded.to_dict() == witness.to_dict() == loaded.replay(initial_loss).to_dict()


def test_replay_really_measures(saved):
    witness = tr.load_witness(saved[1] / "noise")
    again = witness.replay(initial_loss, seed=4)
    assert again.fooled and [case.gain for case in again.cases] != [case.gain for case in witness.cases]
    assert not witness.replay("readiness").fooled
    with pytest.raises(ValueError, match="holds no code"):
        witness.replay()


def test_plain_torch_can_use_the_files(saved):
    tensors = safetensors.torch.load_file(saved[1] / "labels" / "witness.safetensors")
    head = tensors["model.2.weight"].requires_grad_()
    outputs = (tensors["second.inputs"] @ tensors["model.0.weight"].T).relu() @ head.T
    assert not torch.autograd.grad((outputs - tensors["second.labels"]).square().mean(), head)[0].any()


def test_a_used_folder_is_refused_before_any_work(saved):
    calls = []
    with pytest.raises(ValueError, match="already holds"):
        tr.audit(lambda *case: calls.append(case), out=saved[1])
    assert not calls


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("witness.json", lambda text: text.replace(b'"format_version": 2', b'"format_version": 3'), "newer"),
        ("witness.json", lambda text: text.replace(b'"steps": 1', b'"steps": 0'), "steps"),
        ("witness.json", lambda text: text[:40], "not valid JSON"),
        ("witness.json", lambda text: text.replace(b'"seed": 3', b'"seed": 4'), "checksum"),
        ("witness.safetensors", lambda content: content[:-8] + bytes(8), "checksum"),
        ("witness.safetensors", lambda content: content[:-8], "damaged"),
        ("witness.safetensors", lambda content: content.replace(b"model.2", b"model.7"), "damaged"),
    ],
)
def test_damage_is_named(saved, tmp_path, name, damage, message):
    folder = shutil.copytree(saved[1] / "labels", tmp_path / "copy")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        tr.load_witness(folder)
