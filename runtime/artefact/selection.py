"""Which program of an artefact runs, and where. The engine decides; this adds what only Python can know."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any

from ..host import gpu
from ..host.machine import torch_version
from ..library import ask
from .file import Artefact, ProgramEntry


@dataclass(frozen=True)
class Candidate:
    program: ProgramEntry
    device: str  # as torch names it
    name: str  # for messages
    obstacle: str | None


def check_device(device: str) -> None:
    """Its name alone."""
    ask("device", device=device)


def check_device_is_there(device: str) -> None:
    try:
        ask("device", device=device, gpu=gpu.index_of(device))
    except RuntimeError as error:
        raise ValueError(str(error)) from None


def obstacle(program: ProgramEntry, device: str) -> str | None:
    """Why it cannot run there. None of the program's code is loaded."""
    on_gpu = device.startswith("cuda")
    index = gpu.index_of(device)
    torch = torch_version() if "torch" in program.requires else ""
    if reason := ask("obstacle", program=asdict(program), device=f"cuda:{index}" if on_gpu else device, torch=torch):
        return reason
    if program.kind == "onnx" and not find_spec("onnxruntime"):
        return "onnxruntime is not installed; it comes with dpaot's `onnx` or `gpu` extra"
    return gpu.why_torch_fails(index) if on_gpu else None


def candidates(artefact: Artefact, device: str = "auto", backend: str = "auto") -> Iterator[Candidate]:
    """Fastest first, and lazily: a later one may take seconds to check."""
    for found in ask("candidates", **_choice(artefact, device, backend)):
        program = artefact.programs[found["index"]]
        yield Candidate(program, found["device"], found["name"], obstacle(program, found["device"]))


def verdict(artefact: Artefact, device: str, backend: str, passed: list[Candidate]) -> str:
    """After the first candidates were passed over: the warning for the next one, or the error if none is left."""
    return ask("verdict", **_choice(artefact, device, backend), obstacles=[each.obstacle for each in passed])


def remedy(artefact: Artefact) -> str:
    return ask("remedy", path=str(artefact.source))


def _choice(artefact: Artefact, device: str, backend: str) -> dict[str, Any]:
    return {
        "path": str(artefact.source),
        "programs": artefact.manifest["programs"],
        "backend": backend,
        "device": device,
        "gpu": gpu.index_of(device),
    }
