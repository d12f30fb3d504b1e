"""se_e3, which has a net for each pair of types of neighbours."""

from dataclasses import replace

import torch
from torch import Tensor

from ....runtime.declarations import NeighborList
from ....runtime.forces import sum_into
from ...graph.graph import Graph
from ...graph.layout import take
from ...graph.prepare import Grouping
from ...nn.lookup import SIGNED_STRETCHES
from ..parts.typed_slots import TypedSlots, TypedSlotsConfig


class SeE3Config(TypedSlotsConfig):
    def count_nets(self, n_types: int) -> int:
        return n_types**2

    def check(self, n_types: int) -> None:
        super().check(n_types)
        if isinstance(self.sel, list) and 0 in self.sel:
            raise ValueError(f"descriptor.sel is {self.sel}, and se_e3 divides by it; give each type at least 1")


class SeE3(TypedSlots):
    """D = the sum over pairs of edges of x g(x) / (sel[u] sel[u']), with x = X_e[1:] . X_f[1:].

    Two neighbours of one type count twice, and two of different types once.
    """

    Config = SeE3Config
    NAME = "se_e3"
    n_axes = 0

    weight: Tensor  # [T, T], of an ordered pair

    def __init__(self, config: SeE3Config, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        self.n_features = config.neuron[-1]
        u, v = torch.meshgrid(torch.arange(self.n_types), torch.arange(self.n_types), indexing="ij")
        self.make_nets(u.minimum(v) + self.n_types * u.maximum(v), stretches=SIGNED_STRETCHES)
        weight = torch.where(u == v, 1.0, 0.5).double() / (self.n_slots[u] * self.n_slots[v])
        self.register_buffer("weight", weight, persistent=False)

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        edge, e, f = (graph[f"angles.{name}"] for name in ("edge", "first", "second"))
        center = graph["angles.center"]
        h = self.environment(take(graph.vec, edge), graph.types[center])[:, 1:].to(self.dtype)
        u = take(graph.types[graph.neighbor], edge)
        x = (take(h, e) * take(h, f)).sum(1, keepdim=True)
        weight = self.weight.to(self.dtype)[take(u, e), take(u, f), None]
        of_edges = sum_into(weight * x * self.embedding(x, graph.groups("embedding")), e, edge.shape[0])
        D = sum_into(of_edges, center, graph.center_types.shape[0])
        return D, D[:, :0, None]

    def lists(self) -> list[NeighborList]:
        (edges,) = super().lists()
        return [replace(edges, n_counts=0), NeighborList("angles", edges.cutoff, "pairs", self.config.exclude_types)]

    def groupings(self) -> list[Grouping]:
        return [Grouping("embedding", self.net_of, pairs="angles")]

    def nets_for(self, kept: list[int]) -> list[int]:
        return self.net_of[kept][:, kept].flatten().tolist()
