"""The backends that run in torch: `prepare`, then a program from edges to energies and dU/dvec."""

import copy
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from . import forces, halo  # noqa: F401 (compiled packages call the operators of halo)
from .artefact import Artefact, ProgramEntry
from .frames import Floats, Frame
from .info import ModelInfo
from .neighbors import Pairs, VesinSearch, find_pairs, join_frames
from .result import Result

SKIN = 1.0  # Angstrom
EDGES_PER_CALL = 30_000  # small frames are joined up to this size

Inputs = dict[str, Tensor]
Prepare = Callable[..., tuple[Inputs, str]]  # edges -> the program's inputs, and a warning or ""
Program = Callable[[Inputs], Sequence[Tensor]]  # -> (atom_energy, dU/dvec), or (atom_tensor,)


class EagerModel(Protocol):
    """What the runtime asks of `dpaot.model.Model`, which it may not import."""

    @property
    def info(self) -> ModelInfo: ...

    @property
    def prepare(self) -> Prepare: ...

    def program(self, inputs: Inputs) -> Sequence[Tensor]: ...

    def to(self, device: torch.device) -> Any: ...


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


class TorchBackend:
    def __init__(self, info: ModelInfo, prepare: Prepare, program: Program, device: torch.device, threads: int) -> None:
        self.prepare, self.program = prepare, program
        self._info, self._device, self._threads = info, device, threads
        self._search = VesinSearch(SKIN, threads)
        self._warned = False

    @classmethod
    def compute(cls, backends: list[Self], frames: list[Frame], atomic: bool) -> list[list[Result]]:
        first, done = backends[0], 0
        results: list[list[Result]] = [[] for _ in backends]
        waiting: list[Pairs] = []
        with torch_threads(first._threads):
            for k, frame in enumerate(frames):
                try:
                    waiting.append(find_pairs(frame, first._info.cutoff, first._search))
                except ValueError as error:
                    raise ValueError(f"frame {k}: " * (len(frames) > 1) + str(error)) from None
                if k == len(frames) - 1 or sum(len(pairs[0]) for pairs in waiting) >= EDGES_PER_CALL:
                    for own, backend in zip(results, backends, strict=True):
                        own += backend._run(frames[done : k + 1], waiting, atomic)
                    waiting, done = [], k + 1
        return results

    def _run(self, frames: list[Frame], pairs: list[Pairs], atomic: bool) -> list[Result]:
        with torch.inference_mode(False), torch.autocast(self._device.type, enabled=False):  # whatever the caller set
            batch = join_frames(frames, pairs, self._device)
            inputs, warning = self.prepare(*batch.inputs)
            outputs = self.program(inputs)
        if warning and not self._warned:
            self._warned = True
            warnings.warn(warning, RuntimeWarning, stacklevel=6)
        if not all(output.isfinite().all() for output in outputs):
            raise ValueError("the model's result is not finite; look for atoms that are far too close")

        def by_frame(values: Tensor) -> list[Floats]:
            parts = np.split(values.cpu().numpy(), np.cumsum(batch.sizes)[:-1])
            return [_with_virtual(frame, part) for frame, part in zip(frames, parts, strict=True)]

        if self._info.output != "energy":
            return [Result(tensor=rows.sum(axis=0), atom_tensor=rows) for rows in by_frame(outputs[0])]
        atom_energy, gradient = outputs
        n_atoms = len(batch.types)
        virials = forces.atom_virials(gradient, inputs["vec"], inputs["neighbor"], n_atoms)
        if atomic and self._info.center_share:
            by_center = forces.atom_virials(gradient, inputs["vec"], inputs["center"], n_atoms)
            virials = virials.lerp(by_center, self._info.center_share)
        columns = (
            by_frame(atom_energy),
            by_frame(forces.forces(gradient, inputs["center"], inputs["neighbor"], n_atoms)),
            by_frame(virials),
        )
        return [
            Result(e.sum(), f, w.sum(axis=0), atom_energy=e if atomic else None, atom_virial=w if atomic else None)
            for e, f, w in zip(*columns, strict=True)
        ]


def _with_virtual(frame: Frame, values: Floats) -> Floats:
    full = np.zeros((len(frame.types), *values.shape[1:]))
    full[frame.types >= 0] = values
    return full


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"the device {name} was asked for, but torch sees {torch.cuda.device_count()} GPUs; use cpu")
    return device


def open_eager(model: EagerModel, device_name: str, threads: int) -> TorchBackend:
    device = resolve_device(device_name)
    model = copy.deepcopy(model).to(device)  # the caller's model stays where and as it is
    return TorchBackend(model.info, model.prepare, model.program, device, threads)


def open_aoti(artefact: Artefact, entry: ProgramEntry, threads: int) -> TorchBackend:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch.jit is deprecated, yet nothing else runs `prepare` without Python
        script = torch.jit.load(io.BytesIO(artefact.read(entry.members["prepare"])))
    run = load_package(artefact.read(entry.members["package"]))

    def prepare(*edges: Tensor) -> tuple[Inputs, str]:
        with torch.jit.optimized_execution(False):  # index work gains nothing from profiling runs
            return script(*edges)

    device = torch.device(entry.device)
    return TorchBackend(artefact.info, prepare, lambda inputs: run(list(inputs.values())), device, threads)


def load_package(package: bytes) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        file.write(package)
        file.flush()
        # torch._inductor.aoti_load_package wraps this loader, but imports the compiler and probes for g++.
        loader = torch._C._aoti.AOTIModelPackageLoader(file.name, "model", False, 1, -1)
    return lambda values: loader.run([value.contiguous() for value in values])  # AOTInductor ignores strides
