"""Index arrays whose shapes depend on the data. These functions are scripted, as part of `prepare`."""

import torch
from torch import Tensor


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


def group_by_net(name: str, nets: Tensor, n_nets: int) -> dict[str, Tensor]:
    """Deals n items into G groups of K that each use one net, so that one batched product serves any number
    of nets. Gives `name.rows` [G, K] (spare places repeat item 0), `name.net` [G] and `name.place` [n].
    """
    counts = torch.bincount(nets, minlength=n_nets)
    # Long groups waste places, and short ones spend their time fetching weights.
    lengths = (counts.max() + torch.arange(32, device=nets.device)) // torch.arange(1, 33, device=nets.device)
    lengths = lengths.clamp(min=1)[:, None]
    groups = (counts + lengths - 1) // lengths
    best = int((groups * (lengths + 16)).sum(1).argmin())
    length = int(lengths[best])
    net = torch.repeat_interleave(groups[best])
    place = starts_of(groups[best])[nets] * length + rank_within(nets, n_nets)
    rows = nets.new_zeros([net.size(0) * length]).index_copy_(0, place, torch.arange(nets.size(0), device=nets.device))
    return {name + ".rows": rows.view(net.size(0), length), name + ".net": net, name + ".place": place}


def slots_by_center(name: str, center: Tensor, n_centers: int) -> dict[str, Tensor]:
    """The edges of each centre as a dense row: `name.edge` [N, K] (spare places repeat edge 0), and
    `name.filled` [N, K]. K is the largest number of neighbours.
    """
    counts = torch.bincount(center, minlength=n_centers)
    column = torch.arange(int(counts.max()) if n_centers > 0 else 0, device=center.device)
    filled = column < counts[:, None]
    return {name + ".edge": (starts_of(counts)[:, None] + column) * filled, name + ".filled": filled}
