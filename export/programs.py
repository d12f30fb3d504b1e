"""Builds each kind of program, and checks it as a user gets it: written to a file and opened by the runtime."""

import tempfile
import warnings
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from ..model import Model
from ..model.formats import artefact_members
from ..runtime.artefact import Artefact, ProgramEntry, write_artefact
from ..runtime.backends.torch_backend import TorchBackend
from ..runtime.frames import Frame
from ..runtime.host import gpu
from ..runtime.host.files import PathLike
from ..runtime.host.machine import Unloadable
from ..runtime.runtime import Backend, open_program
from .lower import CannotBuild, Lowered, edges_of, frozen
from .targets import aoti, onnx, torchscript
from .targets.fused.build import FusedBuilder, OutOfReach
from .targets.fused.frames import FusedFrames, fused_frames
from .targets.fused.smoothing import smoothed
from .verify import probes
from .verify.reference import ROUNDING_ALLOWANCE, Errors, Reference

TOLERANCES = {"float64": 1e-6, "float32": 1e-4}  # eV/A
FUSED_ROUNDING_ALLOWANCE = 3  # rounding errors of the eager model, where those alone are beyond the tolerance
MAX_TABLE_NOISE = 1e-3  # eV per atom. Rounding moves energies far less, however much it shakes the forces
FAST_TF32 = (80, 90, 100)  # on other cards, three products in TF32 cannot beat one in float32

Built = tuple[ProgramEntry, dict[str, bytes]]


def write(path: Path, model: Model, programs: list[Built]) -> None:
    members = artefact_members(model)
    for _, files in programs:
        members |= files
    versions = {name: metadata.version(name) for name in ("dpaot", "torch")}
    write_artefact(path, model.info, [entry for entry, _ in programs], members, versions)


