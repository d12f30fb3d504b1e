"""From the edges of a centre to DPA-4C's sums, and back. runtime/engine/ops/compact/compact.h has their order.

A tile has a few edges and PART channels. Only the first part meets the harmonics. Names with d_ are derivatives in r.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .edge_tiles import edges_per_tile, load_edges, look_up, store_gradients
from .launch import launch

PART = 16
MOST_WHOLE_TILES = 16  # that a warp keeps in registers. With more, they have half the edges


class Grid(NamedTuple):
    """In the order in which `_geometry` loads them."""

    inverse_cutoff: float
    density: float  # a distance lies at density r / (r + bend), counted in pieces
    bend: float


@triton.jit
def _geometry(x, y, z, live, grid, PIECES: tl.constexpr):
    """The direction, 1 / r, the envelope f, and where the edge lies in the table."""
    inverse_cutoff, density, bend = tl.load(grid), tl.load(grid + 1), tl.load(grid + 2)
    r = tl.sqrt(x * x + y * y + z * z)
    inverse_r, inverse_bent = 1 / r, 1 / (r + bend)
    xi = tl.minimum(r * inverse_cutoff, 1)
    cube = live * (1 - xi) * (1 - xi) * (1 - xi)
    f = cube * (1 - xi) * (1 + xi * (4 + xi * (10 + xi * (20 + xi * 35))))
    d_f = -280 * inverse_cutoff * cube * (xi * xi) * (xi * xi)

    position = density * r * inverse_bent
    piece = tl.minimum(position, PIECES - 1).to(tl.int32)
    place, d_place = tl.minimum(position - piece.to(r.dtype), 2), density * bend * inverse_bent * inverse_bent
    return x * inverse_r, y * inverse_r, z * inverse_r, inverse_r, f, d_f, piece, place, d_place


@triton.jit
def _harmonics(x, y, z, DEGREE: tl.constexpr):
    """For each, from the degree 1 on: its value, and its derivatives in x, y and z."""
    zero = tl.zeros_like(x)
    cosine, sine = (zero + 1,), (zero,)  # of (x + i y)^m
    P = (zero + 1, zero, zero)  # the derivatives of P_l(z), from the 0-th on
    found = ()
    for ell in tl.static_range(1, DEGREE + 1):
        cosine += (x * cosine[ell - 1] - y * sine[ell - 1],)
        sine += (x * sine[ell - 1] + y * cosine[ell - 1],)
        lower = P
        P = (z * lower[0] + (z * z - 1) / ell * lower[1],)
        for m in tl.static_range(1, ell + 1):
            P += (z * lower[m] + (ell + m - 1) * lower[m - 1],)
        P += (zero, zero)

        found += ((P[0], zero, zero, P[1]),)
        for m in tl.static_range(1, ell + 1):
            by_cosine, by_sine = m * P[m] * cosine[m - 1], m * P[m] * sine[m - 1]
            found += ((P[m] * cosine[m], by_cosine, -by_sine, P[m + 1] * cosine[m]),)
            found += ((P[m] * sine[m], by_sine, by_cosine, P[m + 1] * sine[m]),)
    return found


@triton.jit
def _channels(row, film, place, m, CHANNELS: tl.constexpr, MODES: tl.constexpr, WIDTH: tl.constexpr):
    """gamma g + beta + U q for the channels m, and its slope along the piece."""
    g, slope = look_up(row + m, place, WIDTH)
    gamma = tl.load(film + m)
    a, slope = gamma * g + tl.load(film + CHANNELS + m), gamma * slope
    for k in range(MODES):
        q, q_slope = look_up(row + CHANNELS + k, place, WIDTH)
        U = tl.load(film + (2 + k) * CHANNELS + m)
        a, slope = a + U * q, slope + U * q_slope
    return a, slope


@triton.jit
def _compact_sums(
    vec, types, kinds, first, ends, grid, curves, films, out,
    TYPES: tl.constexpr, PIECES: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr, MODES: tl.constexpr,
    DEGREE: tl.constexpr, HARMONICS: tl.constexpr, PART: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    start, end, t, m = tl.load(first + i), tl.load(ends + i), tl.load(types + i), tl.arange(0, PART)[None, :]
    sums = ()
    for _ in tl.static_range(CHANNELS // PART + HARMONICS):
        sums += (tl.zeros([EDGES, PART], out.dtype.element_ty),)
    squares, fourths = tl.zeros([EDGES, 1], out.dtype.element_ty), tl.zeros([EDGES, 1], out.dtype.element_ty)
    while start < end:
        x, y, z, u, live = load_edges(vec, kinds, start, end, EDGES)
        x, y, z, _r, f, _f, piece, place, _place = _geometry(x, y, z, live, grid, PIECES)
        row, film = curves + piece * (6 * WIDTH), films + (t * TYPES + u) * ((2 + MODES) * CHANNELS)
        f2 = f * f
        squares, fourths = squares + f2, fourths + f2 * f2

        angular, _slope = _channels(row, film, place, m, CHANNELS, MODES, WIDTH)
        added = (sums[0] + f * angular,)  # type: ignore[misc]
        for k in tl.static_range(1, CHANNELS // PART):
            a, _slope = _channels(row, film, place, m + k * PART, CHANNELS, MODES, WIDTH)
            added += (sums[k] + f * a,)
        Y = _harmonics(x, y, z, DEGREE)
        for k in tl.static_range(HARMONICS):
            added += (sums[CHANNELS // PART + k] + f2 * Y[k][0] * angular,)
        sums = added
        start += EDGES

    out += i * (CHANNELS + (HARMONICS + 1) * PART)
    for k in tl.static_range(CHANNELS // PART + HARMONICS):
        tl.store(out + k * PART + m, tl.sum(sums[k], 0, keep_dims=True))
    square = 0.25 + tl.where(m % 2 == 0, tl.sum(squares), tl.sum(fourths))
    masses = tl.where(m < 2, square, tl.where(m < 4, 1 / tl.sqrt(square), 1))
    tl.store(out + CHANNELS + HARMONICS * PART + m, masses)


@triton.jit
def _compact_gradient(
    vec, types, kinds, first, ends, grid, curves, films, sums, d_sums, out,
    TYPES: tl.constexpr, PIECES: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr, MODES: tl.constexpr,
    DEGREE: tl.constexpr, HARMONICS: tl.constexpr, PART: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    start, end, t, m = tl.load(first + i), tl.load(ends + i), tl.load(types + i), tl.arange(0, PART)[None, :]
    own = i * (CHANNELS + (HARMONICS + 1) * PART)
    b, rows = (), tl.zeros([EDGES, PART], tl.int32) + m  # loaded as whole tiles, they need no change of layout
    for k in tl.static_range(CHANNELS // PART + HARMONICS):
        b += (tl.load(d_sums + own + k * PART + rows),)
    by_square, masses = (), own + CHANNELS + HARMONICS * PART
    for k in tl.static_range(2):
        inverse = tl.load(sums + masses + 2 + k)
        by_square += (
            tl.load(d_sums + masses + k) - inverse * inverse * inverse * tl.load(d_sums + masses + 2 + k) / 2,
        )

    while start < end:
        x, y, z, u, live = load_edges(vec, kinds, start, end, EDGES)
        x, y, z, inverse_r, f, d_f, piece, place, d_place = _geometry(x, y, z, live, grid, PIECES)
        row, film = curves + piece * (6 * WIDTH), films + (t * TYPES + u) * ((2 + MODES) * CHANNELS)
        f2 = f * f

        Y = _harmonics(x, y, z, DEGREE)
        by_a = tl.zeros([EDGES, PART], f.dtype)
        by_x, by_y, by_z = by_a, by_a, by_a
        for k in tl.static_range(HARMONICS):
            weight = b[CHANNELS // PART + k]
            by_a, by_x = by_a + weight * Y[k][0], by_x + weight * Y[k][1]
            by_y, by_z = by_y + weight * Y[k][2], by_z + weight * Y[k][3]

        angular, slope = _channels(row, film, place, m, CHANNELS, MODES, WIDTH)
        across = f2 * inverse_r * angular
        by_first = b[0]  # type: ignore[misc]
        outwards = d_f * (by_first + 2 * f * by_a) * angular + f * d_place * (by_first + f * by_a) * slope
        outwards -= across * (by_x * x + by_y * y + by_z * z)
        outwards += f * d_f * (2 * by_square[0] + 4 * by_square[1] * f2) / PART  # type: ignore[misc]
        for k in tl.static_range(1, CHANNELS // PART):
            a, slope = _channels(row, film, place, m + k * PART, CHANNELS, MODES, WIDTH)
            outwards += b[k] * (d_f * a + f * d_place * slope)
        g = outwards * x + across * by_x, outwards * y + across * by_y, outwards * z + across * by_z
        store_gradients(out, start, end, g, live)
        start += EDGES


def _sizes(curves: Tensor, films: Tensor, degree: int) -> dict[str, Any]:
    (pieces, _, width), (types, _, rows, channels) = map(int, curves.shape), map(int, films.shape)
    table = {"TYPES": types, "PIECES": pieces, "WIDTH": width, "CHANNELS": channels, "MODES": rows - 2}
    harmonics, edges = (degree + 1) ** 2 - 1, edges_per_tile(PART, curves)
    if channels // PART + harmonics > MOST_WHOLE_TILES:
        edges //= 2
    return {"DEGREE": degree, "HARMONICS": harmonics, "PART": PART, "EDGES": edges, "num_warps": 1, **table}


@torch.library.triton_op("dpaot::compact_sums", mutates_args=())
def compact_sums(
    vec: Tensor, types: Tensor, kinds: Tensor, first: Tensor, ends: Tensor, grid: Tensor, curves: Tensor,
    films: Tensor, degree: int,
) -> Tensor:  # fmt: skip
    """[N, sums], from curves [pieces, 6, g and then q] and films [T, T, 2 + modes, channels]."""
    out = curves.new_empty(ends.shape[0], films.shape[3] + (degree + 1) ** 2 * PART)
    edges = vec, types, kinds, first, ends
    launch(_compact_sums, (ends.shape[0],), *edges, grid, curves, films, out, **_sizes(curves, films, degree))
    return out


@torch.library.triton_op("dpaot::compact_gradient", mutates_args=())
def compact_gradient(
    vec: Tensor, types: Tensor, kinds: Tensor, first: Tensor, ends: Tensor, grid: Tensor, curves: Tensor,
    films: Tensor, degree: int, sums: Tensor, d_sums: Tensor,
) -> Tensor:  # fmt: skip
    out, given = vec.new_empty(vec.shape), (vec, types, kinds, first, ends, grid, curves, films, sums, d_sums)
    launch(_compact_gradient, (ends.shape[0],), *given, out, **_sizes(curves, films, degree))
    return out
