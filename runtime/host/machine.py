"""What this machine offers. Nothing here imports torch."""

import os
import platform
from functools import cache
from importlib import metadata
from typing import Any

from ..library import ask

# Extensions that a compiler uses unasked once it is told to build for this processor.
_X86_FLAGS = ("sse", "ssse", "avx", "amx", "fma", "f16c", "bmi", "abm", "adx", "movbe", "popcnt", "gfni", "apx")
_ARM_FLAGS = ("asimd", "sve", "sme", "fphp", "bf16", "i8mm", "atomics", "lrcpc", "fcma")


class Unloadable(RuntimeError):
    """A whole program that passed the checks, and that torch or ONNX Runtime still refuses."""


@cache
def cpu_flags() -> frozenset[str]:
    return frozenset(ask("cpu flags"))


def torch_version() -> str:
    return metadata.version("torch")


def torch_release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def native_requirements() -> dict[str, Any]:
    """What code that torch compiles here will need."""
    flags = sorted(flag for flag in cpu_flags() if flag.startswith(_X86_FLAGS + _ARM_FLAGS))
    return {"machine": platform.machine(), "cpu_flags": flags, "torch": torch_version()}


def default_threads() -> int:
    for variable in ("DP_INTRA_OP_PARALLELISM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(variable, "").partition(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return int(value)
    return len(os.sched_getaffinity(0))
