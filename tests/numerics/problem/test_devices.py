"""What serves a GPU, as far as it can be run on a CPU."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trainability as tr
from trainability.numerics.torch_compat import full_precision, moved, no_cudnn

HAS_FP32_PRECISION = hasattr(torch.backends, "fp32_precision")
DATA = torch.linspace(-1, 1, 40).view(10, 4), torch.arange(10) % 3


@pytest.fixture
def coarse_products():
    with ExitStack() as undo:
        for each in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul) if HAS_FP32_PRECISION else ():
            undo.callback(setattr, each, "fp32_precision", each.fp32_precision)
        torch.set_float32_matmul_precision("medium")
        yield
        torch.set_float32_matmul_precision("highest")


def calling(function):
    """A model that calls the function in each pass. A Python module is shared with the copy."""
    holder, model = type(sys)("holder"), nn.Linear(4, 3)
    holder.function = function
    model.register_forward_hook(lambda *_: holder.function())
    return model


def test_precision_is_full_for_the_call_and_is_put_back(coarse_products):
    seen = set()
    tr.readiness(calling(lambda: seen.add(torch.get_float32_matmul_precision())), DATA, "cross_entropy")
    assert (seen, torch.get_float32_matmul_precision()) == ({"highest"}, "medium")
    with pytest.raises(ZeroDivisionError):
        tr.readiness(calling(lambda: 1 / 0), DATA, "cross_entropy")
    assert torch.get_float32_matmul_precision() == "medium"


def test_precision_is_put_back_by_the_last_of_two_calls(coarse_products):
    first_began, second_began, seen = threading.Event(), threading.Event(), set()

    def in_first():
        first_began.set()
        assert second_began.wait(60)

    def in_second():
        second_began.set()
        first.result(60)
        seen.add(torch.get_float32_matmul_precision())

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(tr.readiness, calling(in_first), DATA, "cross_entropy")
        assert first_began.wait(60)
        tr.readiness(calling(in_second), DATA, "cross_entropy")
    assert (seen, torch.get_float32_matmul_precision()) == ({"highest"}, "medium")


def test_cudnn_is_switched_for_a_gpu_alone():
    for device, allowed in ("cpu", True), ("cuda", False):
        products, convolutions = full_precision(torch.device(device))
        with products, convolutions:
            assert torch.backends.cudnn.allow_tf32 == allowed
        assert torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(not HAS_FP32_PRECISION, reason="this torch has no fp32_precision")
@pytest.mark.parametrize(("backend", "kind"), [("mkldnn", "matmul"), ("mkldnn", "conv")])
def test_the_newer_settings_are_switched_too(backend, kind, request):
    setting, seen = getattr(getattr(torch.backends, backend), kind), set()
    request.addfinalizer(partial(setattr, setting, "fp32_precision", setting.fp32_precision))
    setting.fp32_precision = "bf16"
    tr.readiness(calling(lambda: seen.add(setting.fp32_precision)), DATA, "cross_entropy")
    assert (seen, setting.fp32_precision) == ({"ieee"}, "bf16")


def test_cudnn_is_put_back_after_recurrent_layers():
    with no_cudnn():
        assert not torch.backends.cudnn.enabled
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize(
    ("device", "dtype", "sent"),
    [("mps", torch.float64, torch.float32), ("mps", torch.int64, torch.int64), ("cuda", torch.float64, torch.float64)],
)
def test_float64_is_not_sent_to_apples_gpus(device, dtype, sent, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, where: (tensor.dtype, where.type))
    assert moved(torch.zeros(1, dtype=dtype), torch.device(device)) == (sent, device)


@pytest.mark.parametrize(
    ("data", "loss"),
    [
        (DATA, nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]))),
        (
            DataLoader(TensorDataset(*DATA), collate_fn=lambda items: torch.utils.data.default_collate(items)),
            "cross_entropy",
        ),
        ((DATA[0].numpy(), None), lambda outputs, _: outputs.square().mean()),
    ],
)
@pytest.mark.parametrize("train", [False, True])
def test_the_default_device_does_not_matter(data, loss, train):
    model = nn.Sequential(nn.Linear(4, 5), nn.Dropout(), nn.Mish(), nn.Linear(5, 3))
    expected = tr.readiness(model, data, loss, batches=2, train=train).to_dict()
    with torch.device("meta"):
        assert tr.readiness(model, data, loss, batches=2, train=train).to_dict() == expected
