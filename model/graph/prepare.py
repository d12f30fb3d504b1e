"""`prepare`: from edges to the index arrays of the lists that a model declares.

It is scripted into artefacts, and all shapes that depend on the data arise here. For N centres and E edges:

    always                          types, center, neighbor, vec, parameters, center_types
    the first list, with n_counts   neighbor_counts [N, n_counts]
    the first list, as slots        slots.item, slots.filled, slots.place: a `Layout` with a row for each centre
    a further list, as slots        NAME.edge, NAME.neighbor, NAME.filled [N, K]; a spare place has the edge E
    a further list, as edges        NAME.edge, NAME.center [n], and NAME.has [E]
    a further list, as pairs        the same, and NAME.first, NAME.second [pairs], which count among its n edges
    a grouping                      NAME.item, NAME.filled, NAME.place, NAME.net: see `group_by_net`
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...runtime.declarations import NeighborList
from ...runtime.forces import sum_into
from ...runtime.library import limits
from .indexing import (
    count_neighbors,
    gathered_slots,
    group_by_net,
    group_in_fixed_rows,
    ordered_pairs,
    rank_by_distance,
    slots_by_center,
)


class Grouping(NamedTuple):
    """Sorts centres, or edges, by the net that serves them. With one net it has no arrays."""

    name: str
    nets: Tensor  # [T], by the type of a centre; or [T, U], by the types at the two ends of an edge


class Prepare(nn.Module):
    deleted: Tensor  # [T, T]: the exclusions of the first list
    cap: Tensor

    def __init__(self, lists: Sequence[NeighborList], groupings: Sequence[Grouping], n_types: int) -> None:
        super().__init__()
        edges, *further = lists
        if edges.form == "pairs":
            raise ValueError("the first list holds the edges; declare a further one for their pairs")
        if 1 < len(edges.cap) < n_types or any(len(each.cap) > 1 for each in further):
            raise ValueError("a cap is one number; in the first list it may also be one for each type")
        self.register_buffer("deleted", pair_table(edges.exclusions, n_types), persistent=False)
        self.register_buffer("cap", torch.tensor(edges.cap, dtype=torch.int64), persistent=False)
        self.deletes_pairs = bool(edges.exclusions)
        self.total_cap = edges.total_cap
        self.cap_key = edges.cap_key
        self.ranking_point = limits().ranking_point
        self.n_counts = edges.n_counts
        self.has_slots = edges.form == "slots"
        self.further: Any = nn.ModuleList(_FurtherList(each, edges.cutoff, n_types) for each in further)
        self.groupings: Any = nn.ModuleList(_Groups(each) for each in groupings if each.nets.any())

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor
    ) -> tuple[dict[str, Tensor], str]:
        """Returns the arrays, and a line for each warning."""
        n_centers = parameters.size(0)
        warnings = ""
        if self.cap.numel() > 0 and center.numel() > 0:
            center, neighbor, vec, warnings = self.apply_cap(types, center, neighbor, vec, n_centers)

        members: list[Tensor] = []  # of each further list; deleted edges still compete for its places
        for further in self.further:
            is_member, warning = further.members(types, center, neighbor, vec, n_centers)
            members.append(is_member)
            warnings = joined_warnings(warnings, warning)
        if self.deletes_pairs:
            keep = ~self.deleted[types[center], types[neighbor]]
            center, neighbor, vec = center[keep], neighbor[keep], vec[keep]
            members = [is_member[keep] for is_member in members]

        # Engines from before the declarations find center, neighbor and vec by their positions.
        inputs = {"types": types, "center": center, "neighbor": neighbor, "vec": vec, "parameters": parameters}
        inputs["center_types"] = types[:n_centers].clone()
        if self.has_slots:
            inputs.update(slots_by_center("slots", center, n_centers))
        if self.n_counts > 0:
            pool = pool_of(types, neighbor, self.n_counts)
            inputs["neighbor_counts"] = count_neighbors(center, pool, n_centers, self.n_counts)
        for k, further in enumerate(self.further):
            inputs.update(further.arrays(members[k], center, neighbor, n_centers))
        for grouping in self.groupings:
            nets = grouping.nets_of(inputs["center_types"], types, center, neighbor)
            inputs.update(group_by_net(grouping.name, nets, grouping.n_nets))
        return inputs, warnings

    def apply_cap(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, n_centers: int
    ) -> tuple[Tensor, Tensor, Tensor, str]:
        """Keeps the nearest `total_cap` neighbours, and of those the nearest cap[u] of each type u."""
        n_pools = self.cap.numel()
        pool = pool_of(types, neighbor, n_pools)
        needed = count_neighbors(center, pool, n_centers, n_pools).amax(0)
        if bool((needed <= self.cap).all()):
            return center, neighbor, vec, ""
        distance = nearness(vec, self.ranking_point)
        keep = rank_by_distance(center, n_centers, distance) < self.total_cap
        keep = keep & (rank_by_distance(center * n_pools + pool, n_centers * n_pools, distance) < self.cap[pool])
        warning = cap_warning(self.cap_key, self.cap, torch.maximum(needed, self.cap))
        return center[keep], neighbor[keep], vec[keep], warning

    def can_be_plain(self) -> bool:
        return not (self.cap.numel() or self.deletes_pairs or len(self.further))

    def plain(self, edges: dict[str, Tensor]) -> dict[str, Tensor]:
        """Slower arrays whose shapes do not depend on the data, so that they can be traced. There are no slots."""
        types, center, neighbor = edges["types"], edges["center"], edges["neighbor"]
        n_centers = edges["parameters"].shape[0]
        inputs = edges | {"center_types": types.index_select(0, torch.arange(n_centers))}
        if self.n_counts:
            is_in_pool = pool_of(types, neighbor, self.n_counts)[:, None] == torch.arange(self.n_counts)
            inputs["neighbor_counts"] = sum_into(is_in_pool.long(), center, n_centers)
        for grouping in self.groupings:
            nets = grouping.nets_of(inputs["center_types"], types, center, neighbor)
            inputs |= group_in_fixed_rows(grouping.name, nets, grouping.n_nets)
        return inputs


class _FurtherList(nn.Module):
    excluded: Tensor  # [T, T]

    def __init__(self, declared: NeighborList, model_cutoff: float, n_types: int) -> None:
        super().__init__()
        self.name = declared.name
        self.form = str(declared.form)
        (self.cap,) = declared.cap or [0]
        self.cap_key = declared.cap_key
        self.ranking_point = limits().ranking_point
        self.excludes = bool(declared.exclusions)
        self.register_buffer("excluded", pair_table(declared.exclusions, n_types), persistent=False)
        if not declared.keeps_cutoff:
            self.reach = declared.cutoff - limits().rounding
        else:
            self.reach = declared.cutoff + limits().rounding if declared.cutoff < model_cutoff else math.inf

    @torch.jit.export
    def members(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, n_centers: int
    ) -> tuple[Tensor, str]:
        """Which edges [E] are in the list, and a warning."""
        keep = vec.square().sum(1) < self.reach * self.reach
        warning = ""
        if self.cap > 0 and center.numel() > 0:
            needed = torch.bincount(center[keep], minlength=1).max()
            if int(needed) > self.cap:
                warning = cap_warning(self.cap_key, torch.tensor([self.cap]), needed[None])
                keep = keep & (rank_by_distance(center, n_centers, nearness(vec, self.ranking_point)) < self.cap)
        if self.excludes:
            keep = keep & ~self.excluded[types[center], types[neighbor]]
        return keep, warning

    @torch.jit.export
    def arrays(self, is_member: Tensor, center: Tensor, neighbor: Tensor, n_centers: int) -> dict[str, Tensor]:
        edge = is_member.nonzero()[:, 0]
        if self.form == "slots":
            return gathered_slots(self.name, edge, center, neighbor, n_centers)
        owner = center[edge]
        arrays = {self.name + ".has": is_member, self.name + ".edge": edge, self.name + ".center": owner}
        if self.form == "pairs":
            first, second = ordered_pairs(owner, n_centers)
            arrays[self.name + ".first"] = first
            arrays[self.name + ".second"] = second
        return arrays


class _Groups(nn.Module):
    nets: Tensor

    def __init__(self, grouping: Grouping) -> None:
        super().__init__()
        self.name = grouping.name
        self.n_nets = int(grouping.nets.max()) + 1
        self.register_buffer("nets", grouping.nets, persistent=False)

    @torch.jit.export
    def nets_of(self, center_types: Tensor, types: Tensor, center: Tensor, neighbor: Tensor) -> Tensor:
        if self.nets.dim() == 1:
            return self.nets[center_types]
        return self.nets[types[center], types[neighbor]]


def pair_table(pairs: Sequence[tuple[int, int]], n_types: int) -> Tensor:
    """[T, T], true for the listed pairs of types, either way round."""
    table = torch.zeros(n_types, n_types, dtype=torch.bool)
    for a, b in pairs:
        table[a, b] = table[b, a] = True
    return table


def pool_of(types: Tensor, neighbor: Tensor, n_pools: int) -> Tensor:
    """[E]: neighbours are counted by their type, or all together."""
    return types[neighbor] if n_pools > 1 else torch.zeros_like(neighbor)


def nearness(vec: Tensor, ranking_point: list[float]) -> Tensor:
    """[E]: what a cap ranks edges by. It is the squared distance from a point just beside the centre.

    Equally distant neighbours, as in a crystal, then rank by their direction, and not by rounding or by their order in
    a list, which depend on the backend and on earlier calls.
    """
    return (vec - torch.tensor(ranking_point, dtype=vec.dtype, device=vec.device)).square().sum(1)


def joined_warnings(first: str, second: str) -> str:
    """A line for each."""
    return first + "\n" + second if first != "" and second != "" else first + second


def cap_warning(key: str, cap: Tensor, needed: Tensor) -> str:
    have = ", ".join([str(int(value)) for value in cap])
    need = ", ".join([str(int(value)) for value in needed])
    return (
        f"some atoms have more neighbours than {key} [{have}] holds; keeping them all needs {key} [{need}] "
        "or more. The farthest are dropped, as in DeePMD-kit, so the energy is not smooth"
    )
