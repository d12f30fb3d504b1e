"""The `fused` backend: the C++ engine, through its C interface."""

import ctypes
import os
import warnings
import weakref
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .frames import Frame
from .result import Result

LIBRARY = Path(__file__).with_name("libdpaot.so")
SOURCES = Path(__file__).with_name("engine")
_BAD_INPUT, _BAD_FILE = 1, 2


class _Options(ctypes.Structure):
    _fields_ = (("backend", c_char_p), ("threads", c_int32), ("python", c_char_p))


class _Atoms(ctypes.Structure):
    _fields_ = (("count", c_int32), *((name, c_void_p) for name in ("positions", "types", "fparam", "aparam", "ids")))


class _Results(ctypes.Structure):
    _fields_ = (
        ("energy", c_double),
        *((name, c_void_p) for name in ("forces", "virial", "atom_energy", "atom_virial")),
    )


@cache
def _engine() -> ctypes.CDLL:
    if not LIBRARY.exists():
        raise RuntimeError(f"the engine {LIBRARY} is missing; install dpaot again with pip, which builds it")
    engine = ctypes.CDLL(str(LIBRARY))
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "dpaot_open": (c_int, [c_char_p, POINTER(_Options), POINTER(c_void_p)]),
        "dpaot_close": (None, [c_void_p]),
        "dpaot_compute": (c_int, [c_void_p, POINTER(_Atoms), c_void_p, c_void_p, POINTER(_Results)]),
        "dpaot_last_error": (c_char_p, []),
        "dpaot_next_warning": (c_char_p, [c_void_p]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(engine, name)
        function.restype, function.argtypes = result, arguments
    return engine


def _check(status: int, where: str = "") -> None:
    if status:
        message = where + _engine().dpaot_last_error().decode(errors="replace")
        raise ValueError(message) if status in (_BAD_INPUT, _BAD_FILE) else RuntimeError(message)


def _address(array: NDArray[Any] | None) -> int | None:
    return None if array is None or not array.size else array.ctypes.data


class FusedBackend:
    def __init__(self, path: Path, threads: int) -> None:
        self._handle = c_void_p()
        _check(_engine().dpaot_open(os.fsencode(path), byref(_Options(b"fused", threads, None)), byref(self._handle)))
        weakref.finalize(self, _engine().dpaot_close, self._handle).atexit = False

    def compute(self, frames: list[Frame], atomic: bool) -> list[Result]:
        results = [self._one(frame, atomic, f"frame {k}: " * (len(frames) > 1)) for k, frame in enumerate(frames)]
        while message := _engine().dpaot_next_warning(self._handle):
            warnings.warn(message.decode(), RuntimeWarning, stacklevel=4)
        return results

    def _one(self, frame: Frame, atomic: bool, where: str) -> Result:
        n = len(frame.types)
        inputs = [np.ascontiguousarray(array) for array in (frame.coords, frame.types, frame.fparam, frame.aparam)]
        box = None if frame.box is None else np.ascontiguousarray(frame.box)
        forces, virial = np.empty((n, 3)), np.empty((3, 3))
        atom_energy, atom_virial = (np.empty(n), np.empty((n, 3, 3))) if atomic else (None, None)
        atoms = _Atoms(n, *map(_address, inputs), None)
        results = _Results(0.0, *map(_address, (forces, virial, atom_energy, atom_virial)))
        periodic = (c_int32 * 3)(*frame.pbc)
        _check(_engine().dpaot_compute(self._handle, byref(atoms), _address(box), periodic, byref(results)), where)
        return Result(np.float64(results.energy), forces, virial, atom_energy=atom_energy, atom_virial=atom_virial)
