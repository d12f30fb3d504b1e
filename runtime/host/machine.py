"""What this machine offers, and whether a program can run on it. Nothing here imports torch."""

import os
import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ..artefact import ProgramEntry

# Extensions that a compiler uses unasked once it is told to build for this processor.
_CODE_FLAGS = (
    *("sse", "ssse", "avx", "amx", "fma", "f16c", "bmi", "abm", "adx", "movbe", "popcnt", "gfni", "apx"),
    *("asimd", "sve", "sme", "fphp", "bf16", "i8mm", "atomics", "lrcpc", "fcma"),
)


class Unloadable(RuntimeError):
    """A whole program that passed the checks, and that torch or ONNX Runtime still refuses."""


@cache
def cpu_flags() -> frozenset[str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return frozenset()
    flags = next((line for line in lines if line.startswith(("flags", "Features"))), ":")
    return frozenset(flags.partition(":")[2].split())


def torch_version() -> str:
    return metadata.version("torch")


def torch_release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def native_requirements() -> dict[str, Any]:
    """What code that torch compiles here will need."""
    flags = sorted(flag for flag in cpu_flags() if flag.startswith(_CODE_FLAGS))
    return {"machine": platform.machine(), "cpu_flags": flags, "torch": torch_version()}


def why_unusable(program: ProgramEntry) -> str | None:
    needs = program.requires
    if needs.get("machine", platform.machine()) != platform.machine():
        return f"it was compiled for {needs['machine']}, not {platform.machine()}"
    if missing := sorted(set(needs.get("cpu_flags", ())) - cpu_flags()):
        return f"this processor lacks {', '.join(missing)}"
    if "torch" in needs and torch_release(needs["torch"]) != torch_release(torch_version()):
        return f"it was compiled with torch {needs['torch']}, and torch {torch_version()} is installed"
    return None


def default_threads() -> int:
    for variable in ("DP_INTRA_OP_PARALLELISM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(variable, "").partition(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return int(value)
    return len(os.sched_getaffinity(0))
