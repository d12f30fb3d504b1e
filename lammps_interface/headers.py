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

OLDEST = "2 Aug 2023"
MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
INSTALL = 'install dpaot with its `lammps` extra: pip install ".[lammps]"'
FROM_SOURCE = (
    "conda-forge's LAMMPS has no headers: unpack the source of the release and update that `lmp -h` names, "
    "and run dp lammps-plugin --include SOURCE --include $CONDA_PREFIX/include"
)


@dataclass(frozen=True)
class Headers:
    folders: list[Path]  # of LAMMPS and of its MPI
    release: str  # such as "22 Jul 2025 - Update 4"
    has_old_strings: bool = False  # it was compiled with g++'s former std::string, as the wheels before 2025 are

    def __post_init__(self) -> None:
        if _date_of(self.release) < _date_of(OLDEST):
            raise RuntimeError(f"the plugin needs LAMMPS {OLDEST} or newer, not {self.release}")


def _date_of(release: str) -> tuple[int, int, int]:
    if not (date := re.match(r"(\d+) ([A-Z][a-z]{2})\w* (\d{4})", release)):
        raise RuntimeError(f"the release of this LAMMPS cannot be told from '{release}'")
    return int(date[3]), MONTHS.find(date[2]), int(date[1])


def installed(package: str, name: str) -> Path:
    """A file of another package. Importing `lammps` instead would ask this package for the plugin."""
    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        raise RuntimeError(f"the package {package} is not installed; {INSTALL}") from None
    for line in (distribution.read_text("RECORD") or "").splitlines():
        if (path := line.partition(",")[0]).endswith(f"/{name}"):
            return Path(str(distribution.locate_file(path))).resolve()
    remedy = f"{FROM_SOURCE}; or {INSTALL}" if package == "lammps" else INSTALL
    raise RuntimeError(f"the installed {package} package has no {name}; {remedy}")


def of_extra() -> Headers:
    folders = [installed("lammps", "pair.h").parent, installed("mpich", "mpi.h").parent]
    return Headers(folders, *_facts_of_binary(installed("lammps", "liblammps.so.0")))


def of_own_lammps(given: Sequence[str]) -> Headers:
    """`given` names its sources or its installed headers, and perhaps the folder of its mpi.h."""
    folders = [Path(folder).resolve() for folder in given]
    candidates = [folder / part for folder in folders for part in ("", "src", "lammps", "include/lammps")]
    own = next((folder for folder in candidates if (folder / "pair.h").is_file()), None)
    if own is None:
        raise ValueError(
            f"there is no pair.h in {', '.join(given)}; give LAMMPS's src folder, or its include/lammps. {FROM_SOURCE}"
        )
    if not any((folder / "mpi.h").is_file() for folder in folders):
        folders += _mpi_folders()
    return Headers(list(dict.fromkeys([own, *folders])), *_facts_of(own))


def _facts_of(folder: Path) -> tuple[str, bool]:
    """The release of the headers in it, and `has_old_strings`."""
    if (header := folder / "version.h").is_file():
        parts = re.findall(r'^#define LAMMPS_(?:VERSION|UPDATE) +"(.*)"', header.read_text(), re.MULTILINE)
        return " - ".join(parts), False
    for pattern in ("lib*/liblammps*.so*", "liblammps*.so*", "bin/lmp*"):  # installed headers lack version.h
        for binary in sorted(folder.parent.parent.glob(pattern)):
            if (facts := _facts_of_binary(binary))[0]:
                return facts
    raise ValueError(f"{folder} has no version.h, and no LAMMPS is installed beside it; give LAMMPS's src folder")


def _facts_of_binary(path: Path) -> tuple[str, bool]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(marker := b"Massively Parallel Simulator - ")
        release = "" if start < 0 else data[start + len(marker) : data.find(b"\n", start)].decode()
        end = data.find(symbol := b"_ZN9LAMMPS_NS5Error7warningERK") + len(symbol)  # the name of a string follows
        return release, data[end : end + 2] == b"Ss"


def _mpi_folders() -> list[Path]:
    if wrapper := shutil.which("mpicxx"):
        shown = subprocess.run([wrapper, "-show"], stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
        if folders := [Path(word[2:]) for word in shlex.split(shown) if word.startswith("-I")]:
            return folders
    raise ValueError("mpi.h was not found; add --include with its folder, which for a serial LAMMPS is src/STUBS")
