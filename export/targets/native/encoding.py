"""Writes steps as the engine reads them: JSON that names arrays. docs/artefact.md describes the format."""

import hashlib
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .memory import Memory
from .operations import (
    CENTERS,
    ONE,
    Function,
    Input,
    Linear,
    Lookup,
    Move,
    Operation,
    Output,
    Product,
    Rows,
    SlotProduct,
    Sum,
)
from .routine import Routine
from .schedule import Step, stored_inputs

Instruction = dict[str, Any]
LEAST_ROWS = 8  # of a sum that is worth an instruction of its own


def _counts(operation: Sum) -> Rows:
    """[rows, 2]: of the linear terms and of the others."""
    kinds = 2 * operation.target + (operation.inputs[1] != ONE)
    return np.bincount(kinds, minlength=2 * len(operation.out)).reshape(-1, 2)


class Encoder:
    def __init__(self, precision: str) -> None:
        self._precision = precision
        self._names: dict[tuple[Any, ...], str] = {}
        self.arrays: dict[str, NDArray[Any]] = {}

    def array(self, values: NDArray[Any], precision: str | None = None) -> str:
        """Its name. Equal arrays are stored once."""
        values = np.ascontiguousarray(values, precision or (self._precision if values.dtype.kind == "f" else np.int32))
        key = values.shape, values.dtype, hashlib.sha256(values.tobytes()).digest()
        name = self._names.setdefault(key, str(len(self._names)))
        self.arrays[name] = values
        return name

    def encode(self, routine: Routine, steps: list[Step]) -> dict[str, Any]:
        self._memory = memory = Memory(routine, steps)
        stages = []
        for _, group in groupby(steps, lambda step: step.stage):
            own = list(group)
            memory.enter_stage(own)
            stages.append([self._step(step) for step in own])
        return {
            "singles": memory.n_singles,
            "stores": [
                {"domain": store.domain, "kept": store.is_kept, "rows": n} for store, n in memory.stores.items()
            ],
            "tables": memory.tables,
            "stages": stages,
        }

    def _step(self, step: Step) -> dict[str, Any]:
        self._memory.enter_step(step)
        parts = {"before": step.before, "body": step.body, "after": step.after}
        encoded = {name: [each for one in part for each in self._instructions(one)] for name, part in parts.items()}
        return {"loop": step.loop, "tiles": self._memory.n_tiles, **encoded}

    def _rows(self, rows: Rows) -> str:
        return self.array(self._memory.places(rows))

    def _instructions(self, operation: Operation) -> list[Instruction]:
        if isinstance(operation, Move) and operation.kind != "maximum":
            return self._transfers(operation)
        if isinstance(operation, Sum) and operation.loop != CENTERS:
            return [self._instruction(part) for part in self._uniform_parts(operation)]
        return [self._instruction(operation)]

    def _uniform_parts(self, whole: Sum) -> list[Sum]:
        """The engine is faster where all rows have the same numbers of terms."""
        _, kinds, sizes = np.unique(_counts(whole), axis=0, return_inverse=True, return_counts=True)
        kinds = np.where(sizes[kinds] >= LEAST_ROWS, kinds, -1).ravel()
        parts = []
        for kind in np.unique(kinds):
            is_chosen = np.zeros(whole.out.max() + 1, bool)
            is_chosen[whole.out[kinds == kind]] = True
            parts.append(whole.trimmed(is_chosen))
        return parts

    def _instruction(self, operation: Operation) -> Instruction:
        rows, array, out = self._rows, self.array, operation.out
        match operation:
            case Sum(inputs=(a, b)):
                order = np.lexsort((b != ONE, operation.target))  # linear terms first
                terms = {"a": rows(a[order]), "b": rows(b[order]), "factors": array(operation.factor[order])}
                return {"do": "sum", "out": rows(out), "counts": array(_counts(operation)), **terms}
            case Product(inputs=(a, b)):
                return {"do": "product", "out": rows(out), "a": rows(a), "b": rows(b), "factor": operation.factor}
            case Linear(inputs=(x, net, addends)):
                numbers = {"weights": array(operation.weights), "bias": array(operation.bias)}
                inputs = {"in": rows(x), "net": rows(net), "addends": rows(addends)}
                return {"do": "linear", "out": rows(out), **inputs, **numbers}
            case Function(inputs=(x,)):
                kind = {"name": operation.name, "parameters": [float(each) for each in operation.parameters]}
                return {"do": "function", "out": rows(out), "in": rows(x), **kind}
            case Lookup(inputs=(index,)):
                return {"do": "lookup", "out": rows(out), "index": rows(index), "table": array(operation.table)}
            case Move(inputs=(x,)):
                return {"do": "maximum", "out": rows(out), "in": rows(x)}
            case Input():
                return {"do": "input", "rows": rows(out), "columns": array(operation.columns)}
            case Output(inputs=(x,)):
                return {"do": "output", "rows": rows(x), "columns": array(operation.columns)}
        assert isinstance(operation, SlotProduct)
        factors = operation.named_inputs() | {operation.result: out}
        memory = self._memory
        places = {
            name: {"place": int(memory.holder[x.flat[0]]), "columns": array(memory.position[x])}
            for name, x in factors.items()
        }
        return {"do": "slot product", "result": operation.result, "list": operation.list_number, **places}

    def _transfers(self, move: Move) -> list[Instruction]:
        """One for each store or table that it touches."""
        is_inward = bool(stored_inputs(move).size) or move.kind in ("gather", "collect")
        outside, inside = (move.inputs[0], move.out) if is_inward else (move.out, move.inputs[0])
        name = {"relist": "load", "second": "load", "over_first": "accumulate"}.get(move.kind, move.kind)
        holders = self._memory.holder[outside]
        found = []
        for holder in np.unique(holders).tolist():
            positions = self._memory.position[outside[holders == holder]]
            order = np.argsort(positions, kind="stable")  # the processor then fetches ahead
            rows = self._rows(inside[holders == holder][order])
            found.append({"do": name, "place": holder, "rows": rows, "columns": self.array(positions[order])})
        return found
