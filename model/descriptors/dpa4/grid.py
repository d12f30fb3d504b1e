"""The non-linear maps of node features: products of two functions on the sphere, or on SO(3)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from ...nn.products import GridProduct
from .angular import degrees_of_rows, grid_tables
from .layers import Init


class GridNet(nn.Module):
    """The gated product of x W_x and y W_y, mapped back by W_out.

    Its operation is a mixture of `branches` products if that is above 0, else a wide product if `mlp`, else a
    plain one. With `joint`, x is y, and each factor of the wide product reads both W_x and W_y.
    """

    metric: Tensor  # [R, 1, 1]: the scalar part of a product is the sum of metric x y
    row: Tensor  # [R]: each coefficient's (l, m)
    matrix: Tensor  # [R]: its (l, k)
    sum_frames: Tensor  # [(L + 1)^2, R]
    is_scalar: Tensor  # [R, 1, 1]

    def __init__(
        self,
        degree: int,
        frames: int | None,
        width: int,
        streams: int,
        branches: int,
        mlp: bool,
        joint: bool,
        init: Init,
    ) -> None:
        super().__init__()
        self.n_frames, self.streams, self.branches = 2 * (frames or 0) + 1, streams, branches
        self.joint = joint and mlp and not branches
        self.W_gate = init.normal(2 * width, streams * width, std=0.01)
        n_in, wide = width * (1 + self.joint), width * (branches or 2 * mlp)
        self.W_left, self.W_right = (init.uniform(n_in, wide) if wide else None for _ in range(2))
        self.W_route = init.uniform(2 * width, branches) if branches else None
        self.W_o = init.uniform(width if branches else wide, width) if wide else None

        T, P, row, place = grid_tables(degree, frames)
        self.on_grid = GridProduct(T.to(init.dtype), P.to(init.dtype))
        tables = {"metric": (P[0] @ T.square())[:, None, None], "sum_frames": one_hot(row).T}
        for name, table in (tables | {"is_scalar": (row == 0)[:, None, None]}).items():
            self.register_buffer(name, table.to(init.dtype).contiguous(), persistent=False)
        self.register_buffer("row", row, persistent=False)
        self.register_buffer("matrix", degrees_of_rows(degree)[row] * self.n_frames + place, persistent=False)

    def forward(
        self, x: Tensor, y: Tensor, W_x: Tensor, W_y: Tensor, W_out: Tensor, p: Tensor, q: Tensor, only_scalar: bool
    ) -> Tensor:
        """x, y: [(L + 1)^2, n, C], where n counts atoms and their streams. p, q: [n, width] drive the gates.
        W_x, W_y: [L + 1, C, frames width]. W_out: [L + 1, frames width, C].
        """
        W_x, W_y = (W.unflatten(2, (self.n_frames, -1)).transpose(1, 2).flatten(0, 1) for W in (W_x, W_y))
        if self.joint:
            W_x = W_y = torch.cat([W_x, W_y], dim=2)
        if self.W_left is not None and self.W_right is not None:
            W_x, W_y = W_x @ self.W_left, W_y @ self.W_right
        X, Y = (z.index_select(0, self.row) @ W.index_select(0, self.matrix) for z, W in ((x, W_x), (y, W_y)))
        if only_scalar:
            product = (self.metric * X * Y).sum(0, keepdim=True)
        else:
            product = self.on_grid(X.flatten(1), Y.flatten(1)).reshape(X.shape)

        drivers = torch.cat([p, q], dim=1)
        if self.W_route is not None and self.branches > 1:
            shares = (drivers @ self.W_route).softmax(1)[..., None]
            product = (shares * product.unflatten(2, (self.branches, -1))).sum(2)
        if self.W_o is not None:
            product = product @ self.W_o
        by_stream = drivers.unflatten(0, (-1, self.streams)).transpose(0, 1)
        gate = by_stream @ self.W_gate.unflatten(1, (self.streams, -1)).transpose(0, 1)
        n = len(product)
        product = product * gate.transpose(0, 1).flatten(0, 1).sigmoid() + self.is_scalar[:n] * (silu(p) * q)

        out = product @ W_out.unflatten(1, (self.n_frames, -1)).flatten(0, 1).index_select(0, self.matrix[:n])
        return out if only_scalar else (self.sum_frames @ out.flatten(1)).view(len(x), *out.shape[1:])


class FeedForward(nn.Module):
    def __init__(
        self, degree: int, frames: int | None, channels: int, width: int, branches: int, mlp: bool, init: Init
    ) -> None:
        super().__init__()
        self.width = width
        self.net = GridNet(degree, frames, width, 1, branches, mlp, True, init)
        self.W_1 = init.truncated(degree + 1, channels, 2 * self.net.n_frames * width)
        self.W_2 = init.constant(0, degree + 1, self.net.n_frames * width, channels)

    def forward(self, x: Tensor, only_scalar: bool) -> Tensor:
        W_x, W_y = self.W_1.chunk(2, dim=2)
        p, q = (x[0] @ W[0, :, : self.width] for W in (W_x, W_y))
        return self.net(x, x, W_x, W_y, self.W_2, p, q, only_scalar)


class ScalarFeedForward(nn.Module):
    def __init__(self, channels: int, width: int, init: Init) -> None:
        super().__init__()
        self.W_1, self.W_2 = init.truncated(1, channels, 2 * width), init.constant(0, 1, width, channels)

    def forward(self, x: Tensor, only_scalar: bool) -> Tensor:
        value, gate = (x[:1] @ self.W_1[0]).chunk(2, dim=2)
        return (value * silu(gate)) @ self.W_2[0]


class MessageProduct(nn.Module):
    """The product of the summed messages with an atom's own features, stream by stream."""

    def __init__(
        self, degree: int, frames: int, streams: int, width: int, branches: int, mlp: bool, init: Init
    ) -> None:
        super().__init__()
        self.net = GridNet(degree, frames, width, streams, branches, mlp, False, init)
        self.W_expand = init.uniform(degree + 1, width, self.net.n_frames * width)
        self.W_contract = init.uniform(degree + 1, self.net.n_frames * width, width)
        self.scale = init.constant(0.001, streams, width)

    def forward(self, messages: Tensor, h: Tensor) -> Tensor:
        x, y = (z.unflatten(2, self.scale.shape).flatten(1, 2) for z in (messages, h))
        product = self.net(x, y, self.W_expand, self.W_expand, self.W_contract, x[0], y[0], False)
        return self.scale.flatten() * product.reshape(messages.shape)
