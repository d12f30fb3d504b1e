"""What the kernels' wrappers share."""

from typing import Any

import torch
from torch import Tensor
from triton import JITFunction

from ..torch_private import is_traced


def launch(kernel: Any, grid: tuple[int, ...], *tensors: Tensor, **constants: Any) -> None:
    """Kernels ignore strides. The tensors that one writes must be contiguous already."""
    tensors = tuple(tensor.contiguous() for tensor in tensors)
    if isinstance(kernel, JITFunction):
        torch.library.wrap_triton(kernel)[grid](*tensors, **constants)
    elif not is_traced(tensors[0]):  # under TRITON_INTERPRET=1
        kernel[grid](*tensors, **constants)
