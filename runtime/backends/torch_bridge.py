"""Builds the engine's bridge to libtorch. The engine runs this module, and reads the line of JSON that it prints."""

import ast
import sys
from importlib.util import find_spec
from pathlib import Path

from ..host.compiler import build_library
from ..host.machine import torch_version
from ..library import SOURCES, as_json, path_text

HERE = Path(__file__).parent


def torch_folder() -> Path:
    spec = find_spec("torch")  # importing it would cost every MPI rank seconds
    if spec is None or spec.origin is None:
        raise RuntimeError("this program needs torch, which is not installed")
    return Path(spec.origin).parent


def build_bridge() -> Path:
    root = torch_folder()
    flags = [
        "-std=c++20",
        "-O1",
        "-fvisibility=hidden",
        f"-I{root}/include",
        f"-I{root}/include/torch/csrc/api/include",
        "-Wl,--disable-new-dtags",  # so that LD_LIBRARY_PATH cannot substitute another libtorch
        f"-L{root}/lib",
        f"-Wl,-rpath,{root}/lib",
        "-Wl,--no-as-needed",
        "-ltorch",
        "-ltorch_cpu",
        "-lc10",
    ]
    sources = [SOURCES / "programs/torch/bridge/bridge.cpp"]
    headers = [SOURCES / "driver/arrays.h", *sorted((SOURCES / "programs/torch").rglob("*.h"))]
    notice = "dpaot: compiling the bridge to libtorch, once; it takes up to a minute"
    return build_library(
        "the bridge to libtorch", "libdpaot_torch.so", sources, headers, flags, torch_version(), notice
    )


def device_steps() -> str:
    """The functions that the bridge compiles as TorchScript."""
    functions = []
    for path in (HERE.parent / "forces.py", HERE.parent / "neighbors/binning.py", HERE / "device_steps.py"):
        module = ast.parse(path.read_bytes())
        functions += [ast.unparse(node) for node in module.body if isinstance(node, ast.FunctionDef)]
    return "\n".join(functions) + "\n"


if __name__ == "__main__":
    try:
        reply = {
            "library": path_text(build_bridge()),
            "torch": path_text(torch_folder() / "lib"),
            "device_steps": device_steps(),
        }
    except RuntimeError as error:
        print(error)
        sys.exit(1)
    sys.stdout.buffer.write(as_json(reply) + b"\n")
