"""The inner loop of the neighbour search. It is no part of a package: Triton compiles it at the first call."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _near(
    x, starts, ends, candidates, names, radius, first, closest, center, neighbor, vec,
    RUNS: tl.constexpr, LANES: tl.constexpr, WRITE: tl.constexpr,
):  # fmt: skip
    """Without WRITE, it puts the count of centre i in first[i + 1]."""
    i = tl.program_id(0).to(tl.int64)
    x0, y0, z0, limit = tl.load(x + 3 * i), tl.load(x + 3 * i + 1), tl.load(x + 3 * i + 2), tl.load(radius)
    at, least = tl.load(first + i) if WRITE else i * 0, tl.zeros([LANES], tl.float64) + limit * limit
    for run in range(RUNS):
        start, end = tl.load(starts + i * RUNS + run), tl.load(ends + i * RUNS + run)
        while start < end:
            k = start + tl.arange(0, LANES)
            j = tl.load(candidates + k, k < end, i).to(tl.int64)
            a, b, c = tl.load(x + 3 * j) - x0, tl.load(x + 3 * j + 1) - y0, tl.load(x + 3 * j + 2) - z0
            squared = a * a + b * b + c * c
            kept = (squared < limit * limit) & (j != i)
            if WRITE:
                e = at + (tl.cumsum(kept.to(tl.int32), 0) - 1)
                tl.store(center + e, i, kept)
                tl.store(neighbor + e, tl.load(names + j, kept, 0), kept)
                tl.store(vec + 3 * e, a, kept)
                tl.store(vec + 3 * e + 1, b, kept)
                tl.store(vec + 3 * e + 2, c, kept)
            else:
                least = tl.where(kept, tl.minimum(least, squared), least)
            at += tl.sum(kept.to(tl.int32))
            start += LANES
    if not WRITE:
        tl.store(first + i + 1, at)
        tl.store(closest + i, tl.sqrt(tl.min(least)))


def near(
    x: Tensor, starts: Tensor, ends: Tensor, candidates: Tensor, names: Tensor, radius: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As `binning.near_in_torch`."""
    n_centers, n_runs = starts.shape
    given = [each.contiguous() for each in (x, starts, ends, candidates, names, x.new_full([1], radius))]
    first, closest = starts.new_zeros(n_centers + 1), x.new_empty(n_centers)
    # Both passes must round alike, or the second could write past its rows.
    options = {"RUNS": n_runs, "LANES": 32, "num_warps": 1, "enable_fp_fusion": False}
    with torch.cuda.device(x.device.index if x.is_cuda else -1):
        _near[n_centers,](*given, first, closest, first, first, closest, **options, WRITE=False)
        n_edges = int(first.cumsum_(0)[-1])
        center, neighbor, vec = first.new_empty(n_edges), names.new_empty(n_edges), x.new_empty(n_edges, 3)
        _near[n_centers,](*given, first, closest, center, neighbor, vec, **options, WRITE=True)
    return center, neighbor, vec, closest
