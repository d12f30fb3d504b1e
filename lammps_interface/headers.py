"""Finds the headers that the plugin is compiled against."""

import mmap
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

LAMMPS_VERSION = "2025.7.22"
INSTALL = 'install dpaot with its `lammps` extra: pip install ".[lammps]"'


@dataclass(frozen=True)
class Headers:
    folders: list[Path]  # of LAMMPS and of its MPI
    release: str  # such as "22 Jul 2025 - Update 4"


def installed(package: str, name: str) -> Path:
    """A file of another package. Importing `lammps` instead would ask this package for the plugin."""
    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        raise RuntimeError(f"the package {package} is not installed; {INSTALL}") from None
    if package == "lammps" and not distribution.version.startswith(LAMMPS_VERSION):
        raise RuntimeError(f"the plugin needs LAMMPS {LAMMPS_VERSION}, not {distribution.version}; {INSTALL}")
    for line in (distribution.read_text("RECORD") or "").splitlines():
        if (path := line.partition(",")[0]).endswith(f"/{name}"):
            return Path(str(distribution.locate_file(path))).resolve()
    raise RuntimeError(f"the installed {package} package has no {name}; {INSTALL}")


def of_extra() -> Headers:
    folders = [installed("lammps", "pair.h").parent, installed("mpich", "mpi.h").parent]
    return Headers(folders, _release_in_binary(installed("lammps", "liblammps.so.0")))


def of_own_lammps(given: Sequence[str]) -> Headers:
    """`given` names its sources or its installed headers, and perhaps the folder of its mpi.h."""
    folders = [Path(folder).resolve() for folder in given]
    candidates = [folder / part for folder in folders for part in ("", "src", "lammps", "include/lammps")]
    own = next((folder for folder in candidates if (folder / "pair.h").is_file()), None)
    if own is None:
        raise ValueError(f"there is no pair.h in {', '.join(given)}; give LAMMPS's src folder, or its include/lammps")
    if not any((folder / "mpi.h").is_file() for folder in folders):
        folders += _mpi_folders()
    return Headers(list(dict.fromkeys([own, *folders])), _release_of(own))


def _release_of(folder: Path) -> str:
    if (header := folder / "version.h").is_file():
        return " - ".join(re.findall(r'^#define LAMMPS_(?:VERSION|UPDATE) +"(.*)"', header.read_text(), re.MULTILINE))
    for pattern in ("lib*/liblammps*.so*", "liblammps*.so*", "bin/lmp*"):  # installed headers lack version.h
        for binary in sorted(folder.parent.parent.glob(pattern)):
            if release := _release_in_binary(binary):
                return release
    raise ValueError(f"{folder} has no version.h, and no LAMMPS is installed beside it; give LAMMPS's src folder")


def _release_in_binary(path: Path) -> str:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(marker := b"Massively Parallel Simulator - ")
        return "" if start < 0 else data[start + len(marker) : data.find(b"\n", start)].decode()


def _mpi_folders() -> list[Path]:
    if wrapper := shutil.which("mpicxx"):
        shown = subprocess.run([wrapper, "-show"], stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
        if folders := [Path(word[2:]) for word in shlex.split(shown) if word.startswith("-I")]:
            return folders
    raise ValueError("mpi.h was not found; add --include with its folder, which for a serial LAMMPS is src/STUBS")
