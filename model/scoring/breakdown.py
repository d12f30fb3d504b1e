"""Where the errors lie: on which elements, and in which frames.

No line here holds a name of DeePMD-kit's, such as "Energy RMSE", since scripts search for those.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .errors import PER_ATOM_KEYS, Comparison, Errors

WORST_FRAMES = 5  # of each quantity
LABELS_UNIT = "the labels' unit"


class _Quantity(NamedTuple):
    name: str
    unit: str


_QUANTITIES = {
    "e_peratom": _Quantity("energy", "eV/atom"),
    "f": _Quantity("force", "eV/Å"),
    "fr": _Quantity("force", "eV/Å"),
    "fm": _Quantity("magnetic force", "eV/uB"),
    "h": _Quantity("Hessian", "eV/Å²"),
    "v_peratom": _Quantity("virial", "eV/atom"),
    "ae": _Quantity("atomic energy", "eV"),
    "global/N": _Quantity("tensor per atom", LABELS_UNIT),
    "atomic": _Quantity("atomic tensor", LABELS_UNIT),
    "dos/N": _Quantity("DOS per atom", LABELS_UNIT),
    "ados": _Quantity("atomic DOS", LABELS_UNIT),
    "aproperty": _Quantity("atomic property", LABELS_UNIT),
}
_REPEATS = ("e", "v", "s", "global", "global/sqrtN", "dos")  # the same errors, scaled otherwise


class ByElement:
    """The errors of what is given for each atom."""

    def __init__(self, type_map: Sequence[str]) -> None:
        self._type_map = type_map
        self._errors: dict[str, dict[int, Errors]] = {key: defaultdict(Errors) for key in PER_ATOM_KEYS}
        self._widths: dict[str, int] = {}

    def add(self, comparison: Comparison) -> None:
        columns, types = comparison
        for key in columns.keys() & PER_ATOM_KEYS:
            label, prediction = columns[key]
            self._widths[key] = label.shape[1]
            for t in set(types.tolist()) - {-1}:
                self._errors[key][t].add(label[types == t], prediction[types == t])

    def lines(self) -> list[str]:
        lines = []
        for key, by_type in self._errors.items():
            rows = [
                f"{self._type_map[t]:<9} {errors.count // self._widths[key]:>10} {errors.mae:>13e} {errors.rmse:>13e}"
                for t, errors in sorted(by_type.items())
                if errors.count
            ]
            if rows:
                name, unit = _QUANTITIES[key]
                heading = f"# {'element':<7} {'atoms':>10} {'MAE':>13} {'RMSE':>13}"
                lines += [f"# {name} errors by element, in {unit}", heading, *rows, ""]
        return lines


class _Frame(NamedTuple):
    error: float
    rank: int  # higher for an earlier frame, which so wins a tie
    place: str


class WorstFrames:
    """For each quantity, the frames with the largest root mean square error."""

    def __init__(self) -> None:
        self._heaps: dict[str, list[_Frame]] = defaultdict(list)
        self._count = 0

    def add(self, comparison: Comparison, system: str, k: int) -> None:
        """`k` counts the system's frames from 0."""
        self._count += 1
        for key in comparison.columns.keys() - _REPEATS:
            label, prediction = comparison.columns[key]
            rows = comparison.types >= 0 if key in PER_ATOM_KEYS else slice(None)
            errors = Errors()
            errors.add(label[rows], prediction[rows])
            if errors.count:
                error = math.inf if np.isnan(errors.rmse) else errors.rmse
                heapq.heappush(self._heaps[key], _Frame(error, -self._count, f"{system}, frame {k}"))
                if len(self._heaps[key]) > WORST_FRAMES:
                    heapq.heappop(self._heaps[key])

    def lines(self) -> list[str]:
        lines = []
        own = {key: _Quantity(key, LABELS_UNIT) for key in sorted(self._heaps.keys() - _QUANTITIES.keys())}
        for key, (name, unit) in (_QUANTITIES | own).items():
            if frames := sorted(self._heaps.get(key, ()), reverse=True):
                rows = [f"{frame.error:e}  {frame.place}" for frame in frames]
                lines += [f"# worst frames by {name} error, in {unit}", *rows, ""]
        return lines
