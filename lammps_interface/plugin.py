"""Builds the plugin, and starts the LAMMPS of the `lammps` extra."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..runtime.host.compiler import build_library, cache_folder
from ..runtime.library import HEADERS, LIBRARY, SOURCES
from . import headers
from .headers import installed

HERE = Path(__file__).parent
DEEPMD_NAME = "libdeepmd_lmp.so"  # what scripts give to `plugin load`


def build_plugin(include: Sequence[str] = ()) -> Path:
    """The folder to put in LAMMPS_PLUGIN_PATH. `include` names the headers of another LAMMPS than the extra's."""
    if os.pathsep in str(cache_folder()):  # it separates the folders of LAMMPS_PLUGIN_PATH
        raise RuntimeError(f"LAMMPS finds no plugin in {cache_folder()}, whose name has a colon; set DPAOT_CACHE")
    lammps = headers.of_own_lammps(include) if include else headers.of_extra()
    constants = {"PYTHON": sys.executable, "LAMMPS_RELEASE": lammps.release}
    main, parts = HERE / "plugin.cpp", [path for path in sorted(HERE.glob("*.cpp")) if path.name != "plugin.cpp"]
    flags = [
        "-std=c++17",
        "-O1",
        "-DMPICH_SKIP_MPICXX",
        "-DOMPI_SKIP_MPICXX",
        "-Wl,-Bsymbolic",
        *shlex.split(os.environ.get("CXXFLAGS", "") if include else ""),
        *(f"-DDPAOT_{name}={json.dumps(value, ensure_ascii=False)}" for name, value in constants.items()),
        *(f"-I{path}" for path in (HEADERS, *lammps.folders)),
        "-idirafter",
        str(HERE / "fallback"),
        *(f"-include{path}" for path in parts),  # as one unit, because LAMMPS's headers take most of the time
        f"-Wl,-soname,{DEEPMD_NAME}",  # once loaded, it answers to that name
        str(LIBRARY),
        f"-Wl,-rpath,{LIBRARY.parent}",
        "-ldl",
    ]
    of_engine = [HEADERS / "dpaot.h", SOURCES / "api/private.h", SOURCES / "driver/arrays.h"]
    inputs = [*parts, *sorted(HERE.glob("*.h")), *of_engine, lammps.folders[0] / "pair.h"]
    # LAMMPS loads the files whose names end in plugin.so.
    plugin = build_library("the LAMMPS plugin", "dpaotplugin.so", [main], inputs, flags, lammps.release)
    with suppress(OSError):  # it exists, or the cache is read-only
        plugin.with_name(DEEPMD_NAME).symlink_to(plugin.name)
    return plugin.parent


def folder_for_lammps() -> str:
    """The `lammps.plugins` entry point. Every `import lammps` calls it, so a failure must not stop LAMMPS."""
    try:
        return str(build_plugin())
    except RuntimeError as error:
        print(f"dpaot: pair_style deepmd is not available: {error}", file=sys.stderr)
        return str(HERE)  # a folder without plugins


def run_lammps(arguments: Sequence[str]) -> NoReturn:
    """Replaces this process, so that MPI's launcher and signals deal with LAMMPS itself."""
    program = installed("lammps", "liblammps.so.0").with_name("lmp")
    environment = dict(os.environ)
    for name, folder in (
        ("LAMMPS_PLUGIN_PATH", build_plugin()),
        ("LD_LIBRARY_PATH", installed("mpich", "libmpi.so.12").parent),
    ):
        environment[name] = os.pathsep.join(filter(None, [str(folder), environment.get(name)]))
    os.execve(program, [str(program), *arguments], environment)
