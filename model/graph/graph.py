"""What a model is given, and `prepare`, which makes it from a list of edges."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...runtime.backends.halo import halo
from .indexing import count_neighbors, group_by_net, rank_by_distance
from .layout import Layout, take


class Groups(NamedTuple):
    """See `group_by_net`."""

    layout: Layout
    net: Tensor  # of each row


class Graph:
    """A atoms, of which the first N are centres, and E edges sorted by centre."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        self.inputs = inputs
        self.types = inputs["types"]  # [A]
        self.center = inputs["center"]  # [E]
        self.neighbor = inputs["neighbor"]  # [E]
        self.vec = inputs["vec"]  # [E, 3] float64, neighbour minus centre
        self.parameters = inputs["parameters"]  # [N, numb_fparam + numb_aparam] float64
        self.center_types = inputs["center_types"]  # [N]

    def __getitem__(self, name: str) -> Tensor:
        return self.inputs[name]

    def halo(self, features: Tensor) -> Tensor:
        """[N, d] -> [A, d]: call it before reading the features of neighbours."""
        return halo(features, self.center_types, self.types)

    def rotated(self, matrices: Tensor, features: Tensor) -> Tensor:
        """[E, R, C]: the matrix [R, P] of each edge times the features [P, C] of its neighbour."""
        return matrices @ take(features, self.neighbor)

    def summed_products(self, a: Tensor, b: Tensor) -> Tensor:
        """[N, P, C]: the sum of a [P] (x) b [C] over the edges of each centre. It needs `slots_by_center`."""
        slots = self.layout("slots")
        return slots.spread(a).mT @ slots.spread(b)

    def layout(self, name: str) -> Layout:
        return Layout(*(self[f"{name}.{part}"] for part in Layout._fields))

    def groups(self, name: str) -> Groups | None:
        """None where one net serves all items."""
        return Groups(self.layout(name), self[f"{name}.net"]) if f"{name}.net" in self.inputs else None


def pair_table(pairs: list[tuple[int, int]], n_types: int) -> Tensor:
    """[T, T], true for the listed pairs of types, either way round."""
    table = torch.zeros(n_types, n_types, dtype=torch.bool)
    for a, b in pairs:
        table[a, b] = table[b, a] = True
    return table


class Prepare(nn.Module):
    """Prunes the edges and builds a model's index arrays. It is scripted into artefacts, and all shapes that
    depend on the data arise here.

    cap:     empty, or DeePMD-kit's limit on neighbours: one number, or one for each type.
    indexer: the descriptor's module, (types, center, neighbor, vec, N) -> (index arrays, warning).
             It may replace center, neighbor and vec.
    total:   how many nearest neighbours compete for the places of `cap`; by default, their number.
    """

    deleted: Tensor
    limits: Tensor

    def __init__(
        self, deleted: Tensor, cap: list[int], n_fitting_nets: int, indexer: nn.Module, total: int = 0
    ) -> None:
        super().__init__()
        self.register_buffer("deleted", deleted, persistent=False)
        self.register_buffer("limits", torch.tensor(cap, dtype=torch.int64), persistent=False)
        self.total = total or sum(cap)
        self.deletes_pairs = bool(deleted.any())
        self.n_fitting_nets = n_fitting_nets
        self.indexer = indexer

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor
    ) -> tuple[dict[str, Tensor], str]:
        n_centers = parameters.size(0)
        warning = ""
        if self.limits.numel() > 0 and center.numel() > 0:  # before exclusion: excluded neighbours compete for slots
            center, neighbor, vec, warning = self.apply_cap(types, center, neighbor, vec, n_centers)
        if self.deletes_pairs:
            keep = ~self.deleted[types[center], types[neighbor]]
            center, neighbor, vec = center[keep], neighbor[keep], vec[keep]

        # Drivers in C++ find center, neighbor and vec by their positions.
        inputs = {"types": types, "center": center, "neighbor": neighbor, "vec": vec, "parameters": parameters}
        inputs["center_types"] = types[:n_centers].clone()
        if self.n_fitting_nets > 1:
            inputs.update(group_by_net("fitting", types[:n_centers], self.n_fitting_nets))
        indices, own_warning = self.indexer(types, center, neighbor, vec, n_centers)
        inputs.update(indices)
        return inputs, joined_warnings(warning, own_warning)

    def apply_cap(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, n_centers: int
    ) -> tuple[Tensor, Tensor, Tensor, str]:
        """Keeps the nearest `total` neighbours, and of those the nearest sel[u] of each type."""
        n_pools = self.limits.numel()
        pool = types[neighbor] if n_pools > 1 else torch.zeros_like(center)
        needed = count_neighbors(center, pool, n_centers, n_pools).amax(0)
        if bool((needed <= self.limits).all()):
            return center, neighbor, vec, ""
        distance = nearness(vec)
        keep = rank_by_distance(center, n_centers, distance) < self.total
        keep = keep & (rank_by_distance(center * n_pools + pool, n_centers * n_pools, distance) < self.limits[pool])
        warning = cap_warning("sel", self.limits, torch.maximum(needed, self.limits))
        return center[keep], neighbor[keep], vec[keep], warning


def nearness(vec: Tensor) -> Tensor:
    """[E]: what a cap ranks edges by. It is the squared distance from a point 1e-9 A beside the centre.

    Equally distant neighbours, as in a crystal, then rank by their direction, and not by rounding or by their order in
    a list, which depend on the backend and on earlier calls. The engine's `ranked_distance` uses the same point.
    """
    beside = torch.tensor([7.853982e-10, 3.678794e-10, 1.414214e-10], dtype=vec.dtype, device=vec.device)
    return (vec - beside).square().sum(1)


def joined_warnings(first: str, second: str) -> str:
    """A line for each."""
    return first + "\n" + second if first != "" and second != "" else first + second


def cap_warning(key: str, limits: Tensor, needed: Tensor) -> str:
    have = ", ".join([str(int(value)) for value in limits])
    need = ", ".join([str(int(value)) for value in needed])
    return (
        f"some atoms have more neighbours than {key} [{have}] holds; keeping them all needs {key} [{need}] "
        "or more. The farthest are dropped, as in DeePMD-kit, so the energy is not smooth"
    )
