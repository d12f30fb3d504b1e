"""`prepare`: from edges to the index arrays of the lists that a model declares.

It is scripted into artefacts, and all shapes that depend on the data arise here. For N centres and E edges:

    always                          types, center, neighbor, vec, parameters, center_types
    the first list, with n_counts   neighbor_counts [N, n_counts]
    the first list, as slots        slots.item, slots.filled, slots.place: a `Layout` with a row for each centre
    a further list, as slots        NAME.edge, NAME.neighbor, NAME.filled [N, K]; a spare place has the edge E
    a further list, as edges        NAME.edge, NAME.center [n], and NAME.has [E]
    a further list, as pairs        the same, and NAME.first, NAME.second [pairs], which count among its n edges
    a grouping                      NAME.item, NAME.filled, NAME.place, NAME.net: see `group_by_net`
    a part                          NAME.edge [n], and its own index arrays with NAME. before their names
"""

import math
from collections.abc import Sequence
from dataclasses import replace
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
    """Sorts centres, edges, or pairs of edges by the net that serves them. With one net it has no arrays."""

    name: str
    nets: Tensor  # [T], by the type of a centre; or [T, U], by the types at the two ends of an edge
    pairs: str = ""  # the list whose pairs it sorts; `nets` then goes by the types of their two neighbours


class Part(NamedTuple):
    """A model or a descriptor within another. Its first list holds some of that one's edges; see `Graph.part`."""

    name: str
    lists: Sequence[NeighborList]
    groupings: Sequence[Grouping] = ()
    parts: Sequence["Part"] = ()
    types: Sequence[int] | None = None  # its own number for each type, if it counts them otherwise
    n_types: int | None = None  # how many it then has


class Prepare(nn.Module):
    deleted: Tensor  # [T, T]: the exclusions of the first list
    cap: Tensor

    def __init__(
        self, lists: Sequence[NeighborList], groupings: Sequence[Grouping], n_types: int, parts: Sequence[Part] = ()
    ) -> None:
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
        self.parts: Any = nn.ModuleList(_Part(each, edges, n_types) for each in parts)

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor
    ) -> tuple[dict[str, Tensor], str]:
        """Returns the arrays, and a line for each warning."""
        inputs, warnings, _ = self.arrays(types, center, neighbor, vec, parameters, None)
        return inputs, warnings

    @torch.jit.export
    def arrays(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor, edge: Tensor | None
    ) -> tuple[dict[str, Tensor], str, Tensor | None]:
        """Also what is left of `edge`, which numbers the edges."""
        n_centers = parameters.size(0)
        warnings = ""
        if self.cap.numel() > 0 and center.numel() > 0:
            within, warnings = self.within_cap(types, center, neighbor, vec, n_centers)
            if within is not None:
                center, neighbor, vec = center[within], neighbor[within], vec[within]
                edge = selected(edge, within)

        members: list[Tensor] = []  # of each further list; deleted edges still compete for its places
        for further in self.further:
            is_member, warning = further.members(types, center, neighbor, vec, n_centers)
            members.append(is_member)
            warnings = joined_warnings(warnings, warning)
        of_parts: dict[str, Tensor] = {}
        for part in self.parts:
            part_arrays, part_warnings = part.arrays(types, center, neighbor, vec, parameters, self.deleted)
            of_parts.update(part_arrays)
            warnings = joined_warnings(warnings, part_warnings)
        if self.deletes_pairs:
            keep = ~self.deleted[types[center], types[neighbor]]
            center, neighbor, vec = center[keep], neighbor[keep], vec[keep]
            edge = selected(edge, keep)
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
            inputs.update(group_by_net(grouping.name, grouping.nets_of(inputs), grouping.n_nets))
        inputs.update(of_parts)
        return inputs, warnings, edge

    def within_cap(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, n_centers: int
    ) -> tuple[Tensor | None, str]:
        """The nearest `total_cap` neighbours, and of those the nearest cap[u] of each type u; None if all are."""
        n_pools = self.cap.numel()
        pool = pool_of(types, neighbor, n_pools)
        needed = count_neighbors(center, pool, n_centers, n_pools).amax(0)
        if bool((needed <= self.cap).all()):
            return None, ""
        distance = nearness(vec, self.ranking_point)
        keep = rank_by_distance(center, n_centers, distance) < self.total_cap
        keep = keep & (rank_by_distance(center * n_pools + pool, n_centers * n_pools, distance) < self.cap[pool])
        return keep, cap_warning(self.cap_key, self.cap, torch.maximum(needed, self.cap))

    def can_be_plain(self) -> bool:
        return not (self.cap.numel() or self.deletes_pairs or len(self.further) or len(self.parts))

    def plain(self, edges: dict[str, Tensor]) -> dict[str, Tensor]:
        """Slower arrays whose shapes do not depend on the data, so that they can be traced. There are no slots."""
        types, center, neighbor = edges["types"], edges["center"], edges["neighbor"]
        n_centers = edges["parameters"].shape[0]
        inputs = edges | {"center_types": types.index_select(0, torch.arange(n_centers))}
        if self.n_counts:
            is_in_pool = pool_of(types, neighbor, self.n_counts)[:, None] == torch.arange(self.n_counts)
            inputs["neighbor_counts"] = sum_into(is_in_pool.long(), center, n_centers)
        for grouping in self.groupings:
            inputs |= group_in_fixed_rows(grouping.name, grouping.nets_of(inputs), grouping.n_nets)
        return inputs


