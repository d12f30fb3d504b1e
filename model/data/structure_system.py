"""A structure file as a system."""

import os
import pickle
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .structures.label_keys import FrameLabels, holds
from .structures.numbered_types import is_number, name_types
from .structures.structure import Structure
from .structures.structure_files import format_of, read_structures, symbols_in
from .structures.units import Units
from .system import OPTIONAL_INPUTS, Request, Sample, System


class Spool:
    """Parsed frames wait in one nameless scratch file, not in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)

    def put(self, sample: Sample) -> tuple[int, int]:
        offset = self._file.tell()
        size = self._file.write(pickle.dumps(sample))
        self._file.flush()
        return size, offset

    def get(self, size: int, offset: int) -> Sample:
        return pickle.loads(os.pread(self._file.fileno(), size, offset))

    def __del__(self) -> None:
        with suppress(OSError):  # a full disk, which `put` has reported
            self._file.close()


class StructureSystem(System):
    def __init__(self, path: Path, request: Request, spool: Spool) -> None:
        self.name, self.request, self._spool = str(path), request, spool
        self._path = path
        self._records: list[tuple[int, int]] = []
        self._near_misses: dict[str, tuple[str, str]] = {}  # label -> doubt and place
        self._doubts: dict[str, str] = {}
        self.unused_inputs: set[str] = set()
        self._not_asked_for = [name for name in OPTIONAL_INPUTS if name not in request.layouts]
        sizes, labels = [], []
        for where, structure in read_structures(path):
            sample = self._sample_of(structure, where)
            self._records.append(spool.put(sample))
            sizes.append(len(sample.frame.types))
            labels.append(tuple(name in sample.labels for name in request.labels))
        if not sizes:
            raise ValueError(f"{path} holds no frames; remove it from the data")
        self.sizes = np.array(sizes)
        self.has = dict(zip(request.labels, np.array(labels, dtype=bool).T, strict=True))
        self._doubts.update(miss for label, miss in self._near_misses.items() if label not in self.labels)

    def doubts(self) -> dict[str, str]:
        return self._doubts

    def types(self, k: int) -> NDArray[np.int32]:
        return self.sample(k).frame.types

    def sample(self, k: int) -> Sample:
        return self._spool.get(*self._records[k])

    def _sample_of(self, structure: Structure, where: str) -> Sample:
        try:
            structure.refuse_disorder()
            units = Units(structure)
            positions = structure.positions * units.of_length("pos")
            cell = structure.cell * units.of_length("cell") if structure.cell.any() else structure.cell
            labels = FrameLabels(structure, units, abs(np.linalg.det(cell)), self.request)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        self.unused_inputs.update(name for name in self._not_asked_for if holds(structure, name))
        for doubt in labels.doubts:
            self._doubts.setdefault(doubt, where)
        for label, doubt in labels.near_misses.items():
            self._near_misses.setdefault(label, (doubt, self.name))

        names = {symbol: self._name_of(symbol) for symbol in set(structure.symbols)}
        types = self.request.type_indices([names[symbol] for symbol in structure.symbols], where)
        return self._checked(where, positions, types, cell, structure.pbc, labels.values)

    def _name_of(self, symbol: str) -> str:
        if symbol in self.request.type_map:
            return symbol
        return self._names_of_numbers[symbol] if is_number(symbol) else symbol.capitalize()

    @cached_property
    def _names_of_numbers(self) -> dict[str, str]:
        """One frame cannot tell types from atomic numbers, so this looks through the whole file."""
        numbers = list(filter(is_number, symbols_in(self._path)))
        names, doubts = name_types(self._path, numbers, self.request, maybe_atomic=format_of(self._path) == "extxyz")
        self._doubts.update(dict.fromkeys(doubts, self.name))
        return names
