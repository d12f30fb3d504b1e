"""Builds the plugin, or prepares a build into LAMMPS itself, and starts the LAMMPS of the `lammps` extra."""

import hashlib
import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..runtime.host.compiler import build_library, cache_folder
from ..runtime.host.files import write_text
from ..runtime.library import HEADERS, LIBRARY, SOURCES
from . import headers
from .headers import Headers, installed

HERE = Path(__file__).parent
DEEPMD_NAME = "libdeepmd_lmp.so"  # what scripts give to `plugin load`
REGISTRATION = HERE / "registration.cpp"
STYLE_SOURCES = [path for path in sorted(HERE.glob("*.cpp")) if path != REGISTRATION]


def build_plugin(include: Sequence[str] = ()) -> Path:
    """The folder to put in LAMMPS_PLUGIN_PATH. `include` names the headers of another LAMMPS than the extra's."""
    if os.pathsep in str(cache_folder()):  # it separates the folders of LAMMPS_PLUGIN_PATH
        raise RuntimeError(f"LAMMPS finds no plugin in {cache_folder()}, whose name has a colon; set DPAOT_CACHE")
    lammps = headers.of_own_lammps(include) if include else headers.of_extra()
    flags = [
        "-std=c++17",
        "-O1",
        "-DMPICH_SKIP_MPICXX",
        "-DOMPI_SKIP_MPICXX",
        "-Wl,-Bsymbolic",
        *(["-D_GLIBCXX_USE_CXX11_ABI=0"] if lammps.has_old_strings else []),
        *shlex.split(os.environ.get("CXXFLAGS", "") if include else ""),
        *(f"-I{path}" for path in (HEADERS, *lammps.folders)),
    ]
    plugin = _build_gate(lammps, flags, _build_styles(lammps, flags))
    with suppress(OSError):  # it exists, or the cache is read-only
        plugin.with_name(DEEPMD_NAME).symlink_to(plugin.name)
    return plugin.parent


def _build_styles(lammps: Headers, common_flags: list[str]) -> Path:
    flags = [
        *common_flags,
        f"-DDPAOT_PYTHON={_c_string(sys.executable)}",
        "-idirafter",
        str(HERE / "fallback"),
        *(f"-include{path}" for path in STYLE_SOURCES),  # as one unit, because LAMMPS's headers take most of the time
        str(LIBRARY),
        f"-Wl,-rpath,{LIBRARY.parent}",
    ]
    of_engine = [HEADERS / "dpaot.h", SOURCES / "api/private.h", SOURCES / "driver/arrays.h"]
    inputs = [*STYLE_SOURCES, *sorted(HERE.glob("*.h")), *of_engine, lammps.folders[0] / "pair.h"]
    return build_library("the LAMMPS plugin", "dpaotstyles.so", [REGISTRATION], inputs, flags, lammps.release)


def _build_gate(lammps: Headers, common_flags: list[str], styles: Path) -> Path:
    flags = [
        *common_flags,
        f"-DDPAOT_LAMMPS_RELEASE={_c_string(lammps.release)}",
        f"-DDPAOT_STYLES={_c_string(str(styles))}",
        f"-Wl,-soname,{DEEPMD_NAME}",  # once loaded, it answers to that name
        "-ldl",
    ]
    # LAMMPS loads the files whose names end in plugin.so.
    return build_library("the LAMMPS plugin", "dpaotplugin.so", [HERE / "gate/gate.cpp"], [], flags, lammps.release)


def _c_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def write_cmake_file() -> Path:
    """The value for CMAKE_PROJECT_lammps_INCLUDE, with which LAMMPS's own build compiles the styles in."""
    settings: dict[str, Sequence[object]] = {
        "LIBRARY": [LIBRARY],
        "HEADERS": [HEADERS],
        "SOURCES": STYLE_SOURCES,
        "PYTHON_LITERAL": [_c_string(sys.executable)],
    }
    lines = [f"set(DPAOT_{name} {' '.join(map(_cmake_string, values))})" for name, values in settings.items()]
    text = "\n".join([*lines, f"include({_cmake_string(HERE / 'builtin/builtin.cmake')})", ""])
    path = cache_folder() / f"lammps-{hashlib.sha256(os.fsencode(text)).hexdigest()[:16]}.cmake"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)
    return path


def _cmake_string(value: object) -> str:
    return f"[==[{value}]==]"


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
