"""Appends the gradient of the energy. It runs through the stages in reverse, and shares the last with the energy."""

import numpy as np

from ..operations import (
    CENTERS,
    ONE,
    Flags,
    Function,
    Input,
    Linear,
    Move,
    MoveKind,
    Operation,
    Rows,
    SlotProduct,
    Sum,
    Unsupported,
)
from ..routine import Routine, Values
from ..trace.indexing import VEC_COLUMNS

WITHOUT_SLOPE = "detach", "floor", "step"
REVERSE: dict[MoveKind, MoveKind] = {
    "relist": "relist",
    "second": "over_first",
    "over_first": "second",
    "share": "collect",
    "gather": "scatter",
}


def varying_rows(routine: Routine, with_parameters: bool) -> Flags:
    """Those that have a derivative by vec, or by the model's inputs if those count."""
    varies = np.zeros(routine.n_rows, bool)
    for operation in routine.operations:
        match operation:
            case Input(loop=loop, columns=columns):
                varies[operation.out] = (
                    (columns > 0) & with_parameters if loop == CENTERS else np.isin(columns, VEC_COLUMNS)
                )
            case Sum(inputs=(a, b)):
                varies[operation.out[operation.target[varies[a] | varies[b]]]] = True
            case Function(inputs=(x,)):
                varies[operation.out] = varies[x] & (operation.name not in WITHOUT_SLOPE)
            case Move(inputs=(x,)):
                varies[operation.out] = varies[x]
            case Linear() | SlotProduct():
                varies[operation.out] = varies[operation.reads()].any()
    return varies


class Gradient:
    def __init__(self, routine: Routine, n_parameters: int) -> None:
        """`n_parameters` is 0 unless derivatives by the model's inputs are wanted."""
        self._routine = routine
        self._n_parameters = n_parameters
        self._varies = varying_rows(routine, n_parameters > 0)
        self._slopes = Values.constant(np.zeros(routine.n_rows))  # of the energy, by each row

    def append(self, energy: Rows) -> Values:
        """Writes dU/dvec. Returns the derivatives by the model's inputs."""
        routine = self._routine
        forward = list(routine.operations)
        last = max(operation.stage for operation in forward)
        self._slopes.scales[energy] = 1
        by_columns = Values.constant(np.zeros(1 + self._n_parameters))
        for operation in reversed(forward):
            routine.stage = 2 * last - operation.stage
            slopes = self._slopes.at(operation.out).times(self._varies[operation.out])
            if not slopes.scales.any():
                continue
            if not isinstance(operation, Input):
                self._pass_back(operation, slopes)
            elif operation.loop == CENTERS:
                by_columns.put(operation.columns, routine.add(by_columns.at(operation.columns), slopes))
            else:
                routine.output(slopes, operation.columns, operation.loop)
        return by_columns.at(slice(1, None))

    def _pass_back(self, operation: Operation, slopes: Values) -> None:
        routine = self._routine
        match operation:
            case Sum(inputs=(a, b)):
                by_term = slopes.at(operation.target).times(operation.factor)
                self._add_products(a, by_term, Values.of(b), operation.loop)
                self._add_products(b, Values.of(a), by_term, operation.loop)
            case Function(inputs=(x,)):
                self._add_products(x, slopes.at(0), routine.slopes_of(operation), operation.loop)
            case Linear(inputs=(x, net, _)) if net.size:  # addends come with a later pass
                self._add(x, routine.chosen_linear(slopes, operation.weights.transpose(0, 2, 1), net))
            case Linear(inputs=(x, _, _)):
                self._add(x, routine.linear(slopes, operation.weights[0].T))
            case Move(inputs=(x,)) if operation.kind in REVERSE:
                source, target = int(routine.domain[operation.out[0]]), int(routine.domain[x[0]])
                self._add(x, routine.move(REVERSE[operation.kind], slopes, source, target))
            case SlotProduct():
                inputs = operation.named_inputs()
                factors = {name: Values.of(rows) for name, rows in inputs.items()}
                factors[operation.result] = slopes
                for name, rows in inputs.items():
                    known = [factors[each] for each in "PAB" if each != name]
                    self._add(rows, routine.slot_product(name, operation.list_number, *known))
            case _:
                raise Unsupported("it needs the gradient of a maximum over edges; detach it")

    def _add(self, rows: Rows, values: Values) -> None:
        """Rows may repeat."""
        ones = Values.of(np.full(rows.size, ONE))
        self._add_products(rows.ravel(), values.reshaped(-1), ones, int(self._routine.domain[rows.flat[0]]))

    def _add_products(self, rows: Rows, x: Values, y: Values, loop: int) -> None:
        """A row of a smaller domain was read all through the loop, so its slope is a sum over that."""
        routine = self._routine
        domains = routine.domain[rows]
        for domain in np.unique(domains[self._varies[rows]]).tolist():
            terms = self._varies[rows] & (domains == domain)
            distinct, target = np.unique(rows[terms], return_inverse=True)
            over = None if domain == loop else (loop, domain)
            found = routine.sum(len(distinct), target, x.at(terms), y.at(terms), over)
            self._slopes.put(distinct, routine.add(self._slopes.at(distinct), found))
