"""Opens the programs that run in torch or beside it."""

import copy
import tempfile
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..artefact import Artefact, ProgramEntry
from ..host import gpu
from ..host.machine import Unloadable
from ..info import ModelInfo
from ..neighbors.edges import EDGE_ARRAYS
from ..torch_private import load_script, plainly
from . import halo  # noqa: F401 (programs call the operators of halo)
from .resident_backend import ResidentBackend
from .torch_backend import EagerModel, Inputs, Prepare, Program, TorchBackend


def backend_on(
    device: torch.device, info: ModelInfo, prepare: Prepare, program: Program, threads: int, hasty: Prepare | None
) -> TorchBackend:
    """The device "cpu:0" is treated as a GPU is, so that those paths can be tested anywhere."""
    return (TorchBackend if device.index is None else ResidentBackend)(info, prepare, program, device, threads, hasty)


def open_eager(model: EagerModel, name: str, threads: int) -> TorchBackend:
    """The caller's model stays where and as it is."""
    return take_over(copy.deepcopy(model), name, threads)


def take_over(model: EagerModel, name: str, threads: int) -> TorchBackend:
    device = torch.device(gpu.usable_device(name, "running on the CPU"))
    model = model.to(device)
    return backend_on(device, model.info, model.prepare, model.program, threads, None)


def open_in_torch(artefact: Artefact, entry: ProgramEntry, device_name: str, threads: int) -> TorchBackend:
    device = torch.device(device_name)
    files = {role: artefact.read(name) for role, name in entry.members.items() if role != "module_with_halo"}
    try:
        if entry.kind == "torchscript":
            module = load_script(files["module"], device)
            prepare, program = plainly(module.prepare), _by_position(plainly(module.program))
        else:
            module = load_script(files["prepare"], device) if "prepare" in files else _unprepared
            prepare = plainly(module)
            if entry.kind == "onnx":
                from .onnx_program import load_onnx

                program = load_onnx(files["graph"], device, threads)
            else:
                program = _by_position(load_package(files["package"], device))
    except Unloadable:
        raise
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise Unloadable(f"torch {torch.__version__} could not load it: {cause}") from error
    hasty = plainly(module.hasty) if entry.kind == "fused" else None
    return backend_on(device, artefact.info, prepare, program, threads, hasty)


def _unprepared(*edges: Tensor) -> tuple[Inputs, str]:
    return dict(zip(EDGE_ARRAYS, edges, strict=True)), ""


def _by_position(run: Callable[[list[Tensor]], Sequence[Tensor]]) -> Program:
    return lambda inputs: run(list(inputs.values()))


def load_package(package: bytes, device: torch.device) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        file.write(package)
        file.flush()
        # torch._inductor.aoti_load_package wraps this loader, but imports the compiler and probes for g++.
        index = device.index if device.type == "cuda" else -1
        loader = torch._C._aoti.AOTIModelPackageLoader(file.name, "model", False, 1, index)

    def run(values: Sequence[Tensor]) -> list[Tensor]:
        with torch.cuda.device(index):  # its stream is that of the current device; -1 does nothing
            return loader.run([value.contiguous() for value in values])  # AOTInductor ignores strides

    return run
