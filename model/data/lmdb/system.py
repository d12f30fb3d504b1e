"""An LMDB data set as one system, whose frames may differ in size, composition and labels."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..system import Request, Sample, System
from ..type_numbers import TypeTranslation, count_types_in
from .database import Database
from .fields import Fields, types_in
from .records import Record

SCANNED_AT_ONCE = 256  # frames

T = TypeVar("T")
Values = dict[str, NDArray[Any]]  # of one frame, by name


class LmdbSystem(System):
    """Opening it reads every record once, and keeps only the size, the labels and the elements of each frame."""

    def __init__(self, database: Database, request: Request) -> None:
        self.name, self.request, self.database = str(database), request, database
        self._fields = Fields(request)
        self._translate = TypeTranslation(database.type_map, request, self.name, "its type_map")
        self.ignored_names = self._translate.ignored_names
        self.unused_inputs = self._fields.unused_inputs

        count = database.n_frames
        self.sizes = np.zeros(count, dtype=np.int64)
        self.has = {name: np.zeros(count, dtype=bool) for name in request.labels}
        self._type_bits = np.zeros((-(-len(request.type_map) // 8), count), dtype=np.uint8)  # a bit for each type
        for first in range(0, count, SCANNED_AT_ONCE):
            self._scan(first, min(first + SCANNED_AT_ONCE, count))

    def doubts(self) -> dict[str, str]:
        if self.database.has_uncounted_frames():
            return {"it holds more frames than its nframes says, and those are not read": self.name}
        return {}

    def has_type(self, t: int) -> NDArray[np.bool_]:
        """[frames]: whether each has an atom of that type."""
        byte, bit = divmod(t, 8)
        return self._type_bits[byte] & (1 << bit) > 0

    def types(self, k: int) -> NDArray[np.int32]:
        return self._translate(_read(self.database, k, types_in), _place(self.database, k), lowest=-1)

    def sample(self, k: int) -> Sample:
        stored_types, values = _read(self.database, k, self._fields.read)
        where = _place(self.database, k)
        types = self._translate(stored_types, where, lowest=-1)
        coords, box = values.pop("coord"), values.pop("box", None)
        is_periodic = box is not None and bool(box.any())
        return self._checked(where, coords, types, box, [is_periodic] * 3, values)

    def _scan(self, first: int, end: int) -> None:
        stored_types, values = zip(
            *(_read(self.database, k, self._fields.read) for k in range(first, end)), strict=True
        )
        try:
            types = self._translate(np.concatenate(stored_types), self.name, lowest=-1)
            is_sound = self._are_sound(values)
        except ValueError:
            is_sound = False
        if not is_sound:
            types = np.concatenate([self.sample(k).frame.types for k in range(first, end)])  # names the faulty frame

        self.sizes[first:end] = list(map(len, stored_types))
        for name, frames in self.has.items():
            frames[first:end] = [name in each for each in values]
        frame_of_atom = np.repeat(np.arange(end - first), self.sizes[first:end])
        present = np.zeros((len(self.request.type_map), end - first), dtype=bool)
        present[types[types >= 0], frame_of_atom[types >= 0]] = True
        self._type_bits[:, first:end] = np.packbits(present, axis=0, bitorder="little")

    def _are_sound(self, values: tuple[Values, ...]) -> bool:
        """A quick look at many frames, so that a long run does not end at a bad number."""
        for declared in self.request.inputs:
            given = [each[declared.name] for each in values if declared.name in each]
            if len(given) < len(values) and declared.default is None and not declared.zero_if_absent:
                return False
            if given:
                declared.check(np.concatenate(given, axis=None, dtype=np.float64))
        numbers = np.concatenate([array for each in values for array in each.values()], axis=None)
        return bool(np.isfinite(numbers).all())


def count_lmdb_types(database: Database) -> int:
    """How many types a data set without a type_map needs."""
    largest = [_read(database, k, types_in).max() for k in range(database.n_frames)]
    return count_types_in(np.array([0, *largest]), str(database))


def _read(database: Database, k: int, decode: Callable[[Record], T]) -> T:
    try:
        return decode(database.record(k))
    except ValueError as error:
        raise ValueError(f"{_place(database, k)}: {error}") from None


def _place(database: Database, k: int) -> str:
    return f"{database}, frame {k}"
