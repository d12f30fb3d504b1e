"""What the edges know before any message is passed."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ...graph.graph import Graph
from ...graph.layout import take
from ...nn.layers import Linear
from ..parts.environment import envelope
from .angular import Wigner, edge_frames
from .bridging import Bridge
from .config import DPA4Config
from .layers import Init, RMSNorm
from .spin import SpinTerms


@dataclass(frozen=True)
class Edges:
    graph: Graph
    vec: Tensor  # [E, 3]
    r: Tensor  # [E, 1]
    f: Tensor  # [E, 1], the envelope
    rbf: Tensor  # [E, n_radial]
    D: Tensor  # [2 M + 1, (L + 1)^2, E]; see `Wigner`
    # rho[l] is hidden @ W_last[:, l]. It is only ever read by linear maps, so it is never formed.
    hidden: Tensor  # [E, width]
    W_last: Tensor  # [width, L + 1, C]
    embedding: Tensor  # [T + 1, C]
    c: Tensor | None  # [N, C], what charge and spin add to the embedding of a centre and its neighbours
    log_voice: Tensor | None  # [E, 1]; see `Bridge`
    spin: SpinTerms | None
    selected: dict[tuple[tuple[int, ...], int], Tensor] = field(default_factory=dict)

    def voiced(self, terms: Tensor) -> Tensor:
        """[E, d], weighted by the voice of each neighbour."""
        return terms if self.log_voice is None else terms * self.log_voice.exp()

    def of_types(self, for_center: Tensor, for_neighbor: Tensor, of_frame: Tensor | None = None) -> Tensor:
        """[E, d]: the sum of a row of each table [T, d], and of the centre's row in `of_frame` [N, d]."""
        graph = self.graph
        own, other = take(for_center, graph.center_types), take(for_neighbor, graph.types)
        own = own if of_frame is None else own + of_frame
        return take(own, graph.center) + take(other, graph.neighbor)

    def radial(self, W: Tensor) -> Tensor:
        """[E, d]: the map W [degrees, C, d] of rho[l] + Emb[type_i] + Emb[type_j] + 2 c."""
        by_type = self.embedding @ W.sum(0)
        of_frame = None if self.c is None else self.c @ (2 * W.sum(0))
        of_distance = self.hidden @ (self.W_last[:, : len(W)].flatten(1) @ W.flatten(0, 1))
        rho = of_distance + self.of_types(by_type, by_type, of_frame)
        return rho if self.spin is None else rho + self.spin.lengths @ W.sum(0)

    def rows(self, orders: tuple[int, ...], n_columns: int) -> Tensor:
        """[E, len(orders), n_columns] of D. As a product, the selection has a far cheaper gradient."""
        if (key := (orders, n_columns)) not in self.selected:
            n_rows, width = self.D.shape[:2]
            wanted = [(n_rows // 2 + m) * width + column for m in orders for column in range(n_columns)]
            selection = self.D.new_tensor([[k == place for place in wanted] for k in range(n_rows * width)])
            self.selected[key] = (self.D.flatten(0, 1).T @ selection).unflatten(1, (-1, n_columns))
        return self.selected[key]


class EdgeFeatures(nn.Module):
    def __init__(self, config: DPA4Config, n_types: int, init: Init) -> None:
        super().__init__()
        self.config, C, L = config, config.channels, config.degrees[0]
        self.embedding = init.type_table(n_types, C)
        frequencies = torch.arange(1, config.n_radial + 1, dtype=torch.float64) * math.pi / config.rcut
        self.omega = nn.Parameter(frequencies[None].to(init.dtype))
        widths = [config.n_radial, *(width or C for width in config.radial_mlp)]
        layers: list[nn.Module] = []
        for n_in, n_out in pairwise(widths):
            layers += [Linear(n_in, n_out, init.make, False), *[RMSNorm([n_out], 1e-7, init)] * config.edge_norm]
            layers.append(nn.SiLU())
        self.net = nn.ModuleList([*layers, Linear(widths[-1], (L + 1) * C, init.make, False)])
        self.wigner = Wigner(L, max(config.orders), init.dtype)
        self.bridge: Bridge | None = None

    def forward(self, graph: Graph, c: Tensor | None = None, spin: SpinTerms | None = None) -> Edges:
        config, vec = self.config, graph.vec.to(self.omega.dtype)
        squared = vec.square().sum(1, keepdim=True)
        r = (squared + config.eps**2).sqrt()
        direction, log_voice = vec * squared.rsqrt(), None
        if self.bridge:
            clamped = self.bridge.clamped(r)
            vec, r, log_voice = vec * (clamped / r), clamped, self.bridge.log_voice(clamped, graph)
        f = envelope(r, float(np.float32(config.rcut)), config.env_exp[1])  # DeePMD-kit rounds this cutoff
        hidden = rbf = envelope(r, config.rcut, config.env_exp[0]) / r * torch.sin(self.omega * r)
        *layers, last = self.net
        for layer in layers:
            hidden = layer(hidden)
        D = self.wigner(edge_frames(direction.T.contiguous()))
        assert isinstance(last, Linear)
        W_last = last.matrix.unflatten(1, (-1, config.channels))
        return Edges(graph, vec, r, f, rbf, D, f * hidden, W_last, self.embedding, c, log_voice, spin)
