"""The search for neighbours in torch. The bridge to libtorch compiles these functions as TorchScript, so they keep to
what that knows.
"""

import torch
from torch import Tensor


def runs_around(x: Tensor, n_centers: int, reach: float) -> tuple[Tensor, Tensor, Tensor]:
    """Where the 25 runs of bins around each centre start and end, among the rows of x sorted by bin; and those rows.

    The centres are the first rows. Bins are half the reach wide. Remote atoms share theirs, which only adds pairs.
    """
    side = 1 << 21
    bins = (x * (2 / reach)).floor().clamp(2 - side // 2, side // 2 - 3).long() + side // 2
    keys = (bins[:, 0] * side + bins[:, 1]) * side + bins[:, 2]
    steps = torch.arange(-2, 3, device=x.device)
    middles = keys[:n_centers].unsqueeze(1) + ((steps.unsqueeze(1) * side + steps) * side).flatten()
    order = torch.argsort(keys, stable=True)
    keys = keys[order]
    return torch.searchsorted(keys, middles - 2), torch.searchsorted(keys, middles + 3), order.int()


def near_in_torch(
    x: Tensor, starts: Tensor, ends: Tensor, candidates: Tensor, names: Tensor, radius: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Centre i tries the rows candidates[starts[i, k] : ends[i, k]] of x, for each k. Row j is reported as names[j].

    It returns the centres [E] (sorted), the neighbours and the vectors, and each centre's shortest distance [N].
    """
    center: list[Tensor] = []
    neighbor: list[Tensor] = []
    vec: list[Tensor] = []
    closest = x.new_full([starts.size(0)], radius)
    for centers in torch.arange(starts.size(0), device=x.device).split(8192):
        i, j = tried_pairs(centers, starts, ends, candidates)
        v = x[j] - x[i]
        r = v.square().sum(1).sqrt()
        kept = ((r < radius) & (i != j)).nonzero()[:, 0]
        center.append(i[kept])
        neighbor.append(names[j[kept]])
        vec.append(v[kept])
        closest.scatter_reduce_(0, i[kept], r[kept], "amin")
    return torch.cat(center), torch.cat(neighbor), torch.cat(vec), closest


def tried_pairs(centers: Tensor, starts: Tensor, ends: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    end = ends[centers].flatten()
    counts = end - starts[centers].flatten()
    run = torch.repeat_interleave(counts)
    place = (end - counts.cumsum(0))[run] + torch.arange(run.size(0), device=run.device)
    return centers[torch.floor_divide(run, starts.size(1))], candidates[place]


def first_entries(center: Tensor, n_centers: int) -> Tensor:
    """[N + 1]: where those of each centre start, among entries that are sorted by it."""
    return torch.searchsorted(center, torch.arange(n_centers + 1, device=center.device))
