"""What serves a GPU, as far as it can be run on a CPU."""

from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import trainability as tr
from tests.numerics.zoo import ZOO
from trainability.numerics.backend.model import isolation, kernels, precision
from trainability.numerics.backend.tensors import map_tensors
from trainability.numerics.runtime.devices import moved

RANKS = ["readiness", "strength", "entk_rank", "smoothness"]
HAS_FP32_PRECISION = hasattr(torch.backends, "fp32_precision")


def measured(name):
    model, inputs, labels = ZOO[name]()
    return tr.diagnose(model, (inputs, labels), "cross_entropy", diagnostics=RANKS).to_dict()


class CoarseHardware(TorchDispatchMode):
    """Rounds the operands of float32 products, as TF32 does."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward"):
            args = map_tensors(lambda each: each.half().float() if each.dtype == torch.float32 else each, args)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["mlp", "hand_written_cnn", "transformer"])
def test_reduced_precision_does_not_reach_the_results(name, monkeypatch):
    expected = measured(name)
    with CoarseHardware():
        model, inputs, labels = ZOO[name]()
        monkeypatch.setattr(precision, "is_reduced", lambda device, kind: False)
        coarse = tr.readiness(model, (inputs, labels), "cross_entropy").strength
        monkeypatch.setattr(precision, "is_reduced", lambda device, kind: True)
        assert measured(name) == pytest.approx(expected, rel=3e-6)
    assert coarse != pytest.approx(expected["strength"], rel=3e-6)


@contextmanager
def setting(backend, name, value):
    before = backend.fp32_precision
    setattr(backend, name, value)
    try:
        yield
    finally:
        if name == "allow_tf32":
            backend.allow_tf32 = not value
        backend.fp32_precision = before


@pytest.mark.skipif(HAS_FP32_PRECISION, reason="this torch has two spellings, which the next test reads")
def test_tf32_is_read_where_it_has_one_spelling(monkeypatch):
    assert (precision.allows_tf32("matmul"), precision.allows_tf32("conv")) == (False, True)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert (precision.allows_tf32("matmul"), precision.allows_tf32("conv")) == (True, False)


@pytest.mark.skipif(not HAS_FP32_PRECISION, reason="this torch has no fp32_precision")
def test_both_spellings_of_tf32_are_read():
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    assert (precision.allows_tf32("matmul"), precision.allows_tf32("conv")) == (False, True)
    with setting(matmul, "allow_tf32", True):
        assert precision.allows_tf32("matmul")
    with setting(conv, "fp32_precision", "ieee"), setting(matmul, "fp32_precision", "tf32"):
        assert (precision.allows_tf32("matmul"), precision.allows_tf32("conv")) == (True, False)


@contextmanager
def bfloat16_allowed():
    """Checks at its end that it still is."""
    if HAS_FP32_PRECISION:
        with setting(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"):
            yield
            assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"
        return
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision(before)


def test_a_cpu_that_is_allowed_bfloat16():
    model = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Tanh(), torch.nn.Linear(128, 32))
    data = torch.randn(128, 128), torch.arange(128) % 32
    expected = tr.readiness(model, data, "cross_entropy").to_dict()
    with bfloat16_allowed():
        assert tr.readiness(model, data, "cross_entropy").to_dict() == pytest.approx(expected, rel=3e-6)


@pytest.mark.parametrize("name", ["lstm", "gru", "projected_lstm", "packed_sequences"])
def test_recurrent_layers_as_they_run_on_a_gpu(name, monkeypatch):
    expected = measured(name)
    monkeypatch.setattr(isolation, "plain_kernels", lambda model, _: kernels.plain_kernels(model, torch.device("cuda")))
    assert measured(name) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("device", "dtype", "asked"),
    [("mps", torch.float64, torch.float32), ("mps", torch.int64, None), ("cuda", torch.float64, None)],
)
def test_float64_is_not_sent_to_apples_gpus(device, dtype, asked):
    moved(tensor := Mock(dtype=dtype), torch.device(device))
    tensor.to.assert_called_once_with(torch.device(device), asked)
