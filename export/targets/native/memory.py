"""Gives each row its places: in the workspace, in a store, or in a table. Places are used again once they are free."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .operations import CENTERS, NO_ROWS, ONE, SHARED, Operation, Rows, SlotProduct, in_order, is_pairs
from .routine import Routine
from .schedule import Step, stored_inputs, stored_outputs


class Store(NamedTuple):
    domain: int
    is_kept: bool  # for every atom, from stage to stage. Otherwise it serves one block of centres at a time


class Event(NamedTuple):
    """Rows that are in use at one time."""

    rows: Rows
    operation: Operation | None = None  # if it is the only one, it may write over its inputs


def _allocate(events: Sequence[Event], places: Rows, first: int = 0) -> int:
    """Fills in the places of the rows, from `first` on, and returns how many are needed.

    The place that was used last is taken first, as it is likely to be in the cache.
    """
    last_event = np.full(len(places), -1)
    for number, (rows, _) in enumerate(events):
        last_event[rows] = number
        places[rows] = -1
    free, count = NO_ROWS, first
    for number, (rows, operation) in enumerate(events):
        rows = in_order(rows)
        if operation:
            heirs, inputs = _in_place(operation, last_event, number)
            is_new = np.isin(heirs, rows[places[rows] < 0])
            places[heirs[is_new]] = places[inputs[is_new]]
            last_event[inputs[is_new]] = -1
        new = rows[places[rows] < 0]
        n_left = max(len(free) - len(new), 0)
        n_fresh = len(new) - (len(free) - n_left)
        places[new] = np.concatenate([np.sort(free[n_left:]), np.arange(count, count + n_fresh)])
        free, count = np.concatenate([free[:n_left], places[rows[last_event[rows] == number]]]), count + n_fresh
    return count


def _in_place(operation: Operation, last_event: Rows, now: int) -> tuple[Rows, Rows]:
    """Results, each with an input that nothing else reads from now on."""
    results, inputs = operation.in_place()
    if not results.size:
        return results, inputs
    reads, counts = np.unique(operation.reads(), return_counts=True)
    is_free = (counts[np.searchsorted(reads, inputs)] == 1) & (last_event[inputs] == now)
    heirs, first = np.unique(results[is_free], return_index=True)
    return heirs, inputs[is_free][first]


def _in_workspace(operation: Operation) -> Rows:
    reads = NO_ROWS if stored_inputs(operation).size else operation.reads()
    return np.concatenate([reads, NO_ROWS if stored_outputs(operation).size else operation.out.ravel()])


def _in_stores(operation: Operation) -> Rows:
    return np.concatenate([stored_inputs(operation), stored_outputs(operation)])


class Memory:
    """The workspace has single rows, of one vector, and tiles, of a vector for each slot that a loop takes."""

    def __init__(self, routine: Routine, steps: list[Step]) -> None:
        self._domain = routine.domain[: routine.n_rows]
        self._singles = np.zeros(routine.n_rows, np.int64)
        self._tiles = np.zeros(routine.n_rows, np.int64)
        self._loop = CENTERS
        self.n_singles, self.n_tiles = 1, 0

        # By row: the number of its store or table, and its position there.
        self.holder = np.zeros(routine.n_rows, np.int64)
        self.position = np.zeros(routine.n_rows, np.int64)
        self.stores: dict[Store, int] = {}  # their numbers of rows
        self.tables: list[int] = []  # their widths
        self._plan_stores(steps)
        for operation in routine.operations:
            if operation.out.size and self._domain[operation.out.flat[0]] == SHARED:
                self.holder[operation.out] = len(self.tables)
                self.position[operation.out] = np.arange(operation.out.size)
                self.tables.append(operation.out.size)

    def _plan_stores(self, steps: list[Step]) -> None:
        written_in, is_kept = np.zeros(len(self._domain), np.int64), np.zeros(len(self._domain), bool)
        for step in steps:
            for operation in step.operations():
                rows = stored_inputs(operation)
                is_kept[rows] |= written_in[rows] < step.stage
                written_in[stored_outputs(operation)] = step.stage

        # Each factor of a product among slots lies in one store.
        products = [each for step in steps for each in step.body if isinstance(each, SlotProduct)]
        factors = [rows for product in products for rows in (*product.inputs, product.out)]
        while mixed := [rows for rows in factors if is_kept[rows].any() and not is_kept[rows].all()]:
            is_kept[np.concatenate([rows.ravel() for rows in mixed])] = True

        events: dict[Store, list[Event]] = defaultdict(list)
        for step in steps:
            each = [rows for rows in map(_in_stores, step.operations()) if rows.size]
            whole = np.concatenate([NO_ROWS, *each])
            for domain, kept in set(zip(self._domain[whole].tolist(), is_kept[whole].tolist(), strict=True)):
                # A loop over pairs comes back to each edge, so it holds their rows to its end.
                parts = [whole] if is_pairs(step.loop) and domain != step.loop else each
                events[Store(domain, kept)] += [
                    Event(x[(self._domain[x] == domain) & (is_kept[x] == kept)]) for x in parts
                ]
        for number, store in enumerate(sorted(events)):
            self.holder[np.concatenate([event.rows for event in events[store]])] = number
            self.stores[store] = _allocate(events[store], self.position)

    def enter_stage(self, steps: list[Step]) -> None:
        events = []
        for step in steps:
            if step.loop == CENTERS:
                events += self._events(step)
                continue
            rows = np.concatenate([_in_workspace(each) for each in step.operations()])
            events.append(Event(rows[(rows != ONE) & ~np.isin(self._domain[rows], [SHARED, step.loop])]))
        self.n_singles = max(self.n_singles, _allocate(events, self._singles, first=1))

    def enter_step(self, step: Step) -> None:
        self._loop = step.loop
        self.n_tiles = 0 if step.loop == CENTERS else _allocate(self._events(step), self._tiles)

    def _events(self, step: Step) -> list[Event]:
        """For the rows of the step's own domain."""
        used = ((_in_workspace(operation), operation) for operation in step.body)
        return [Event(rows[(rows != ONE) & (self._domain[rows] == step.loop)], operation) for rows, operation in used]

    def places(self, rows: Rows) -> Rows:
        """In the step that was entered last. Single rows count from 0 up, and tiles from -1 down."""
        is_tile = (self._domain[rows] == self._loop) & (self._loop != CENTERS)
        return np.where(is_tile, -1 - self._tiles[rows], self._singles[rows])
