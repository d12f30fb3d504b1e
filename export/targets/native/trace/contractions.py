"""Sums, maxima and matrix products of symbolic tensors."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..operations import ONE, Lookup, Unsupported
from ..routine import Routine, Values
from .symbolic import SLOTS, Axes, Symbolic, domain_of, elementwise, first_slot, in_all_slots, moved, symbolic

LARGE = 1e38  # stands for no bound
LEAST_CHANNELS = 8  # for which a product among slots pays


def _lines(x: Symbolic, dims: Sequence[int]) -> tuple[Values, tuple[int, ...], Axes]:
    """[results, terms] for a reduction, the shape of its result for the first slot, and the axes that stay."""
    values = x.first_slot()
    dims = [dim % len(x.shape) for dim in dims]
    shape = tuple(1 if dim in dims else size for dim, size in enumerate(values.shape))
    sizes = np.prod(shape, dtype=int), np.prod([values.shape[dim] for dim in dims], dtype=int)
    lines = values.map(lambda array: np.moveaxis(array, dims, range(-len(dims), 0)).reshape(sizes))
    return lines, shape, tuple(axis for axis in x.axes if axis.dim % len(x.shape) not in dims)


def summed(routine: Routine, x: Symbolic, dims: Sequence[int]) -> Symbolic:
    """The dimensions stay, with a size of 1."""
    lines, shape, axes = _lines(x, dims)
    count, terms = lines.shape[0], lines.reshaped(-1)
    target = np.arange(count).repeat(lines.shape[1])
    is_over_first = len(x.axes) == 2 and axes == x.axes[1:]
    over = None if axes == x.axes or is_over_first else (x.domain, domain_of(axes))
    total = routine.sum(count, target, terms, Values.constant(np.ones(terms.shape)), over)
    if is_over_first:
        total = routine.move("over_first", total, x.domain, domain_of(axes))
    return in_all_slots(total.reshaped(*shape), axes)


def larger(routine: Routine, x: Values, y: Values) -> Values:
    """y may be far below x without costing digits."""
    return routine.add(x, routine.function("relu", routine.add(y, x.times(-1)), (0, LARGE)))


def largest(routine: Routine, x: Symbolic, dims: Sequence[int]) -> Symbolic:
    """As `summed`."""
    lines, shape, axes = _lines(x, dims)
    top = reduce(lambda a, b: larger(routine, a, b), (lines.at((slice(None), k)) for k in range(lines.shape[1])))
    if axes != x.axes[: len(axes)]:
        raise Unsupported("it takes a maximum over the first edges of pairs")
    if axes != x.axes:
        top = routine.move("maximum", Values.of(routine.rows_of(top)), x.domain, domain_of(axes))
    return in_all_slots(top.reshaped(*shape), axes)


def matrix_product(routine: Routine, left: Any, right: Any) -> Symbolic:
    """[B, I, K] @ [B, K, J]"""
    a, b = symbolic(left), symbolic(right)
    if (b.values.rows == ONE).all() and _acts_on_each_slot(a, b):
        return _times_constant(routine, a, b)
    if (a.values.rows == ONE).all() and _acts_on_each_slot(_transposed(b), a):
        return _transposed(_times_constant(routine, _transposed(b), _transposed(a)))
    return _times_chosen(routine, a, b) or _among_slots(routine, a, b) or _term_by_term(routine, a, b)


def _transposed(x: Symbolic) -> Symbolic:
    return moved(x, lambda array: array.mT)


def _acts_on_each_slot(x: Symbolic, matrix: Symbolic) -> bool:
    """Whether x @ matrix neither sums over slots nor brings any of its own."""
    return all(axis.dim != -1 for axis in x.axes) and set(matrix.axes) <= set(_in_batch(x))


def _in_batch(x: Symbolic) -> Axes:
    return tuple(axis for axis in x.axes if axis.dim == -3)


def _stacked(parts: Sequence[Values]) -> Values:
    return Values(*(np.stack(arrays) for arrays in zip(*parts, strict=True)))


def _times_constant(routine: Routine, x: Symbolic, matrix: Symbolic) -> Symbolic:
    values, weights = x.first_slot(), first_slot(matrix.values, _in_batch(x)).scales
    return in_all_slots(_stacked([routine.linear(values.at(k), each) for k, each in enumerate(weights)]), x.axes)


def _times_chosen(routine: Routine, x: Symbolic, matrix: Symbolic) -> Symbolic | None:
    """Where the matrix is one of several nets, the engine picks it and does not copy it."""
    if not _acts_on_each_slot(x, matrix):
        return None
    values, entries = x.first_slot(), first_slot(matrix.values, _in_batch(x))
    sources = np.unique(routine.producer[entries.rows[entries.rows != ONE]])
    lookup = routine.operations[sources[0]] if len(sources) == 1 else None
    if not isinstance(lookup, Lookup) or len(entries.rows) != 1:
        return None
    rows = entries.rows[0]
    nets = np.where(rows == ONE, 1, lookup.table[:, (rows - lookup.out[0]).clip(0)]) * entries.scales[0]
    return in_all_slots(_stacked([routine.chosen_linear(values.at(0), nets, lookup.inputs[0])]), x.axes)


def _among_slots(routine: Routine, a: Symbolic, b: Symbolic) -> Symbolic | None:
    """The two products of attention."""
    dims = [axis.dim for axis in a.axes], [axis.dim for axis in b.axes]
    if len({axis.list_number for axis in a.axes + b.axes}) != 1 or a.shape[1] != SLOTS:
        return None
    list_number, x, y = a.axes[0].list_number if a.axes else 0, a.first_slot(), b.first_slot()
    if dims == ([-2], [-1]) and b.shape[2] == SLOTS and a.shape[2] >= LEAST_CHANNELS:
        scores = routine.slot_product("P", list_number, x.at((slice(None), 0)), y.at((..., 0)))
        return in_all_slots(scores.reshaped(-1, 1, 1), a.axes + b.axes)
    if dims == ([-2, -1], [-2]) and a.shape[2] == SLOTS and b.shape[2] >= LEAST_CHANNELS:
        mixed = routine.slot_product("A", list_number, x.reshaped(-1), y.at((slice(None), 0)))
        return in_all_slots(mixed.reshaped(len(mixed.rows), 1, -1), a.axes[:1])
    return None


def _term_by_term(routine: Routine, a: Symbolic, b: Symbolic) -> Symbolic:
    """Later passes join the products to their sums, and find the blocks. For those, all terms need one factor."""
    a, b = (_without_scales(routine, x) for x in (a, b))
    terms = elementwise(routine, routine.multiply, moved(a, lambda x: x[..., None]), moved(b, lambda x: x[:, None]))
    return moved(summed(routine, terms, [2]), lambda x: x[:, :, 0])


def _without_scales(routine: Routine, x: Symbolic) -> Symbolic:
    values = x.first_slot().map(np.copy)
    varies = (values.rows != ONE) & (values.scales != 0)
    if len(np.unique(values.scales[varies])) > 1:
        values.put(varies, Values.of(routine.rows_of(values.at(varies))))
    return in_all_slots(values, x.axes)
