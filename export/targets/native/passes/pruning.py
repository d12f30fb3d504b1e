"""Drops what no output needs."""

import numpy as np

from ..operations import Flags, Operation, Output
from ..routine import Routine


def needed(operations: list[Operation], live: Flags) -> list[Operation]:
    """The parts that the live rows and the outputs need. `live` gains the rows that those read."""
    kept = []
    for operation in reversed(operations):
        is_live = live[operation.out]
        if isinstance(operation, Output) or is_live.any():
            kept.append(operation if is_live.all() else operation.trimmed(live))
            live[kept[-1].reads()] = True
    return kept[::-1]


def prune(routine: Routine) -> None:
    routine.replace_all(needed(routine.operations, np.zeros(routine.n_rows, bool)))
