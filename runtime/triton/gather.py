"""The first kernel of a fused program: from a neighbour list with a skin to the edges of each centre.

A centre's edges go to the start of its own row of the list, so no size depends on the positions, and the host need not
wait. A centre that the other kernels cannot serve gets no edge, and a flag.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch
from .pair_terms import seen_in_core

# The flags of a centre, which add up.
BELOW_REACH = 1  # it sees a neighbour that is closer than the tables reach
SUSPECT = 2  # a neighbour is so close that the driver must look at it, or a cap binds


@triton.jit
def _gather(
    positions, types, center, first, entries, has_energy, cutoffs, least, caps, core,
    vec, kinds, neighbors, ends, flags,
    TYPES: tl.constexpr, CAPS: tl.constexpr, RAMP: tl.constexpr, ENTRIES: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    own = tl.load(center + i)
    t, at = tl.load(types + own), positions + 3 * own.to(tl.int64)
    x0, y0, z0 = tl.load(at), tl.load(at + 1), tl.load(at + 2)
    start = tl.load(first + i)
    stop = tl.where(tl.load(has_energy + t) != 0, tl.load(first + i + 1), start)
    cap = caps + 3 * tl.arange(0, CAPS)[None, :]
    cap_reach, cap_type = tl.load(cap), tl.load(cap + 1).to(tl.int32)

    end = start
    counts = tl.zeros([ENTRIES, CAPS], tl.int32)
    is_suspect, is_below_reach = tl.zeros([ENTRIES], tl.int32), tl.zeros([ENTRIES], tl.int32)
    while start < stop:
        k = start + tl.arange(0, ENTRIES)
        live = k < stop
        j = tl.load(entries + k, live, own)
        u, to = tl.load(types + j), positions + 3 * j.to(tl.int64)
        x, y, z = tl.load(to) - x0, tl.load(to + 1) - y0, tl.load(to + 2) - z0
        squared = x * x + y * y + z * z
        is_suspect |= (live & (squared < tl.load(least + 1))).to(tl.int32)
        is_counted = live[:, None] & (squared[:, None] <= cap_reach) & ((cap_type < 0) | (cap_type == u[:, None]))
        counts += is_counted.to(tl.int32)

        pair = t * TYPES + u
        is_edge = live & (squared <= tl.load(cutoffs + 2 * pair))
        kind = tl.where(squared <= tl.load(cutoffs + 2 * pair + 1), u, -1)
        if RAMP > 0:
            r = tl.sqrt(tl.maximum(squared, tl.load(least + 1)))
            seen, _slope = seen_in_core(r, pair, core, RAMP)
            stretch = seen / r
            x, y, z, squared = stretch * x, stretch * y, stretch * z, seen * seen
        is_below_reach |= (is_edge & (kind >= 0) & (squared < tl.load(least))).to(tl.int32)

        e = end + (tl.cumsum(is_edge.to(tl.int32), 0) - 1)
        tl.store(vec + 3 * e, x, is_edge)
        tl.store(vec + 3 * e + 1, y, is_edge)
        tl.store(vec + 3 * e + 2, z, is_edge)
        tl.store(kinds + e, kind, is_edge)
        tl.store(neighbors + e, j, is_edge)
        end += tl.sum(is_edge.to(tl.int32))
        start += ENTRIES

    is_over_cap = tl.sum(counts, 0, keep_dims=True) > tl.load(cap + 2).to(tl.int32)
    flag = tl.max(is_below_reach) + 2 * tl.maximum(tl.max(is_suspect), tl.max(is_over_cap.to(tl.int32)))
    tl.store(flags + i, flag)
    tl.store(ends + i, tl.where(flag > 0, tl.load(first + i), end))


@torch.library.triton_op("dpaot::gather", mutates_args=())
def gather(
    positions: Tensor, types: Tensor, center: Tensor, first: Tensor, entries: Tensor,
    has_energy: Tensor, cutoffs: Tensor, least: Tensor, caps: Tensor, core: Tensor, ramp: float, in_float32: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """For each entry of the list [L]: the vector that the descriptor sees, the neighbour's type (-1 if the descriptor
    leaves it out), and its row of the positions. For each centre: where its edges end, and its flags.

    All distances are squared. cutoffs [T, T, 2] are the model's and the descriptor's, or -1. least [2] is the reach of
    the tables and the limit of suspicion. caps [a power of 2, 3] each have a distance, a type or -1, and a count.
    `ramp` is 0 without a core.
    """
    n_centers, n_entries = center.shape[0], entries.shape[0]
    vec = positions.new_empty(n_entries, 3, dtype=torch.float32 if in_float32 else torch.float64)
    kinds, neighbors = entries.new_empty(n_entries), entries.new_empty(n_entries)
    ends, flags = first.new_empty(n_centers), entries.new_empty(n_centers)
    given = positions, types, center, first, entries, has_energy, cutoffs, least, caps, core
    sizes = {"TYPES": int(cutoffs.shape[0]), "CAPS": int(caps.shape[0]), "RAMP": ramp, "ENTRIES": 32}
    launch(_gather, (n_centers,), *given, vec, kinds, neighbors, ends, flags, **sizes, num_warps=1)
    return vec, kinds, neighbors, ends, flags
