"""Programs that AOTInductor compiles: `aoti`, and `fused` on a GPU."""

import platform

import torch
from torch import nn

from ...model.compile.inductor import choose_pieces_once, compile_package
from ...model.compile.tracing import export_graph
from ...runtime.artefact import ProgramEntry
from ...runtime.host import gpu
from ...runtime.host.compiler import CompileError, find_compiler
from ...runtime.host.machine import native_requirements, torch_release, torch_version
from ...runtime.torch_private import scripted
from ..lower import CannotBuild, Lowered
from ..packing import Built
from ..passes import inline_small_products, place_on, repeat_expansions, use_onednn

REMEDY = "dp doctor checks the compiler and the version of torch"


def check_compiler() -> None:
    try:
        find_compiler("compiling a program")
    except RuntimeError as error:
        raise CannotBuild(str(error)) from None


def exported_for(lowered: Lowered, device: torch.device) -> torch.export.ExportedProgram:
    graph = lowered.graph()
    if graph.graph.find_nodes(op="call_function", target=torch.ops.dpaot.halo.default):  # it cannot run in blocks
        repeat_expansions(graph)
    inline_small_products(graph)
    if device.type == "cpu":
        use_onednn(graph)
    choose_pieces_once(graph)
    place_on(graph, device)
    return export_graph(graph.to(device), [value.to(device) for value in lowered.example])


def build_package(kind: str, lowered: Lowered, beside: nn.Module, precision: str, device: torch.device) -> Built:
    """`beside` is the model's `prepare`, or the companion of a fused program."""
    try:
        settings = {
            "allow_buffer_reuse": False,  # a buffer that is kept for reuse stays allocated, which adds to the peak
            "always_keep_tensor_constants": kind == "fused",  # or each small one costs a launch at every step
        }
        package = compile_package(exported_for(lowered, device), **settings)
    except CompileError as error:
        raise CannotBuild(f"{error}. {REMEDY}") from error
    except Exception as error:
        raise CannotBuild.after(error, "compiling", REMEDY) from error

    needs, isa = native_requirements(), torch.backends.cpu.get_cpu_capability().lower()
    if device.type == "cuda":
        needs["capability"] = gpu.capabilities()[device.index]
        isa += f"-sm_{needs['capability']}"
    target = f"{platform.machine()}-{isa}-torch{torch_release(torch_version())}"
    folder = f"programs/{kind}-{target}-{precision}"
    role = "companion" if kind == "fused" else "prepare"
    names = {"package": f"{folder}/package.pt2", role: f"{folder}/{role}.pt"}
    entry = ProgramEntry(kind, device.type, target, precision, names, needs)
    return Built(entry, {names["package"]: package, names[role]: scripted(beside)})
