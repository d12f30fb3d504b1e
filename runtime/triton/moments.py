"""The moments of a fused program, A = sum over edges of (X (x) G(r) - slot), and their gradient.

The environment row is X = [x0, q vec], and G comes from the tables. Names with d_ are derivatives in r.
One warp serves a centre, on tiles of a few edges and a part of the channels. It fetches the edges a tile ahead.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .edge_tiles import edges_per_tile, load_edges, look_up, store_gradients
from .launch import launch

MOST_PARTS = 4  # of the channels; each takes registers


class Radial(NamedTuple):
    """The constants of one type of centre, in the order in which `_radial` loads them."""

    cutoff: float
    inverse_ramp: float  # of the switch
    protection: float
    mean: float
    inverse_std: float
    inverse_vector_std: float
    inverse_break: float  # 1 / r where the two zones of the tables meet
    outer_density: float  # pieces for each unit of 1 / r
    inner_density: float
    outer_pieces: float


@triton.jit
def _radial(row):
    fields = ()
    for k in tl.static_range(10):
        fields += (tl.load(row + k),)
    return fields


@triton.jit
def _geometry(x, y, z, radial, PIECES: tl.constexpr):
    """So that all stays finite, the tables are not read beyond their ends."""
    real = radial.dtype.element_ty
    (
        cutoff,
        inverse_ramp,
        protection,
        mean,
        inverse_std,
        inverse_vector_std,
        inverse_break,
        outer_density,
        inner_density,
        outer_pieces,
    ) = _radial(radial)
    r = tl.sqrt(x * x + y * y + z * z)
    t = tl.minimum(tl.maximum((cutoff - r) * inverse_ramp, 0), 1)
    w, d_w = t * t * t * (10 + t * (6 * t - 15)), -30 * inverse_ramp * t * t * (1 - t) * (1 - t)
    inverse_r, inverse = 1 / r, 1 / (r + protection)
    s = w * inverse
    d_s = (d_w - s) * inverse
    x0, d_x0 = (s - mean) * inverse_std, d_s * inverse_std
    q, d_q = s * inverse * inverse_vector_std, (d_s - s * inverse) * inverse * inverse_vector_std

    outer = inverse_r < inverse_break
    density = tl.where(outer, outer_density, inner_density)
    position = tl.where(outer, (inverse_r - 1 / cutoff) * density, (inverse_r - inverse_break) * density + outer_pieces)
    piece = tl.minimum(tl.maximum(position, 0), PIECES - 1).to(tl.int32)
    place, d_place = tl.minimum(position - piece.to(real), 2), -density * inverse_r * inverse_r
    return inverse_r, x0, d_x0, q, d_q, piece, place, d_place


@triton.jit
def _moments(
    vec, types, kinds, first, ends, radial, tables, slots, base, out,
    TYPES: tl.constexpr, PIECES: tl.constexpr, WIDTH: tl.constexpr, PART: tl.constexpr, EDGES: tl.constexpr,
    RADIAL: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    start, end, t, m = tl.load(first + i), tl.load(ends + i), tl.load(types + i), tl.arange(0, PART)[None, :]
    radial, tables, slots = radial + t * RADIAL, tables + t * (TYPES * PIECES * 6 * WIDTH), slots + t * (TYPES * WIDTH)
    sums = ()
    for _ in tl.static_range(4 * WIDTH // PART):
        sums += (tl.zeros([EDGES, PART], out.dtype.element_ty),)
    ahead = load_edges(vec, kinds, start, end, EDGES)
    while start < end:
        x, y, z, u, live = ahead
        ahead = load_edges(vec, kinds, start + EDGES, end, EDGES)
        _r, x0, _x0, q, _q, piece, place, _place = _geometry(x, y, z, radial, PIECES)
        x0, q, added = x0 * live, q * live, ()
        for k in tl.static_range(WIDTH // PART):
            G, _slope = look_up(tables + ((u * PIECES + piece) * (6 * WIDTH) + m) + k * PART, place, WIDTH)
            added += (sums[4 * k] + (x0 * G - live * tl.load(slots + (u * WIDTH + m) + k * PART)),)
            added += (sums[4 * k + 1] + q * x * G, sums[4 * k + 2] + q * y * G, sums[4 * k + 3] + q * z * G)
        sums = added
        start += EDGES
    for k in tl.static_range(4 * WIDTH // PART):
        total = tl.sum(sums[k], 0, keep_dims=True)
        if k % 4 == 0:
            total += tl.load(base + t * WIDTH + k // 4 * PART + m)
        tl.store(out + (4 * i + k % 4) * WIDTH + k // 4 * PART + m, total)


@triton.jit
def _gradient(
    vec, types, kinds, first, ends, radial, tables, d_moments, out,
    TYPES: tl.constexpr, PIECES: tl.constexpr, WIDTH: tl.constexpr, PART: tl.constexpr, EDGES: tl.constexpr,
    RADIAL: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    start, end, t, m = tl.load(first + i), tl.load(ends + i), tl.load(types + i), tl.arange(0, PART)[None, :]
    radial, tables = radial + t * RADIAL, tables + t * (TYPES * PIECES * 6 * WIDTH)
    b, rows = (), tl.zeros([EDGES, PART], tl.int32) + m  # loaded as whole tiles, they need no change of layout
    for k in tl.static_range(4 * WIDTH // PART):
        b += (tl.load(d_moments + (4 * i + k % 4) * WIDTH + k // 4 * PART + rows),)
    ahead = load_edges(vec, kinds, start, end, EDGES)
    while start < end:
        x, y, z, u, live = ahead
        ahead = load_edges(vec, kinds, start + EDGES, end, EDGES)
        inverse_r, x0, d_x0, q, d_q, piece, place, d_place = _geometry(x, y, z, radial, PIECES)
        by_x0 = tl.zeros([EDGES, PART], q.dtype)
        by_x, by_y, by_z, by_place = by_x0, by_x0, by_x0, by_x0
        for k in tl.static_range(WIDTH // PART):
            G, slope = look_up(tables + ((u * PIECES + piece) * (6 * WIDTH) + m) + k * PART, place, WIDTH)
            b0, b1, b2, b3 = b[4 * k], b[4 * k + 1], b[4 * k + 2], b[4 * k + 3]
            by_x0, by_x, by_y, by_z = by_x0 + b0 * G, by_x + b1 * G, by_y + b2 * G, by_z + b3 * G
            by_place += (x0 * b0 + q * x * b1 + q * y * b2 + q * z * b3) * slope
        outwards = (d_x0 * by_x0 + d_q * (x * by_x + y * by_y + z * by_z) + d_place * by_place) * inverse_r
        g = q * by_x + outwards * x, q * by_y + outwards * y, q * by_z + outwards * z
        store_gradients(out, start, end, g, live)
        start += EDGES


def part_of(width: int) -> int:
    """The channels in a tile. The width of the tables must be a multiple of it."""
    return max(triton.next_power_of_2(triton.cdiv(width, MOST_PARTS)), 16)


def _sizes(tables: Tensor) -> dict[str, int]:
    _, types, pieces, _, width = map(int, tables.shape)
    tile = {"PART": part_of(width), "EDGES": edges_per_tile(part_of(width), tables), "num_warps": 1}
    return {"TYPES": types, "PIECES": pieces, "WIDTH": width, "RADIAL": len(Radial._fields), **tile}


@torch.library.triton_op("dpaot::moments", mutates_args=())
def moments(
    vec: Tensor, types: Tensor, kinds: Tensor, first: Tensor, ends: Tensor, radial: Tensor, tables: Tensor,
    slots: Tensor, base: Tensor,
) -> Tensor:  # fmt: skip
    """[N, 4, W], from radial [T, RADIAL], tables [T, T, pieces, 6, W], slots [T, T, W] and base [T, W]."""
    out, edges = tables.new_empty(ends.shape[0], 4, tables.shape[4]), (vec, types, kinds, first, ends)
    launch(_moments, (ends.shape[0],), *edges, radial, tables, slots, base, out, **_sizes(tables))
    return out


@torch.library.triton_op("dpaot::moments_gradient", mutates_args=())
def moments_gradient(
    vec: Tensor, types: Tensor, kinds: Tensor, first: Tensor, ends: Tensor, radial: Tensor, tables: Tensor,
    d_moments: Tensor,
) -> Tensor:  # fmt: skip
    out, edges = vec.new_empty(vec.shape), (vec, types, kinds, first, ends)
    launch(_gradient, (ends.shape[0],), *edges, radial, tables, d_moments, out, **_sizes(tables))
    return out
