"""The features that an atom starts with."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ...graph.layout import take
from .angular import degrees_of_rows
from .config import DPA4Config
from .edges import Edges
from .layers import Init, RMSNorm


class Seed(nn.Module):
    degree: Tensor

    def __init__(self, config: DPA4Config, n_types: int, init: Init) -> None:
        super().__init__()
        C = config.channels
        De, Dt = min(C, 128), min(32, max(8, C // 4))
        Dr = max(32, De - 2 * Dt)
        Dh = min(256, max(2 * De, Dr + 2 * Dt))
        self.n_axes, self.parts = min(4 if De < 64 else 8, max(1, De - 1)), [Dr, Dt, Dt]
        self.embedding = init.type_table(n_types, Dt)
        self.Wa, self.Wb = init.normal(config.n_radial, Dr), init.normal(Dr, Dr)
        self.Wc, self.Wd = init.normal(Dr + 2 * Dt, Dh), init.normal(Dh, De)
        self.We = init.constant(0, De * self.n_axes, 2 * C)
        self.scale_norm, self.shift_norm = (
            RMSNorm([1, C], config.eps, init) if config.edge_norm else nn.Identity() for _ in range(2)
        )
        self.log_scale, self.log_shift = (init.constant(math.log(0.01), 1) for _ in range(2))
        self.register_buffer("degree", degrees_of_rows(config.degrees[0])[1:], persistent=False)

    def forward(self, edges: Edges) -> Tensor:
        """[(L + 1)^2, N, C]. The last map of each radial net is applied after the sum over edges."""
        summed_products = edges.graph.summed_products
        nu = (0.25 + summed_products(edges.f, edges.f)).rsqrt()

        of_distance, of_neighbor, of_center = self.Wc.split(self.parts)
        types = edges.of_types(self.embedding @ of_center, self.embedding @ of_neighbor)
        G = silu(silu(edges.rbf @ self.Wa) @ (self.Wb @ of_distance) + types)
        s = edges.f / edges.r * torch.cat([torch.ones_like(edges.r), edges.vec / edges.r], dim=1)
        J = self._invariants(nu * summed_products(edges.voiced(s), G))
        if spin := edges.spin:
            J = J + spin.gamma * self._invariants(nu * summed_products(edges.f * spin.of_neighbor, G))
        scale, shift = (J.flatten(1) @ self.We).chunk(2, dim=1)
        scalars = take(edges.embedding, edges.graph.center_types)
        scalars = scalars if edges.c is None else scalars + edges.c
        scalars = scalars if spin is None else scalars + spin.own_length
        scalars = scalars * (1 + self.log_scale.exp() * self.scale_norm(scale).tanh())
        scalars = scalars + self.log_shift.exp() * self.shift_norm(shift).tanh()
        if not len(self.degree):
            return scalars[None]

        Y = edges.rows((0,), len(self.degree) + 1).flatten(1)
        moments = (nu * summed_products(edges.voiced(Y), edges.hidden))[:, 1:].transpose(0, 1)
        rows = moments @ edges.W_last.index_select(1, self.degree).transpose(0, 1)
        if spin is None:
            return torch.cat([scalars[None], rows])
        vectors = spin.own_vector + nu * summed_products(edges.f * spin.neighbor_rows, spin.neighbor_weights)
        return torch.cat([scalars[None], rows[:3] + vectors.transpose(0, 1), rows[3:]])

    def _invariants(self, sums: Tensor) -> Tensor:
        """[N, De, n_axes], from sums over edges [N, rows, Dh]."""
        B = sums @ self.Wd
        return (B[..., None] * B[:, :, None, : self.n_axes]).sum(1)
