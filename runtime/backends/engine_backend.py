"""The `fused` backend: the C++ engine, through its C interface."""

import ctypes
import os
import warnings
import weakref
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..frames import Frame
from ..result import Result

LIBRARY = Path(__file__).parent.with_name("libdpaot.so")
SOURCES = Path(__file__).parent.with_name("engine")
HEADERS = Path(__file__).parent.with_name("include")
_ABI = 1
_BAD_INPUT, _BAD_FILE = 1, 2


class _Options(ctypes.Structure):
    _fields_ = (
        *(("backend", c_char_p), ("threads", c_int32), ("python", c_char_p)),
        *(("device", c_char_p), ("node_rank", c_int32)),
    )


class _Atoms(ctypes.Structure):
    _fields_ = (
        ("count", c_int32),
        *((name, c_void_p) for name in ("positions", "types", "fparam", "aparam", "ids", "cell", "periodic", "list")),
    )


class _Results(ctypes.Structure):
    _fields_ = (
        ("energy", c_double),
        *((name, c_void_p) for name in ("forces", "virial", "atom_energy", "atom_virial", "atom_tensor")),
    )


@cache
def _engine() -> ctypes.CDLL:
    if not LIBRARY.exists():
        raise RuntimeError(f"the engine {LIBRARY} is missing; install dpaot again with pip, which builds it")
    engine = ctypes.CDLL(str(LIBRARY))
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "dpaot_open_abi": (c_int, [c_int32, c_char_p, POINTER(_Options), POINTER(c_void_p)]),
        "dpaot_close": (None, [c_void_p]),
        "dpaot_compute_committee": (c_int, [POINTER(c_void_p), c_int32, POINTER(_Atoms), POINTER(_Results)]),
        "dpaot_last_error": (c_char_p, []),
        "dpaot_next_warning": (c_char_p, [c_void_p]),
        "dpaot_private_free_memory": (ctypes.c_int64, []),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(engine, name)
        function.restype, function.argtypes = result, arguments
    return engine


def free_memory() -> int:
    """Bytes that this process can still take."""
    return _engine().dpaot_private_free_memory()


def _check(status: int, where: str = "") -> None:
    if status:
        message = where + _engine().dpaot_last_error().decode(errors="replace")
        raise ValueError(message) if status in (_BAD_INPUT, _BAD_FILE) else RuntimeError(message)


def _address(array: NDArray[Any] | None) -> int | None:
    return None if array is None or not array.size else array.ctypes.data


class FusedBackend:
    device = "cpu"

    def __init__(self, path: Path, threads: int) -> None:
        self._handle = c_void_p()
        _check(
            _engine().dpaot_open_abi(
                _ABI, os.fsencode(path), byref(_Options(b"fused", threads, None, b"cpu")), byref(self._handle)
            )
        )
        weakref.finalize(self, _engine().dpaot_close, self._handle).atexit = False

    @classmethod
    def compute(cls, backends: list[Self], frames: list[Frame], atomic: bool) -> list[list[Result]]:
        handles = (c_void_p * len(backends))(*(backend._handle for backend in backends))
        results = [
            _compute(handles, frame, atomic, f"frame {k}: " * (len(frames) > 1)) for k, frame in enumerate(frames)
        ]
        for handle in handles:
            while message := _engine().dpaot_next_warning(handle):
                warnings.warn(message.decode(), RuntimeWarning, stacklevel=5)
        return [[row[k] for row in results] for k in range(len(backends))]


def _compute(handles: Any, frame: Frame, atomic: bool, where: str) -> list[Result]:
    n = len(frame.types)
    inputs = [np.ascontiguousarray(array) for array in (frame.coords, frame.types, frame.fparam, frame.aparam)]
    box, periodic = None if frame.box is None else np.ascontiguousarray(frame.box), np.array(frame.pbc, np.int32)
    atoms = _Atoms(n, *map(_address, (*inputs, None, box, periodic)))
    shapes = ((n, 3), (3, 3), (n,), (n, 3, 3))[: 4 if atomic else 2]
    arrays = [[np.empty(shape) for shape in shapes] for _ in handles]
    results = (_Results * len(handles))(*(_Results(0.0, *map(_address, own)) for own in arrays))
    _check(_engine().dpaot_compute_committee(handles, len(handles), byref(atoms), results), where)
    names = "forces", "virial", "atom_energy", "atom_virial"
    return [
        Result(np.float64(found.energy), **dict(zip(names, own, strict=False)))
        for found, own in zip(results, arrays, strict=True)
    ]
