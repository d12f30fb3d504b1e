"""A fitting net and its gradient in one kernel, which runs a list of steps on blocks of centres of one type.

Each centre of a block has a line of scratch memory, with its inputs first. A step is a product of some columns of that
line with a matrix. If the steps use factors of low rank, the centres that those do not fit go into a queue, and a
second launch gives them the whole net. With `split`, a product in float32 runs on tensor cores, as three in TF32.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .activations import activate
from .launch import launch

ROWS = 64  # centres in a block
ALIGNED = 16  # every width, and every place in a line or among the weights, is a multiple of it
MOST_PROGRAMS = 1024  # each has scratch memory, and takes block after block

LINEAR, ACTIVATED, BACKWARD = range(3)


class Step(NamedTuple):
    """y = scale act(x matrix + bias) + what it skips. All but `kind` count columns, in the order of `_step`."""

    kind: int
    source: int  # of x in the line
    n_in: int
    target: int  # of y
    n_out: int
    matrix: int  # among the weights, [n_out, n_in]
    vectors: int  # the same for the bias, and then the scale
    slopes: int = -1  # where scale act' goes. A step BACKWARD multiplies what stands there by y
    sketch_from: int = 2**20  # the squares of the sums from this column on add up to the misfit
    skip: int = 0  # y[m] gets line[skip + m] for m below `skip_end`
    skip_end: int = 0
    second: int = 0  # and line[second + m] for m from `second_start` up to `second_end`
    second_start: int = 0
    second_end: int = 0


@triton.jit
def _step(
    lines, step, weights, threshold,
    ACTIVATION: tl.constexpr, DOUBLES: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    """`lines` are pointers [ROWS, 1]. It returns each row's addition to the misfit."""
    kind = tl.load(step)
    source, n_in = tl.multiple_of(tl.load(step + 1), 16), tl.multiple_of(tl.load(step + 2), 16)
    target, n_out = tl.multiple_of(tl.load(step + 3), 16), tl.multiple_of(tl.load(step + 4), 16)
    matrix, vectors = tl.multiple_of(tl.load(step + 5), 16), tl.multiple_of(tl.load(step + 6), 16)
    slopes, sketch_from = tl.load(step + 7), tl.load(step + 8)
    skip, skip_end = tl.multiple_of(tl.load(step + 9), 16), tl.load(step + 10)
    misfit = tl.zeros([lines.shape[0]], weights.dtype.element_ty)
    for low in range(0, n_out, COLUMNS):
        m = low + tl.arange(0, COLUMNS)[None, :]
        live = m < n_out
        z = tl.zeros([lines.shape[0], COLUMNS], weights.dtype.element_ty)
        for start in range(0, n_in, DEPTH):
            k = start + tl.arange(0, DEPTH)
            left = tl.load(lines + source + k[None, :])
            right = tl.load(weights + matrix + m * n_in + k[:, None], live, 0.0)
            z = tl.dot(left, right, z, input_precision="tf32x3" if SPLIT else "ieee", out_dtype=z.dtype)
        z += tl.load(weights + vectors + m, live, 0.0)
        if low + COLUMNS > sketch_from:
            misfit += tl.sum(tl.where(m >= sketch_from, z * z, 0), 1)

        scale, slope = tl.load(weights + vectors + n_out + m, live, 0.0), tl.zeros_like(z) + 1
        if kind == 1:
            z, slope = activate(z, threshold, ACTIVATION)
        at_slopes = lines + tl.multiple_of(tl.maximum(slopes, 0), 16) + m
        if (kind != 2) & (slopes >= 0):
            tl.store(at_slopes, scale * slope, live)
        y = scale * z
        if skip_end > 0:  # whole vectors load faster than a ragged end
            y += tl.where(m < skip_end, tl.load(lines + skip + m, live, 0.0), 0)
        if DOUBLES:
            y += tl.load(lines + tl.load(step + 11) + m, (m >= tl.load(step + 12)) & (m < tl.load(step + 13)), 0.0)
        tl.store(lines + target + m, y, live)
        if (kind == 2) & (slopes >= 0):
            tl.store(at_slopes, y * tl.load(at_slopes, live, 0.0), live)
    return misfit


