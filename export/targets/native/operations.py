"""The operations of a native program.

A *row* is one number for each item of its *domain*: each centre, each edge of a list, or each pair of edges that share
a centre. Rows are numbered, and each is written once. An operation names the rows that it reads and writes, so slices,
transposes and concatenations cost nothing.

Where edges are computed, the row of a centre stands for the edge's centre. Where pairs are computed, the row of an
edge stands for the first of the two. An operation whose results have a smaller domain than its loop sums over the loop.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]

ONE = 0  # the row that is 1
NO_ROWS: Rows = np.empty(0, np.int64)

# Domains. Those of the lists follow, and grow from centres over edges to pairs.
SHARED = -1  # a column of a table that has a line for every atom, ghosts included
CENTERS = 0


def edges_in(list_number: int) -> int:
    return 1 + 2 * list_number


def pairs_in(list_number: int) -> int:
    return 2 + 2 * list_number


def list_of(domain: int) -> int:
    return (domain - 1) // 2


def is_pairs(domain: int) -> bool:
    return domain > CENTERS and domain % 2 == 0


def in_order(rows: Rows) -> Rows:
    """Without repeats."""
    return rows[np.sort(np.unique(rows, return_index=True)[1])]


class Unsupported(Exception):
    """The model does something that a native program cannot."""


@dataclass(eq=False, kw_only=True)
class Operation:
    inputs: tuple[Rows, ...]
    out: Rows
    loop: int  # the domain that it is computed on
    stage: int = 0  # atoms exchange tables between two stages

    def reads(self) -> Rows:
        return np.concatenate([NO_ROWS, *(rows.ravel() for rows in self.inputs)])

    def renamed(self, names: Rows) -> Self:
        return replace(self, inputs=tuple(names[rows] for rows in self.inputs), out=names[self.out])

    def trimmed(self, live: Flags) -> Self:
        """As little of it as still writes its live rows, of which there is at least one."""
        return self

    def in_place(self) -> tuple[Rows, Rows]:
        """Results, and for each an input that is read before the result is written."""
        return NO_ROWS, NO_ROWS

    def cycles(self) -> float:
        """Roughly, for one vector of each row."""
        return float(self.out.size)


@dataclass(eq=False, kw_only=True)
class Sum(Operation):
    """out[target] += factor a b for each term, with inputs (a, b). A linear term has b = ONE."""

    target: Rows  # ascending
    factor: Numbers

    def trimmed(self, live: Flags) -> Self:
        keep = live[self.out]
        terms = keep[self.target]
        a, b = self.inputs
        target = (keep.cumsum() - 1)[self.target[terms]]
        return replace(self, inputs=(a[terms], b[terms]), out=self.out[keep], target=target, factor=self.factor[terms])

    def in_place(self) -> tuple[Rows, Rows]:
        return np.tile(self.out[self.target], 2), self.reads()

    def cycles(self) -> float:
        return float(self.out.size + self.target.size)


@dataclass(eq=False, kw_only=True)
class Product(Operation):
    """out[i, j] = factor times the sum of a[i, k] b[j, k], with inputs (a, b)."""

    factor: float

    def trimmed(self, live: Flags) -> Self:
        i, j = live[self.out].any(1), live[self.out].any(0)
        a, b = self.inputs
        return replace(self, inputs=(a[i], b[j]), out=self.out[i][:, j])

    def cycles(self) -> float:
        return self.out.size * (1 + 0.7 * self.inputs[0].shape[1])


@dataclass(eq=False, kw_only=True)
class Linear(Operation):
    """out[g] = x[g] weights[net] + bias + the sum of addends[:, g], with inputs (x, net, addends).

    `net` is one row, or none if there is only one net.
    """

    weights: Numbers  # [nets, inputs, outputs]
    bias: Numbers

    def trimmed(self, live: Flags) -> Self:
        groups, columns = live[self.out].any(1), live[self.out].any(0)
        if groups.all() and columns.all():
            return self
        x, net, addends = self.inputs
        return replace(
            self,
            inputs=(x[groups], net, addends[:, groups][..., columns]),
            out=self.out[groups][:, columns],
            weights=self.weights[..., columns],
            bias=self.bias[columns],
        )

    def in_place(self) -> tuple[Rows, Rows]:
        addends = self.inputs[2]
        return np.broadcast_to(self.out, addends.shape).ravel(), addends.ravel()

    def cycles(self) -> float:
        return self.out.size * (1 + 0.55 * self.weights.shape[1])


@dataclass(eq=False, kw_only=True)
class Function(Operation):
    """out[0] = f(x), and out[1], if there is one, its slope. runtime/engine/ops/lanes/functions.h defines them."""

    name: str
    parameters: tuple[float, float]

    def trimmed(self, live: Flags) -> Self:
        keep = live[self.out].any(0)
        n_results = 2 if live[self.out[1:]].any() else 1
        return replace(self, inputs=(self.inputs[0][keep],), out=self.out[:n_results, keep])

    def in_place(self) -> tuple[Rows, Rows]:
        return self.out[0], self.inputs[0]

    def cycles(self) -> float:
        return 8.0 * self.out.shape[1]


@dataclass(eq=False, kw_only=True)
class Lookup(Operation):
    """out = table[index], with inputs (index,)."""

    table: Numbers

    def trimmed(self, live: Flags) -> Self:
        keep = live[self.out]
        return self if keep.all() else replace(self, out=self.out[keep], table=self.table[:, keep])


MoveKind = Literal[
    "relist",  # edges of one list -> the same edges in another, or 0 for those that the first lacks
    "second",  # edges -> pairs, by their second edge
    "over_first",  # pairs -> their second edges, summed over the first
    "maximum",  # as a sum over the loop, but for the largest
    "share",  # centres -> a table, which the halo completes before the next stage
    "gather",  # a table -> edges, by their neighbours
    "scatter",  # edges -> a table, summed by their neighbours
    "collect",  # a table -> centres, with what their ghosts were given
    "load",  # a store -> the workspace
    "store",
]


@dataclass(eq=False, kw_only=True)
class Move(Operation):
    """Row for row, from one domain to another."""

    kind: MoveKind

    def trimmed(self, live: Flags) -> Self:
        keep = live[self.out]
        return replace(self, inputs=(self.inputs[0][keep],), out=self.out[keep])


@dataclass(eq=False, kw_only=True)
class SlotProduct(Operation):
    """One factor of the sum of P[h](e, f) A[h, c](e) B[h, c](f), from the other two: the products of attention.

    It needs all edges of a centre at once, so it runs between loops.
    """

    result: Literal["P", "A", "B"]
    list_number: int

    def named_inputs(self) -> dict[str, Rows]:
        return dict(zip([name for name in "PAB" if name != self.result], self.inputs, strict=True))


@dataclass(eq=False, kw_only=True)
class Input(Operation):
    """The columns of an edge are vec, the neighbour's type and a number that no other edge of its centre has.
    Those of a centre are its type and the model's inputs.
    """

    columns: Rows

    def trimmed(self, live: Flags) -> Self:
        keep = live[self.out]
        return replace(self, out=self.out[keep], columns=self.columns[keep])


@dataclass(eq=False, kw_only=True)
class Output(Operation):
    """Adds to the columns of dU/dvec, or to those of a centre's outputs, which lie side by side."""

    columns: Rows
