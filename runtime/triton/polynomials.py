"""Numbers that are each a sum of products of two earlier ones. DPA-4C's features are such, and so is their gradient.

A centre has a row of numbers: the given ones, and then groups of LANES results that do not depend on each other.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch

LANES = 32


@triton.jit
def _copy(source, target, COUNT: tl.constexpr, LANES: tl.constexpr):
    for low in range(0, COUNT, LANES):
        k = low + tl.arange(0, LANES)
        tl.store(target + k, tl.load(source + k, k < COUNT), k < COUNT)


@triton.jit
def _polynomials(
    given, further, starts, operands, factors, picks, numbers, out,
    GIVEN: tl.constexpr, FURTHER: tl.constexpr, GROUPS: tl.constexpr, PICKS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    i, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    numbers += i * (GIVEN + FURTHER + GROUPS * LANES)
    _copy(given + i * GIVEN, numbers, GIVEN, LANES)
    _copy(further + i * FURTHER, numbers + GIVEN, FURTHER, LANES)
    for group in range(GROUPS):
        tl.debug_barrier()  # the lanes read what others wrote
        total = tl.zeros([LANES], out.dtype.element_ty)
        for term in range(tl.load(starts + group), tl.load(starts + group + 1)):
            left = tl.load(numbers + tl.load(operands + 2 * term * LANES + lane))
            right = tl.load(numbers + tl.load(operands + (2 * term + 1) * LANES + lane))
            total += tl.load(factors + term * LANES + lane) * left * right
        tl.store(numbers + GIVEN + FURTHER + group * LANES + lane, total)
    tl.debug_barrier()
    for low in range(0, PICKS, LANES):
        k = low + lane
        tl.store(out + i * PICKS + k, tl.load(numbers + tl.load(picks + k, k < PICKS, 0)), k < PICKS)


@torch.library.triton_op("dpaot::polynomials", mutates_args=())
def polynomials(
    given: Tensor, further: Tensor | None, starts: Tensor, operands: Tensor, factors: Tensor, picks: Tensor
) -> tuple[Tensor, Tensor]:
    """The numbers at `picks`, and all numbers, from those that are `given` [N, any] and any `further` ones.

    The terms of group k are those from starts[k] on, in operands [terms, 2, LANES] and factors [terms, LANES].
    """
    n_centers, n_given, n_groups = given.shape[0], int(given.shape[1]), int(starts.shape[0]) - 1
    n_further = 0 if further is None else int(further.shape[1])
    numbers = given.new_empty(n_centers, n_given + n_further + n_groups * LANES)
    out = given.new_empty(n_centers, picks.shape[0])
    sizes = {"GIVEN": n_given, "FURTHER": n_further, "GROUPS": n_groups, "PICKS": int(picks.shape[0]), "LANES": LANES}
    arrays = given, factors if further is None else further, starts, operands, factors, picks, numbers, out
    launch(_polynomials, (n_centers,), *arrays, **sizes, num_warps=1)
    return out, numbers
