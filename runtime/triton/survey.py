"""One pass over the edges, for what the other kernels of a fused program must know first."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch


@triton.jit
def _survey(
    vec, types, neighbor, first, reach, limits, kinds, ranks, census, unusual,
    POOLS: tl.constexpr, LANES: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    start, end, p = tl.load(first + i), tl.load(first + i + 1), tl.arange(0, LANES)
    tl.store(ranks + i, tl.atomic_add(census + tl.load(types + i), 1, sem="relaxed"))
    close, counts = tl.zeros([EDGES], tl.int32), tl.zeros([EDGES, LANES], tl.int32)
    while start < end:
        e = start + tl.arange(0, EDGES)
        live = e < end
        u = tl.load(types + tl.load(neighbor + e, live, 0)).to(tl.int32)
        x, y, z = (
            tl.load(vec + 3 * e, live, 0.0),
            tl.load(vec + 3 * e + 1, live, 0.0),
            tl.load(vec + 3 * e + 2, live, 0.0),
        )
        tl.store(kinds + e, u, live)
        close += (live & (x * x + y * y + z * z < tl.load(reach) * tl.load(reach))).to(tl.int32)
        counts += (live[:, None] & ((u % POOLS)[:, None] == p[None, :])).to(tl.int32)
        start += EDGES
    if tl.sum(close) + tl.sum((tl.sum(counts, 0) > tl.load(limits + p, p < POOLS, 0)).to(tl.int32)) > 0:
        tl.store(unusual, 1)


@torch.library.triton_op("dpaot::survey", mutates_args=())
def survey(
    vec: Tensor, types: Tensor, neighbor: Tensor, first: Tensor, reach: Tensor, limits: Tensor, n_types: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The type of each edge's neighbour [E]; each centre's number among those of its type [N], in no fixed order; how
    many have each type [T]; and [1] whether any has a neighbour within `reach`, or more than the `limits` [1 or T].
    """
    n_centers, n_pools = first.shape[0] - 1, int(limits.shape[0])
    kinds, ranks = (types.new_empty(n, dtype=torch.int32) for n in (vec.shape[0], n_centers))
    census, unusual = (types.new_zeros(n, dtype=torch.int32) for n in (n_types, 1))
    arrays = vec, types, neighbor, first, reach, limits, kinds, ranks, census, unusual
    launch(_survey, (n_centers,), *arrays, POOLS=n_pools, LANES=triton.next_power_of_2(n_pools), EDGES=32, num_warps=1)
    return kinds, ranks, census, unusual
