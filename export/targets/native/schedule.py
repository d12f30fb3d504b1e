"""Orders the operations of each stage into steps, and adds the loads and stores between them.

A step runs once for a block of centres, or loops over their edges or pairs, a tile of a few slots at a time. Within a
loop, rows pass through a small workspace. From one loop to another they pass through stores, which hold all slots.
"""

from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .operations import (
    CENTERS,
    NO_ROWS,
    ONE,
    SHARED,
    Flags,
    Input,
    Move,
    MoveKind,
    Operation,
    Rows,
    SlotProduct,
    Sum,
    Unsupported,
    in_order,
)
from .routine import Routine

LOWEST = -1e30  # the maximum of no edges


@dataclass
class Step:
    stage: int
    loop: int
    body: list[Operation] = field(default_factory=list)
    # Of a loop over pairs: these run once for each first edge.
    before: list[Operation] = field(default_factory=list)
    after: list[Operation] = field(default_factory=list)

    def operations(self) -> list[Operation]:
        return self.before + self.body + self.after


def stored_inputs(operation: Operation) -> Rows:
    """What it reads from stores, and not from the workspace."""
    is_load = isinstance(operation, Move) and operation.kind in ("load", "relist", "second")
    return operation.reads() if is_load or isinstance(operation, SlotProduct) else NO_ROWS


def stored_outputs(operation: Operation) -> Rows:
    is_store = isinstance(operation, Move) and operation.kind in ("store", "over_first")
    return operation.out.ravel() if is_store or isinstance(operation, SlotProduct) else NO_ROWS


def _is_fetch(operation: Operation) -> bool:
    """These cost no more than a load, so each loop that reads their results runs them itself."""
    is_move = isinstance(operation, Move) and operation.kind in ("relist", "second", "gather")
    return is_move or (isinstance(operation, Input) and operation.loop != CENTERS)


class _Link(NamedTuple):
    """To an operation of the same stage that writes what this one reads, or that reads what it writes."""

    position: int
    waits: bool  # for the loop of the writer to end


def _links(routine: Routine) -> tuple[list[list[_Link]], list[list[_Link]]]:
    """The writers and the readers of each operation."""
    operations = routine.operations
    writers: list[list[_Link]] = [[] for _ in operations]
    readers: list[list[_Link]] = [[] for _ in operations]
    for position, operation in enumerate(operations):
        for source in np.unique(routine.producer[operation.reads()]).tolist():
            other = operations[source]
            if source >= 0 and other.stage == operation.stage:
                waits = other.loop != CENTERS and (other.loop != operation.loop or routine.reduces(other))
                writers[position].append(_Link(source, waits))
                readers[source].append(_Link(position, waits))
    return writers, readers


def _levels(routine: Routine) -> list[int]:
    """For each operation, how many rounds of loops come before it in its stage.

    A loop starts only when some operation on its domain can wait no longer. It then takes all sums over the loop that
    are ready, and of the rest what those need.
    """
    operations = routine.operations
    writers, readers = _links(routine)
    rounds_after = [0] * len(operations)  # at the least
    for position in reversed(range(len(operations))):
        rounds_after[position] = max((rounds_after[k] + waits for k, waits in readers[position]), default=0)

    levels = [-1] * len(operations)
    for _, group in groupby(range(len(operations)), lambda position: operations[position].stage):
        left, level = list(group), 0
        while left:
            urgent = max((rounds_after[k] for k in left if operations[k].loop != CENTERS), default=0)
            loops = {CENTERS} | {operations[k].loop for k in left if rounds_after[k] == urgent}
            for k in left:
                is_ready = all(0 <= levels[writer] <= level - waits for writer, waits in writers[k])
                if is_ready and operations[k].loop in loops:
                    levels[k] = level
            left, level = [k for k in left if levels[k] < 0], level + 1

    for position, operation in reversed(list(enumerate(operations))):
        first_use = min((levels[k] for k, waits in readers[position] if not waits), default=levels[position])
        if operation.loop != CENTERS and all(first_use < levels[k] for k, waits in readers[position] if waits):
            levels[position] = first_use
    return levels


def _moved(kind: MoveKind, rows: Rows, loop: int) -> list[Operation]:
    return [Move(inputs=(rows,), out=rows, loop=loop, kind=kind)] if rows.size else []


def _filled(rows: Rows, value: float) -> Operation:
    ones = np.full(rows.size if value else 0, ONE)
    return Sum(
        inputs=(ones, ones),
        out=rows,
        loop=CENTERS,
        target=np.arange(ones.size),
        factor=np.full(ones.size, float(value)),
    )


