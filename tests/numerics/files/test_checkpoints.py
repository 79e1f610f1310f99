import os

import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn

from trainability.numerics.files.checkpoints import load_checkpoint
from trainability.numerics.files.datasets import load_data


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
    with pytest.raises(ValueError, match="Python objects"):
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
def test_bad_checkpoints_are_named(tmp_path, saved, message):
    torch.save(saved, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=message):
        load_checkpoint(tied(), tmp_path / "a.pt")


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz"])
def test_a_damaged_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(ValueError, match="damaged"):
        load_data(tmp_path / name)
