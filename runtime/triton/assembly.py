"""Forces and virials from g = dU/dvec."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch


@triton.jit
def add_edges(forces, neighbor, g, v, live):
    """Adds the forces on the neighbours [edges, 1], and returns the virial of each edge. g and v are [edges, 4]."""
    a = tl.arange(0, 4)[None, :]
    tl.atomic_add(forces + 3 * neighbor + a, -g, live & (a < 3), sem="relaxed")
    return -g[:, :, None] * v[:, None, :]


@triton.jit
def add_to_center(forces, i, g):
    a = tl.arange(0, 4)
    tl.atomic_add(forces + 3 * i + a, tl.sum(g, 0), a < 3, sem="relaxed")


@triton.jit
def _assemble(gradient, vec, neighbor, first, forces, virials, EDGES: tl.constexpr):
    i = tl.program_id(0).to(tl.int64)
    start, end = tl.load(first + i), tl.load(first + i + 1)
    a = tl.arange(0, 4)
    own, virial = tl.zeros([EDGES, 4], tl.float64), tl.zeros([EDGES, 4, 4], tl.float64)
    while start < end:
        e = start + tl.arange(0, EDGES)[:, None]
        live = e < end
        g = tl.load(gradient + 3 * e + a[None, :], live & (a < 3)[None, :], 0.0)
        v = tl.load(vec + 3 * e + a[None, :], live & (a < 3)[None, :], 0.0)
        virial += add_edges(forces, tl.load(neighbor + e, live, 0), g, v, live)
        own += g
        start += EDGES
    add_to_center(forces, i, own)
    tl.store(virials + 9 * i + 3 * a[:, None] + a[None, :], tl.sum(virial, 0), (a < 3)[:, None] & (a < 3)[None, :])


@torch.library.triton_op("dpaot::assemble", mutates_args=())
def assemble(gradient: Tensor, vec: Tensor, neighbor: Tensor, first: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
    """Forces [A, 3], and the virial of each centre's edges [N, 3, 3], force index first. All float64."""
    n_centers = first.shape[0] - 1
    forces, virials = vec.new_zeros(types.shape[0], 3), vec.new_empty(n_centers, 3, 3)
    launch(_assemble, (n_centers,), gradient, vec, neighbor, first, forces, virials, EDGES=16, num_warps=1)
    return forces, virials
