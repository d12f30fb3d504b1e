"""Pieces that the DPA descriptors share."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from .mlp import normal

UpdateStyle = Literal["res_avg", "res_incr", "res_residual"]


class Maker(NamedTuple):
    """The precision of new weights, and where their random numbers come from."""

    dtype: torch.dtype
    random: torch.Generator


class Linear(nn.Module):
    def __init__(self, n_in: int, n_out: int, make: Maker, bias: bool = True) -> None:
        super().__init__()
        self.matrix = normal((n_in, n_out), 0, (n_in + n_out) ** -0.5, *make)
        self.bias = normal((n_out,), 0, 1, *make) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        y = x * self.matrix[0] if len(self.matrix) == 1 else x @ self.matrix
        return y if self.bias is None else y + self.bias

    def of_parts(self, *parts: Tensor) -> list[Tensor]:
        """Terms whose sum is the map of the concatenated parts; the first holds the bias.

        Each part is multiplied before it is gathered, so the concatenation is never built.
        """
        blocks = self.matrix.split([part.shape[-1] for part in parts])
        first, *rest = (part @ block for part, block in zip(parts, blocks, strict=True))
        return [first if self.bias is None else first + self.bias, *rest]


class LayerNorm(nn.Module):
    def __init__(self, width: int, eps: float | None, trainable: bool, make: Maker) -> None:
        super().__init__()
        self.eps = 1e-5 if eps is None else eps
        self.matrix = nn.Parameter(torch.ones(width, dtype=make.dtype), trainable)
        self.bias = nn.Parameter(torch.zeros(width, dtype=make.dtype), trainable)

    def forward(self, x: Tensor) -> Tensor:
        x = x - x.mean(-1, keepdim=True)
        return self.matrix * x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt() + self.bias


class Residual(nn.Module):
    """Combines a state with the terms of its update."""

    def __init__(self, n_terms: int, width: int, style: UpdateStyle, scale: float, init: str, make: Maker) -> None:
        super().__init__()
        self.style = style
        mean, std = (scale, 0.0) if init == "const" else (0.0, scale)
        for k in range(n_terms if style == "res_residual" else 0):
            self.register_parameter(str(k), normal((width,), mean, std, *make))

    def scale(self, k: int) -> Tensor:
        """Of term k, in the style res_residual."""
        return getattr(self, str(k))

    def forward(self, x: Tensor, terms: Sequence[Tensor]) -> Tensor:
        if self.style == "res_residual":
            return sum((self.scale(k) * term for k, term in enumerate(terms)), x)
        if self.style == "res_incr":
            return x + sum(terms) / math.sqrt(len(terms))
        return sum(terms, x) / math.sqrt(len(terms) + 1)


def unit(x: Tensor, floor: float) -> Tensor:
    """x / max(|x|, floor), with a finite gradient at 0."""
    return x * x.square().sum(-1, keepdim=True).clamp(min=floor**2).rsqrt()


def symmetrised(Q: Tensor, n_axes: int) -> Tensor:
    """[N, 3, Z] -> [N, n_axes Z], which no rotation changes. The short index is the slow one."""
    return (Q[:, :, :n_axes, None] * Q[:, :, None]).sum(1).flatten(1) / 3


def softmax_among_slots(logits: Tensor, filled: Tensor, n_slots: int) -> Tensor:
    """Over the last axis, as if there were `n_slots` entries, those not `filled` with a logit of 0."""
    logits = logits * filled
    top = logits.detach().amax(-1, keepdim=True).clamp(min=0)
    shares = (logits - top).exp() * filled
    return shares / (shares.sum(-1, keepdim=True) + (n_slots - filled.sum(-1, keepdim=True)) * (-top).exp())
