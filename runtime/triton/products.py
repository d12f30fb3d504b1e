"""The inputs of a fused program's net, which are some of the products A[:, l] . A[:, m] of a centre's moments."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch


@triton.jit
def _products(A, types, pairs, out, WIDTH: tl.constexpr, COUNT: tl.constexpr, LANES: tl.constexpr):
    i = tl.program_id(0).to(tl.int64)
    A, pairs, out = A + i * (4 * WIDTH), pairs + tl.load(types + i) * (2 * COUNT), out + i * COUNT
    for start in tl.static_range(0, COUNT, LANES):
        f = start + tl.arange(0, LANES)
        left, right = A + tl.load(pairs + f, f < COUNT, 0), A + tl.load(pairs + COUNT + f, f < COUNT, 0)
        total = tl.load(left) * tl.load(right)
        for k in tl.static_range(1, 4):
            total += tl.load(left + k * WIDTH) * tl.load(right + k * WIDTH)
        tl.store(out + f, total, f < COUNT)


@triton.jit
def _spread(
    A, types, columns, d_products, out,
    WIDTH: tl.constexpr, COUNT: tl.constexpr, LEFT: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """dA[:, m] = sum over n of S[n, m] A[:, n], where S is symmetric, and empty where n and m are both past LEFT."""
    i = tl.program_id(0).to(tl.int64)
    A, out, d_products = A + i * (4 * WIDTH), out + i * (4 * WIDTH), d_products + i * COUNT
    columns += tl.load(types + i) * (WIDTH * WIDTH)
    for low in tl.static_range(0, WIDTH, LANES):
        m, k = low + tl.arange(0, LANES)[None, :], tl.arange(0, 4)[:, None]
        total = tl.zeros([4, LANES], out.dtype.element_ty)
        for n in tl.range(0, WIDTH if low < LEFT else LEFT, loop_unroll_factor=ROWS):
            f = tl.load(columns + n * WIDTH + m)
            total += tl.load(d_products + f, f >= 0, 0.0) * tl.where(m == n, 2, 1) * tl.load(A + k * WIDTH + n)
        tl.store(out + k * WIDTH + m, total)


@torch.library.triton_op("dpaot::products", mutates_args=())
def products(A: Tensor, types: Tensor, pairs: Tensor) -> Tensor:
    """[N, F]. pairs [T, 2, F] holds l and m for each type."""
    out, sizes = A.new_empty(A.shape[0], pairs.shape[2]), {"WIDTH": int(A.shape[2]), "COUNT": int(pairs.shape[2])}
    launch(_products, (A.shape[0],), A, types, pairs, out, **sizes, LANES=32, num_warps=1)
    return out


@torch.library.triton_op("dpaot::products_gradient", mutates_args=())
def products_gradient(A: Tensor, types: Tensor, columns: Tensor, d_products: Tensor, n_left: int) -> Tensor:
    """columns [T, W, W] is the inverse of `pairs` both ways round, or -1. Each l is below `n_left`."""
    out, sizes = A.new_empty(A.shape), {"WIDTH": int(A.shape[2]), "COUNT": int(d_products.shape[1]), "LEFT": n_left}
    launch(_spread, (A.shape[0],), A, types, columns, d_products, out, **sizes, ROWS=16, LANES=16, num_warps=1)
    return out
