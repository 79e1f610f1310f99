import json

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import trainability as tr


@pytest.fixture
def saved(tmp_path):
    tr.counterexample("twins", 4).save(tmp_path)
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "arguments", [{"family": "balanced", "loss": "logistic", "depth": 3, "activation": "gelu"}, {"family": "dead"}]
)
def test_it_loads_back(tmp_path, arguments):
    c = tr.counterexample(n=6, width=12, seed=3, **arguments)
    c.save(str(tmp_path / "new" / "folder"))
    loaded = tr.load_counterexample(tmp_path / "new" / "folder")
    assert (loaded.recipe, loaded.loss, repr(loaded.model)) == (c.recipe, c.loss, repr(c.model))
    assert all(map(torch.equal, [*loaded.data, *loaded.model.parameters()], [*c.data, *c.model.parameters()]))


def test_plain_torch_can_use_it(saved):
    description, data = json.loads((saved / "counterexample.json").read_text()), load_file(saved / "data.safetensors")
    n, width = description["n"], description["width"]
    model = nn.Sequential(nn.Linear(n, width, bias=False), nn.ReLU(), nn.Linear(width, 1, bias=False)).double()
    model.load_state_dict(load_file(saved / "model.safetensors"))
    loss = nn.functional.mse_loss(model(data["inputs"]), data["labels"])
    assert loss == 1
    assert not any(slope.any() for slope in torch.autograd.grad(loss, list(model.parameters())))


def test_saving_the_same_instance_again_or_finishing_a_save_is_allowed(saved):
    before = contents(saved)
    (saved / "counterexample.json").unlink()
    for _ in range(2):
        tr.counterexample("twins", 4).save(saved)
        assert contents(saved) == before


def test_a_hidden_file_does_not_make_a_folder_used(tmp_path):
    (tmp_path / ".DS_Store").write_text("the Finder's")
    tr.counterexample("twins", 4).save(tmp_path)
    assert tr.load_counterexample(tmp_path).recipe.n == 4
    assert (tmp_path / ".DS_Store").read_text() == "the Finder's"


@pytest.mark.parametrize("loss", ["mse", "logistic"])
def test_nothing_else_is_overwritten(saved, loss):
    if loss == "mse":
        (saved / "notes.txt").write_text("mine")
    before = contents(saved)
    with pytest.raises(ValueError, match="already holds something else"):
        tr.counterexample("twins", 4, loss).save(saved)
    with pytest.raises(ValueError, match="is a file"):
        tr.counterexample("twins", 4).save(saved / "counterexample.json")
    assert contents(saved) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "newer"),
        ({"n": "many"}, "is damaged at"),
        ({"n": 6}, "was edited"),
        ({"depth": 10**12}, "was edited"),
        ({"family": "dead"}, "was edited"),
        ({"activation": "elu", "checksums": {}}, "unknown activation"),
        ({"loss": "hinge", "checksums": {}}, "unknown loss"),
    ],
)
def test_an_edited_description_is_refused(saved, change, message):
    path = saved / "counterexample.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        tr.load_counterexample(saved)


@pytest.mark.parametrize("name", ["counterexample.json", "model.safetensors", "data.safetensors"])
def test_a_damaged_or_missing_file_is_named(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-9])
    with pytest.raises(ValueError, match=name):
        tr.load_counterexample(saved)
    (saved / name).unlink()
    with pytest.raises(ValueError, match=name):
        tr.load_counterexample(saved)


def test_zeroed_weights_are_refused(saved):
    (saved / "model.safetensors").write_bytes((saved / "model.safetensors").read_bytes()[:-64] + bytes(64))
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        tr.load_counterexample(saved)


def test_a_description_saved_by_a_windows_editor_loads(saved):
    path = saved / "counterexample.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert tr.load_counterexample(saved).recipe.n == 4
