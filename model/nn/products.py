"""Matrix products by the fastest route that torch offers."""

from typing import Any

import torch
from torch import Tensor, nn

from ...runtime.torch_private import is_gradient_wanted, is_traced, onednn_linear
from ..graph.layout import take

LARGE = 20_000  # entries of a weight matrix


def suits_onednn(matrix: Tensor) -> bool:
    """On AMD processors oneDNN is twice as fast as the MKL behind torch.mm, which leaves AVX-512 unused."""
    usable = matrix.is_cpu and matrix.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    return usable and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        dense = b if b.T.is_contiguous() else b.contiguous()  # for a slice, oneDNN takes its slow reference loop
        return onednn_linear()(a, dense.T, None, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), (gradient,) = context.saved_tensors, gradients
        wants_a, wants_b = (is_gradient_wanted(node) for node, _ in context.next_functions)
        return (
            _OneDnnProduct.apply(gradient, b.T) if wants_a else None,
            _OneDnnProduct.apply(a.T, gradient) if wants_b else None,
        )


def product(x: Tensor, matrix: Tensor) -> Tensor:
    """x @ matrix, for many rows x [n, n_in]."""
    plain = is_traced(x) or not len(x) or not suits_onednn(matrix) or torch.is_autocast_enabled("cpu")
    return x @ matrix if plain else _OneDnnProduct.apply(x, matrix)


class GridProduct(nn.Module):
    """Multiplies two functions that are given by their coefficients [R, n]: on a grid of G points, and back."""

    to_grid: Tensor  # [G, R]
    from_grid: Tensor  # [R, G]

    def __init__(self, to_grid: Tensor, from_grid: Tensor) -> None:
        super().__init__()
        self.register_buffer("to_grid", to_grid.contiguous(), persistent=False)
        self.register_buffer("from_grid", from_grid.contiguous(), persistent=False)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.from_grid @ ((self.to_grid @ x) * (self.to_grid @ y))


def grouped_product(x: Tensor, matrices: Tensor, net: Tensor) -> Tensor:
    """x[g] @ matrices[net[g]] for x [G, K, n_in]."""
    if is_traced(net) or not net.is_cpu or not len(net) or matrices[0].numel() < LARGE:
        return x @ take(matrices, net).to(x.dtype)
    # Outside a trace the data may steer a loop, which spares copying large matrices and their gradients.
    used, counts = (values.tolist() for values in net.unique_consecutive(return_counts=True))
    each = matrices.to(x.dtype).unbind()
    parts = [product(rows.flatten(0, 1), each[k]) for k, rows in zip(used, x.split(counts), strict=True)]
    return torch.cat(parts).unflatten(0, x.shape[:2])