class Builder:
    """The programs of one model, which share its trace and its test frames."""

    def __init__(
        self, model: Model, tolerance: float | None, data: PathLike | None, source: Model | None = None
    ) -> None:
        """`source`, which programs must agree with, is the model before it was cut or cast."""
        self._model, self._tolerance, self._data, self._source = model, tolerance, data, source or model
        self._reach = probes.reach_of(model)

    def build(self, kind: str, device: str) -> Built:
        """`device` is "cpu" or "cuda:N". The GPU's fused program is made of that for the CPU."""
        model, place = self._model, torch.device(device)
        if kind == "fused" and place.type == "cpu":
            return self._fused
        if kind == "torchscript":
            entry, members = self._checked(torchscript.build_torchscript(model, self._lowered), device)
            if name := entry.members.get("module_with_halo"):
                self._checked((replace(entry, members={"module": name}), members), device)
            return entry, members
        if kind == "onnx":
            onnx.check_packages()
            lowered = self._lowered if onnx.needs_prepare(model) else onnx.lower_without_prepare(model, self._edges)
            return self._checked(onnx.build_onnx(model, lowered), device)
        aoti.check_compiler()
        if place.type == "cuda" and not find_spec("triton"):
            raise CannotBuild('triton is not installed; install dpaot with its `gpu` extra: pip install ".[gpu]"')
        if kind == "fused":
            return self._fused_on(place)
        lowered = self.lowered_with_kernels() if place.type == "cuda" else self._lowered
        return self._checked(aoti.build_package(kind, lowered, model.prepare, model.info.precision, place), device)

    @cached_property
    def _dense(self) -> list[Frame]:
        return probes.dense_frames(self._model, self._reach, 0)

    @cached_property
    def _edges(self) -> tuple[Tensor, ...]:
        """They only set the sizes that the compiler tunes for."""
        return edges_of(self._model, [self._dense[0], *probes.small_frames(self._model, self._reach)])

    @cached_property
    def _lowered(self) -> Lowered:
        return Lowered(frozen(self._model).program, self._model.prepare(*self._edges)[0])

    def lowered_with_kernels(self) -> Lowered:
        from .targets.triton import lower_with_kernels

        return lower_with_kernels(self._model, self._edges)

    def fused_with_kernels(self, capability: int) -> tuple[Lowered, torch.nn.Module]:
        from .targets.fused.gpu import lower_fused

        (entry, members), model = self._fused, self._model
        edges = edges_of(model, [self._dense[0], probes.close_frame(model, entry.details["reach"])])
        exact = torchscript.standalone(model, self._lowered)
        return lower_fused(model, members[entry.members["tables"]], exact, edges, capability in FAST_TF32)

    def _reloaded(self, program: Built, device: str = "cpu") -> Backend:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder) / "trial", self._model, [program])
            artefact = Artefact(Path(folder) / "trial")
            try:
                return open_program(artefact, artefact.programs[0], device, torch.get_num_threads())
            except Unloadable as error:
                raise CannotBuild(str(error)) from error

    @cached_property
    def _exact(self) -> tuple[Reference, Errors]:
        frames = self._dense[1:4] + probes.small_frames(self._model, self._reach)
        reference = Reference(self._model, frames, self._source)
        return reference, reference.rounding()

    def _checked(self, program: Built, device: str) -> Built:
        (entry, members), (reference, rounding) = program, self._exact
        backend = self._reloaded(program, device)
        assert isinstance(backend, TorchBackend)
        errors = reference.errors(backend)
        for name, error in {**errors, "outputs with ghost atoms": reference.ghost_error(backend)}.items():
            if not error <= ROUNDING_ALLOWANCE * rounding.get(name, max(rounding.values())):
                raise _wrong(entry, error, name)
        return replace(entry, error=errors), members

    @cached_property
    def _smooth(self) -> Model:
        """What fused approximates."""
        return smoothed(self._model)

    @cached_property
    def _fused_frames(self) -> FusedFrames:
        return fused_frames(self._model, self._data)

    @cached_property
    def _fused_reference(self) -> Reference:
        """On the frames for tuning, and then on the others."""
        frames = self._fused_frames
        source = self._smooth if self._source is self._model else smoothed(self._source)
        return Reference(self._smooth, frames.tuning + frames.unseen, source)

    def _tuning_reference(self) -> Reference:
        """Of the weights that the tables are made of: no finer table makes up for their rounding in a cut or cast."""
        tuning = self._fused_frames.tuning
        if self._source is self._model:
            return self._fused_reference.first(len(tuning))
        return Reference(self._smooth, tuning)

    @cached_property
    def _excused(self) -> float:
        """Where float32 itself misses the default, a program about as good as the eager model is worth having."""
        by_default = self._model.info.precision == "float32" and self._tolerance is None
        return self._fused_reference.rounding()["forces"] if by_default else 0.0

    @cached_property
    def _fused(self) -> Built:
        model, frames, reference = self._smooth, self._fused_frames, self._fused_reference
        builder = FusedBuilder(model, frames.reach, self._tuning_reference())
        aim = self._tolerance or TOLERANCES[model.info.precision]
        for margin in (1, 2, 4, 16):
            entry, members = builder.build(aim / margin)
            errors = reference.errors(self._reloaded((entry, members)))
            if max(errors.values()) <= aim or max(errors.values()) <= self._excused:
                break
        if not max(errors.values()) <= aim:
            rounding = self._excused
            if not max(errors.values()) <= FUSED_ROUNDING_ALLOWANCE * rounding:
                raise OutOfReach(f"its force error is {errors['forces']:.1e} eV/A in {entry.precision}, above {aim:g}")
            warnings.warn(
                f"float32 rounding alone moves this model's forces by {rounding:.1e} eV/A on the test frames. The "
                f"fused program is within {errors['forces']:.1e}; for less, export with --precision float64",
                RuntimeWarning,
                stacklevel=6,
            )
        if model is not self._model:
            errors = self._errors_with_noise((entry, members), reference.frames, max(aim, *errors.values()))
        kinds = {"data": self._data is not None, "training frames": model.frames, "generated frames": True}
        measured_on = " and ".join(kind for kind, used in kinds.items() if used)
        details = {**entry.details, "tolerance": aim, "measured_on": measured_on, "up_to_density": frames.density}
        return replace(entry, error=errors, details=details), members

    def _errors_with_noise(self, program: Built, frames: list[Frame], aim: float) -> Errors:
        """Against the model's own tables, not the smoothed ones."""
        errors = Reference(self._model, frames, self._source).errors(self._reloaded(program))
        noise = (
            f"its tables were compressed in float32, which puts noise of {errors['forces']:.1e} eV/A into its forces"
        )
        if not errors["atom_energy"] <= MAX_TABLE_NOISE or (self._tolerance and errors["forces"] > self._tolerance):
            raise OutOfReach(noise)
        if max(errors.values()) > aim:
            message = f"{noise}. The fused program leaves that noise out, and the backend torchscript keeps it"
            warnings.warn(message, RuntimeWarning, stacklevel=7)
        return errors

    def _fused_on(self, device: torch.device) -> Built:
        (on_cpu, _), reference, reach = self._fused, self._fused_reference, self._fused_frames.reach
        program = self.fused_with_kernels(gpu.capabilities()[device.index])
        entry, members = aoti.build_package("fused", *program, on_cpu.precision, device)
        backend = self._reloaded((entry, members), str(device))
        errors = reference.errors(backend)
        if not max(errors.values()) <= (
            aim := max(on_cpu.details["tolerance"], FUSED_ROUNDING_ALLOWANCE * self._excused)
        ):
            raise OutOfReach(f"its force error is {errors['forces']:.1e} eV/A on the GPU, above {aim:.2g}")
        if self._smooth is not self._model:
            errors, aim = on_cpu.error, aim + on_cpu.error["forces"]
        close = Reference(self._model, [probes.close_frame(self._model, reach)], self._source)
        if not (error := close.errors(backend)["forces"]) <= aim + ROUNDING_ALLOWANCE * close.rounding()["forces"]:
            raise _wrong(entry, error, "the forces of a close pair")
        return replace(entry, error=errors, details=on_cpu.details), members


def _wrong(entry: ProgramEntry, error: float, name: str) -> RuntimeError:
    return RuntimeError(
        f"the {entry.kind} program differs from the model by {error:.1e} in {name}, so nothing was written. "
        "Try another compiler or version of torch, or leave it out with --programs"
    )
