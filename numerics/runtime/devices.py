"""Whether torch can compute on a device, and moving tensors to one."""

import torch


def usable_device(name: str) -> torch.device:
    try:
        trial = torch.zeros(1, device=name)
        trial.item()  # The meta device makes tensors, but holds no values.
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"device {name!r} cannot be used: {str(error).splitlines()[0]}") from error
    return trial.device


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The tensor on the device. Apple's GPUs have no float64, so there it becomes float32."""
    return tensor.to(device, torch.float32 if device.type == "mps" and tensor.dtype == torch.float64 else None)
