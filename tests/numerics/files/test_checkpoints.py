import argparse
import collections
import datetime
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from tests.marks import reads_pickles
from tests.numerics.files.through_the_command import load_checkpoint, load_data

SAFE_TORCH = "2.10"


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "model_state_dict": state, "optimizer": {"state": {}}},
        lambda state: {"state_dict": {f"module._orig_mod.{key}": value for key, value in state.items()}},
    ],
)
@reads_pickles
def test_state_dicts_as_training_scripts_save_them(tmp_path, wrap):
    saved = tied().double()
    torch.save(wrap(saved.state_dict()), tmp_path / "a.pt")
    torch.testing.assert_close(
        load_checkpoint(tied(), tmp_path / "a.pt").state_dict(), saved.state_dict(), rtol=0, atol=0
    )


def test_safetensors_with_tied_weights(tmp_path):
    save_model(saved := tied(), tmp_path / "a.safetensors")
    torch.testing.assert_close(load_checkpoint(tied(), tmp_path / "a.safetensors").state_dict(), saved.state_dict())


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_in_a_file_is_run(tmp_path):
    payload = MakesAFolder(tmp_path / "made")
    torch.save({"weight": payload}, tmp_path / "a.pt")
    np.savez(tmp_path / "a.npz", inputs=np.array([payload]), labels=[1])
    with pytest.raises(ValueError, match="is not opened" if torch.__version__ < SAFE_TORCH else "Python objects"):
        load_checkpoint(tied(), tmp_path / "a.pt")
    with pytest.raises(ValueError, match="archive of numbers"):
        load_data(tmp_path / "a.npz")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (tied(), "Python objects"),
        (torch.ones(2), "not a state dict"),
        ({"epoch": 3}, "no state dict"),
        (tied()[:1].state_dict(), "Missing key"),
        (tied().state_dict() | {"0.bias": torch.ones(3)}, "size mismatch for 0.bias"),
        (tied().state_dict() | {"0.bias": torch.full((2,), torch.nan)}, "0.bias holds NaN"),
    ],
)
@reads_pickles
def test_bad_checkpoints_are_named(tmp_path, saved, message):
    torch.save(saved, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=message):
        load_checkpoint(tied(), tmp_path / "a.pt")


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz"])
def test_a_damaged_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(ValueError, match="damaged"):
        load_data(tmp_path / name)


def assert_loads(path, saved, model=None, **options):
    loaded = load_checkpoint(model or tied(), path, **options)
    torch.testing.assert_close(list(loaded.parameters()), list(saved.parameters()), rtol=0, atol=0)


@reads_pickles
def test_inert_objects_beside_the_weights(tmp_path):
    saved, allowed = tied(), set(torch.serialization.get_safe_globals())
    extras = {
        # Its strings and tensors come first, so the state dict refers back into it.
        "args": argparse.Namespace(out=Path("runs/a"), watch=list(saved.state_dict()), first=saved[0].weight),
        "best": np.float64(0.5),
        "by_task": {np.int64(1): np.arange(3.0)},
        "history": collections.defaultdict(list, loss=[np.float32(1)], accuracy=[]),
        "recent": collections.deque([1, 2], 5),
        "generator": np.random.get_state(),
        "when": datetime.datetime(2020, 1, 1),
        "version": torch.__version__,
    }
    torch.save(extras | {"model": saved.state_dict()}, tmp_path / "a.pt")
    assert_loads(tmp_path / "a.pt", saved)
    assert set(torch.serialization.get_safe_globals()) == allowed


@reads_pickles
def test_objects_in_the_format_from_before_torch_1_6_are_refused(tmp_path):
    saved = {"args": argparse.Namespace(), "model": tied().state_dict()}
    torch.save(saved, tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match=r"argparse\.Namespace|torch 1\.6 or later"):
        load_checkpoint(tied(), tmp_path / "a.pt")


