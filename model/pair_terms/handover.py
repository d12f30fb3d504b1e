"""`use_srtab`: an atom with a close neighbour takes its energy from a table, and not from the net."""

import math

import torch
from torch import Tensor, nn

from ...runtime.forces import sum_into
from ..descriptors.parts.environment import length, switch
from ..graph.graph import Graph
from ..graph.layout import take
from .table import PairTable

FLOOR = 1e-20  # of the sum of weights, in DeePMD-kit's PyTorch backend


class Handover(nn.Module):
    """E = (1 - s) E_net + s (table + bias), where s goes from 1 to 0 with a soft minimum of the distances."""

    bias: Tensor  # [T, 1]

    def __init__(self, n_types: int, cutoff: float, inner: float, outer: float, alpha: float, has_floor: bool) -> None:
        super().__init__()
        self.inner, self.outer, self.alpha = inner, outer, alpha
        # Without a floor, this one lies below the weight of any edge.
        self.log_floor = math.log(FLOOR) if has_floor else -cutoff / alpha - 1
        self.table = PairTable(n_types)
        self.register_buffer("bias", torch.zeros(n_types, 1, dtype=torch.float64))

    def forward(self, of_net: Tensor, graph: Graph) -> Tensor:
        r, n_centers = length(graph.vec), graph.center_types.shape[0]
        has_edges = sum_into(r.detach(), graph.center, n_centers) > 0
        s = switch(self.soft_minimum(r, graph), self.inner, self.outer) * has_edges
        return (1 - s) * of_net + s * (self.table(r, graph) + self.bias[graph.center_types])

    def soft_minimum(self, r: Tensor, graph: Graph) -> Tensor:
        """[N, 1]: the mean of r with the weights exp(-r / alpha), which are taken relative to the largest."""
        n_centers, exponent = graph.center_types.shape[0], -r / self.alpha
        top = r.new_full((n_centers, 1), self.log_floor)
        top = top.scatter_reduce(0, graph.center[:, None], exponent.detach(), "amax")
        weight = (exponent - take(top, graph.center)).exp()
        total = sum_into(weight, graph.center, n_centers).maximum((self.log_floor - top).exp())
        return sum_into(r * weight, graph.center, n_centers) / total

    def select_types(self, kept: list[int]) -> dict[str, Tensor]:
        return {"bias": self.bias[kept]} | {f"table.{key}": x for key, x in self.table.select_types(kept).items()}
