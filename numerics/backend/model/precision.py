"""Full float32 accuracy, where torch is set to multiply in TF32 or bfloat16.

Those keep three digits or fewer. torch's switches for them apply to every thread, so they are left as they are, and
the products that they govern are taken in float64 instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...runtime import thread_state
from ..tensors import map_tensors

_PRODUCTS = {
    "matmul": {"mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "addbmm_"},
    "conv": {"convolution", "convolution_backward"},
}
_REDUCED = ("tf32", "bf16")


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    operators = {name for kind, names in _PRODUCTS.items() if is_reduced(device, kind) for name in names}
    mode = Widening(operators)
    try:
        thread_state.set_dispatch_mode(mode, bool(operators))
        yield
    finally:
        thread_state.set_dispatch_mode(mode, False)


def is_reduced(device: torch.device, kind: str) -> bool:
    """Whether float32 products of this kind, "matmul" or "conv", lose precision on the device."""
    if device.type == "cuda":
        return allows_tf32(kind) and torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu":
        return False
    older = "bf16" if kind == "matmul" and not hasattr(torch.backends, "fp32_precision") else "none"
    setting = getattr(getattr(torch.backends.mkldnn, kind, None), "fp32_precision", older)
    return setting in _REDUCED and _cpu_rounds(kind)


def allows_tf32(kind: str) -> bool:
    """Once `fp32_precision` has been set, reading the older `allow_tf32` may raise."""
    backend: Any = torch.backends.cuda.matmul if kind == "matmul" else torch.backends.cudnn
    if hasattr(torch.backends, "fp32_precision"):
        return (backend if kind == "matmul" else backend.conv).fp32_precision in _REDUCED
    return bool(backend.allow_tf32)


def _cpu_rounds(kind: str) -> bool:
    """Most processors have no such arithmetic, whatever the setting."""
    values = torch.full((128, 128), 1 + 2**-14, dtype=torch.float32, device="cpu")
    images = values.view(16, 16, 8, 8)
    product = values @ values / 128 if kind == "matmul" else functional.conv2d(images, images) / 1024
    return bool(product.min() == 1)


class Widening(thread_state.DispatchMode):
    def __init__(self, operators: set[str]) -> None:
        super().__init__()
        self._operators = operators

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, dict(kwargs or {})
        if name not in self._operators or args[0].dtype != torch.float32:
            return func(*args, **kwargs)
        target = args[0] if name.endswith("_") else kwargs.pop("out", None)
        wide = func.overloadpacket.default(*map_tensors(Tensor.double, args), **kwargs)
        return map_tensors(Tensor.float, wide) if target is None else target.resize_(wide.shape).copy_(wide)
