"""Gathers and scatters, by what their index means."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..operations import CENTERS, ONE, Unsupported, edges_in, pairs_in
from ..routine import Routine, Values
from .contractions import larger
from .symbolic import SLOTS, SlotAxis, Symbolic, elementwise, in_all_slots, moved, symbolic

TYPE_COLUMN = 0  # of a centre
VEC_COLUMNS = 0, 1, 2  # of an edge
NEIGHBOR_TYPE_COLUMN = 3
SLOT_COLUMN = 4


class Meaning(NamedTuple):
    """What an index points to."""

    target: Literal["center", "neighbor", "edge", "second edge"]
    list_number: int

    @property
    def edges(self) -> int:
        return edges_in(self.list_number)


class Indices:
    """The rows that stand for the index arrays of a graph. Any other index is a number that is looked up."""

    def __init__(self, routine: Routine, edge_lists: list[int]) -> None:
        """`edge_lists` has, for each list, the one that holds all edges of the same model or part."""
        self._routine = routine
        self._edge_lists = edge_lists
        self._rows: dict[Meaning, int] = {}
        self._meanings: dict[int, Meaning] = {}
        self.center_type = int(routine.input([TYPE_COLUMN], CENTERS)[0])

    def row(self, meaning: Meaning) -> int:
        if meaning not in self._rows:
            self._rows[meaning] = row = self._new_row(meaning)
            self._meanings[row] = meaning
        return self._rows[meaning]

    def _new_row(self, meaning: Meaning) -> int:
        """That of a neighbour holds its type, and that of an edge its number. That of a centre is never computed."""
        routine = self._routine
        if meaning.target == "center":
            return int(routine.new_rows(1, meaning.edges)[0])
        if meaning.target == "second edge":
            first = Values.of(np.array([self.row(meaning._replace(target="edge"))]))
            return int(routine.for_edges_of(first, meaning.edges, True).rows[0])
        return int(routine.input([SLOT_COLUMN if meaning.target == "edge" else NEIGHBOR_TYPE_COLUMN], meaning.edges)[0])

    def _meaning(self, index: Symbolic) -> Meaning | None:
        rows = np.unique(index.values.rows)
        return self._meanings.get(int(rows[0])) if len(rows) == 1 and (index.values.scales == 1).all() else None

    def take(self, source: Any, index: Symbolic) -> Symbolic:
        """source[index]. The graph's `types` is a constant with one atom of each type, and so is all that follows."""
        routine, meaning = self._routine, self._meaning(index)
        if isinstance(source, Tensor):
            return self._looked_up(source, index, meaning)
        if meaning is None:
            raise Unsupported("it indexes computed values by computed numbers")
        has_edges = meaning.target in ("edge", "second edge")
        if len(source.axes) != has_edges or source.first_slot().shape[0] != 1:
            raise Unsupported(f"it indexes an array by the {meaning.target} that has no row for each")
        values = source.first_slot().at(0)
        if meaning.target == "neighbor":
            values = routine.of_neighbors(values, meaning.edges)
        elif meaning.target == "edge" and (pointed := self._meaning(source)):
            values = Values.of(np.full(values.shape, self.row(pointed._replace(list_number=meaning.list_number))))
        elif has_edges:
            values = routine.for_edges_of(values, meaning.edges, meaning.target == "second edge")
        whole = values.map(lambda array: np.broadcast_to(array, index.shape + values.shape))
        return Symbolic(whole, _shifted(index, len(values.shape)))

    def _looked_up(self, source: Tensor, index: Symbolic, meaning: Meaning | None) -> Symbolic:
        routine, numbers = self._routine, index.first_slot()
        table = source.double().numpy().reshape(len(source), -1)
        rows = routine.rows_of(numbers)
        if meaning and meaning.target == "center":
            rows = np.full(rows.shape, self.center_type)
        elif meaning and meaning.target == "neighbor":  # a row of its own, since a type is no neighbour
            rows = np.full(rows.shape, routine.input([NEIGHBOR_TYPE_COLUMN], meaning.edges)[0])
        elif meaning and (table != table[0]).any():
            raise Unsupported("it uses a constant that differs from slot to slot")
        found = Values.constant(np.zeros((*rows.shape, table.shape[1])))
        for row in np.unique(rows).tolist():
            found.put(rows == row, routine.lookup(row, table))
        return in_all_slots(found.reshaped(*rows.shape, *source.shape[1:]), _shifted(index, source.dim() - 1))

    def reduce_into(self, target: Any, index: Symbolic, source: Any, is_maximum: bool = False) -> Symbolic:
        """target[index] += source, or the largest of them."""
        routine, meaning = self._routine, self._meaning(index)
        if meaning is None or meaning.target == "neighbor":
            raise Unsupported("it sums by another index than that of centres or of edges")
        column = moved(index, lambda array: array.reshape(*array.shape, *[1] * (len(source.shape) - array.dim())))
        terms = elementwise(routine, lambda x, _: x, source, column)
        values, loop = terms.first_slot(), terms.domain
        axes: tuple[SlotAxis, ...]
        if meaning.target == "center":
            domain, axes = CENTERS, ()
        else:
            number = meaning.list_number
            list_number = number if loop == pairs_in(number) else self._edge_lists[number]
            domain, axes = edges_in(list_number), (SlotAxis(-len(values.shape), 1, list_number),)
        if values.shape[0] != 1 or target.shape[0] != SLOTS ** len(axes) or (is_maximum and axes):
            raise Unsupported(f"it sums by the {meaning.target} into an array that has no row for each")

        if is_maximum:
            top = routine.move("maximum", Values.of(routine.rows_of(values)), loop, domain)
            return elementwise(routine, lambda x, y: larger(routine, x, y), target, Symbolic(top))
        if meaning.target == "second edge":
            total = routine.move("over_first", values, loop, domain)
        elif axes and loop == meaning.edges:
            total = values if loop == domain else routine.move("relist", values, loop, domain)
        else:
            flat = values.reshaped(-1)
            ones = Values.of(np.full(flat.shape, ONE))
            total = routine.sum(len(flat.rows), np.arange(len(flat.rows)), flat, ones, (loop, domain))
        return elementwise(routine, routine.add, symbolic(target), in_all_slots(total.reshaped(*values.shape), axes))

    def index(self, source: Any, indices: list[Any]) -> Symbolic:
        """source[i, j, ...], for indices of which the first is symbolic."""
        if any(each is None for each in indices) or (not isinstance(source, Tensor) and len(indices) > 1):
            raise Unsupported("it indexes another axis than the first by computed numbers")
        routine, combined = self._routine, indices[0]
        for dim, each in enumerate(indices[1:], 1):
            size = source.shape[dim]
            combined = elementwise(routine, lambda x, y, size=size: routine.add(x.times(size), y), combined, each)
        return self.take(torch.flatten(source, 0, len(indices) - 1) if indices[1:] else source, combined)


def _shifted(index: Symbolic, n_more_dims: int) -> tuple[SlotAxis, ...]:
    return tuple(axis._replace(dim=axis.dim - n_more_dims) for axis in index.axes)
