"""Builds each kind of program, and checks it as a user gets it: written to a file and opened by the runtime."""

import math
from dataclasses import replace
from functools import cached_property

import torch

from ..model.compile.cuda_tools import why_cuda_build_fails
from ..model.potential import Potential
from ..runtime.backends.torch_backend import TorchBackend
from ..runtime.frames import Frame
from ..runtime.host import gpu
from ..runtime.host.files import PathLike
from ..runtime.neighbors.edges import EdgeArrays, edges_of
from .lower import CannotBuild, Lowered, with_constant_weights
from .packing import Built, reloaded
from .targets import aoti, onnx, torchscript
from .targets.fused.checked import CheckedFused
from .targets.native.build import build_native
from .verify import probes
from .verify.reference import ROUNDING_ALLOWANCE, Errors, Reference, WrongProgram

EXAMPLE_ATOMS = 200  # for tracing a fused program: several blocks of its net


class Builder:
    """The programs of one model, which share its trace and its test frames."""

    def __init__(
        self, model: Potential, tolerance: float | None, data: PathLike | None, source: Potential | None = None
    ) -> None:
        """`source`, which programs must agree with, is the model before it was cut or cast."""
        self._model = model
        self._source = source or model
        self._reach = probes.reach_of(model)
        self._fused = CheckedFused(model, self._source, tolerance, data)

    def build(self, kind: str, device: str) -> Built:
        """`device` is "cpu" or "cuda:N". The GPU's fused program is made of that for the CPU."""
        model, place = self._model, torch.device(device)
        if kind == "fused" and place.type == "cpu":
            return self._fused.on_cpu
        if kind == "native":
            return self._native()
        if kind == "torchscript":
            program = self._checked(torchscript.build_torchscript(model, self._lowered), device)
            if name := program.entry.members.get("module_with_halo"):
                self._checked(Built(replace(program.entry, members={"module": name}), program.members), device)
            return program
        if kind == "onnx":
            onnx.check_packages()
            lowered = self._lowered if onnx.needs_prepare(model) else onnx.lower_without_prepare(model, self._edges)
            return self._checked(onnx.build_onnx(model, lowered), device)

        aoti.check_compiler()
        if place.type == "cuda" and (reason := why_cuda_build_fails()):
            raise CannotBuild(reason)
        if kind == "fused":
            lowered, companion = self.fused_with_kernels(gpu.capabilities()[place.index])
            return self._fused.on_gpu(aoti.build_package(kind, lowered, companion, model.info.precision, place), device)
        lowered = self.lowered_with_kernels() if place.type == "cuda" else self._lowered
        return self._checked(aoti.build_package(kind, lowered, model.prepare, model.info.precision, place), device)

    def _native(self) -> Built:
        """A model can do things that the trace for one centre misreads. Then the other programs still serve."""
        program = build_native(self._model)
        try:
            return self._checked(program, "cpu")
        except WrongProgram as fault:
            raise CannotBuild(fault.finding) from None
        except ValueError as error:
            raise CannotBuild.after(error, "running it", "The model may exceed the engine's limits") from error

    @cached_property
    def _dense(self) -> list[Frame]:
        return probes.dense_frames(self._model, self._reach, 0)

    @cached_property
    def _edges(self) -> EdgeArrays:
        """They only set the sizes that the compiler tunes for."""
        return edges_of([self._dense[0], *probes.small_frames(self._model, self._reach)], self._model.cutoff)

    @cached_property
    def _lowered(self) -> Lowered:
        example, _ = self._model.prepare(*self._edges)
        return Lowered(with_constant_weights(self._model).program, example)

    def lowered_with_kernels(self) -> Lowered:
        from .targets.triton import lower_with_kernels

        return lower_with_kernels(self._model, self._edges)

    def fused_with_kernels(self, capability: int) -> tuple[Lowered, torch.nn.Module]:
        from .targets.fused.gpu.program import lower_fused

        model = self._model
        entry, members = self._fused.on_cpu
        edges = edges_of([self._dense[0]] * math.ceil(EXAMPLE_ATOMS / len(self._dense[0].types)), model.cutoff)
        exact = torchscript.standalone(model, self._lowered)
        return lower_fused(model, members[entry.members["tables"]], exact, edges, capability)

    @cached_property
    def _exact(self) -> tuple[Reference, Errors]:
        frames = self._dense[1:4] + probes.small_frames(self._model, self._reach)
        reference = Reference(self._model, frames, self._source)
        return reference, reference.rounding()

    def _checked(self, program: Built, device: str) -> Built:
        reference, rounding = self._exact
        backend = reloaded(self._model, program, device)
        errors = reference.errors(backend)
        checked = dict(errors)
        if isinstance(backend, TorchBackend):  # its sizes are traced; in a native program the engine handles ghosts
            checked["outputs with ghost atoms"] = reference.ghost_error(backend)
        for name, error in checked.items():
            if not error <= ROUNDING_ALLOWANCE * rounding.get(name, max(rounding.values())):
                raise WrongProgram(program.entry.kind, error, name)
        return Built(replace(program.entry, error=errors), program.members)
