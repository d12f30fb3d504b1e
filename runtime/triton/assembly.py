"""Forces and virials from g = dU/dvec."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch


@triton.jit
def _assemble(gradient, vec, neighbor, first, forces, virials, EDGES: tl.constexpr):
    i = tl.program_id(0).to(tl.int64)
    start, end = tl.load(first + i), tl.load(first + i + 1)
    a = tl.arange(0, 4)
    own, virial = tl.zeros([EDGES, 4], tl.float64), tl.zeros([EDGES, 4, 4], tl.float64)
    while start < end:
        e = start + tl.arange(0, EDGES)
        mask = (e < end)[:, None] & (a < 3)[None, :]
        g = tl.load(gradient + 3 * e[:, None] + a[None, :], mask, 0.0)
        v = tl.load(vec + 3 * e[:, None] + a[None, :], mask, 0.0)
        j = tl.load(neighbor + e, e < end, 0)
        tl.atomic_add(forces + 3 * j[:, None] + a[None, :], -g, mask, sem="relaxed")
        own += g
        virial -= g[:, :, None] * v[:, None, :]
        start += EDGES
    tl.atomic_add(forces + 3 * i + a, tl.sum(own, 0), a < 3, sem="relaxed")
    tl.store(virials + 9 * i + 3 * a[:, None] + a[None, :], tl.sum(virial, 0), (a < 3)[:, None] & (a < 3)[None, :])


@torch.library.triton_op("dpaot::assemble", mutates_args=())
def assemble(gradient: Tensor, vec: Tensor, neighbor: Tensor, first: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
    """Forces [A, 3], and the virial of each centre's edges [N, 3, 3], force index first. All float64."""
    n_centers = first.shape[0] - 1
    forces, virials = vec.new_zeros(types.shape[0], 3), vec.new_empty(n_centers, 3, 3)
    launch(_assemble, (n_centers,), gradient, vec, neighbor, first, forces, virials, EDGES=16, num_warps=1)
    return forces, virials
