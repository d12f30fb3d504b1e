"""The least time that this machine needs for a piece of work: its operations at the peak that floor.cpp measures."""

import functools
import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy
import torch
from harness import water
from torch.utils._python_dispatch import TorchDispatchMode

from dpaot.model import load
from dpaot.model.nn import products
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact

LIST_BYTES = 4 * 214 + 48  # that an atom of water must move: its list with a skin of 2 A, its position and its force
# For each channel of an edge: the quintic and four moments; then the quintic, its slope, and eight sums.
EDGE_FMAS = (5 + 4) + (9 + 8)
PAIR_FMAS = 4 + 8  # for each input of the fitting net


@functools.cache
def _program():
    folder = tempfile.TemporaryDirectory()
    flags = "-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-pthread", "-o", f"{folder.name}/floor"
    subprocess.run([os.environ.get("CXX", "g++"), Path(__file__).with_suffix(".cpp"), *flags], check=True)
    return folder


def machine():
    """Measured anew each time, as a shared machine's speed drifts."""
    return json.loads(subprocess.check_output([f"{_program().name}/floor"]))


def seconds(operations, precision="float32", moved=LIST_BYTES):
    peaks = machine()
    return max(operations / peaks[precision], moved / peaks["bandwidth"])


def fused_operations(path):
    """Floating-point operations for an atom of water: of the fitting net, and in all."""
    artefact, (coords, types, box) = Artefact(path), water()
    (program,) = (each for each in artefact.programs if each.kind == "fused")
    arrays = safetensors.numpy.load(artefact.read(program.members["tables"]))
    vec = coords[:, None] - coords
    vec -= np.round(vec @ np.linalg.inv(box)) @ box
    edges = (np.linalg.norm(vec, axis=2) < artefact.info.cutoff).sum(1) - 1
    net = rest = 0
    for t, count in zip(types, edges, strict=True):
        prefix = f"center.{t}.reduced.layer."
        net += 4 * sum(value.size for name, value in arrays.items() if name.startswith(prefix) and "matrix" in name)
        rest += 2 * (EDGE_FMAS * count * program.details["channels"][t] + PAIR_FMAS * program.details["net_inputs"][t])
    return net / len(types), (net + rest) / len(types)


class _Products(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, aten = function(*args, **(kwargs or {})), torch.ops.aten
        if function.overloadpacket in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
            self.operations += 2 * result.numel() * args[-1].shape[-2]
        return result


@contextmanager
def counting_products():
    """Counts the operations of matrix products alone, so the floor that follows errs on the low side."""
    with mock.patch.object(products, "suits_onednn", return_value=False), _Products() as counter:
        yield counter


def product_operations(path):
    """For the energy and forces of an atom of water."""
    runtime, frame = Runtime(load(path), "cpu", threads=1), water()
    with counting_products() as counter:
        runtime.evaluate(*frame)
    return counter.operations / len(frame[0])
