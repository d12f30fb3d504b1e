"""Builds the engine's bridge to libtorch. The engine runs this module and loads the first path that it prints."""

import sys
from importlib.util import find_spec
from pathlib import Path

from ..host.compiler import build_library
from ..host.machine import torch_version
from .engine_backend import SOURCES


def torch_folder() -> Path:
    spec = find_spec("torch")  # importing it would cost every MPI rank seconds
    if spec is None or spec.origin is None:
        raise RuntimeError("this program needs torch, which is not installed")
    return Path(spec.origin).parent


def build_bridge() -> Path:
    root = torch_folder()
    flags = [
        *("-std=c++20", "-O1", "-fvisibility=hidden"),
        *(f"-I{root}/include", f"-I{root}/include/torch/csrc/api/include"),
        "-Wl,--disable-new-dtags",  # so that LD_LIBRARY_PATH cannot substitute another libtorch
        *(f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"),
    ]
    sources = [SOURCES / "programs/torch/bridge/bridge.cpp"]
    headers = sorted((SOURCES / "programs/torch").rglob("*.h"))
    purpose, notice = "the bridge to libtorch", "dpaot: compiling the bridge to libtorch, once; it takes up to a minute"
    return build_library(purpose, "libdpaot_torch.so", sources, headers, flags, torch_version(), notice)


if __name__ == "__main__":
    try:
        print(build_bridge(), torch_folder() / "lib", sep="\t")
    except RuntimeError as error:
        print(error)
        sys.exit(1)
