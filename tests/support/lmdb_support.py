"""Writes LMDB data sets in DeePMD-kit's layout."""

import lmdb
import msgpack
import numpy as np

KEYS = {
    "types": "atom_types",
    "coord": "coords",
    "box": "cells",
    "energy": "energies",
    "force": "forces",
    "virial": "virials",
}


def packed_array(values):
    array = np.asarray(values)
    return {"type": str(array.dtype), "shape": list(array.shape), "data": array.tobytes()}


def record_of(frame):
    """From a frame of data_support.py."""
    return {KEYS.get(name, name): packed_array(value) for name, value in frame.items() if value is not None}


def write_records(path, records, subdir=True, **metadata):
    """A record is a map, the bytes to store, or None for a gap. A value of None leaves a key out of the metadata."""
    key_format = metadata.get("frame_idx_fmt") or "012d"
    with lmdb.open(str(path), subdir=subdir, map_size=2**36, lock=False, sync=False) as environment:
        count = 0
        with environment.begin(write=True) as transaction:
            for count, record in enumerate(records, 1):
                if record is not None:
                    value = record if isinstance(record, bytes) else msgpack.packb(record)
                    transaction.put(format(count - 1, key_format).encode(), value)
            metadata = {"nframes": count, "frame_idx_fmt": key_format, "type_map": ["O", "H"]} | metadata
            given = {key: value for key, value in metadata.items() if value is not None}
            transaction.put(b"__metadata__", msgpack.packb(given))
    return str(path)


def write_lmdb(path, frames, **metadata):
    return write_records(path, map(record_of, frames), **metadata)