@triton.jit
def _net(
    x, members, ends, nets, first_steps, steps, weights, constants, scratch, energy, gradient, queue, queue_ends,
    n_blocks,
    INPUTS: tl.constexpr, GRADIENTS: tl.constexpr, LINE: tl.constexpr, STEP: tl.constexpr, ACTIVATION: tl.constexpr,
    DOUBLES: tl.constexpr, QUEUES: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    r, padded = tl.arange(0, ROWS), (INPUTS + 15) // 16 * 16
    lines = scratch + (tl.program_id(0).to(tl.int64) * ROWS + r[:, None]) * LINE
    block = tl.program_id(0)
    while block < n_blocks:
        t = tl.load(nets + block)
        end = tl.load(ends + t)
        if block * ROWS < end:
            live = block * ROWS + r < end
            member = tl.load(members + block * ROWS + r, live, 0)
            i = member.to(tl.int64)[:, None]
            for low in range(0, padded, COLUMNS):
                m = low + tl.arange(0, COLUMNS)[None, :]
                tl.store(lines + m, tl.load(x + i * INPUTS + m, live[:, None] & (m < INPUTS), 0.0), m < padded)

            threshold, misfit = tl.load(constants + 2 * t), tl.zeros([ROWS], x.dtype.element_ty)
            for k in range(tl.load(first_steps + t), tl.load(first_steps + t + 1)):
                tl.debug_barrier()  # a step reads what other threads wrote
                step = steps + k * STEP
                misfit += _step(lines, step, weights, threshold, ACTIVATION, DOUBLES, COLUMNS, DEPTH, SPLIT)
            tl.debug_barrier()

            tl.store(energy + i, tl.load(lines + padded), live[:, None])
            for low in range(0, GRADIENTS, COLUMNS):
                m = low + tl.arange(0, COLUMNS)[None, :]
                wanted = live[:, None] & (m < GRADIENTS)
                tl.store(gradient + i * GRADIENTS + m, tl.load(lines + m, wanted), wanted)
            if QUEUES:
                strays = live & ~(misfit <= tl.load(constants + 2 * t + 1))
                counts = strays.to(tl.int32)
                first = tl.atomic_add(queue_ends + t, tl.sum(counts), sem="relaxed")
                tl.store(queue + first + tl.cumsum(counts, 0) - 1, member, strays)
            tl.debug_barrier()
        block += tl.num_programs(0)


class Tuning(NamedTuple):
    tensor_cores: bool
    n_stages: int  # of the pipeline that loads the tiles of a product


def tuning_for(capability: int) -> Tuning:
    tensor_cores = capability in (80, 90, 100)  # on other cards, three products in TF32 cannot beat one in float32
    n_stages = 1 if capability // 10 == 10 else 2  # there, a second stage spills registers
    return Tuning(tensor_cores, n_stages)


def _tiles(weights: Tensor) -> dict[str, Any]:
    """Small enough for the registers and the shared memory of every card from sm_75 on."""
    columns = 32 if weights.dtype == torch.float64 else 64
    return {"ROWS": ROWS, "COLUMNS": columns, "DEPTH": ALIGNED, "num_warps": 8}


@torch.library.triton_op("dpaot::net", mutates_args=())
def net(
    x: Tensor, members: Tensor, starts: Tensor, ends: Tensor, nets: Tensor,
    whole: Tensor, factored: Tensor | None, steps: Tensor, weights: Tensor, constants: Tensor,
    n_gradients: int, line: int, activation: int, doubles: bool, split: bool, n_stages: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The outputs [N] for the inputs x [N, any], and their gradients in the first `n_gradients` of those.

    The centres of type t are members[starts[t] : ends[t]], and `nets` has the type of each block of ROWS members.
    whole and factored [T + 1] say where the steps of each type start. These leave the gradients in place of the inputs,
    and the output after them. constants [T, 2] are the threshold of silut and the largest misfit. `doubles` is whether
    any step has a `second` term.
    """
    n_blocks = nets.shape[0]
    grid = (torch.sym_min(n_blocks, MOST_PROGRAMS),)
    scratch, queue = x.new_empty(grid[0] * ROWS, line), members.new_empty(members.shape)
    energy, gradient = x.new_empty(x.shape[0]), x.new_empty(x.shape[0], n_gradients)
    sizes = {"INPUTS": int(x.shape[1]), "GRADIENTS": n_gradients, "LINE": line, "STEP": len(Step._fields)}
    options = {"n_blocks": n_blocks, "ACTIVATION": activation, "DOUBLES": doubles, **sizes, **_tiles(weights)}
    options |= {"SPLIT": split, "num_stages": n_stages}
    shared = steps, weights, constants, scratch, energy, gradient

    if factored is not None:
        queue_ends = starts.clone()
        launch(_net, grid, x, members, ends, nets, factored, *shared, queue, queue_ends, **options, QUEUES=True)
        members, ends = queue, queue_ends
    launch(_net, grid, x, members, ends, nets, whole, *shared, starts, starts, **options, QUEUES=False)
    return energy, gradient
