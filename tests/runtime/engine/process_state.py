"""python process_state.py MODEL: runs a model through the C interface, in a process that has settings of its own.

It fails if a setting has changed, and prints the model's warnings.
"""

import ctypes
import locale
import os
import resource
import sys
from pathlib import Path

import numpy as np
import torch

from dpaot.runtime import library
from dpaot.runtime.artefact import Artefact
from dpaot.runtime.backends.engine_backend import EngineBackend
from dpaot.runtime.frames import Frame


def state():
    signals = [
        line
        for line in Path("/proc/self/status").read_text().splitlines()
        if line[:6] in ("SigBlk", "SigIgn", "SigCgt")
    ]
    environ = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    variables = []
    while environ[len(variables)]:
        variables.append(environ[len(variables)])
    return {
        "threads of torch, OpenMP and MKL": torch.__config__.parallel_info(),
        "denormal numbers": float(np.float64(1e-300) * 1e-10),
        "limits": [resource.getrlimit(kind) for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)],
        "signals": signals,
        "environment": variables,
        "locale": locale.setlocale(locale.LC_ALL),
        "gradients": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
    }


def star(count, radius):
    """An atom with others on a circle around it."""
    angles = 2 * np.pi * np.arange(count) / count
    coords = np.vstack([np.zeros(3), radius * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])])
    types = np.zeros(count + 1, np.int32)
    return Frame(coords, types, None, (False, False, False))


def main(path):
    torch.set_num_threads(3)
    engine, handle = library.engine(), ctypes.c_void_p()
    options = library.Options(None, 2, os.fsencode(sys.executable), b"cpu")
    before = state()
    library.check(engine.dpaot_open_abi(1, os.fsencode(path), ctypes.byref(options), ctypes.byref(handle)))
    assert state() == before
    backend = EngineBackend(Artefact(path).info, handle)
    for frame in (star(8, 2.0), star(9, 2.0), star(40, 4.0), star(41, 4.0)):
        backend.compute([backend], [frame], False)
        assert state() == before
        while warning := engine.dpaot_next_warning(handle):
            print(warning.decode())
    del backend  # which closes the model
    assert state() == before


if __name__ == "__main__":
    main(sys.argv[1])
