"""The C++ engine as Python sees it: include/dpaot.h, and engine/api/private.h."""

import ctypes
import json
import os
from ctypes import POINTER, Structure, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

LIBRARY = Path(__file__).with_name("libdpaot.so")
SOURCES = Path(__file__).with_name("engine")
HEADERS = Path(__file__).with_name("include")
ABI = 1
_BAD_INPUT, _BAD_FILE = 1, 2


class Options(Structure):
    _fields_ = (
        ("backend", c_char_p),
        ("threads", c_int32),
        ("python", c_char_p),
        ("device", c_char_p),
        ("node_rank", c_int32),
    )


class Atoms(Structure):
    _fields_ = (
        ("count", c_int32),
        ("positions", c_void_p),
        ("types", c_void_p),
        ("fparam", c_void_p),
        ("aparam", c_void_p),
        ("ids", c_void_p),
        ("cell", c_void_p),
        ("periodic", c_void_p),
        ("list", c_void_p),
    )

    @classmethod
    def of(cls, count: int, coords: Any, types: Any, box: Any, pbc: tuple[bool, bool, bool]) -> "Atoms":
        """It keeps its arrays alive. Any of them may be None."""
        arrays = {
            "positions": _contiguous(coords, np.float64),
            "types": _contiguous(types, np.int32),
            "cell": _contiguous(box, np.float64),
            "periodic": np.array(pbc, np.int32),
        }
        atoms = cls(count, **{name: address(array) for name, array in arrays.items()})
        atoms.arrays = arrays
        return atoms


class Edges(Structure):
    _fields_ = (
        ("n_atoms", c_int64),
        ("n_centers", c_int64),
        ("n_edges", c_int64),
        ("n_parameters", c_int64),
        ("types", c_void_p),
        ("center", c_void_p),
        ("neighbor", c_void_p),
        ("vec", c_void_p),
        ("parameters", c_void_p),
    )


class NamedArray(Structure):
    _fields_ = (("name", c_char_p), ("values", c_void_p), ("size", c_int64))


class Returned(Structure):
    _fields_ = (("arrays", POINTER(NamedArray)), ("count", c_int64), ("warnings", c_char_p))


class Block(Structure):
    _fields_ = (("edges", Edges), ("returned", Returned))


class Trial(Structure):
    _fields_ = (("n_centers", c_int64), ("has_run", ctypes.c_bool))


RunProgram = ctypes.CFUNCTYPE(None, POINTER(Block))
TryCenters = ctypes.CFUNCTYPE(None, POINTER(Trial))

_Pointers = POINTER(c_void_p)
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "dpaot_open_abi": (c_int, [c_int32, c_char_p, POINTER(Options), _Pointers]),
    "dpaot_close": (None, [c_void_p]),
    "dpaot_last_error": (c_char_p, []),
    "dpaot_next_warning": (c_char_p, [c_void_p]),
    "dpaot_private_ask": (c_int, [c_char_p, POINTER(c_char_p)]),
    "dpaot_private_open": (c_int, [c_char_p, RunProgram, c_int64, _Pointers]),
    "dpaot_private_open_grade": (c_int, [c_char_p, c_int32, _Pointers]),
    "dpaot_private_compute": (c_int, [_Pointers, c_int32, POINTER(Atoms), c_int32, c_int64, _Pointers, _Pointers]),
    "dpaot_private_warn": (c_int, [c_void_p, c_char_p]),
    "dpaot_private_warn_of_unseen": (c_int, [c_void_p, c_void_p, c_int64]),
    "dpaot_private_check": (c_int, [POINTER(Atoms), c_double]),
    "dpaot_private_find_edges": (c_int, [POINTER(Atoms), c_double, POINTER(POINTER(Edges))]),
    "dpaot_private_free_edges": (None, [POINTER(Edges)]),
    "dpaot_private_centers_that_fit": (c_int64, [c_char_p, c_int64, TryCenters]),
    "dpaot_private_spread": (None, [c_void_p, c_int64, c_int64, c_int64, c_int32, c_void_p, c_void_p]),
}


@cache
def engine() -> ctypes.CDLL:
    if not LIBRARY.exists():
        raise RuntimeError(f"the engine {LIBRARY} is missing; install dpaot again with pip, which builds it")
    library = ctypes.CDLL(str(LIBRARY))
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


def check(status: int) -> None:
    """Raises the engine's error: a ValueError if the input or the file is at fault."""
    if status:
        message = engine().dpaot_last_error().decode(errors="replace")
        if message.startswith("out of memory"):
            raise MemoryError(message)
        raise ValueError(message) if status in (_BAD_INPUT, _BAD_FILE) else RuntimeError(message)


def as_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="surrogateescape")


def ask(about: str, **arguments: Any) -> Any:
    """engine/api/questions.cpp lists the topics."""
    answer = c_char_p()
    check(engine().dpaot_private_ask(as_json({"about": about, **arguments}), byref(answer)))
    return json.loads((answer.value or b"").decode(errors="surrogateescape"))


def path_text(path: str | os.PathLike[str]) -> str:
    """For `ask`: the very bytes of the name, in any locale."""
    return os.fsencode(path).decode(errors="surrogateescape")


@dataclass(frozen=True)
class Limits:
    """engine/neighbors/input_limits.h explains them. Lengths are in Angstrom."""

    coincident_below: float
    closest_plausible: float
    farthest: float
    max_cutoff: float
    max_neighbors: int
    rounding: float
    ranking_point: list[float]


@cache
def limits() -> Limits:
    return Limits(**ask("limits"))


def address(array: NDArray[Any] | None) -> int | None:
    return None if array is None or not array.size else array.ctypes.data


def view(start: int | None, dtype: type, *shape: int) -> NDArray[Any]:
    """The engine's memory as an array."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    if not start or not size:
        return np.zeros(shape, dtype)
    memory = (ctypes.c_char * size).from_address(start)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _contiguous(array: Any, dtype: type) -> NDArray[Any] | None:
    return None if array is None else np.ascontiguousarray(array, dtype)
