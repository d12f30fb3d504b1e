"""From the paths in an input to systems."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import h5py

from ...runtime.host.files import PathLike
from ...runtime.host.warn import warn
from .deepmd_system import DeepmdSystem, agreed_names, count_types
from .lmdb import Database, LmdbSystem, is_lmdb
from .lmdb.database import DATA_FILE
from .lmdb.system import count_lmdb_types
from .plausibility import implausible_labels
from .stores import Folder, Group, OpenFiles, Store, visible_files
from .structure_system import Spool, StructureSystem
from .structures.dpdata_outputs import ABACUS_LOGS
from .structures.extxyz import is_extxyz
from .structures.label_keys import CHOOSABLE
from .structures.numbered_types import is_number, unnamed_types_error
from .structures.structure import OPENERS, uncompressed
from .structures.structure_files import symbols_in
from .system import NAME_THE_TYPES, Request, System

Numbered = Store | Database  # its atoms have integers for their types
Source = Numbered | Path  # a path is that of a structure file


def find_sources(path: PathLike, files: OpenFiles) -> Iterator[Source]:
    """The DeePMD-kit systems at or below a path; or failing those, its structure files or its LMDB data sets."""
    name = os.path.expanduser(path)
    file, group = (name, "") if os.path.exists(name) else name.rpartition("#")[::2] if "#" in name else (name, "")
    if not os.path.exists(file):
        raise FileNotFoundError(f"the data path {name} does not exist (relative paths start at {Path.cwd()})")
    found: Sequence[Source]
    if is_lmdb(Path(file)) and not group:
        found = [Database(Path(file))]
    elif os.path.isdir(file) and not group:
        found = list(Folder(Path(file), files).systems()) or _other_sources(Path(file))
    elif group or h5py.is_hdf5(file):
        found = list(Group(file, group, files).systems())
    else:
        found = [Path(file)]
    if not found:
        raise ValueError(
            f"{name} holds no data: no type.raw, and no .xyz or .extxyz file, OUTCAR, log of ABACUS or LMDB, "
            "lies at or below it"
        )
    yield from found


def _other_sources(folder: Path) -> Sequence[Source]:
    paths = sorted(path for path in visible_files(folder) if path.is_file())
    databases = [path.parent if path.name == DATA_FILE else path for path in paths if _is_lmdb_file(path)]
    found = _structure_files(folder, paths)
    if found and databases:
        warn(f"{folder}: its structure files are read, and {databases[0]} is passed over; name that to read it")
    return found or list(map(Database, databases))


def _is_lmdb_file(path: Path) -> bool:
    return path.name == DATA_FILE or path.suffix.lower() == ".lmdb"


def _structure_files(folder: Path, paths: list[Path]) -> list[Path]:
    """Extended XYZ; or failing that, the outputs of calculations, from which it is often made."""
    outputs = [path for path in paths if uncompressed(path).name == "OUTCAR" or path.name in ABACUS_LOGS]
    present = set(outputs)
    outputs = [path for path in outputs if path.suffix not in OPENERS or uncompressed(path) not in present]
    found = list(filter(is_extxyz, paths)) or outputs

    taken = set(map(uncompressed, found))
    candidates = [path for path in paths if "OUTCAR" in path.name or path.name in ABACUS_LOGS]
    if found and (passed := [path for path in candidates if uncompressed(path) not in taken]):
        warn(
            f"{folder}: {len(found)} file(s) are read, such as {found[0]}, and {len(passed)} output(s) are passed "
            f"over, such as {passed[0]}; list the files in the input to choose others"
        )
    return found


def open_systems(paths: Iterable[PathLike], request: Request) -> list[System]:
    spool, files = cache(Spool), OpenFiles()

    def opened(source: Source) -> System:
        if isinstance(source, Path):
            return StructureSystem(source, request, spool())
        return LmdbSystem(source, request) if isinstance(source, Database) else DeepmdSystem(source, request)

    systems = [opened(source) for path in paths for source in find_sources(path, files)]
    if empty := [system.name for system in systems if not system.n_frames]:
        raise ValueError(f"{empty[0]} holds no frames; remove it from the data")
    check_numbering(systems)
    _check_chosen_keys(systems, request)
    if request.is_for_model:
        _refuse_unused_charges(systems)
        _warn_of_charges_as_fparam(systems, request)
    _warn_of_doubts(systems)
    return systems


def _check_chosen_keys(systems: Sequence[System], request: Request) -> None:
    for label in request.labels:
        chosen = [request.label_keys[name] for name in CHOOSABLE.get(label, ()) if name in request.label_keys]
        if chosen and not any(label in system.labels for system in systems):
            raise ValueError(f"no frame of the data gives the {label} under the key '{chosen[0]}'; check its spelling")


def _refuse_unused_charges(systems: Sequence[System]) -> None:
    """The model would take every frame for the same state, whatever its charge and spin."""
    for system in systems:
        if "charge_spin" in system.unused_inputs:
            raise ValueError(
                f"{system.name} holds charge_spin, but the model takes none. Use a model with add_chg_spin_ebd, "
                "or remove charge_spin from the data; for a model that takes the two as fparam, rename it so"
            )


def _warn_of_charges_as_fparam(systems: Sequence[System], request: Request) -> None:
    holders = [system.name for system in systems if "fparam" in system.unused_inputs]
    if holders and "charge_spin" in request.layouts:
        message = f"{holders[0]} holds fparam, which is not read; if it is the charge and spin, rename it charge_spin"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _warn_of_doubts(systems: Sequence[System]) -> None:
    """Once for each doubt, however many systems raise it."""
    places: dict[str, list[str]] = {}
    for system in systems:
        for doubt, where in (system.doubts() | implausible_labels(system)).items():
            places.setdefault(doubt, []).append(where)
    for doubt, (first, *others) in places.items():
        more = f", and likewise {len(others)} more system(s)" if others else ""
        warnings.warn(f"{first}{more}: {doubt}", RuntimeWarning, stacklevel=3)


def check_numbering(systems: Iterable[System]) -> None:
    """A model without names takes the integers of type.raw, which must then mean the same in all systems."""
    agreed_names({system.name: system.ignored_names for system in systems}, NAME_THE_TYPES)


def elements_in(path: PathLike) -> list[str]:
    """The element names in the data, in the order of their first mention."""
    names: list[str] = []
    for source in find_sources(path, OpenFiles()):
        if isinstance(source, Path):
            names += elements_of_file(source)
        elif (own := names_of_types(source)) is not None:
            names += own
        else:
            missing = "type_map" if isinstance(source, Database) else "type_map.raw"
            raise ValueError(f"{source} has no {missing}; name its types with --type-map")
    return list(dict.fromkeys(names))


def names_of_types(source: Numbered) -> list[str] | None:
    if isinstance(source, Database):
        return source.type_map
    return source.words("type_map.raw") if "type_map.raw" in source.entries() else None


def number_of_types(source: Numbered) -> int:
    """How many types a source without names needs."""
    return count_lmdb_types(source) if isinstance(source, Database) else count_types(source)


def elements_of_file(path: Path) -> list[str]:
    """Of a structure file, in the order of their first mention."""
    symbols = symbols_in(path)
    if numbers := list(filter(is_number, symbols)):
        raise unnamed_types_error(path, numbers)
    return symbols
