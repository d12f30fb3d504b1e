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
from ..neighbors.edges import EdgeArrays
from ..torch_private import load_script, package_loader
from . import halo  # noqa: F401 (programs call the operators of halo)
from .list_backend import ListBackend
from .resident_backend import ResidentBackend
from .torch_backend import EagerModel, Inputs, Prepare, Program, TorchBackend
from .torch_settings import without_optimizer

UNCHECKED_PREPARE = "hasty"  # its name in the `prepare` of a fused package that takes edges


def backend_on(
    device: torch.device,
    info: ModelInfo,
    prepare: Prepare,
    program: Program,
    threads: int,
    unchecked_prepare: Prepare | None,
) -> TorchBackend:
    """The device "cpu:0" is treated as a GPU is, so that those paths can be tested anywhere."""
    kind = TorchBackend if device.index is None else ResidentBackend
    return kind(info, prepare, program, device, threads, unchecked_prepare)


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
        if "companion" in files:
            package = load_package(files["package"], device)
            return ListBackend(artefact.info, load_script(files["companion"], device), package, device, threads)
        if entry.kind == "torchscript":
            module = load_script(files["module"], device)
            prepare, program = without_optimizer(module.prepare), _by_position(without_optimizer(module.program))
        else:
            module = load_script(files["prepare"], device) if "prepare" in files else _unprepared
            prepare = without_optimizer(module)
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
    unchecked_prepare = without_optimizer(getattr(module, UNCHECKED_PREPARE)) if entry.kind == "fused" else None
    return backend_on(device, artefact.info, prepare, program, threads, unchecked_prepare)


def _unprepared(*edges: Tensor) -> tuple[Inputs, str]:
    return EdgeArrays(*edges)._asdict(), ""


def _by_position(run: Callable[[list[Tensor]], Sequence[Tensor]]) -> Program:
    return lambda inputs: run(list(inputs.values()))


def load_package(package: bytes, device: torch.device) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        file.write(package)
        file.flush()
        index = device.index if device.type == "cuda" else -1
        loader = package_loader(file.name, index)

    def run(values: Sequence[Tensor]) -> list[Tensor]:
        with torch.cuda.device(index):  # its stream is that of the current device; -1 does nothing
            return loader.run([value.contiguous() for value in values])  # AOTInductor ignores strides

    return run
