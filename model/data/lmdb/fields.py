"""Which keys of a frame's record hold what is asked for."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..system import OPTIONAL_INPUTS, Layout, Request, spellings_of
from .records import Record, array_at, text_of

_LMDB_NAMES = {"coord": "coords", "box": "cells", "energy": "energies", "force": "forces", "virial": "virials"}
_STRUCTURE = {"coord": Layout(True, 3), "box": Layout(False, 9)}


class _Field(NamedTuple):
    name: str
    key: bytes
    flag: bytes | None  # the key of a number that is 0 if the field counts as absent
    layout: Layout | None  # None for an input that the model does not take, which is only noticed


class Fields:
    def __init__(self, request: Request) -> None:
        self._layouts = dict.fromkeys(OPTIONAL_INPUTS) | _STRUCTURE | request.layouts
        self._by_keys: dict[tuple[bytes, ...], list[_Field]] = {}  # records seldom differ in their keys
        self.unused_inputs: set[str] = set()  # in the records that were read so far

    def read(self, record: Record) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
        """The types as stored, and by name the coordinates, the cell, the labels and the inputs."""
        types = types_in(record)
        n_atoms = len(types)
        values = {}
        for name, key, flag, layout in self._fields_of(record):
            if record[key] is None or (flag and not array_at(record, flag).any()):
                continue
            if layout is None:
                self.unused_inputs.add(name)
                continue
            array = array_at(record, key)
            per_atom, width = layout.sized(n_atoms)
            rows = n_atoms if per_atom else 1
            # A transposed array has the right size, so the first axis must count atoms.
            is_transposed = rows > 1 and array.ndim > 1 and len(array) not in (1, rows)
            if array.size != rows * width or is_transposed:
                needed = [rows, width] if per_atom else [width]
                raise ValueError(f"{text_of(key)} has shape {list(array.shape)}, not {needed}")
            values[name] = array
        if "coord" not in values:
            raise ValueError("it has no coords")
        return types, values

    def _fields_of(self, record: Record) -> list[_Field]:
        keys = tuple(record)
        if keys not in self._by_keys:
            fields = (_field_in(record, name, layout) for name, layout in self._layouts.items())
            self._by_keys[keys] = list(filter(None, fields))
        return self._by_keys[keys]


def _field_in(record: Record, name: str, layout: Layout | None) -> _Field | None:
    keys = [spelling.encode() for spelling in (_LMDB_NAMES.get(name, name), *spellings_of(name))]
    present = [key for key in keys if key in record]
    flags = [flag for key in keys if (flag := b"find_" + key) in record]
    return _Field(name, present[0], flags[0] if flags else None, layout) if present else None


def types_in(record: Record) -> NDArray[Any]:
    if b"atom_types" not in record:
        raise ValueError("it has no atom_types")
    types = array_at(record, b"atom_types").ravel()
    if not len(types):
        raise ValueError("it has no atoms; remove the frame")
    return types
