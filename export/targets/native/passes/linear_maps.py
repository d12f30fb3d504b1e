"""Rewrites of products with constant matrices."""

from dataclasses import replace

import numpy as np

from ..operations import ONE, Flags, Linear, Operation, Rows, Sum
from ..routine import Routine, Values
from .pruning import prune

LEAST_COMPLEX = 32  # inputs and outputs of a complex matrix, from which saving a product outweighs the further sums
MOST_ADDENDS = 3


def shorten_complex_products(routine: Routine) -> None:
    """(x + iy)(U + iV) takes three real products in place of four: (x + y) U, y (U + V) and x (V - U)."""
    operations, routine.operations = routine.operations, []
    for operation in operations:
        if not isinstance(operation, Linear) or not _is_complex(operation):
            routine.append(operation, operation.stage)
            continue
        routine.stage = operation.stage
        x, y = (Values.of(rows) for rows in np.hsplit(operation.inputs[0], 2))
        U, V = np.hsplit(np.vsplit(operation.weights[0], 2)[0], 2)
        shared = routine.linear(routine.add(x, y), U)
        halves = routine.add(shared, routine.linear(y, -U - V)), routine.add(shared, routine.linear(x, V - U))
        whole = Values(*(np.hstack(parts) for parts in zip(*halves, strict=True)))
        rows = routine.rows_of(
            routine.add(whole, Values.constant(np.broadcast_to(operation.bias, whole.shape))), operation.loop
        )
        names = np.arange(routine.n_rows)
        names[operation.out] = rows
        for later in operations:
            later.inputs = tuple(names[each] for each in later.inputs)
    prune(routine)


def _is_complex(linear: Linear) -> bool:
    """Whether its matrix is [[U, V], [-V, U]]."""
    nets, depth, width = linear.weights.shape
    if nets > 1 or depth % 2 or width % 2 or min(depth, width) < 2 * LEAST_COMPLEX:
        return False
    (U, V), (minus_V, other_U) = (np.hsplit(half, 2) for half in np.vsplit(linear.weights[0], 2))
    return np.array_equal(U, other_U) and np.array_equal(V, -minus_V)


def absorb_sums(routine: Routine) -> None:
    """A linear map whose results are only added to other rows adds those itself, while its sums are in registers."""
    original = routine.operations
    n_readers = routine.reader_counts()
    operations: list[Operation] = []
    for operation in original:
        if isinstance(operation, Sum) and not routine.reduces(operation):
            is_left = np.ones(routine.n_rows, bool)
            for source in np.unique(routine.producer[operation.inputs[0]])[::-1].tolist():
                linear = original[source]
                is_alike = (linear.loop, linear.stage) == (operation.loop, operation.stage)
                if source < 0 or not isinstance(linear, Linear) or not is_alike or (n_readers[linear.out] != 1).any():
                    continue
                if joined := _joined(routine, linear, operation, is_left):
                    operations.append(joined)
                    is_left[joined.out] = False
            if not is_left[operation.out].any():
                continue
            operation = operation.trimmed(is_left)
        operations.append(operation)
    routine.replace_all(operations)
    prune(routine)


def _joined(routine: Routine, linear: Linear, whole: Sum, is_left: Flags) -> Linear | None:
    """The map that writes the sums which read its results, if those have one plain form."""
    (a, b), (x, net, _) = whole.inputs, linear.inputs
    term_of = np.full(routine.n_rows, -1)
    term_of[a] = np.arange(len(a))
    terms = term_of[linear.out]
    targets, factors = whole.target[terms], whole.factor[terms]
    if net.size or (terms < 0).any() or len(np.unique(targets)) < targets.size or not is_left[whole.out[targets]].all():
        return None

    is_involved = np.isin(whole.target, targets)
    is_addend = is_involved & (a != ONE)
    is_addend[terms] = False
    counts = np.bincount(whole.target[is_addend], minlength=len(whole.out))
    n_addends = int(counts[targets].max())
    constants = np.bincount(whole.target, whole.factor * (a == ONE), len(whole.out))[targets]
    is_plain = (b[is_involved] == ONE).all() and (whole.factor[is_addend] == 1).all()
    is_regular = (
        (counts[targets] == n_addends).all() and (factors == factors[0]).all() and (constants == constants[0]).all()
    )
    if not is_plain or not is_regular or n_addends > MOST_ADDENDS:
        return None

    addends: Rows = a[is_addend][(counts.cumsum() - counts)[targets] + np.arange(n_addends)[:, None, None]]
    domains = routine.domain[addends]
    if (domains != domains[:, :1, :1]).any():
        return None
    weights, bias = linear.weights * factors[0], linear.bias * factors[0] + constants[0]
    return replace(linear, inputs=(x, net, addends), out=whole.out[targets], weights=weights, bias=bias)
