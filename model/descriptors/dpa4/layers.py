"""Initial weights, norms and per-degree maps. Node features are [(L + 1)^2, N, C]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...nn.layers import Maker
from ...nn.mlp import normal
from .angular import degrees_of_rows


class Init:
    """Draws parameters. The last two axes of a shape are a matrix, unless `rows` or `fans` say otherwise."""

    def __init__(self, make: Maker) -> None:
        self.make, self.dtype = make, make.dtype

    def constant(self, value: float, *shape: int) -> nn.Parameter:
        return nn.Parameter(torch.full(shape, value, dtype=self.dtype))

    def normal(self, *shape: int, std: float | None = None) -> nn.Parameter:
        return normal(shape, 0, sum(shape[-2:]) ** -0.5 if std is None else std, *self.make)

    def truncated(self, *shape: int, fans: int | None = None, scale: float = 1.0) -> nn.Parameter:
        values = nn.init.trunc_normal_(torch.empty(shape, dtype=torch.float64), 0, 1, -3, 3, self.make.random)
        return nn.Parameter((values * scale / math.sqrt(fans or sum(shape[-2:]))).to(self.dtype))

    def uniform(self, *shape: int) -> nn.Parameter:
        values = 2 * torch.rand(shape, dtype=torch.float64, generator=self.make.random) - 1
        return nn.Parameter((values / math.sqrt(shape[-2])).to(self.dtype))

    def type_table(self, n_types: int, width: int) -> nn.Parameter:
        """With DeePMD-kit's spare row, which is never read."""
        table = self.normal(n_types + 1, width, std=(n_types + width) ** -0.5)
        table.detach()[-1] = 0
        return table


def normalised(x: Tensor, eps: float) -> Tensor:
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


class RMSNorm(nn.Module):
    def __init__(self, shape: Sequence[int], eps: float, init: Init) -> None:
        super().__init__()
        self.gain, self.eps = init.constant(1, *shape), eps

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * normalised(x, self.eps)


class PerDegree(nn.Module):
    """One matrix for each degree."""

    degree: Tensor

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight
        self.register_buffer("degree", degrees_of_rows(len(weight) - 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.index_select(0, self.degree)


class EquivariantNorm(nn.Module):
    """Gives each degree the same say in the variance. Only scalars are centred and shifted."""

    degree: Tensor
    share: Tensor
    is_scalar: Tensor

    def __init__(self, degree: int, width: int, delta: float, init: Init) -> None:
        super().__init__()
        self.gain, self.bias, self.delta = init.constant(1, degree + 1, 1, width), init.constant(0, 1, width), delta
        ell = degrees_of_rows(degree)
        share = 1 / ((degree + 1) * (2 * ell[:, None, None].double() + 1))
        self.register_buffer("degree", ell, persistent=False)
        self.register_buffer("share", share.to(init.dtype), persistent=False)
        self.register_buffer("is_scalar", (ell[:, None, None] == 0).to(init.dtype), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.gain.dtype)
        x = x - self.is_scalar * x.mean(2, keepdim=True)
        variance = (self.share * x.square().mean(2, keepdim=True)).sum(0)
        return self.gain.index_select(0, self.degree) * x * (variance + self.delta).rsqrt() + self.is_scalar * self.bias
