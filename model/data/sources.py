"""From the paths in an input to systems."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import h5py

from ...runtime.files import PathLike
from .deepmd_system import DeepmdSystem, agreed_names
from .extxyz import is_extxyz
from .stores import Folder, Group, OpenFiles, Store
from .structure_system import Spool, StructureSystem, read_structures
from .system import NAME_THE_TYPES, Request, System


def find_sources(path: PathLike, files: OpenFiles) -> Iterator[Store | Path]:
    """The DeePMD-kit systems at or below a path; or failing those, its structure files."""
    name = os.path.expanduser(path)
    file, group = (name, "") if os.path.exists(name) else name.rpartition("#")[::2] if "#" in name else (name, "")
    if not os.path.exists(file):
        raise FileNotFoundError(f"the data path {name} does not exist (relative paths start at {Path.cwd()})")
    if os.path.isdir(file) and not group:
        found: list[Store | Path] = list(Folder(Path(file), files).systems())
        if not found:
            found += sorted(p for p in Path(file).rglob("*") if is_extxyz(p) and p.is_file())
    elif group or h5py.is_hdf5(file):
        found = list(Group(file, group, files).systems())
    else:
        found = [Path(file)]
    if not found:
        raise ValueError(f"{name} holds no data: no type.raw, and no .xyz or .extxyz file, lies at or below it")
    yield from found


def open_systems(paths: Iterable[PathLike], request: Request) -> list[System]:
    spool, files = cache(Spool), OpenFiles()
    systems: list[System] = [
        StructureSystem(source, request, spool()) if isinstance(source, Path) else DeepmdSystem(source, request)
        for path in paths
        for source in find_sources(path, files)
    ]
    if empty := [system.name for system in systems if not system.n_frames]:
        raise ValueError(f"{empty[0]} holds no frames; remove it from the data")
    check_numbering(systems)
    return systems


def check_numbering(systems: Iterable[System]) -> None:
    """A model without names takes the integers of type.raw, which must then mean the same in all systems."""
    agreed_names({system.name: system.ignored_names for system in systems}, NAME_THE_TYPES)


def elements_in(path: PathLike) -> list[str]:
    """The element names in the data, in the order of their first mention."""
    names: list[str] = []
    for source in find_sources(path, OpenFiles()):
        if isinstance(source, Path):
            names += {symbol: 0 for _, structure in read_structures(source) for symbol in structure.symbols}
        elif "type_map.raw" in source.entries():
            names += source.words("type_map.raw")
        else:
            raise ValueError(f"{source} has no type_map.raw; name its types with --type-map")
    return list(dict.fromkeys(names))
