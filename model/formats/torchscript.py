"""Reads a TorchScript archive as data. Its code is never run, and nothing that it names is imported."""

import io
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from typing import Any, BinaryIO

import torch
from torch import Tensor

_STORAGES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_WRAPPERS = ("restore_type_tag", "build_intlist", "build_doublelist", "build_boollist", "build_tensorlist")
_MAX_DEPTH = 40
_MAX_ENTRIES = 10**7


class _Object:
    """Stands in for any scripted class."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _view(storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *rest: Any) -> Tensor:
    view = storage.as_strided(shape, strides, offset)  # checks the bounds
    if view.numel() > max(storage.numel(), 10**6):
        raise ValueError("a tensor is far larger than its storage")
    return view


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, archive: zipfile.ZipFile, top: str) -> None:
        super().__init__(file)
        self._archive, self._top = archive, top
        self._storages: dict[tuple[str, torch.dtype], Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Fresh classes and functions: a pickle can set attributes on whatever it is handed.
        if module.split(".")[0] == "__torch__":
            return type("_Object", (_Object,), {})
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _view(*arguments)
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        if module == "torch.jit._pickle" and name in _WRAPPERS:
            return lambda value, *rest: value
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch", "device"):
            return str
        raise ValueError(f"it refers to {module}.{name}, which a model has no need of")

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype, key, _, _ = pid
        if (key, dtype) not in self._storages:
            data = bytearray(self._archive.read(f"{self._top}/data/{key}"))
            self._storages[key, dtype] = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        return self._storages[key, dtype]


def read_frozen(archive: zipfile.ZipFile, top: str) -> dict[str, Any]:
    """The attribute tree, flattened with dots."""
    if f"{top}/byteorder" in archive.namelist() and archive.read(f"{top}/byteorder").strip() != b"little":
        raise ValueError("it was written on a big-endian machine")
    data = archive.read(f"{top}/data.pkl")
    # The unpickler takes memory for whatever length or position the stream names. This walk checks the lengths.
    if any(code.name.endswith("PUT") and place > len(data) for code, place, _ in pickletools.genops(data)):  # type: ignore[operator]
        raise pickle.UnpicklingError("it numbers more objects than it holds")
    root = _Unpickler(io.BytesIO(data), archive, top).load()

    entries: dict[str, Any] = {}
    pending, visited = [("", root, 0)], 0
    while pending:
        name, value, depth = pending.pop()
        visited += 1
        if depth > _MAX_DEPTH or visited > _MAX_ENTRIES:
            raise ValueError("its attributes nest without end")
        if isinstance(value, _Object) and isinstance(value.state, dict):
            pending += [(f"{name}{key}.", child, depth + 1) for key, child in value.state.items()]
        else:
            entries[name[:-1]] = value
    return entries