class _Scheduler:
    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._domain = routine.domain[: routine.n_rows]
        self.steps: list[Step] = []
        self._is_read_elsewhere = np.zeros(routine.n_rows, bool)  # on another domain, so from a store
        for operation in routine.operations:
            reads = operation.reads()
            self._is_read_elsewhere[reads[self._domain[reads] != operation.loop]] = True

    def add_stage(self, stage: int, operations: list[tuple[int, Operation]]) -> None:
        """`operations` come with their levels."""
        routine = self._routine
        reads = in_order(np.concatenate([operation.reads() for _, operation in operations]))
        is_earlier = (self._domain[reads] == CENTERS) & (routine.ready[reads] < stage) & (reads != ONE)
        self.steps.append(Step(stage, CENTERS, _moved("load", reads[is_earlier], CENTERS)))

        def place(entry: tuple[int, Operation]) -> tuple[int, int]:
            return entry[0], entry[1].loop

        for (_, loop), entries in groupby(sorted(operations, key=place), place):
            own = [operation for _, operation in entries]
            if loop == CENTERS:
                self.steps[-1].body += own
            elif not all(map(self._is_left_to_readers, own)):
                self._add_loop(Step(stage, loop), own)

    def _is_left_to_readers(self, operation: Operation) -> bool:
        return _is_fetch(operation) and not self._is_read_elsewhere[operation.out].any()

    def _add_loop(self, step: Step, operations: list[Operation]) -> None:
        routine, domain = self._routine, self._domain
        operations = [each for each in operations if not self._is_left_to_readers(each)]
        is_wanted = self._is_read_elsewhere.copy()
        for operation in operations:
            is_wanted[operation.reads()] = True
        is_there = domain <= CENTERS
        for operation in operations:
            if _is_fetch(operation):
                self._fetch(step, operation.out, is_there, is_wanted)
                continue
            self._fetch(step, operation.reads(), is_there, is_wanted)
            step.body.append(operation)
            is_there[operation.out] = True
            if routine.reduces(operation) and not stored_outputs(operation).size:
                self._prepare_sum(step, operation)
        self.steps += [step, Step(step.stage, CENTERS)]

    def _fetch(self, step: Step, rows: Rows, is_there: Flags, is_wanted: Flags) -> None:
        routine = self._routine
        missing = in_order(rows[~is_there[rows]])
        of_first = missing[self._domain[missing] != step.loop]
        step.before += _moved("load", of_first, step.loop)
        is_there[of_first] = True
        for source in np.unique(routine.producer[missing[~is_there[missing]]]).tolist():
            if source < 0:
                raise Unsupported("it computes with the number of a centre")
            if _is_fetch(operation := routine.operations[source]):
                step.body.append(operation.trimmed(is_wanted))
                is_there[step.body[-1].out] = True
        step.body += _moved("load", missing[~is_there[missing]], step.loop)
        is_there[missing] = True

    def _prepare_sum(self, step: Step, operation: Operation) -> None:
        domain = self._domain[operation.out.flat[0]]
        if domain != SHARED:
            start = _filled(operation.out.ravel(), LOWEST if isinstance(operation, Move) else 0)
            (self.steps[-1].body if domain == CENTERS else step.before).append(start)


def _add_stores(routine: Routine, steps: list[Step]) -> None:
    """Each row that is loaded somewhere is stored where it is first written."""
    is_loaded = np.zeros(routine.n_rows, bool)
    for step in steps:
        for operation in step.operations():
            is_loaded[stored_inputs(operation)] = True
    for step in steps:
        for operation in step.operations():
            is_loaded[stored_outputs(operation)] = False

    def stores_of(rows: Rows, loop: int) -> list[Operation]:
        wanted = rows[is_loaded[rows]]
        is_loaded[wanted] = False
        return _moved("store", wanted, loop)

    for step, following in zip(steps, [*steps[1:], steps[-1]], strict=True):
        body: list[Operation] = []
        for operation in step.body:
            body.append(operation)
            rows = operation.out.ravel()
            if routine.reduces(operation) and routine.domain[rows[0]] == CENTERS:
                following.body[:0] = stores_of(rows, CENTERS)
            elif routine.reduces(operation):
                step.after += stores_of(rows, step.loop)
            elif step.loop != CENTERS or (rows.size and routine.source_of(rows[0]) is operation):  # no sum's start
                body += stores_of(rows, step.loop)
        step.body = body


def scheduled(routine: Routine) -> list[Step]:
    scheduler = _Scheduler(routine)
    entries = zip(_levels(routine), routine.operations, strict=True)
    for stage, own in groupby(entries, lambda entry: entry[1].stage):
        scheduler.add_stage(stage, list(own))
    _add_stores(routine, scheduler.steps)
    return [step for step in scheduler.steps if step.body]
