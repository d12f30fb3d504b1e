"""The values of an LMDB data set: maps in MessagePack, and the arrays in them."""

import re
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

Record = dict[bytes, Any]  # writers differ in what they store as text, so all text is read as bytes


def unpacked(data: bytes) -> Record:
    try:
        record = msgpack.unpackb(data, raw=True, strict_map_key=False)
    except (ValueError, TypeError):
        record = None
    if not isinstance(record, dict):
        raise ValueError("its record is not a MessagePack map; the file is damaged, or not in DeePMD-kit's layout")
    return record


def array_at(record: Record, key: bytes) -> NDArray[Any]:
    """From a map of type, shape and data, or else from a plain number or list. It is called millions of times."""
    value = record[key]
    if not isinstance(value, dict):
        return _from_plain(value, key)
    try:
        data, number_type = value[b"data"], _number_type(value[b"type"])
        shape = value.get(b"shape")
        array = np.frombuffer(data, number_type) if shape is None else np.ndarray(shape, number_type, data)
        if array.nbytes == len(data):
            return array
    except (KeyError, TypeError, ValueError):
        pass
    raise ValueError(f"{text_of(key)} {_fault_of(value)}")


def text_of(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _fault_of(value: Record) -> str:
    data, name = value.get(b"data"), value.get(b"type")
    if not isinstance(data, bytes) or not isinstance(name, bytes):
        return "is not an array, which needs `type` as text and `data` as bytes"
    try:
        number_type = _number_type(name)
    except TypeError:
        return f"has the type '{text_of(name[:20])}', not one of real numbers"
    return f"has {len(data)} bytes, which do not fit {number_type} with the shape {str(value.get(b'shape'))[:40]}"


@lru_cache(64)
def _number_type(name: bytes) -> np.dtype[Any]:
    if re.fullmatch(rb"[<>=|]?[a-z?]{1,10}\d{0,3}", name) and (found := np.dtype(name.decode())).kind in "fiub":
        return found
    raise TypeError(name)


def _from_plain(value: Any, key: bytes) -> NDArray[Any]:
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(f"{text_of(key)} is a list with rows of different lengths") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{text_of(key)} holds something that is not a number")
    return array
