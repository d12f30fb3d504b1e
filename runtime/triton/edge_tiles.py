"""What the descriptors of fused programs do with a tile of edges and channels, [edges, channels]."""

import triton
import triton.language as tl
from torch import Tensor

TILE = 512  # bytes: one widest load for each thread


def edges_per_tile(n_channels: int, table: Tensor) -> int:
    return max(TILE // (n_channels * table.element_size()), 2)


@triton.jit
def load_edges(vec, kinds, start, end, EDGES: tl.constexpr):
    """[edges, 1] each: the vector, the neighbour's type, and 1 if the edge counts. The others are harmless."""
    e = start + tl.arange(0, EDGES)[:, None]
    v, kind = vec + 3 * e, tl.load(kinds + e, e < end, -1)
    x, y, z = tl.load(v, e < end, 1.0), tl.load(v + 1, e < end, 0.0), tl.load(v + 2, e < end, 0.0)
    return x, y, z, tl.maximum(kind, 0), (kind >= 0).to(x.dtype)


@triton.jit
def look_up(c, place, WIDTH: tl.constexpr):
    """A quintic, and its slope along the piece, from pointers to the first coefficients. These lie WIDTH apart."""
    slope = tl.load(c + 5 * WIDTH)
    value = slope * place + tl.load(c + 4 * WIDTH)
    for k in tl.static_range(4):
        slope = slope * place + value
        value = value * place + tl.load(c + (3 - k) * WIDTH)
    return value, slope


@triton.jit
def store_gradients(out, start, end, g, live):
    """g has three tiles, whose channels add up to the components of dU/dvec."""
    e = start + tl.arange(0, live.shape[0])[:, None]
    for a in tl.static_range(3):
        tl.store(out + 3 * e + a, live * tl.sum(g[a], 1, keep_dims=True), e < end)
