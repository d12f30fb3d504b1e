"""The `aoti` program: the lowered graph, compiled by AOTInductor."""

import platform

import torch

from ..model import Model
from ..model.tracing import compile_package
from ..runtime.artefact import ProgramEntry
from ..runtime.frames import Frame
from ..runtime.host import native_requirements, torch_release, torch_version
from ..runtime.native import find_compiler
from ..runtime.neighbors import VesinSearch, find_pairs, join_frames
from .lower import lower, script_prepare


def check_compiler() -> None:
    try:
        find_compiler("the aoti program")
    except RuntimeError as error:
        raise RuntimeError(f"{error}. `--programs fused` needs no compiler") from None


def build_aoti(model: Model, frames: list[Frame]) -> tuple[ProgramEntry, dict[str, bytes]]:
    """`frames` only set the sizes that the compiler tunes for."""
    search = VesinSearch()
    batch = join_frames(frames, [find_pairs(frame, model.cutoff, search) for frame in frames])
    example, _ = model.prepare(*batch.inputs)
    try:
        package = compile_package(lower(model, example))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise RuntimeError(
            f"compiling the aoti program failed ({type(error).__name__}: {cause}). "
            "It needs g++ 10 or newer with OpenMP; `--programs fused` needs no compiler"
        ) from error

    isa = torch.backends.cpu.get_cpu_capability().lower()
    target = f"{platform.machine()}-{isa}-torch{torch_release(torch_version())}"
    folder = f"programs/aoti-{target}-{model.info.precision}"
    names = {"package": f"{folder}/package.pt2", "prepare": f"{folder}/prepare.pt"}
    entry = ProgramEntry("aoti", "cpu", target, model.info.precision, names, native_requirements())
    return entry, {names["package"]: package, names["prepare"]: script_prepare(model)}
