"""Index arrays whose shapes depend on the data. These functions are scripted, as part of `prepare`."""

from collections.abc import Callable

import torch
from torch import Tensor

FIXED_ROW = 64

NeighborCounts = Callable[[float], tuple[list[int], int]]  # cutoff -> the most neighbours, by type and in total


def starts_of(counts: Tensor) -> Tensor:
    return counts.cumsum(0) - counts


def count_neighbors(center: Tensor, pool: Tensor, n_centers: int, n_pools: int) -> Tensor:
    """[N, n_pools]: how many edges of each centre fall in each pool."""
    return torch.bincount(center * n_pools + pool, minlength=n_centers * n_pools).view(n_centers, n_pools)


def rank_within(keys: Tensor, n_keys: int) -> Tensor:
    """For each item, how many earlier ones have the same key."""
    ordered, order = torch.sort(keys, stable=True)
    ranks = torch.arange(keys.size(0), device=keys.device) - starts_of(torch.bincount(keys, minlength=n_keys))[ordered]
    return torch.empty_like(ranks).index_copy_(0, order, ranks)


def rank_by_distance(keys: Tensor, n_keys: int, distance: Tensor) -> Tensor:
    """For each edge, how many with the same key are shorter."""
    order = torch.argsort(distance, stable=True)
    return torch.empty_like(order).index_copy_(0, order, rank_within(keys[order], n_keys))


def layout_of(name: str, place: Tensor, n_rows: int, length: int) -> dict[str, Tensor]:
    """The arrays of a `Layout`, from the place of each item."""
    item = place.new_zeros([n_rows * length]).index_copy_(0, place, torch.arange(place.size(0), device=place.device))
    filled = torch.zeros_like(item, dtype=torch.bool).index_fill_(0, place, True)
    return {
        name + ".item": item.view(n_rows, length),
        name + ".filled": filled.view(n_rows, length),
        name + ".place": place,
    }


def group_by_net(name: str, nets: Tensor, n_nets: int) -> dict[str, Tensor]:
    """A layout whose rows each use one net, `name.net`, so that one batched product serves any number of nets."""
    counts = torch.bincount(nets, minlength=n_nets)
    # Long rows waste places, and short ones spend their time fetching weights.
    lengths = (counts.max() + torch.arange(32, device=nets.device)) // torch.arange(1, 33, device=nets.device)
    lengths = 8 * ((lengths + 7) // 8).clamp(min=1)[:, None]  # few distinct sizes, as oneDNN compiles for each
    rows = (counts + lengths - 1) // lengths
    best = int((rows * (lengths + 16)).sum(1).argmin())
    length = int(lengths[best])
    net = torch.repeat_interleave(rows[best])
    arrays = layout_of(name, starts_of(rows[best])[nets] * length + rank_within(nets, n_nets), net.size(0), length)
    arrays[name + ".net"] = net
    return arrays


def fixed_rows(counts: Tensor, n_items: int, length: int) -> tuple[Tensor, Tensor]:
    """The first place of each net, and the net of each row, in as many rows as any `counts` could need."""
    rows, n_rows = (counts + length - 1) // length, n_items // length + counts.shape[0]
    return starts_of(rows) * length, (torch.arange(n_rows)[:, None] >= rows.cumsum(0)[:-1]).long().sum(1)


def group_in_fixed_rows(name: str, nets: Tensor, n_nets: int) -> dict[str, Tensor]:
    """`place` and `net` as from `group_by_net`, in shapes that do not depend on the data, so that it can be traced."""
    member = (nets[:, None] == torch.arange(n_nets)).long()
    starts, net = fixed_rows(member.sum(0), nets.shape[0], FIXED_ROW)
    return {name + ".place": ((starts + member.cumsum(0) - 1) * member).sum(1), name + ".net": net}


def slots_by_center(name: str, center: Tensor, n_centers: int) -> dict[str, Tensor]:
    """A layout with a row for each centre, as long as the largest number of neighbours."""
    counts = torch.bincount(center, minlength=n_centers)
    length = int(counts.max()) if n_centers > 0 else 0
    column = torch.arange(center.size(0), device=center.device) - starts_of(counts)[center]
    return layout_of(name, center * length + column, n_centers, length)


def gathered_slots(name: str, edges: Tensor, center: Tensor, neighbor: Tensor, n_centers: int) -> dict[str, Tensor]:
    """Some of the E edges, in rows [N, K] with K at least 1. A spare place has the edge E and the neighbour 0."""
    counts = torch.bincount(center[edges], minlength=n_centers)
    column = torch.arange(int(counts.max()) if edges.numel() > 0 else 1, device=center.device)
    filled = column < counts[:, None]
    spare = center.new_full([1], center.size(0))
    edge = torch.cat([edges, spare])[torch.where(filled, starts_of(counts)[:, None] + column, edges.size(0))]
    return {
        name + ".edge": edge,
        name + ".neighbor": torch.cat([neighbor, torch.zeros_like(spare)])[edge],
        name + ".filled": filled,
    }


def ordered_pairs(center: Tensor, n_centers: int) -> tuple[Tensor, Tensor]:
    """Every (e, f) of edges that have one centre, e = f included, sorted by e."""
    counts = torch.bincount(center, minlength=n_centers)
    n_partners = counts[center]
    e = torch.repeat_interleave(n_partners)
    f = torch.arange(e.size(0), device=e.device) + (starts_of(counts)[center] - starts_of(n_partners))[e]
    return e, f
