"""Lists of some of each centre's edges, as dense rows."""

import torch
from torch import Tensor, nn

from ...runtime.frames import ROUNDING
from ..descriptors.parts.environment import Environment
from .graph import Graph, cap_warning, joined_warnings, nearness
from .indexing import rank_by_distance, starts_of
from .layout import masked, take


def within(center: Tensor, vec: Tensor, n_centers: int, cutoff: float, limit: int, key: str) -> tuple[Tensor, str]:
    """Which edges are shorter than `cutoff` and, if `limit` is above 0, among their centre's `limit` nearest.

    The caller adds `ROUNDING` to its cutoff to keep the edges at it, or takes that away to drop them.
    """
    keep = vec.square().sum(1) < cutoff * cutoff
    if limit > 0 and center.numel() > 0:
        needed = torch.bincount(center[keep], minlength=1).max()
        if int(needed) > limit:
            warning = cap_warning(key, torch.tensor([limit]), needed[None])
            return keep & (rank_by_distance(center, n_centers, nearness(vec)) < limit), warning
    return keep, ""


class ListIndexer(nn.Module):
    """For each list gives `name.edge`, `name.neighbor` and `name.filled`, all [N, K] with K at least 1; and
    `neighbor_count` [N]. Edges between `excluded` or `deleted` types [T, T] compete for places under a limit, and
    are then left out. Only the deleted ones are missing from the count.

    lists: (name, cutoff, limit or 0, the limit's key in the config). An edge at the cutoff is in the list.
    """

    excluded: Tensor
    deleted: Tensor

    def __init__(self, lists: list[tuple[str, float, int, str]], excluded: Tensor, deleted: Tensor) -> None:
        super().__init__()
        self.lists = [(name, cutoff + ROUNDING, limit, key) for name, cutoff, limit, key in lists]
        self.register_buffer("excluded", excluded, persistent=False)
        self.register_buffer("deleted", deleted, persistent=False)

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, n_centers: int
    ) -> tuple[dict[str, Tensor], str]:
        pair = types[center] * self.deleted.size(0) + types[neighbor]
        counted, active = (~self.deleted).flatten()[pair], (~self.deleted & ~self.excluded).flatten()[pair]
        arrays = {"neighbor_count": torch.bincount(center[counted], minlength=n_centers)}
        warnings = ""
        for name, cutoff, limit, key in self.lists:
            keep, warning = within(center, vec, n_centers, cutoff, limit, key)
            warnings = joined_warnings(warnings, warning)
            edges = (keep & active).nonzero()[:, 0]
            counts = torch.bincount(center[edges], minlength=n_centers)
            column = torch.arange(int(counts.max()) if edges.numel() > 0 else 1, device=center.device)
            filled = column < counts[:, None]
            spare = center.new_full([1], center.size(0))
            edge = torch.cat([edges, spare])[torch.where(filled, starts_of(counts)[:, None] + column, edges.size(0))]
            arrays[name + ".edge"] = edge
            arrays[name + ".neighbor"] = torch.cat([neighbor, torch.zeros_like(spare)])[edge]
            arrays[name + ".filled"] = filled
        return arrays, warnings


class Rows:
    """One list and its geometry, [N, K, ...]. In spare places X and w are zero, and all else is finite."""

    def __init__(self, graph: Graph, name: str, environment: Environment) -> None:
        self.filled, self.neighbor = graph[f"{name}.filled"], graph[f"{name}.neighbor"]
        self.t, self.u = graph.center_types[:, None], take(graph.types, self.neighbor)
        spare = graph.vec.new_full((1, 3), environment.rcut)
        self.vec = take(torch.cat([graph.vec, spare]), graph[f"{name}.edge"])
        self.X = masked(environment(self.vec, self.t), self.filled)  # [N, K, 4]
        self.w = masked(environment.weight(self.vec), self.filled)  # [N, K, 1]

    def sample(self) -> tuple[Tensor, Tensor, Tensor]:
        """For `Environment.fit`."""
        return self.vec[self.filled], self.t.expand_as(self.filled)[self.filled], self.t[:, 0]
