"""Builds the C++ engine, a plain shared library, and lists the packages. Everything else is in pyproject.toml."""

import os
import platform
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, find_namespace_packages, setup
from setuptools.command.build_ext import build_ext

TOP_FOLDERS = ("cli", "export", "lammps_interface", "model", "runtime")
ENGINE = Path("runtime/engine")
KERNELS = ENGINE / "ops" / "lanes" / "lanes.cpp", ENGINE / "ops" / "kernels.cpp"  # once for each instruction set
FLAGS = "-std=c++17 -O3 -fPIC -fvisibility=hidden -fno-math-errno -ffp-contract=fast -pthread -Wall -Wextra"
INSTRUCTION_SETS = {"portable": ""}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = "-mavx2 -mfma"
    INSTRUCTION_SETS["avx512"] = "-mavx512f -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512"


class BuildEngine(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"  # not tied to a Python version

    def build_extension(self, ext: Extension) -> None:
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        if not shutil.which(compiler[0]):
            raise SystemExit(
                f"error: dpaot needs a C++ compiler, and '{compiler[0]}' is missing. Install g++ or set CXX."
            )
        command = [*compiler, *FLAGS.split(), *shlex.split(os.environ.get("CXXFLAGS", ""))]
        objects = Path(self.build_temp)
        objects.mkdir(parents=True, exist_ok=True)
        jobs = {
            str(objects / f"{source.stem}_{name}.o"): [str(source), f"-DDPAOT_ISA={name}", *flags.split()]
            for source in KERNELS
            for name, flags in INSTRUCTION_SETS.items()
        }
        for source in map(Path, ext.sources):
            if source not in KERNELS:
                jobs[str(objects / f"{source.parent.name}_{source.stem}.o")] = [str(source)]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            list(pool.map(lambda name: subprocess.check_call([*command, "-c", *jobs[name], "-o", name]), jobs))
        library = Path(self.get_ext_fullpath(ext.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        subprocess.check_call([*command, "-shared", *jobs, "-Wl,-soname,libdpaot.so", "-ldl", "-o", str(library)])


# The bridge must match the user's libtorch, so it is compiled on first use.
sources = [str(path) for path in sorted(ENGINE.rglob("*.cpp")) if path.parent.name != "bridge"]
folders = find_namespace_packages(include=[f"{top}*" for top in TOP_FOLDERS], exclude=["*.__pycache__"])
setup(
    packages=[f"dpaot.{name}" for name in folders],
    ext_modules=[Extension("dpaot.runtime.libdpaot", sources)],
    cmdclass={"build_ext": BuildEngine},
)
