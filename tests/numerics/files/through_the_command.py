"""Files as `trainability diagnose` reads them. The command takes its model and its loss from this very file."""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from trainability.commands.main import main

HERE = "tests.numerics.files.through_the_command"
model, batches = None, []


def build():
    return sys.modules[HERE].model


def recording_loss(outputs, labels):
    sys.modules[HERE].batches.append((outputs.detach(), labels))
    return outputs.square().mean()


class Echo(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones((), dtype=torch.float64))

    def forward(self, inputs):
        return self.scale * inputs


def diagnose(module, checkpoint, data, *options):
    """What the command calls bad input raises a ValueError."""
    global model
    model, batches[:] = module, []
    line = ["diagnose", checkpoint, "--data", data, "--diagnostic", "loss", *options]
    line += ["--model", f"{__file__}:build", "--loss", f"{__file__}:recording_loss"]
    with (
        mock.patch.multiple(sys, argv=["trainability", *map(str, line)], path=sys.path.copy()),
        contextlib.redirect_stderr(io.StringIO()) as errors,
        pytest.raises(SystemExit) as ending,
    ):
        main()
    if ending.value.code == 2:
        raise ValueError(errors.getvalue())
    assert not ending.value.code, errors.getvalue()


def load_checkpoint(module, path, prefix=None):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "data.npz"), inputs=np.eye(2), labels=np.zeros(2))
        diagnose(module, path, data, *(["--prefix", prefix] if prefix else []))
    return module


def load_data(path, label_columns=()):
    """The inputs and labels of the last pass, which is over all the data."""
    save_file(Echo().state_dict(), checkpoint := path.with_name("echo.safetensors"))
    diagnose(Echo(), checkpoint, path, *(f"--label-column={each}" for each in label_columns))
    return batches[-1]
