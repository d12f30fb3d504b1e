"""A list of operations under construction, and the arithmetic that appends to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .operations import (
    CENTERS,
    NO_ROWS,
    ONE,
    SHARED,
    Function,
    Input,
    Linear,
    Lookup,
    Move,
    MoveKind,
    Numbers,
    Operation,
    Output,
    Rows,
    SlotProduct,
    Sum,
    Unsupported,
    edges_in,
    in_order,
    list_of,
    pairs_in,
)

NOISE = 1e-15  # relative to the largest entry of a matrix: what is left of a zero in a computed table
MOST_PATTERNS = 4  # of factors that are multiplied into copies of one matrix


class Values(NamedTuple):
    """An array whose entries are `scales` times `rows`. Constants are multiples of ONE, so zeros cost nothing."""

    rows: Rows
    scales: Numbers

    @classmethod
    def of(cls, rows: Rows) -> "Values":
        return cls(rows, np.ones(rows.shape))

    @classmethod
    def constant(cls, numbers: Any) -> "Values":
        scales = np.array(numbers, dtype=np.float64)
        return cls(np.full(scales.shape, ONE), scales)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def map(self, move: Callable[[Any], Any]) -> "Values":
        return Values(np.asarray(move(self.rows)), np.asarray(move(self.scales)))

    def at(self, index: Any) -> "Values":
        return self.map(lambda array: array[index])

    def put(self, index: Any, values: "Values") -> None:
        self.rows[index] = values.rows
        self.scales[index] = values.scales

    def times(self, factor: Any) -> "Values":
        return Values(self.rows, self.scales * factor)

    def reshaped(self, *shape: int) -> "Values":
        return self.map(lambda array: array.reshape(shape))


class Routine:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.stage = 0  # of new operations, unless what they read comes later
        self.n_rows = 1
        # By row. These arrays have room for more.
        self.domain: Rows = np.zeros(1024, np.int64)
        self.ready: Rows = np.zeros(1024, np.int64)  # the first stage that can read it
        self.producer: Rows = np.full(1024, -1)  # a position in `operations`

    def new_rows(self, shape: int | tuple[int, ...], domain: Any) -> Rows:
        rows = self.n_rows + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self.n_rows += rows.size
        if self.n_rows > len(self.domain):
            room = 0, self.n_rows
            self.domain, self.ready = np.pad(self.domain, room), np.pad(self.ready, room)
            self.producer = np.pad(self.producer, room, constant_values=-1)
        self.domain[rows] = domain
        return rows

    def append(self, operation: Operation, stage: int | None = None) -> Rows:
        earliest = int(self.ready[operation.reads()].max(initial=0))
        operation.stage = max(self.stage if stage is None else stage, earliest)
        self._note(operation, len(self.operations))
        self.operations.append(operation)
        return operation.out

    def replace_all(self, operations: list[Operation]) -> None:
        self.operations = sorted(operations, key=lambda operation: operation.stage)
        self.producer[:] = -1
        for position, operation in enumerate(self.operations):
            self._note(operation, position)

    def _note(self, operation: Operation, position: int) -> None:
        self.producer[operation.out] = position
        self.ready[operation.out] = operation.stage + (self.domain[operation.out] == SHARED)

    def source_of(self, row: int) -> Operation | None:
        position = self.producer[row]
        return self.operations[position] if position >= 0 else None

    def reader_counts(self) -> Rows:
        """How often each row is read."""
        return np.bincount(np.concatenate([each.reads() for each in self.operations]), minlength=self.n_rows)

    def reduces(self, operation: Operation) -> bool:
        """Whether its results have another domain than its loop."""
        return bool(operation.out.size) and self.domain[operation.out.flat[0]] != operation.loop

    # Arithmetic

    def sum(self, count: int, target: Rows, x: Values, y: Values, over: tuple[int, int] | None = None) -> Values:
        """[count]: the sum of x y for each target. With `over`, which is (loop, domain), also over that loop."""
        order = np.argsort(target, kind="stable")
        order = order[(x.scales * y.scales)[order] != 0]
        target, factor = target[order], (x.scales * y.scales)[order]
        a, b = x.rows[order], y.rows[order]
        a, b = np.where(a == ONE, b, a), np.where(a == ONE, ONE, b)

        n_terms = np.bincount(target, minlength=count)
        result = Values.constant(np.zeros(count))
        loops = np.full(count, over[0] if over else CENTERS)
        is_computed = n_terms > 0
        if over is None:
            is_constant = np.bincount(target, a != ONE, count) == 0
            result.scales[is_constant] = np.bincount(target, factor, count)[is_constant]
            is_alone = (n_terms[target] == 1) & (b == ONE)
            result.put(target[is_alone], Values(a[is_alone], factor[is_alone]))
            is_computed &= ~is_constant
            is_computed[target[is_alone]] = False
            np.maximum.at(loops, target, np.maximum(self.domain[a], self.domain[b]))

        for loop in np.unique(loops[is_computed]).tolist():
            chosen = is_computed & (loops == loop)
            terms = chosen[target]
            out = self.new_rows(int(chosen.sum()), over[1] if over else loop)
            numbered = (chosen.cumsum() - 1)[target[terms]]
            self.append(Sum(inputs=(a[terms], b[terms]), out=out, loop=loop, target=numbered, factor=factor[terms]))
            result.put(chosen, Values.of(out))
        return result

    def add(self, *terms: Values) -> Values:
        """All have one shape."""
        x = Values(*(np.stack([part.ravel() for part in parts], 1).ravel() for parts in zip(*terms, strict=True)))
        count = terms[0].rows.size
        target = np.arange(count).repeat(len(terms))
        return self.sum(count, target, x, Values.constant(np.ones(x.shape))).reshaped(*terms[0].shape)

    def multiply(self, x: Values, y: Values) -> Values:
        return self.sum(x.rows.size, np.arange(x.rows.size), x.reshaped(-1), y.reshaped(-1)).reshaped(*x.shape)

    def rows_of(self, x: Values, domain: int | None = None) -> Rows:
        """Rows that hold the values themselves, and that have this domain, if one is given."""
        rows = np.where(x.scales == 0, ONE, x.rows)
        domains = self.domain[rows] if domain is None else np.full(x.shape, domain)
        is_wanting = (x.scales != 1) | (self.domain[rows] != domains)
        for loop in np.unique(domains[is_wanting]).tolist():
            chosen = is_wanting & (domains == loop)
            a = rows[chosen]
            out = self.new_rows(a.size, loop)
            terms = a, np.full(a.size, ONE)
            rows[chosen] = self.append(
                Sum(inputs=terms, out=out, loop=loop, target=np.arange(a.size), factor=x.scales[chosen])
            )
        return rows

    def function(self, name: str, x: Values, parameters: tuple[float, float] = (0, 0)) -> Values:
        distinct, position = np.unique(self.rows_of(x), return_inverse=True)
        results = np.empty_like(distinct)
        domains = self.domain[distinct]
        for loop in np.unique(domains).tolist():
            chosen = distinct[domains == loop]
            out = self.new_rows((1, len(chosen)), loop)
            self.append(Function(inputs=(chosen,), out=out, loop=loop, name=name, parameters=parameters))
            results[domains == loop] = out[0]
        return Values.of(results[position].reshape(x.shape))

    def slopes_of(self, function: Function) -> Values:
        """Has the function write them too."""
        position = int(self.producer[function.out[0, 0]])
        function.out = np.vstack([function.out[0], self.new_rows(function.out.shape[1], function.loop)])
        self._note(function, position)
        return Values.of(function.out[1])

    def linear(self, x: Values, weights: Numbers) -> Values:
        """[G, K] @ [K, N]. Columns that are mostly zero become sums."""
        if len(x.rows) == 1 and len(distinct := in_order(x.rows[0])) < x.shape[1]:  # each row is then read once
            return self.linear(Values.of(distinct[None]), (distinct[:, None] == x.rows) * x.scales @ weights)
        n_groups, (depth, width) = x.shape[0], weights.shape
        is_used = abs(weights) > NOISE * abs(weights).max(initial=0)
        is_thin = is_used.sum(0) <= max(2, depth // 3)
        column, k = (is_used & is_thin).T.nonzero()
        target = (width * np.arange(n_groups)[:, None] + column).ravel()
        factors = Values.constant(np.tile(weights[k, column], n_groups))
        result = self.sum(n_groups * width, target, x.at((slice(None), k)).reshaped(-1), factors)
        result = result.reshaped(n_groups, width)
        if not is_thin.all():
            is_read = is_used[:, ~is_thin].any(1)
            dense = self._dense(x.at((slice(None), is_read)), weights[is_read][:, ~is_thin])
            result.put((slice(None), ~is_thin), dense)
        return result

    def _dense(self, x: Values, weights: Numbers) -> Values:
        """Groups with the same scales, constants and domain share one operation."""
        is_constant = (x.rows == ONE) | (x.scales == 0)
        loops = self.domain[np.where(is_constant, ONE, x.rows)].max(1)
        pattern = _numbered(np.column_stack([x.scales, is_constant, loops]))
        if pattern.max() >= MOST_PATTERNS and (x.scales[~is_constant] != 1).any():
            x = x.map(np.copy)
            x.put(~is_constant, Values.of(self.rows_of(x.at(~is_constant))))
            return self._dense(x, weights)

        result = Values.constant(np.zeros((x.shape[0], weights.shape[1])))
        for number in range(pattern.max() + 1):
            groups = np.flatnonzero(pattern == number)
            scales, is_fixed, loop = x.scales[groups[0]], is_constant[groups[0]], int(loops[groups[0]])
            bias = scales[is_fixed] @ weights[is_fixed]
            if is_fixed.all():
                result.scales[groups] = bias
                continue
            rows = self.rows_of(Values.of(x.rows[groups][:, ~is_fixed]), loop)
            scaled = (scales[:, None] * weights)[None, ~is_fixed]
            result.put(groups, self._linear(rows, NO_ROWS, scaled, bias))
        return result

    def chosen_linear(self, x: Values, weights: Numbers, net: Rows) -> Values:
        """[G, K] @ weights[net], where `net` is one row."""
        loop = int(max(self.domain[x.rows].max(), self.domain[net[0]]))
        return self._linear(
            self.rows_of(x, loop), self.rows_of(Values.of(net), loop), weights, np.zeros(weights.shape[2])
        )

    def _linear(self, x: Rows, net: Rows, weights: Numbers, bias: Numbers) -> Values:
        loop = int(self.domain[x[0, 0]])
        out = self.new_rows((len(x), len(bias)), loop)
        inputs = x, net, NO_ROWS.reshape(0, *out.shape)
        return Values.of(self.append(Linear(inputs=inputs, out=out, loop=loop, weights=weights, bias=bias)))

    def lookup(self, index: int, table: Numbers) -> Values:
        """[width]: table[index], where `index` is a row."""
        if len(table) > 2**24:
            raise Unsupported(f"it looks rows up in a table of {len(table):,}, too many to count in float32")
        result = Values.constant(table[0])
        varies = (table != table[0]).any(0)
        is_index = (table == np.arange(len(table))[:, None]).all(0) & varies
        result.put(is_index, Values.of(np.array(index)))
        if (wanted := varies & ~is_index).any():
            loop = int(self.domain[index])
            out = self.new_rows(int(wanted.sum()), loop)
            self.append(Lookup(inputs=(np.array([index]),), out=out, loop=loop, table=table[:, wanted]))
            result.put(wanted, Values.of(out))
        return result

    # From one domain to another

    def move(self, kind: MoveKind, x: Values, source: int, target: int, stage: int | None = None) -> Values:
        """All moves but the maximum are linear, so scales and zeros pass through."""
        result = x.map(np.copy)
        is_moved = x.scales != 0
        result.rows[~is_moved] = ONE
        if is_moved.any():
            distinct, position = np.unique(x.rows[is_moved], return_inverse=True)
            rows = self.rows_of(Values.of(distinct), source)
            loop = target if kind == "relist" else max(source, target)
            out = self.new_rows(len(rows), target)
            result.rows[is_moved] = self.append(Move(inputs=(rows,), out=out, loop=loop, kind=kind), stage)[position]
        return result

    def for_edges_of(self, x: Values, domain: int, is_second: bool) -> Values:
        """The same values for the edges of a list, or for the second edges of its pairs. Rows of centres serve all."""
        x = x.map(np.copy)
        domains = np.where(x.scales == 0, CENTERS, self.domain[x.rows])
        for source in set(np.unique(domains).tolist()) - {CENTERS, domain}:
            x.put(domains == source, self.move("relist", x.at(domains == source), source, domain))
        if is_second:
            varies = domains != CENTERS
            x.put(varies, self.move("second", x.at(varies), domain, pairs_in(list_of(domain))))
        return x

    def of_neighbors(self, x: Values, domain: int) -> Values:
        """The values of centres, as the edges that point to them see them."""
        result = x.map(np.copy)
        varies = (x.rows != ONE) & (x.scales != 0)
        first_new = len(self.operations)
        rows = self.rows_of(x.at(varies))
        self._before_halo(rows)
        assert all(operation.stage < self.stage for operation in self.operations[first_new:])
        table = self.move("share", Values.of(rows), CENTERS, SHARED, self.stage - 1)
        result.put(varies, self.move("gather", table, SHARED, domain))
        return result

    def _before_halo(self, rows: Rows) -> None:
        """What a model computes for all atoms after a halo, their owners compute before it."""
        for position in np.unique(self.producer[rows[self.ready[rows] >= self.stage]]).tolist():
            operation = self.operations[position]
            if not self.stage or operation.loop != CENTERS:
                raise Unsupported("it reads the features of neighbours without passing them through graph.halo")
            if operation.stage == self.stage:
                operation.stage -= 1
                self.ready[operation.out] = operation.stage
                self._before_halo(operation.reads())

    def slot_product(self, result: Any, list_number: int, x: Values, y: Values) -> Values:
        """x and y are the other two of P [H], A [H, C] and B [H, C], in this order."""
        edges, pairs = edges_in(list_number), pairs_in(list_number)
        if not (x.scales.any() and y.scales.any()):
            return Values.constant(np.zeros(x.shape[:1] if result == "P" else y.shape))
        scale = x.scales.flat[abs(x.scales).argmax()]  # often all have this one
        x = Values(x.rows, x.scales / scale)
        inputs = self.rows_of(x, edges if result == "P" else pairs), self.rows_of(y, edges)
        out = self.new_rows(len(y.rows), pairs) if result == "P" else self.new_rows(y.shape, edges)
        self.append(SlotProduct(inputs=inputs, out=out, loop=CENTERS, result=result, list_number=list_number))
        return Values.of(out).times(scale)

    def input(self, columns: Any, domain: int) -> Rows:
        columns = np.array(columns, np.int64)
        return self.append(Input(inputs=(), out=self.new_rows(len(columns), domain), loop=domain, columns=columns))

    def output(self, x: Values, columns: Rows, domain: int) -> None:
        is_given = x.scales != 0
        if is_given.any():
            rows = self.rows_of(x.at(is_given), domain)
            self.append(Output(inputs=(rows,), out=rows[:0], loop=domain, columns=columns[is_given]))


def _numbered(lines: Numbers) -> Rows:
    """Equal lines get equal numbers, from 0."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(line.tobytes(), len(numbers)) for line in lines])
