"""A system in one of DeePMD-kit's formats: npy, raw, mixed-type, or any of them in HDF5."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stores import Store, StoredArray
from .system import OPTIONAL_INPUTS, Request, Sample, System, spellings_of
from .type_numbers import TypeTranslation, count_types_in


class _Set:
    """The arrays of one `set.*` folder, or the `.raw` files of a system that has none."""

    def __init__(self, store: Store, suffix: str, n_atoms: int) -> None:
        self.store, self._suffix, self._entries = store, suffix, store.entries()
        self.arrays: dict[str, StoredArray] = {}
        self.n_frames = 0
        if not self.offers("coord"):
            raise ValueError(f"{store} has no coord{suffix}")
        shape = (coords := self.open("coord")).shape
        self.n_frames = shape[0] if len(shape) > 1 and math.prod(shape) != 3 * n_atoms else 1
        self.add("coord", coords, 3 * n_atoms, "coord")

    def offers(self, stem: str) -> bool:
        return stem + self._suffix in self._entries

    def open(self, stem: str) -> StoredArray:
        rows = self.store.array(stem + self._suffix)
        if rows.dtype.kind not in "fiu":
            raise ValueError(f"{self.store}/{stem}{self._suffix} holds {rows.dtype}, not real numbers")
        return rows

    def fits(self, rows: StoredArray, width: int) -> bool:
        # A transposed array has the right size, so the first axis must count frames.
        by_frame = self.n_frames == 1 or rows.shape[:1] == (self.n_frames,)
        return by_frame and math.prod(rows.shape) == self.n_frames * width

    def add(self, name: str, rows: StoredArray, width: int, stem: str) -> None:
        if not self.fits(rows, width):
            raise ValueError(
                f"{self.store}/{stem}{self._suffix} has shape {list(rows.shape)}, not [{self.n_frames}, {width}]; "
                "it needs a row for each frame, whose length follows from the atoms in type.raw "
                "and from the model's widths, such as numb_fparam, task_dim or numb_dos"
            )
        self.arrays[name] = rows

    def row(self, name: str, k: int) -> Any:
        return np.ravel(self.arrays[name][()] if self.n_frames == 1 else self.arrays[name][k])


class DeepmdSystem(System):
    def __init__(self, store: Store, request: Request) -> None:
        self.name, self.request = str(store), request
        entries = store.entries()
        self._periodic = "nopbc" not in entries
        self._named = "type_map.raw" in entries
        elements = store.words("type_map.raw") if self._named else None
        if elements == []:
            raise ValueError(f"{store}/type_map.raw is empty; list the elements in it, or remove it")
        self._translate = TypeTranslation(elements, request, f"{store}/type_map.raw")
        self.ignored_names = self._translate.ignored_names
        self._types = self._translate(_integers(store), f"{store}/type.raw", lowest=0)

        n = len(self._types)
        if names := sorted(name for name in entries if name.startswith("set.")):
            self._sets = [_Set(store.child(name), ".npy", n) for name in names]
        elif "coord.raw" in entries:
            self._sets = [_Set(store, ".raw", n)]
        else:
            raise ValueError(f"{store} has a type.raw, but neither set.* folders nor coord.raw")
        for part in self._sets:
            self._read_arrays(part)
        counts = [part.n_frames for part in self._sets]
        self._starts = [sum(counts[:k]) for k in range(len(counts))]
        self.sizes = np.full(sum(counts), n)
        self.has = {name: np.repeat([name in part.arrays for part in self._sets], counts) for name in request.labels}
        held = {name for name in OPTIONAL_INPUTS for part in self._sets if part.offers(name)}
        self.unused_inputs = held - request.layouts.keys()

    def _read_arrays(self, part: _Set) -> None:
        n = len(self._types)
        if self._periodic:
            if not part.offers("box"):
                raise ValueError(f"{part.store} has no box file; for an open system, add a file `nopbc` to {self.name}")
            part.add("box", part.open("box"), 9, "box")
        if part.offers("real_atom_types"):
            if not self._named:
                raise ValueError(f"{self.name} is of mixed type and needs a type_map.raw")
            part.add("types", part.open("real_atom_types"), n, "real_atom_types")

        layouts = self.request.layouts
        n_labelled = int(self._labelled().sum())
        for name, layout in layouts.items():
            per_atom, width = layout.sized(n)
            if (stem := next(filter(part.offers, spellings_of(name)), None)) is None:
                continue
            rows, atomic = part.open(stem), name.startswith("atomic_") and width > 1
            # Version 1 gave atomic labels the names of global ones; the width tells.
            per_atom_width = part.fits(rows, n * width) or part.fits(rows, n_labelled * width)
            if f"atomic_{name}" in layouts and per_atom_width and not part.fits(rows, width):
                name, per_atom, atomic = f"atomic_{name}", True, True
            short = atomic and "types" not in part.arrays and part.fits(rows, n_labelled * width)
            part.add(name, rows, width * (n_labelled if short else n if per_atom else 1), stem)

    def _labelled(self) -> NDArray[np.bool_]:
        unlabelled = self.request.unlabelled_types
        return ~np.isin(self._types, list(unlabelled)) if unlabelled else np.ones(len(self._types), dtype=bool)

    def _locate(self, k: int) -> tuple[_Set, int, str]:
        index = bisect.bisect(self._starts, k) - 1
        part, row = self._sets[index], k - self._starts[index]
        return part, row, f"{part.store}, frame {row}"

    def compositions(self) -> list[NDArray[np.int64]]:
        mixed = any("types" in part.arrays for part in self._sets)
        return super().compositions() if mixed else [np.arange(self.n_frames)]

    def types(self, k: int) -> NDArray[np.int32]:
        part, row, where = self._locate(k)
        return self._translate(part.row("types", row), where, lowest=-1) if "types" in part.arrays else self._types

    def sample(self, k: int) -> Sample:
        part, row, where = self._locate(k)
        values = {name: part.row(name, row) for name in part.arrays if name != "types"}
        for name, (per_atom, width) in self.request.layouts.items():
            if per_atom and name in values and values[name].size != width * len(self._types):
                full = np.zeros((len(self._types), width))
                full[self._labelled()] = values[name].reshape(-1, width)
                values[name] = full
        coords, box = values.pop("coord"), values.pop("box", None)
        return self._checked(where, coords, self.types(k), box, [self._periodic] * 3, values)


def _integers(store: Store) -> NDArray[np.float64]:
    try:
        types = np.array(store.words("type.raw"), dtype=np.float64)
    except ValueError:
        raise ValueError(f"{store}/type.raw must hold integers; element names belong in type_map.raw") from None
    if not len(types):
        raise ValueError(f"{store}/type.raw is empty; it needs an integer for each atom")
    return types


def count_types(store: Store) -> int:
    """How many types a system without type_map.raw needs."""
    return count_types_in(_integers(store), f"{store}/type.raw")


def agreed_names(by_system: Mapping[str, Sequence[str]], remedy: str) -> list[str]:
    """The longest type_map.raw, provided that an integer means the same element in all of them."""
    longest: list[str] = []
    owner = ""
    for system, names in by_system.items():
        if any(name != other for name, other in zip(names, longest, strict=False)):
            raise ValueError(
                f"type_map.raw is '{' '.join(longest)}' in {owner}, but '{' '.join(names)}' in {system}; {remedy}"
            )
        if len(names) > len(longest):
            longest, owner = list(names), system
    return longest
