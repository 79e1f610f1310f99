"""The lint rule on torch's private names."""

import runpy
from pathlib import Path

import pytest

private_names = runpy.run_path(str(Path(__file__).parent.parent / "build_support/private_names.py"))["private_names"]


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.utils import _pytree as pytree",
        "from torch.utils._python_dispatch import TorchDispatchMode",
        "torch._C._functorch.anything()",
        "nn.modules.batchnorm._BatchNorm",
        "weight._version",
        "model._forward_hooks.clear()",
        "getattr(optimizer, '_optimizer_step_pre_hooks')",
        "vars(model)['_orig_mod']",
    ],
)
def test_a_private_name_is_found(source):
    assert {line for line, _ in private_names(f"\n{source}")} == {2}


@pytest.mark.parametrize(
    "source", ["torch.__version__", "self._base = 1\nother._base", "row._replace(a=1)", "name + '_low'", "torch.vmap"]
)
def test_public_names_and_our_own_pass(source):
    assert not list(private_names(source))