class _Part(nn.Module):
    types: Tensor  # [T]

    def __init__(self, part: Part, outer: NeighborList, n_types: int) -> None:
        super().__init__()
        types = list(range(n_types) if part.types is None else part.types)
        edges, *further = part.lists
        inherited = [(types[a], types[b]) for a, b in outer.exclusions]
        edges = replace(edges, exclusions=(*edges.exclusions, *inherited))
        self.name = part.name
        self.reach = reach_of(edges, outer.cutoff)
        self.prepare = Prepare([edges, *further], part.groupings, part.n_types or n_types, part.parts)
        self.register_buffer("types", torch.tensor(types), persistent=False)

    @torch.jit.export
    def arrays(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor, deleted: Tensor
    ) -> tuple[dict[str, Tensor], str]:
        """Its edges are numbered among those that `deleted` leaves."""
        number = (~deleted[types[center], types[neighbor]]).long().cumsum(0) - 1
        near = vec.square().sum(1) < self.reach * self.reach
        inputs, warnings, edge = self.prepare.arrays(
            self.types[types], center[near], neighbor[near], vec[near], parameters, number[near]
        )
        assert edge is not None
        arrays = {self.name + ".edge": edge}
        for key, value in inputs.items():
            if key not in ["types", "center_types", "vec", "parameters"]:
                arrays[self.name + "." + key] = value
        return arrays, warnings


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
        self.reach = reach_of(declared, model_cutoff)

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
        self.pairs = grouping.pairs
        self.n_nets = int(grouping.nets.max()) + 1
        self.register_buffer("nets", grouping.nets, persistent=False)

    @torch.jit.export
    def nets_of(self, inputs: dict[str, Tensor]) -> Tensor:
        if self.nets.dim() == 1:
            return self.nets[inputs["center_types"]]
        u = inputs["types"][inputs["neighbor"]]
        if self.pairs == "":
            return self.nets[inputs["types"][inputs["center"]], u]
        u = u[inputs[self.pairs + ".edge"]]
        return self.nets[u[inputs[self.pairs + ".first"]], u[inputs[self.pairs + ".second"]]]


def reach_of(declared: NeighborList, outer_cutoff: float) -> float:
    """An edge is in the list if it is shorter than this."""
    if not declared.keeps_cutoff:
        return declared.cutoff - limits().rounding
    return declared.cutoff + limits().rounding if declared.cutoff < outer_cutoff else math.inf


def selected(values: Tensor | None, keep: Tensor) -> Tensor | None:
    return None if values is None else values[keep]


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
