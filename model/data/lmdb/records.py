"""The values of an LMDB data set: maps in MessagePack, and the arrays in them."""

import math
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
    """From a map of type, shape and data, or else from a plain number or list."""
    value = record[key]
    try:
        return _from_map(value) if isinstance(value, dict) else _from_plain(value)
    except ValueError as error:
        raise ValueError(f"{text_of(key)} {error}") from None


def text_of(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _from_map(value: Record) -> NDArray[Any]:
    try:
        flat = np.frombuffer(value[b"data"], _number_type(value[b"type"]))
        shape = value.get(b"shape")
        if shape is None:
            return flat
        if math.prod(shape) == flat.size:
            return flat.reshape(shape)
    except (KeyError, TypeError, ValueError):
        pass
    raise ValueError(_fault_of(value))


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


def _from_plain(value: Any) -> NDArray[Any]:
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError("is a list with rows of different lengths") from None
    if array.dtype.kind not in "fiub":
        raise ValueError("holds something that is not a number")
    return array
