"""The pair terms of a fused program, in float64, for tiles of edges. model/pair_terms has their equations.

Each function returns a value and its derivative in r. `pair` counts through [types, types].
"""

from typing import NamedTuple

import triton
import triton.language as tl


class Spline(NamedTuple):
    """The constants of one pair table, in the order in which `tabulated` loads them."""

    longest: float  # of the true distances that it sums over
    start: float
    step: float
    pieces: float
    end: float  # of the distances that it sees
    first_piece: float  # among the coefficients of all tables


class Switch(NamedTuple):
    """The constants of `use_srtab`, in the order in which the kernel loads them."""

    inner: float
    outer: float
    alpha: float
    log_floor: float


@triton.jit
def smooth_step(y):
    y = tl.minimum(tl.maximum(y, 0), 1)
    return y * y * y * (10 + y * (6 * y - 15)), 30 * y * y * (1 - y) * (1 - y)


@triton.jit
def seen_in_core(r, pair, core, RAMP: tl.constexpr):
    """The distance that the rest of the model sees. core [pairs, 9]: the radius, four strengths and four decays."""
    radius = tl.load(core + 9 * pair)
    width = RAMP * radius
    y = tl.minimum(tl.maximum((radius - r) / width, 0), 1)
    share, _slope = smooth_step(y)
    return tl.maximum(r, radius - width) + width * y * y * y * y * (2.5 + y * (y - 3)), 1 - share


@triton.jit
def repulsion(r, pair, core, RAMP: tl.constexpr):
    row = core + 9 * pair
    V, d_V = tl.zeros_like(r), tl.zeros_like(r)
    for k in range(4):
        decay = tl.load(row + 5 + k)
        term = tl.load(row + 1 + k) * tl.exp(-decay * r) / r
        V += term
        d_V -= term * (decay + 1 / r)
    radius = tl.load(row)
    share, d_share = smooth_step((radius - r) / (RAMP * radius))
    return share * V, share * d_V - d_share / (RAMP * radius) * V


@triton.jit
def tabulated(r, seen, pair, spline, coefficients):
    """The derivative is in the distance that is `seen`."""
    longest, start, step = tl.load(spline), tl.load(spline + 1), tl.load(spline + 2)
    pieces, end, first_piece = tl.load(spline + 3), tl.load(spline + 4), tl.load(spline + 5)
    position = (seen - start) / step
    piece = tl.minimum(tl.maximum(position, 0), pieces - 1).to(tl.int32)
    z = position - piece.to(tl.float64)

    counts = (r <= longest) & (seen < end)
    c = coefficients + 4 * (first_piece.to(tl.int64) + pair.to(tl.int64) * pieces.to(tl.int64) + piece)
    c3, c2 = tl.load(c, counts, 0.0), tl.load(c + 1, counts, 0.0)
    c1, c0 = tl.load(c + 2, counts, 0.0), tl.load(c + 3, counts, 0.0)
    return ((c3 * z + c2) * z + c1) * z + c0, ((3 * c3 * z + 2 * c2) * z + c1) / step
