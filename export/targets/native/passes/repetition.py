"""Computes some rows again in a later stage, since keeping them takes memory for every atom."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from ..operations import CENTERS, SHARED, Flags, Function, Move, Numbers, Operation, is_pairs
from ..routine import Routine
from .gradient import varying_rows
from .pruning import needed, prune

PRICE = 100  # of keeping a vector, in cycles. It is far above the time that this takes, so that large systems fit
UNLIMITED = 2**30


def _repeat(routine: Routine, repeated: list[Operation], stage: int) -> None:
    """The stage gets copies of these operations, and reads them in place of the originals."""
    names = np.arange(routine.n_rows)
    for operation in repeated:
        names[operation.out] = routine.new_rows(operation.out.shape, routine.domain[operation.out])
    copies = [replace(operation.renamed(names), stage=stage) for operation in repeated]
    others = [operation for operation in routine.operations if operation.stage != stage]
    own = [operation.renamed(names) for operation in routine.operations if operation.stage == stage]
    routine.replace_all(others + copies + own)


def _read_in(routine: Routine, is_counted: Callable[[int], bool]) -> Flags:
    """By the stages that count."""
    is_read = np.zeros(routine.n_rows, bool)
    for operation in routine.operations:
        if is_counted(operation.stage):
            is_read[operation.reads()] = True
    return is_read


def repeat_geometry(routine: Routine) -> None:
    """Each stage computes what follows from an edge alone. Then neither that nor its gradient has to be kept."""
    is_elsewhere = varying_rows(routine, True)  # it depends on more than its own edge
    geometry = []
    for operation in routine.operations:
        is_on_edges = operation.loop != CENTERS and not is_pairs(operation.loop) and not routine.reduces(operation)
        if operation.stage == 0 and is_on_edges and operation.out.size and not is_elsewhere[operation.reads()].any():
            is_elsewhere[operation.out] = False
            geometry.append(operation)
    for stage in range(1, routine.operations[-1].stage + 1):
        _repeat(routine, needed(geometry, _read_in(routine, stage.__eq__)), stage)
    prune(routine)


def repeat_for_gradient(routine: Routine, last: int, n_items: Callable[[int], float]) -> None:
    """`last` is the stage of the energy. `n_items` says how many items of a domain a centre may have."""
    is_state = np.zeros(routine.n_rows, bool)  # it is kept in any case
    for stage in range(last + 1):
        is_state |= _read_in(routine, stage.__eq__) & (routine.ready[: routine.n_rows] < stage)
    for stage in range(last):
        later = 2 * last - stage
        is_read = _read_in(routine, later.__eq__)
        repeatable = [each for each in routine.operations if each.stage == stage and _can_repeat(routine, each)]
        is_live = is_read.copy()
        candidates = needed(repeatable, is_live)
        prices = PRICE * is_live.astype(float)
        prices[: len(is_state)][is_state] /= PRICE
        _repeat(routine, _cheapest(routine, candidates, is_read, prices, n_items), later)
    prune(routine)


def _can_repeat(routine: Routine, operation: Operation) -> bool:
    """A sum over a loop would need a whole further pass."""
    is_table = isinstance(operation, Move) and routine.domain[operation.out[0]] == SHARED
    return bool(operation.out.size) and not is_table and not routine.reduces(operation)


def _cheapest(
    routine: Routine, candidates: list[Operation], is_read: Flags, prices: Numbers, n_items: Callable[[int], float]
) -> list[Operation]:
    """The operations to repeat, from a minimum cut: results that are needed are either kept or computed."""
    source, sink, first_operation = 0, 1, 2
    n_vertices = first_operation + len(candidates)
    vertex_of = np.full(routine.n_rows, -1)  # a group of results has one vertex
    links: list[tuple[int, int, float]] = []
    for vertex, operation in enumerate(candidates, first_operation):
        count = n_items(operation.loop)
        links.append((vertex, sink, count * operation.cycles()))
        links += [(vertex, each, np.inf) for each in np.unique(vertex_of[operation.reads()]) if each >= 0]
        for rows in operation.out if isinstance(operation, Function) else [operation.out]:
            vertex_of[rows] = n_vertices
            links.append((n_vertices, vertex, count * prices[rows].sum()))
            links += [(source, n_vertices, np.inf)] * bool(is_read[rows].any())
            n_vertices += 1
    if not links:
        return []

    start, end, cost = map(np.array, zip(*links, strict=True))
    scale = UNLIMITED / 2 / cost[np.isfinite(cost)].sum()  # the solver takes integers
    capacity = np.minimum(np.ceil(cost * scale), UNLIMITED).astype(np.int32)
    network = csr_array((capacity, (start.astype(np.int32), end.astype(np.int32))), shape=(n_vertices, n_vertices))
    has_room = (network - maximum_flow(network, source, sink).flow) > 0
    reached = set(breadth_first_order(has_room, source, return_predecessors=False).tolist())
    return [operation for vertex, operation in enumerate(candidates, first_operation) if vertex in reached]
