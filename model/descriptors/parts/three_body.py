"""Embeds each pair of edges by its angle and types: se_e3_tebd, and a block of DPA-2."""

from typing import Any

import torch
from torch import Tensor, nn

from ...graph.layout import take
from ...nn.layers import Maker
from ...nn.mlp import MLP, Layer
from .environment import Environment
from .slots import Slots


class ThreeBody(nn.Module):
    """The mean over pairs of edges of c g, with c = h_e . h_f and g an embedding of c and the two types.

    The nets are a few channels wide and the pairs are many, so channels come first: [channels, N, K, K].
    """

    def __init__(
        self, config: Any, environment: Environment, n_slots: int, widths: list[int], make: Maker, smooth: bool = True
    ) -> None:
        super().__init__()
        self.environment, self.n_slots, self.smooth = environment, n_slots, smooth
        width, strip = 2 * config.tebd_dim, config.tebd_input_mode == "strip"
        options = config.activation_function, config.resnet_dt, *make
        self.net = MLP(1, [1 if strip else 1 + width, *widths], *options)
        self.type_net = MLP(1, [width, *widths], *options) if strip else None

    def forward(self, slots: Slots, Y: Tensor) -> Tensor:
        h = slots.X[..., 1:]
        c = (h @ h.mT)[None]
        first, *rest = self.net.stages()
        g = _apply(first, c) if self.type_net else _apply_with_types(first, c, take(Y, slots.u).permute(2, 0, 1))
        for layer in rest:
            g = _apply(layer, g)
        if self.type_net:
            y = torch.cat(torch.broadcast_tensors(Y[:, None], Y[None]), dim=-1).flatten(0, 1)
            pair = slots.u[:, :, None] * len(Y) + slots.u[:, None]
            gain = take(self.type_net(y), pair).permute(3, 0, 1, 2)
            g = g * (1 + (slots.w * slots.w.mT * gain if self.smooth else gain))
        return (c * g).sum((2, 3)).T / self.n_slots**2


def _times(matrix: Tensor, x: Tensor) -> Tensor:
    """x W, for x with its channels first."""
    if len(matrix) == 1:
        return matrix.view(-1, *[1] * (x.dim() - 1)) * x
    return (matrix.T @ x.flatten(1)).view(matrix.shape[1], *x.shape[1:])


def _apply(layer: Layer, x: Tensor) -> Tensor:
    return layer.finish(_times(layer.matrix[0], x), x, lambda vectors: vectors.view(-1, 1, 1, 1), axis=0)


def _apply_with_types(layer: Layer, c: Tensor, T: Tensor) -> Tensor:
    """The layer on [c, T_j, T_k], where T is [width, N, K]. Types are mapped for each edge, not for each pair."""
    if layer.copies:
        shape = len(T), *c.shape[1:]
        return _apply(layer, torch.cat([c, T[..., None].expand(shape), T[:, :, None].expand(shape)]))
    of_c, of_j, of_k = layer.matrix[0].split([1, len(T), len(T)])
    y = _times(of_c, c) + _times(of_j, T)[..., None] + _times(of_k, T)[:, :, None]
    return layer.finish(y, c, lambda vectors: vectors.view(-1, 1, 1, 1), axis=0)