@pytest.mark.parametrize("inside", [lambda each: argparse.Namespace(a=each), lambda each: np.array([each])])
@reads_pickles
def test_other_objects_are_refused_inside_inert_ones_too(tmp_path, inside):
    torch.save({"args": inside(MakesAFolder(tmp_path / "made")), "model": tied().state_dict()}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=r"Python objects.*mkdir"):
        load_checkpoint(tied(), tmp_path / "a.pt")
    assert not (tmp_path / "made").exists()


@reads_pickles
def test_a_skipped_object_is_never_given_to_the_model(tmp_path):
    torch.save(tied().state_dict() | {"0.bias": np.zeros(2)}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=r"0\.bias holds Python objects"):
        load_checkpoint(tied(), tmp_path / "a.pt")


@pytest.mark.parametrize("version", ["2.6.0", "2.9.1+cu128", "2.10.0a0+git1"])
def test_an_unsafe_torch_reads_safetensors_alone(tmp_path, monkeypatch, version):
    torch.save((saved := tied()).state_dict(), tmp_path / "a.pt")
    save_model(saved, tmp_path / "a.safetensors")
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(ValueError, match=r"torch 2\.10 or later"):
        load_checkpoint(tied(), tmp_path / "a.pt")
    assert_loads(tmp_path / "a.safetensors", saved)
    monkeypatch.setattr(torch, "__version__", "2.10.0+cpu")
    assert_loads(tmp_path / "a.pt", saved)


def named(name, module):
    return nn.Sequential(collections.OrderedDict({name: module}))


def compiled_inside(model):
    return nn.Sequential(named("_orig_mod", model[0]), model[1])


@pytest.mark.parametrize(
    "wrap",
    [
        torch.optim.swa_utils.AveragedModel,
        compiled_inside,
        lambda model: nn.ModuleDict({"backbone": model, "criterion": nn.CrossEntropyLoss(torch.ones(2))}),
        lambda model: nn.ModuleDict({"ema": torch.optim.swa_utils.AveragedModel(tied()), "model": model}),
        lambda model: nn.ModuleDict({"agent": nn.ModuleDict({"actor": nn.DataParallel(compiled_inside(model))})}),
    ],
)
@reads_pickles
def test_a_model_saved_inside_a_wrapper(tmp_path, wrap):
    torch.save({"state_dict": wrap(saved := tied()).state_dict()}, tmp_path / "a.ckpt")
    assert_loads(tmp_path / "a.ckpt", saved)


@pytest.mark.parametrize("wrap", [compiled_inside, nn.DataParallel, lambda model: named("net", model)])
def test_a_model_loaded_inside_a_wrapper(tmp_path, wrap):
    save_model(saved := tied(), tmp_path / "a.safetensors")
    assert_loads(tmp_path / "a.safetensors", saved, wrap(tied()))


@reads_pickles
def test_a_file_with_two_models(tmp_path):
    torch.save(nn.ModuleDict({"online": tied(), "target": (saved := tied())}).state_dict(), tmp_path / "a.pt")
    with pytest.raises(ValueError, match=r"online\., target\.: choose one"):
        load_checkpoint(tied(), tmp_path / "a.pt")
    assert_loads(tmp_path / "a.pt", saved, prefix="target")


@reads_pickles
def test_one_layer_is_not_taken_for_the_model(tmp_path):
    torch.save(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3)).state_dict(), tmp_path / "a.pt")
    with pytest.raises(ValueError, match="does not fit"):
        load_checkpoint(nn.Linear(2, 2), tmp_path / "a.pt")


