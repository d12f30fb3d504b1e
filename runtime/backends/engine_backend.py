"""Has the engine's driver evaluate frames. It finds the neighbours, runs the program, and assembles the results."""

import os
import weakref
from collections.abc import Iterator, Sequence
from ctypes import byref, c_void_p
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import library
from ..declarations import EXTRAPOLATION, Output
from ..frames import Frame
from ..info import ModelInfo
from ..result import Result, result_of

ATOMS_PER_CALL = 20_000  # of small frames; between two calls Python can answer Ctrl-C
ONLY_IF_ATOMIC = ("atom_energy", "atom_virial")


class EngineBackend:
    device: Any = "cpu"

    def __init__(self, info: ModelInfo, handle: c_void_p) -> None:
        self._info = info
        self._handle = handle
        weakref.finalize(self, library.engine().dpaot_close, handle).atexit = False

    @classmethod
    def compute(cls, backends: list[Self], frames: list[Frame], atomic: bool) -> list[list[Result]]:
        """[backend][frame]. The backends share the search for neighbours."""
        results: list[list[Result]] = [[] for _ in backends]
        for first, group in _in_groups(frames):
            arrays = [[backend._empty_outputs(frame, atomic) for backend in backends] for frame in group]
            status = _call_engine(backends, group, first if len(frames) > 1 else -1, arrays)
            for backend in backends:
                backend._raise_own_failure()
            library.check(status)
            for of_frame in arrays:
                for own, outputs in zip(results, of_frame, strict=True):
                    own.append(result_of({name: array[()] for name, array in outputs.items()}))
        return results

    def take_warnings(self) -> list[str]:
        """Those that are new. A model gives each kind once."""
        messages = []
        while message := library.engine().dpaot_next_warning(self._handle):
            messages.append(message.decode(errors="replace"))
        return messages

    def wanted_outputs(self, atomic: bool) -> list[Output]:
        return [output for output in self._info.outputs if atomic or output.name not in ONLY_IF_ATOMIC]

    def _empty_outputs(self, frame: Frame, atomic: bool) -> dict[str, NDArray[np.float64]]:
        return {output.name: np.empty(output.shape(len(frame.types))) for output in self.wanted_outputs(atomic)}

    def _raise_own_failure(self) -> None:
        """For a program that runs in Python, whose exception cannot pass through the engine."""


class FusedBackend(EngineBackend):
    """Or that of another `kind` of program which the engine runs by itself."""

    def __init__(self, info: ModelInfo, path: Path, threads: int, kind: str = "fused") -> None:
        handle = c_void_p()
        options = library.Options(backend=kind.encode(), threads=threads, device=b"cpu")
        library.check(library.engine().dpaot_open_abi(library.ABI, os.fsencode(path), byref(options), byref(handle)))
        super().__init__(info, handle)


class GradeBackend(EngineBackend):
    """Its one output is the extrapolation grade of the artefact at `path`, whose model `info` describes."""

    def __init__(self, info: ModelInfo, path: Path, threads: int) -> None:
        handle = c_void_p()
        library.check(library.engine().dpaot_private_open_grade(os.fsencode(path), threads, byref(handle)))
        super().__init__(replace(info, outputs=(EXTRAPOLATION,)), handle)


def _in_groups(frames: list[Frame]) -> Iterator[tuple[int, list[Frame]]]:
    """Each group, with the number of its first frame."""
    first = n_atoms = 0
    for end, frame in enumerate(frames, 1):
        n_atoms += len(frame.types)
        if n_atoms >= ATOMS_PER_CALL or end == len(frames):
            yield first, frames[first:end]
            first, n_atoms = end, 0


def _call_engine(
    backends: Sequence[EngineBackend], frames: list[Frame], first_number: int, arrays: list[list[dict[str, Any]]]
) -> int:
    """Fills `arrays`, which go by frame, backend and name, and returns the status."""
    atoms = [frame.for_engine() for frame in frames]
    inputs = [np.ascontiguousarray(frame.inputs[each.name]) for frame in frames for each in backends[0]._info.inputs]
    outputs = []
    for of_frame in arrays:
        for backend, own in zip(backends, of_frame, strict=True):
            outputs += [own.get(output.name) for output in backend._info.outputs]
    return library.engine().dpaot_private_compute(
        _pointers([backend._handle for backend in backends]),
        len(backends),
        (library.Atoms * len(atoms))(*atoms),
        len(atoms),
        first_number,
        _pointers([library.address(array) for array in inputs]),
        _pointers([library.address(array) for array in outputs]),
    )


def _pointers(addresses: list[Any]) -> Any:
    return (c_void_p * len(addresses))(*addresses)
