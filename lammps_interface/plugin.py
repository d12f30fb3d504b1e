"""Builds the plugin for the LAMMPS of the `lammps` extra, and starts that LAMMPS."""

import json
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import NoReturn

from ..runtime.fused import LIBRARY, SOURCES
from ..runtime.native import build_library

HERE = Path(__file__).parent
LAMMPS_VERSION = "2025.7.22"
INSTALL = 'install dpaot with its `lammps` extra: pip install ".[lammps]"'


def _installed(package: str, name: str) -> Path:
    """A file of another package. Importing `lammps` instead would ask this module for the plugin."""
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


def build_plugin() -> Path:
    """The folder to put in LAMMPS_PLUGIN_PATH."""
    library = _installed("lammps", "liblammps.so.0")
    version = metadata.version("lammps")
    constants = {"PYTHON": sys.executable, "LAMMPS_VERSION": version, "LAMMPS_BYTES": library.stat().st_size}
    flags = [
        *("-std=c++17", "-O2", "-DLAMMPS_SMALLBIG", "-DMPICH_SKIP_MPICXX", "-Wl,-Bsymbolic"),
        *(f"-DDPAOT_{name}={json.dumps(value, ensure_ascii=False)}" for name, value in constants.items()),
        *(
            f"-I{path}"
            for path in (_installed("lammps", "pair.h").parent, _installed("mpich", "mpi.h").parent, SOURCES)
        ),
        *("-idirafter", str(HERE / "fallback")),
        *(str(LIBRARY), f"-Wl,-rpath,{LIBRARY.parent}", "-ldl"),
    ]
    headers = [*sorted(HERE.glob("*.h")), SOURCES / "dpaot.h"]
    # LAMMPS loads the files whose names end in plugin.so.
    return build_library(
        "the LAMMPS plugin", "dpaotplugin.so", sorted(HERE.glob("*.cpp")), headers, flags, version
    ).parent


def folder_for_lammps() -> str:
    """The `lammps.plugins` entry point. Every `import lammps` calls it, so a failure must not stop LAMMPS."""
    try:
        return str(build_plugin())
    except RuntimeError as error:
        print(f"dpaot: pair_style deepmd is not available: {error}", file=sys.stderr)
        return str(HERE)  # a folder without plugins


def run_lammps(arguments: Sequence[str]) -> NoReturn:
    """Replaces this process, so that MPI's launcher and signals deal with LAMMPS itself."""
    program = _installed("lammps", "liblammps.so.0").with_name("lmp")
    environment = dict(os.environ)
    for name, folder in (
        ("LAMMPS_PLUGIN_PATH", build_plugin()),
        ("LD_LIBRARY_PATH", _installed("mpich", "libmpi.so.12").parent),
    ):
        environment[name] = os.pathsep.join(filter(None, [str(folder), environment.get(name)]))
    os.execve(program, [str(program), *arguments], environment)
