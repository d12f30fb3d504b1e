"""The gather, rotation and sum of a convolution.

The three operators are the derivatives of one form, the sum of D[e, r, p] h[atom[e], p, c] y[e, r, c] over
all indices, so the gradients of each are the other two. `atom` holds the neighbours, or with `own` the centres.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch

TILE = 2048  # rows of h times channels at a time


@triton.jit
def _rotate(
    D, h, atom, first, y, R: tl.constexpr, P: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    e, end = tl.load(first + i), tl.load(first + i + 1)
    p, c = tl.arange(0, ROWS), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    while e < end:
        features = tl.load(h + (tl.load(atom + e) * P + p[:, None]) * C + c[None, :], (p < P)[:, None] & (c < C), 0.0)
        for r in range(R):
            row = tl.load(D + (e * R + r) * P + p, p < P, 0.0)
            tl.store(y + (e * R + r) * C + c, tl.sum(row[:, None] * features, 0), c < C)
        e += 1


@triton.jit
def _rotate_sum(
    D, y, atom, first, h,
    R: tl.constexpr, P: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr, OWN: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    e, end = tl.load(first + i), tl.load(first + i + 1)
    p, c = tl.arange(0, ROWS), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    within, mask = p[:, None] * C + c[None, :], (p < P)[:, None] & (c < C)
    total = tl.zeros([ROWS, CHANNELS], h.dtype.element_ty)
    while e < end:
        for r in range(R):
            row = tl.load(D + (e * R + r) * P + p, p < P, 0.0)
            total += row[:, None] * tl.load(y + (e * R + r) * C + c, c < C, 0.0)[None, :]
        if not OWN:
            tl.atomic_add(h + tl.load(atom + e) * (P * C) + within, total, mask, sem="relaxed")
            total = tl.zeros([ROWS, CHANNELS], h.dtype.element_ty)
        e += 1
    if OWN:
        tl.store(h + i * (P * C) + within, total, mask)


@triton.jit
def _overlap(
    y, h, atom, first, D, R: tl.constexpr, P: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64)
    e, end, p = tl.load(first + i), tl.load(first + i + 1), tl.arange(0, ROWS)
    while e < end:
        rows = h + (tl.load(atom + e) * P + p[:, None]) * C
        for r in range(R):
            total = tl.zeros([ROWS, CHANNELS], D.dtype.element_ty)
            for start in range(0, C, CHANNELS):
                c = start + tl.arange(0, CHANNELS)
                features = tl.load(rows + c[None, :], (p < P)[:, None] & (c < C), 0.0)
                total += features * tl.load(y + (e * R + r) * C + c, c < C, 0.0)[None, :]
            tl.store(D + (e * R + r) * P + p, tl.sum(total, 1), p < P)
        e += 1


def _plan(first: Tensor, *sizes: int) -> tuple[tuple[int, int], dict[str, int]]:
    R, P, C = map(int, sizes)
    rows = triton.next_power_of_2(P)
    channels = min(triton.next_power_of_2(C), max(TILE // rows, 16))
    return (first.shape[0] - 1, triton.cdiv(C, channels)), {"R": R, "P": P, "C": C, "ROWS": rows, "CHANNELS": channels}


@torch.library.triton_op("dpaot::rotate", mutates_args=())
def rotate(D: Tensor, h: Tensor, atom: Tensor, first: Tensor, own: bool) -> Tensor:
    """y [E, R, C] = D[e] @ h[atom[e]]"""
    y = h.new_empty(*D.shape[:2], h.shape[2])
    grid, sizes = _plan(first, D.shape[1], *h.shape[1:])
    launch(_rotate, grid, D, h, atom, first, y, **sizes)
    return y


@torch.library.triton_op("dpaot::rotate_sum", mutates_args=())
def rotate_sum(D: Tensor, y: Tensor, atom: Tensor, first: Tensor, own: bool, n_atoms: int) -> Tensor:
    """h [n_atoms, P, C]: for each atom, the sum of D[e]^T @ y[e] over its edges."""
    h = (y.new_empty if own else y.new_zeros)(n_atoms, D.shape[2], y.shape[2])
    grid, sizes = _plan(first, D.shape[1], *h.shape[1:])
    launch(_rotate_sum, grid, D, y, atom, first, h, **sizes, OWN=own)
    return h


@torch.library.triton_op("dpaot::overlap", mutates_args=())
def overlap(y: Tensor, h: Tensor, atom: Tensor, first: Tensor) -> Tensor:
    """D [E, R, P] = y[e] @ h[atom[e]]^T"""
    D = y.new_empty(*y.shape[:2], h.shape[1])
    grid, sizes = _plan(first, y.shape[1], *h.shape[1:])
    launch(_overlap, grid[:1], y, h, atom, first, D, **sizes)
    return D


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.own = inputs[4]


def _rotate_backward(context: Any, y: Tensor) -> tuple[Tensor | None, ...]:
    D, h, *edges = context.saved_tensors
    return overlap(y, h, *edges), rotate_sum(D, y, *edges, context.own, h.shape[0]), None, None, None


def _rotate_sum_backward(context: Any, h: Tensor) -> tuple[Tensor | None, ...]:
    D, y, *edges = context.saved_tensors
    return overlap(y, h, *edges), rotate(D, h, *edges, context.own), None, None, None, None


rotate.register_autograd(_rotate_backward, setup_context=_remember)
rotate_sum.register_autograd(_rotate_sum_backward, setup_context=_remember)
