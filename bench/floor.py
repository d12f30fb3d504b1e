"""The least time that this machine needs for a piece of work: its operations at the peak that floor.cpp measures."""

import functools
import itertools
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

from dpaot.model.nn import products
from dpaot.runtime.artefact import Artefact

LIST_BYTES = 4 * 214 + 48  # that an atom of water must move: its list with a skin of 2 A, its position and its force
# For each channel of an edge: the quintic and four moments; then the quintic, its slope, and eight sums.
EDGE_FMAS = (5 + 4) + (9 + 8)
TERM_FMAS = (1 + 4) + (3 + 8)  # the same for each term of the series, from its recurrence
CHANNEL_FMAS = 5 + 9 + 4  # of DPA-4C: the quintic; the quintic and its slope; the scale and shift by type, and f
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


def _distances():
    """[N, N - 1], from each atom of water to the nearest images of the others."""
    coords, _, box = water()
    vec = coords[:, None] - coords
    vec -= np.round(vec @ np.linalg.inv(box)) @ box
    return np.sort(np.linalg.norm(vec, axis=2))[:, 1:]


def _program_of(path, kind, member):
    artefact = Artefact(path)
    (program,) = (each for each in artefact.programs if each.kind == kind)
    return artefact, program, safetensors.numpy.load(artefact.read(program.members[member]))


def _size(arrays, prefix, *endings):
    return sum(value.size for name, value in arrays.items() if name.startswith(prefix) and name.endswith(endings))


def _net_fmas(arrays, t):
    """There and back, with the factors of the layers that have them."""
    total = 0
    for layer in itertools.count():
        whole = _size(arrays, f"center.{t}.reduced.layer.{layer}.", "matrix")
        if not whole:
            return total
        prefix = f"center.{t}.reduced.factors.{layer}."
        total += 2 * (_size(arrays, prefix, "left", "mix") or whole) + _size(arrays, prefix, "sketch")


def fused_operations(path):
    """Floating-point operations for an atom of water, if the factors fit it."""
    artefact, program, arrays = _program_of(path, "fused", "tables")
    details, cutoff, types = program.details, artefact.info.cutoff, water()[1]
    fmas = 0
    for t, distances in zip(types, _distances(), strict=True):
        n_near = np.sum(distances < details.get("series_from", cutoff))
        n_far = np.sum(distances < cutoff) - n_near
        channels, terms = details["channels"][t], details.get("series_terms", 0)
        fmas += EDGE_FMAS * n_near * channels
        fmas += TERM_FMAS * n_far * terms + 8 * terms * channels * len(artefact.info.type_map)
        fmas += PAIR_FMAS * details["net_inputs"][t] + _net_fmas(arrays, t)
    return 2 * fmas / len(types)


def compact_operations(path):
    """The same for DPA-4C without modes: its edges, its polynomials, and its net there and back."""
    artefact, _, arrays = _program_of(path, "fused", "tables")
    widths = arrays["widths"].tolist()
    n_sums = sum((2 * degree + 1) * width for degree, width in enumerate(widths))
    n_edges = np.mean(np.sum(_distances() < artefact.info.cutoff, axis=1))
    of_edges = n_edges * (CHANNEL_FMAS * widths[0] + 3 * n_sums)
    return 2 * (of_edges + 3 * arrays["terms.factors"].size + 2 * _size(arrays, "net.layer.", "matrix"))


def lone_atom_operations(path):
    """Of the net of `fused`: the first factors, which show that they do not fit, and then the whole net."""
    arrays, fmas = _program_of(path, "fused", "tables")[2], []
    for t in water()[1]:
        whole = _size(arrays, f"center.{t}.reduced.layer.", "matrix")
        fmas.append(2 * whole + _size(arrays, f"center.{t}.reduced.factors.0.", "left", "mix", "sketch"))
    return 2 * np.mean(fmas)


def native_operations(path):
    """Of the matrix products alone, for an atom of water."""
    artefact, program, arrays = _program_of(path, "native", "arrays")
    plan, distances = json.loads(artefact.read(program.members["plan"])), _distances()
    items = [1]  # of each domain
    for each in plan["lists"]:
        n_near = np.sum(distances < min(each["reach"], artefact.info.cutoff), axis=1)
        n_edges = np.minimum(n_near, sum(each["cap"]) or np.inf)
        items += [np.mean(n_edges), np.mean(n_edges**2)]

    def fmas(instruction):
        match instruction["do"]:
            case "linear":
                return arrays[instruction["out"]].size * arrays[instruction["weights"]].shape[1]
            case "product":
                return arrays[instruction["out"]].size * arrays[instruction["a"]].shape[1]
            case "slot product":
                return arrays[instruction["A"]["columns"]].size * items[2 + 2 * instruction["list"]]
        return 0

    total = 0
    for step in itertools.chain(*plan["stages"]):
        total += items[step["loop"]] * sum(map(fmas, step["body"]))
        total += items[step["loop"] - 1] * sum(map(fmas, step["before"] + step["after"]))
    return 2 * total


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
