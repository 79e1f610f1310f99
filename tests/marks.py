import shutil

import pytest
import torch

from trainability.numerics.files.pickles import SAFE_TORCH

reads_pickles = pytest.mark.skipif(
    torch.__version__ < SAFE_TORCH, reason=f"torch files are refused before torch {SAFE_TORCH}"
)
needs_coq = pytest.mark.skipif(not shutil.which("coqc"), reason="Coq is not installed; .ci/run installs it")
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch 2.16 removed TorchScript")