@pytest.mark.parametrize(
    ("name", "save"),
    [("model.safetensors", save_file), pytest.param("pytorch_model.bin", torch.save, marks=reads_pickles)],
)
def test_hugging_face_folders(tmp_path, name, save):
    with pytest.raises(ValueError, match="a folder with none of"):
        load_checkpoint(tied(), tmp_path)
    state = (saved := tied()).state_dict()
    del state["1.weight"]
    shards = {key: f"{key}-{name}" for key in state}
    for key, shard in shards.items():
        save({key: state[key]}, tmp_path / shard)
    (tmp_path / f"{name}.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_loads(tmp_path, saved)
    (tmp_path / shards["0.bias"]).unlink()
    with pytest.raises(ValueError, match=r"no such file.*0\.bias"):
        load_checkpoint(tied(), tmp_path)
    save(state, tmp_path / name)
    assert_loads(tmp_path, saved)


@pytest.mark.parametrize(
    ("layout", "prefix"),
    [
        (lambda state, other: {"policy": state, "optimizer": {"state": {0: {"step": torch.ones(())}}}}, None),
        (lambda state, other: {"actor_state_dict": state, "loss": torch.ones(()), "dtype": np.float32}, None),
        (lambda state, other: {"module": state, "epoch": 3}, None),
        (lambda state, other: {**state, "epoch": 3}, None),
        (lambda state, other: (state, {"lr": 0.1}, 3), None),
        (lambda state, other: {"model": other, "ema": state}, "ema"),
    ],
)
@reads_pickles
def test_a_state_dict_is_found_under_any_key(tmp_path, layout, prefix):
    saved, other = nn.Linear(2, 3), nn.Linear(2, 3)
    torch.save(layout(saved.state_dict(), other.state_dict()), tmp_path / "a.pt")
    assert torch.equal(load_checkpoint(nn.Linear(2, 3), tmp_path / "a.pt", prefix).weight, saved.weight)


@reads_pickles
def test_two_models_that_fit_are_not_chosen_between(tmp_path):
    torch.save({name: nn.Linear(2, 3).state_dict() for name in ("online", "target")}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="choose one with --prefix"):
        load_checkpoint(nn.Linear(2, 3), tmp_path / "a.pt")


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@reads_pickles
def test_a_newer_pickle_protocol_is_named(tmp_path):
    torch.save(nn.Linear(2, 3).state_dict(), tmp_path / "a.pt", pickle_protocol=4)
    with pytest.raises(ValueError, match="pickle_protocol=4"):
        load_checkpoint(nn.Linear(2, 3), tmp_path / "a.pt")


def adapted(**options):
    peft = pytest.importorskip("peft")
    return peft.get_peft_model(base(), peft.LoraConfig(**{"r": 2, "target_modules": ["0"], **options}))


def base():
    torch.manual_seed(5)
    return nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2))


@pytest.mark.parametrize("safe", [True, pytest.param(False, marks=reads_pickles)])
def test_an_adapter_is_loaded_into_a_model_that_has_one(tmp_path, safe):
    saved = adapted(modules_to_save=["2"])
    for each in saved.parameters():
        each.data += each.requires_grad
    saved.save_pretrained(tmp_path, safe_serialization=safe)
    torch.testing.assert_close(
        load_checkpoint(adapted(modules_to_save=["2"]), tmp_path).state_dict(), saved.state_dict()
    )


@pytest.mark.parametrize(
    ("saved", "own", "message"),
    [
        ({"lora_alpha": 32}, {}, "saved with lora_alpha=32, but the model's has 8"),
        ({"r": 3}, {}, "does not fit the model"),
        ({"target_modules": ["0", "2"]}, {}, "only one of them has base_model.model.2.lora_A"),
        ({}, {"target_modules": ["0", "2"]}, "only one of them has base_model.model.2.lora_A"),
    ],
)
def test_another_adapter_is_refused(tmp_path, saved, own, message):
    adapted(**saved).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=message):
        load_checkpoint(adapted(**own), tmp_path)


@reads_pickles
def test_the_policy_in_a_zip_of_stable_baselines(tmp_path):
    with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive, archive.open("policy.pth", "w") as file:
        torch.save({"actor." + key: each + 1 for key, each in base().state_dict().items()}, file)
    torch.testing.assert_close(load_checkpoint(base(), tmp_path / "agent.zip")[0].weight, base()[0].weight + 1)
