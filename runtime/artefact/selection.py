"""Which program of an artefact runs, and where. engine/artefact.cpp follows the same order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec

from ..host import gpu
from ..host.machine import why_unusable
from . import Artefact, ProgramEntry

FASTEST_FIRST = (
    *(("fused", "cuda"), ("aoti", "cuda"), ("fused", "cpu"), ("torchscript", "cuda"), ("onnx", "cuda")),
    *(("aoti", "cpu"), ("torchscript", "cpu"), ("onnx", "cpu")),
)


@dataclass(frozen=True)
class Candidate:
    program: ProgramEntry
    device: str  # as torch names it
    obstacle: str | None

    @property
    def rank(self) -> tuple[str, str]:
        return self.program.kind, self.device.partition(":")[0]

    @property
    def name(self) -> str:
        kind, device = self.rank
        return kind if device == "cpu" else f"{kind} (cuda)"


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu(:0)?|cuda(:\d{1,3})?", device):
        raise ValueError(f"the device {device!r} is unknown; choose auto, cpu, cuda or cuda:N")


def obstacle(program: ProgramEntry, device: str) -> str | None:
    """Why it cannot run there. None of the program's code is loaded."""
    on_gpu, index = device.startswith("cuda"), gpu.index_of(device)
    if reason := (on_gpu and gpu.why_absent(index)) or why_unusable(program):
        return reason
    if program.device == "cuda" and (built := program.requires.get("capability")) != gpu.capabilities()[index]:
        return f"it was compiled for sm_{built}, and the GPU is sm_{gpu.capabilities()[index]}"
    if program.kind == "onnx" and not find_spec("onnxruntime"):
        return "onnxruntime is not installed; it comes with dpaot's `onnx` or `gpu` extra"
    return gpu.why_torch_fails(index) if on_gpu else None


def candidates(artefact: Artefact, device: str = "auto", backend: str = "auto") -> Iterator[Candidate]:
    """Fastest first, and lazily: a later one may take seconds to check."""
    for kind, place in FASTEST_FIRST:
        if backend not in ("auto", kind) or device.partition(":")[0] not in ("auto", place):
            continue
        where = f"cuda:{gpu.index_of(device)}" if place == "cuda" else device.replace("auto", "cpu")
        for program in artefact.programs:
            if program.kind != kind or program.device not in (place, "any"):
                continue
            if (program.device, place, device) == ("any", "cuda", "auto") and not gpu.capabilities():
                continue
            yield Candidate(program, where, obstacle(program, where))


def refusals(passed: list[Candidate], chosen: Candidate | None = None) -> str:
    """In sentences. A program for another machine is no loss if its like was chosen."""
    reasons: dict[str | None, str] = {}
    for each in passed:
        if chosen is None or each.rank != chosen.rank:
            reasons.setdefault(each.obstacle, f"its {each.name} program cannot run here: {each.obstacle}. ")
    return "".join(reasons.values())


def fallback_notice(artefact: Artefact, passed: list[Candidate], chosen: Candidate, backend: str) -> str | None:
    lost = refusals(passed, chosen)
    if not lost and backend == "auto" and chosen.program.device == "any" and chosen.rank[1] == "cuda":
        lost = "it has no program compiled for this GPU. "
    return f"{artefact.source}: {lost}Using {chosen.name}, which is slower. {remedy(artefact)}" if lost else None


def remedy(artefact: Artefact) -> str:
    return f"Add programs for this machine with: dp-export {artefact.source}"
