"""The moments of a fused program, A = sum over edges of (X (x) G(r) - slot), and their gradient.

The environment row is X = [x0, q vec], and G comes from the tables. Names with d_ are derivatives in r.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch

TILE = 512  # edges times channels at a time
RADIAL = (
    *("cutoff", "inverse_ramp", "protection", "mean", "inverse_std", "inverse_vector_std"),
    *("inverse_break", "outer_density", "inner_density", "outer_pieces"),
)


@triton.jit
def _geometry(vec, e, live, radial, PIECES: tl.constexpr):
    """Spare lanes get a harmless edge. So that all stays finite, the tables are not read beyond their ends."""
    real = radial.dtype.element_ty
    cutoff, inverse_ramp, inverse_break = tl.load(radial), tl.load(radial + 1), tl.load(radial + 6)
    x = tl.load(vec + 3 * e, live, 1.0).to(real)
    y = tl.load(vec + 3 * e + 1, live, 0.0).to(real)
    z = tl.load(vec + 3 * e + 2, live, 0.0).to(real)
    r = tl.sqrt(x * x + y * y + z * z)
    t = tl.minimum(tl.maximum((cutoff - r) * inverse_ramp, 0), 1)
    w, d_w = t * t * t * (10 + t * (6 * t - 15)), -30 * inverse_ramp * t * t * (1 - t) * (1 - t)
    inverse_r, inverse = 1 / r, 1 / (r + tl.load(radial + 2))
    s = w * inverse
    d_s = (d_w - s) * inverse
    x0, d_x0 = (s - tl.load(radial + 3)) * tl.load(radial + 4), d_s * tl.load(radial + 4)
    q, d_q = s * inverse * tl.load(radial + 5), (d_s - s * inverse) * inverse * tl.load(radial + 5)

    outer = inverse_r < inverse_break
    density = tl.where(outer, tl.load(radial + 7), tl.load(radial + 8))
    position = tl.where(
        outer, (inverse_r - 1 / cutoff) * density, (inverse_r - inverse_break) * density + tl.load(radial + 9)
    )
    piece = tl.minimum(tl.maximum(position, 0), PIECES - 1).to(tl.int32)
    place, d_place = tl.minimum(position - piece.to(real), 2), -density * inverse_r * inverse_r
    return x, y, z, inverse_r, x0, d_x0, q, d_q, piece, place, d_place


@triton.jit
def _look_up(tables, row, place, WIDTH: tl.constexpr):
    """[edges, channels]: G, and its slope along the piece."""
    c = tables + row[:, None] * (6 * WIDTH) + tl.arange(0, WIDTH)[None, :]
    slope = tl.load(c + 5 * WIDTH)
    value = slope * place[:, None] + tl.load(c + 4 * WIDTH)
    for k in tl.static_range(4):
        slope = slope * place[:, None] + value
        value = value * place[:, None] + tl.load(c + (3 - k) * WIDTH)
    return value, slope


@triton.jit
def _moments(
    vec, types, neighbor, first, radial, tables, slots, out,
    TYPES: tl.constexpr, PIECES: tl.constexpr, WIDTH: tl.constexpr, EDGES: tl.constexpr, RADIAL: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    start, end, t, m = tl.load(first + i), tl.load(first + i + 1), tl.load(types + i), tl.arange(0, WIDTH)
    a0 = tl.zeros([EDGES, WIDTH], out.dtype.element_ty)
    a1, a2, a3 = a0, a0, a0
    while start < end:
        e = start + tl.arange(0, EDGES)
        live = e < end
        pair = t * TYPES + tl.load(types + tl.load(neighbor + e, live, 0))
        x, y, z, _r, x0, _x0, q, _q, piece, place, _place = _geometry(vec, e, live, radial + RADIAL * t, PIECES)
        G, _slope = _look_up(tables, pair * PIECES + piece, place, WIDTH)
        q = tl.where(live, q, 0)
        a0 += tl.where(live[:, None], x0[:, None] * G - tl.load(slots + pair[:, None] * WIDTH + m[None, :]), 0)
        a1 += (q * x)[:, None] * G
        a2 += (q * y)[:, None] * G
        a3 += (q * z)[:, None] * G
        start += EDGES
    row = out + 4 * WIDTH * i + m
    tl.store(row, tl.sum(a0, 0))
    tl.store(row + WIDTH, tl.sum(a1, 0))
    tl.store(row + 2 * WIDTH, tl.sum(a2, 0))
    tl.store(row + 3 * WIDTH, tl.sum(a3, 0))


@triton.jit
def _gradient(
    vec, types, neighbor, first, radial, tables, d_moments, out,
    TYPES: tl.constexpr, PIECES: tl.constexpr, WIDTH: tl.constexpr, EDGES: tl.constexpr, RADIAL: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    start, end, t = tl.load(first + i), tl.load(first + i + 1), tl.load(types + i)
    row = d_moments + 4 * WIDTH * i + tl.arange(0, WIDTH)[None, :]
    b0, b1, b2, b3 = tl.load(row), tl.load(row + WIDTH), tl.load(row + 2 * WIDTH), tl.load(row + 3 * WIDTH)
    while start < end:
        e = start + tl.arange(0, EDGES)
        live = e < end
        pair = t * TYPES + tl.load(types + tl.load(neighbor + e, live, 0))
        x, y, z, inverse_r, x0, d_x0, q, d_q, piece, place, d_place = _geometry(
            vec, e, live, radial + RADIAL * t, PIECES
        )
        G, slope = _look_up(tables, pair * PIECES + piece, place, WIDTH)
        d_G, along = slope * d_place[:, None], x[:, None] * b1 + y[:, None] * b2 + z[:, None] * b3
        d_U = b0 * (d_x0[:, None] * G + x0[:, None] * d_G) + along * (d_q[:, None] * G + q[:, None] * d_G)
        outwards = tl.sum(d_U, 1) * inverse_r
        tl.store(out + 3 * e, q * tl.sum(b1 * G, 1) + outwards * x, live)
        tl.store(out + 3 * e + 1, q * tl.sum(b2 * G, 1) + outwards * y, live)
        tl.store(out + 3 * e + 2, q * tl.sum(b3 * G, 1) + outwards * z, live)
        start += EDGES


def _sizes(tables: Tensor) -> dict[str, int]:
    _, types, pieces, _, width = map(int, tables.shape)
    return {"TYPES": types, "PIECES": pieces, "WIDTH": width, "EDGES": max(TILE // width, 2), "RADIAL": len(RADIAL)}


@torch.library.triton_op("dpaot::moments", mutates_args=())
def moments(
    vec: Tensor, types: Tensor, neighbor: Tensor, first: Tensor, radial: Tensor, tables: Tensor, slots: Tensor
) -> Tensor:
    """[N, 4, W], from radial [T, RADIAL], tables [T, T, pieces, 6, W] and slots [T, T, W]. W is a power of two."""
    out = tables.new_empty(first.shape[0] - 1, 4, tables.shape[4])
    launch(_moments, (out.shape[0],), vec, types, neighbor, first, radial, tables, slots, out, **_sizes(tables))
    return out


@torch.library.triton_op("dpaot::moments_gradient", mutates_args=())
def moments_gradient(
    vec: Tensor, types: Tensor, neighbor: Tensor, first: Tensor, radial: Tensor, tables: Tensor, d_moments: Tensor
) -> Tensor:
    out, grid = vec.new_empty(vec.shape), (first.shape[0] - 1,)
    launch(_gradient, grid, vec, types, neighbor, first, radial, tables, d_moments, out, **_sizes(tables))
    return out


def _backward(context: Any, d_moments: Tensor) -> tuple[Tensor | None, ...]:
    return moments_gradient(*context.saved_tensors, d_moments), *[None] * 6


moments.register_autograd(_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:6]))
