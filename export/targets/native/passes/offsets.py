"""Takes out of an output what depends on the centre's type alone. The engine adds that in float64."""

import numpy as np

from ..operations import ONE, Lookup, Numbers, Sum
from ..routine import Routine, Values

DEPTH = 8  # of the sums that are looked into; offsets are added last


def without_offsets(routine: Routine, outputs: Values, center_type: int, n_types: int) -> tuple[Values, Numbers]:
    """The rest [width], and the offsets [T, width]."""

    def by_type(row: int) -> Numbers | None:
        source = routine.source_of(row)
        if isinstance(source, Lookup) and source.inputs[0][0] == center_type:
            return source.table[:, list(source.out).index(row)]
        return np.ones(n_types) if row == ONE else None

    def split(row: int, depth: int) -> tuple[Values, Numbers]:
        if (offsets := by_type(row)) is not None:
            return Values.constant([0.0]), offsets
        source, offsets = routine.source_of(row), np.zeros(n_types)
        whole = Values.of(np.array([row])), offsets
        if not depth or not isinstance(source, Sum) or routine.reduces(source):
            return whole
        terms = source.out[source.target] == row
        if terms.sum() > DEPTH:
            return whole
        parts = [Values.constant([0.0])]
        for a, b, factor in zip(*(each[terms].tolist() for each in (*source.inputs, source.factor)), strict=True):
            if by_type(b) is None:
                a, b = b, a
            scale = by_type(b)
            rest, inner = (Values.of(np.array([a])), 0) if scale is None else split(a, depth - 1)
            offsets = offsets + factor * inner * (0 if scale is None else scale)
            parts.append(routine.multiply(rest.times(factor), Values.of(np.array([b]))))
        return (routine.add(*parts), offsets) if offsets.any() else whole

    rests, offsets = zip(*(split(row, DEPTH) for row in outputs.rows.tolist()), strict=True)
    rest = Values(*map(np.concatenate, zip(*rests, strict=True)))
    return rest.times(outputs.scales), np.column_stack(offsets) * outputs.scales
