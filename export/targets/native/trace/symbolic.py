"""Tensors whose entries are rows.

A model is traced with one centre and two slots in each list. A tensor remembers which of its axes count slots. The
arithmetic is done for the first slot alone, and holds for any number of them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..operations import CENTERS, ONE, Unsupported, edges_in, pairs_in
from ..routine import Routine, Values

SLOTS = 2


class SlotAxis(NamedTuple):
    """After a reshape, it may share a dimension with other axes."""

    dim: int  # counted from the end, so negative
    step: int  # from one slot to the next, along that dimension
    list_number: int


Axes = tuple[SlotAxis, ...]  # none for centres, one for edges, and for pairs those of the first and the second edge


class Symbolic(NamedTuple):
    values: Values
    axes: Axes = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def domain(self) -> int:
        return domain_of(self.axes)

    def first_slot(self) -> Values:
        return first_slot(self.values, self.axes)


def domain_of(axes: Axes) -> int:
    if not axes:
        return CENTERS
    return (edges_in if len(axes) == 1 else pairs_in)(axes[0].list_number)


def symbolic(x: Any) -> Symbolic:
    """Numbers and real tensors are constants."""
    if isinstance(x, Symbolic):
        return x
    return Symbolic(Values.constant(x.double().numpy() if isinstance(x, Tensor) else x))


def _split(array: Any, axis: SlotAxis, n_slots: int) -> tuple[Any, int]:
    """With the slots as a dimension of their own, and which one that is."""
    dim = array.ndim + axis.dim
    parts = array.shape[dim] // (n_slots * axis.step), n_slots, axis.step
    return array.reshape(*array.shape[:dim], *parts, *array.shape[dim + 1 :]), dim + 1


def _joined(array: Any, slot_dim: int) -> Any:
    size = np.prod(array.shape[slot_dim - 1 : slot_dim + 2])
    return array.reshape(*array.shape[: slot_dim - 1], size, *array.shape[slot_dim + 2 :])


def _slot(values: Values, axis: SlotAxis, slot: int) -> Values:
    def take(array: Any) -> Any:
        parts, dim = _split(array, axis, SLOTS)
        return _joined(parts.take([slot], dim), dim)

    return values.map(take)


def first_slot(values: Values, axes: Axes) -> Values:
    for axis in axes:
        values, other = _slot(values, axis, 0), _slot(values, axis, 1)
        if ((values.rows == ONE) & (values.scales != other.scales)).any():
            raise Unsupported("it uses a constant that differs from slot to slot")
    return values


def in_all_slots(values: Values, axes: Axes) -> Symbolic:
    """The reverse of `first_slot`."""
    for axis in reversed(axes):

        def repeat(array: Any, axis: SlotAxis = axis) -> Any:
            parts, dim = _split(array, axis, 1)
            return _joined(parts.repeat(SLOTS, dim), dim)

        values = values.map(repeat)
    return Symbolic(values, axes)


def _slot_numbers(shape: Sequence[int], axis: SlotAxis) -> Any:
    along = np.arange(shape[axis.dim]) // axis.step % SLOTS
    return np.broadcast_to(along.reshape(-1, *[1] * (-axis.dim - 1)), shape)


def _axis_from(numbers: Any, list_number: int) -> SlotAxis:
    if numbers.any():
        first = np.unravel_index(numbers.argmax(), numbers.shape)
        dim = int(np.argmax(first))
        axis = SlotAxis(dim - numbers.ndim, int(first[dim]), list_number)
        is_whole = axis.step and numbers.shape[dim] % (SLOTS * axis.step) == 0
        if is_whole and (numbers == _slot_numbers(numbers.shape, axis)).all():
            return axis
    raise Unsupported("it picks edges or slots by their position")


def moved(x: Symbolic, move: Callable[[Tensor], Tensor]) -> Symbolic:
    """For any function of torch that only moves entries: views, slices, copies."""

    def apply(array: Any) -> Any:
        return move(torch.from_numpy(np.array(array, order="C"))).numpy()

    values = x.values.map(apply)
    if not values.rows.size:
        return Symbolic(values)
    return Symbolic(values, tuple(_axis_from(apply(_slot_numbers(x.shape, axis)), axis.list_number) for axis in x.axes))


def common_axes(routine: Routine, tensors: Sequence[Symbolic]) -> tuple[list[Values], Axes]:
    """The values of tensors that meet entry by entry. Two different axes make pairs."""
    axes = tuple(sorted({axis for x in tensors for axis in x.axes}, key=lambda axis: (axis.dim, -axis.step)))
    if len(axes) > 2 or len({axis.list_number for axis in axes}) > 1:
        raise Unsupported("it combines three edges of a centre, or the slots of two lists")
    if any(len(x.axes) == 2 and x.axes != axes for x in tensors):
        raise Unsupported("it swaps the two edges of a pair")

    def values_of(x: Symbolic) -> Values:
        is_second = len(axes) == 2 and x.axes == axes[1:]
        return routine.for_edges_of(x.values, x.domain, True) if is_second else x.values

    return [values_of(x) for x in tensors], axes


def elementwise(routine: Routine, compute: Callable[..., Values], *operands: Any) -> Symbolic:
    values, axes = common_axes(routine, [symbolic(x) for x in operands])
    shape = np.broadcast_shapes(*(each.shape for each in values))
    whole = [each.map(lambda array: np.broadcast_to(array, shape)) for each in values]
    return in_all_slots(compute(*(first_slot(each, axes) for each in whole)), axes)
