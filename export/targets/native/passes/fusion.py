"""Joins sums, so that their parts stay in registers, and finds the matrix products among them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..operations import ONE, Flags, Numbers, Operation, Product, Rows, Sum
from ..routine import Routine
from .pruning import prune

LEAST_TERMS = 24  # of a product that is worth an operation of its own


def join_sums(routine: Routine) -> None:
    """A sum that only one other sum reads, in a linear term, becomes part of it."""
    operations = routine.operations
    n_readers = routine.reader_counts()
    for position, operation in enumerate(operations):
        if not isinstance(operation, Sum):
            continue
        a, b = operation.inputs
        sources = np.where((b == ONE) & (n_readers[a] == 1), routine.producer[a], -1)
        parts = {}
        for source in np.unique(sources[sources >= 0]).tolist():
            part = operations[source]
            is_alike = (part.loop, part.stage) == (operation.loop, operation.stage)
            if isinstance(part, Sum) and is_alike and not routine.reduces(part):
                parts[part] = np.flatnonzero(sources == source)
        if parts:
            operations[position] = _with_parts(operation, parts)
    prune(routine)


def _with_parts(whole: Sum, parts: dict[Sum, Rows]) -> Sum:
    """`parts` has the terms of the whole that read each. The terms keep their order."""
    stays = np.ones(len(whole.target), bool)
    pieces = []  # of (the term that is replaced, factor, a, b)
    for part, terms in parts.items():
        stays[terms] = False
        by_row = np.argsort(part.out)
        reader = np.full(len(part.out), -1)
        reader[by_row[np.searchsorted(part.out, whole.inputs[0][terms], sorter=by_row)]] = terms
        is_read = reader[part.target] >= 0
        replaced = reader[part.target][is_read]
        pieces.append((replaced, whole.factor[replaced] * part.factor[is_read], *(x[is_read] for x in part.inputs)))
    pieces.append((np.flatnonzero(stays), whole.factor[stays], *(x[stays] for x in whole.inputs)))
    replaced, factor, a, b = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(replaced, kind="stable")
    return replace(whole, inputs=(a[order], b[order]), target=whole.target[replaced[order]], factor=factor[order])


def find_products(routine: Routine) -> None:
    """Where the sums of a[i, k] b[j, k] are wanted for every i and j, a `Product` loads each factor for several."""
    operations: list[Operation] = []
    for operation in routine.operations:
        operations += _with_products(routine, operation) if isinstance(operation, Sum) else [operation]
    routine.replace_all(operations)
    prune(routine)


def _with_products(routine: Routine, whole: Sum) -> list[Operation]:
    a, b = whole.inputs
    is_quadratic = b != ONE
    depths = np.bincount(whole.target[is_quadratic], minlength=len(whole.out))
    products, owners = [], []
    for depth in np.unique(depths[depths >= (1 if routine.reduces(whole) else 2)]).tolist():
        terms = np.flatnonzero(is_quadratic & (depths[whole.target] == depth)).reshape(-1, depth)
        terms = terms[(whole.factor[terms] == whole.factor[terms[:, :1]]).all(1)]
        for grid in _grids(routine, a[terms], b[terms], whole.factor[terms[:, 0]], np.bool_(routine.reduces(whole))):
            inputs = a[terms[grid[:, 0]]], b[terms[grid[0]]]
            factor = float(whole.factor[terms[grid[0, 0], 0]])
            owners.append(whole.target[terms[grid, 0]])
            if routine.domain[inputs[0][0, 0]] < routine.domain[inputs[1][0, 0]]:  # the engine wants tiles first
                inputs, owners[-1] = (inputs[1], inputs[0]), owners[-1].T
            out = whole.out[owners[-1]]
            products.append(Product(inputs=inputs, out=out, loop=whole.loop, stage=whole.stage, factor=factor))
    if not products:
        return [whole]

    # A sum that has linear terms too adds them to the product.
    is_taken = np.zeros(len(whole.out), bool)
    is_taken[np.concatenate([each.ravel() for each in owners])] = True
    stays = ~(is_quadratic & is_taken[whole.target])
    has_more = np.bincount(whole.target[stays], minlength=len(whole.out)) > 0
    is_split = is_taken & has_more
    own = whole.out.copy()
    own[is_split] = routine.new_rows(int(is_split.sum()), routine.domain[whole.out[0]])
    for product, owner in zip(products, owners, strict=True):
        product.out = own[owner]
    rest = replace(whole, inputs=(a[stays], b[stays]), target=whole.target[stays], factor=whole.factor[stays])
    return [*products, *_added(routine, rest, has_more, is_split, own)]


def _added(routine: Routine, rest: Sum, has_terms: Flags, is_split: Flags, products: Rows) -> list[Operation]:
    """Writes the rows of `rest` that have terms, and adds their products to those that are split."""
    domain, count = int(routine.domain[rest.out[0]]), int(is_split.sum())
    out = rest.out.copy()
    out[is_split] = routine.new_rows(count, domain)
    live = np.zeros(routine.n_rows, bool)
    live[out[has_terms]] = True
    found: list[Operation] = [replace(rest, out=out).trimmed(live)] if has_terms.any() else []
    if count:
        terms = np.column_stack([products[is_split], out[is_split]]).ravel(), np.full(2 * count, ONE)
        target, factor = np.arange(count).repeat(2), np.ones(2 * count)
        found.append(
            Sum(inputs=terms, out=rest.out[is_split], loop=domain, stage=rest.stage, target=target, factor=factor)
        )
    return found


def _grids(routine: Routine, a: Rows, b: Rows, factors: Numbers, sums_over_loop: np.bool_) -> list[Rows]:
    """For sums [n, k], arrays [i, j] of their numbers in which a depends on i alone and b on j alone."""
    if a.size < LEAST_TERMS:
        return []
    left, n_left = _line_numbers(a)
    right, n_right = _line_numbers(b)
    domains = np.column_stack([routine.domain[a[:, 0]], routine.domain[b[:, 0]]])
    is_uniform = ((routine.domain[a] == domains[:, :1]) & (routine.domain[b] == domains[:, 1:])).all(1)
    lines: dict[tuple[float, ...], dict[int, int]] = defaultdict(dict)
    # Among tiles, a single row is of use to several slots, so there one line of the other factor is enough.
    is_mixed = ~sums_over_loop & (domains[:, 0] != domains[:, 1])
    n_sharing = np.where(domains[:, 0] > domains[:, 1], n_left, n_right)
    for n in np.flatnonzero(is_uniform & np.where(is_mixed, n_sharing > 1, (n_left > 1) & (n_right > 1))).tolist():
        lines[left[n], factors[n], *domains[n]][right[n]] = n
    grids = defaultdict(list)
    for (_, *kind), line in lines.items():
        columns = sorted(line)
        grids[*kind, *columns].append([line[column] for column in columns])
    found = [grid for grid in map(np.array, grids.values()) if grid.size * a.shape[1] >= LEAST_TERMS]
    return [grid for grid in found if min(grid.shape) > 1 or (is_mixed[grid[0, 0]] and grid.size > 1)]


def _line_numbers(lines: Rows) -> tuple[Rows, Rows]:
    """Equal lines get equal numbers. Also how often each line occurs."""
    whole = np.ascontiguousarray(lines).view(f"V{lines.itemsize * lines.shape[1]}")[:, 0]
    _, first, numbers, counts = np.unique(whole, return_index=True, return_inverse=True, return_counts=True)
    return first[numbers], counts[numbers]
