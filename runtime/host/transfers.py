"""Copies between the host and a GPU that make the host wait as seldom as they can."""

from typing import Any

import torch
from torch import Tensor

from ..frames import is_tensor


def sent(values: Any, device: torch.device) -> Tensor:
    """An array or a tensor. The caller may change it afterwards."""
    if is_tensor(values):
        return values.to(device)
    return torch.from_numpy(values.copy()).to(device, non_blocking=True)  # torch wants it writable


def fetched(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """From one device, after one wait."""
    copies = {name: values.to("cpu", non_blocking=True) for name, values in tensors.items()}
    for device in {values.device for values in tensors.values() if values.is_cuda}:
        torch.cuda.current_stream(device).synchronize()
    return copies
