"""A layer of nets that differ by type, y = step act(x matrix + bias) + skip x, and its gradient in x.

The rows of x come in blocks of ROWS that each use one net. With `split`, a product in float32 runs on tensor cores,
as three in TF32 of the upper and lower halves of its numbers.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch

ROWS = 128
TILES = {False: (64, 16, 4, 3), True: (128, 32, 8, 3)}  # by `split`: columns, depth, warps, stages


@triton.jit
def _tile(M: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The rows and columns of this instance, and its block of rows."""
    block, low = tl.program_id(0) // tl.cdiv(M, COLUMNS), tl.program_id(0) % tl.cdiv(M, COLUMNS) * COLUMNS
    return block.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], low + tl.arange(0, COLUMNS)[None, :], block


@triton.jit
def _product(
    x, gate, weights, r, m, K: tl.constexpr, M: tl.constexpr, DEPTH: tl.constexpr,
    SPLIT: tl.constexpr, GATED: tl.constexpr,
):  # fmt: skip
    """Those rows and columns of (x gate) @ weights.T"""
    total = tl.zeros([r.shape[0], m.shape[1]], x.dtype.element_ty)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(x + r * K + k[None, :], k[None, :] < K, 0.0)
        if GATED:
            left *= tl.load(gate + r * K + k[None, :], k[None, :] < K, 0.0)
        right = tl.load(weights + m * K + k[:, None], (k[:, None] < K) & (m < M), 0.0)
        total = tl.dot(left, right, total, input_precision="tf32x3" if SPLIT else "ieee", out_dtype=total.dtype)
    return total


@triton.jit
def _dense(
    x, weights, net, bias, step, y, slope,
    K: tl.constexpr, M: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
    SPLIT: tl.constexpr, TANH: tl.constexpr, SKIP: tl.constexpr,
):  # fmt: skip
    r, m, block = _tile(M, ROWS, COLUMNS)
    t = tl.load(net + block)
    z = _product(x, x, weights + t * (M * K), r, m, K, M, DEPTH, SPLIT, False)
    at, own, live = r * M + m, t * M + m, m < M
    z += tl.load(bias + own, live, 0.0)
    scale = tl.load(step + own, live, 0.0)
    if TANH:
        decay = tl.exp(-2 * tl.abs(z))
        rest = 2 * decay / (1 + decay)
        z = tl.where(z < 0, rest - 1, 1 - rest)
        tl.store(slope + at, scale * rest * (2 - rest), live)
    else:
        tl.store(slope + at, tl.zeros_like(z) + scale, live)
    z *= scale
    if SKIP:
        z += tl.load(x + at, live, 0.0)
    tl.store(y + at, z, live)


@triton.jit
def _dense_gradient(
    d_y, slope, weights, net, d_x,
    K: tl.constexpr, M: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
    SPLIT: tl.constexpr, SKIP: tl.constexpr,
):  # fmt: skip
    r, m, block = _tile(M, ROWS, COLUMNS)
    total = _product(d_y, slope, weights + tl.load(net + block) * (M * K), r, m, K, M, DEPTH, SPLIT, True)
    if SKIP:
        total += tl.load(d_y + r * M + m, m < M, 0.0)
    tl.store(d_x + r * M + m, total, m < M)


def _plan(weights: Tensor, net: Tensor, split: bool) -> tuple[tuple[int], dict[str, Any]]:
    (M, K), (columns, depth, warps, stages) = map(int, weights.shape[1:]), TILES[split]
    columns = max(min(columns, triton.next_power_of_2(M)), 16)
    sizes = {"K": K, "M": M, "ROWS": ROWS, "COLUMNS": columns, "DEPTH": depth, "SPLIT": split}
    return (net.shape[0] * triton.cdiv(M, columns),), sizes | {"num_warps": warps, "num_stages": stages}


@torch.library.triton_op("dpaot::dense", mutates_args=())
def dense(
    x: Tensor, matrix: Tensor, transposed: Tensor, net: Tensor, bias: Tensor, step: Tensor,
    tanh: bool, skip: bool, split: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """y, and step act'; act is tanh or the identity. Tensor cores need the matrix [T, K, M] both ways round."""
    y, slope = (x.new_empty(x.shape[0], matrix.shape[2]) for _ in range(2))
    grid, sizes = _plan(transposed, net, split)
    launch(_dense, grid, x, transposed, net, bias, step, y, slope, **sizes, TANH=tanh, SKIP=skip)
    return y, slope


@torch.library.triton_op("dpaot::dense_gradient", mutates_args=())
def dense_gradient(d_y: Tensor, slope: Tensor, matrix: Tensor, net: Tensor, skip: bool, split: bool) -> Tensor:
    d_x = d_y.new_empty(d_y.shape[0], matrix.shape[1])
    grid, sizes = _plan(matrix, net, split)
    launch(_dense_gradient, grid, d_y, slope, matrix, net, d_x, **sizes, SKIP=skip)
    return d_x


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], inputs[1], inputs[3])
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[7:]


def _backward(context: Any, d_y: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return dense_gradient(d_y, *context.saved_tensors, *context.options), *[None] * 8


dense.register_autograd(_backward, setup_context=_remember)
