"""The errors of a model on labelled data, in the lines that DeePMD-kit prints."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...runtime import Result, Runtime
from ...runtime.declarations import USUAL_OUTPUTS, kind_of
from ...runtime.frames import Floats
from ..data import Request, Sample, System
from ..potential import PotentialConfig
from .predictions import predictions

# key -> the name and suffix of its lines, and its unit
ENERGY_LINES = {
    "e": ("Energy", "", "eV"),
    "e_peratom": ("Energy", "/Natoms", "eV"),
    "f": ("Force ", "", "eV/Å"),
    "v": ("Virial", "", "eV"),
    "v_peratom": ("Virial", "/Natoms", "eV"),
    "s": ("Stress", "", "eV/Å³"),
    "ae": ("Atomic ener", "", "eV"),
}
TENSOR_KEYS = ("global", "global/sqrtN", "global/N", "atomic")
PER_ATOM_KEYS = ("f", "ae", "atomic")
TENSOR_NAMES = {"dipole": "Dipole ", "polar": "Polarizability "}

Columns = dict[str, tuple[Floats, Floats]]  # key -> label and prediction, [rows, width]; NaN where no label is


class Comparison(NamedTuple):
    """Of one frame."""

    columns: Columns
    types: NDArray[np.int32]  # of the rows of the columns in PER_ATOM_KEYS; -1 for padding


def labels_to_score(config: PotentialConfig, atomic: bool) -> list[str]:
    """Those per frame first. Atomic energies are scored only with `atomic`."""
    outputs = [output for output in config.outputs if atomic or output.name != "atom_energy"]
    outputs.sort(key=lambda output: output.name in ("atom_energy", "atom_tensor"))
    return [output.label for output in outputs if output.label]


def note_on_labels(system: System, frames: list[int]) -> str:
    """Says which of the frames the figures leave out, if any."""
    has = {label: present[frames] for label, present in system.has.items()}
    n_unlabelled = int((~np.any(list(has.values()), axis=0)).sum())
    if n_unlabelled == len(frames):
        return f"the {len(frames)} frame(s) tested are unlabelled, with no {' or '.join(has)}, so nothing is scored"
    notes = [f"{n_unlabelled} of {len(frames)} frames are unlabelled, and are not scored"] if n_unlabelled else []
    for label, present in has.items():
        if 0 < present.sum() < len(frames) - n_unlabelled:
            notes.append(f"only {present.sum()} of {len(frames)} frames have the label {label}")
    return "; ".join(notes)


@dataclass
class Errors:
    """Sums over scalar entries, which pool systems by their number of entries."""

    absolute: float = 0.0
    squared: float = 0.0
    count: int = 0

    def add(self, label: Floats, prediction: Floats) -> None:
        error = (prediction - label)[~np.isnan(label)]
        self.absolute += float(np.abs(error).sum())
        self.squared += float(np.square(error).sum())
        self.count += error.size

    @property
    def mae(self) -> float:
        return self.absolute / self.count

    @property
    def rmse(self) -> float:
        return math.sqrt(self.squared / self.count)


def compare(runtime: Runtime, system: System, frames: list[int], atomic: bool) -> Iterator[Comparison]:
    """Labels beside predictions, for each of the frames."""
    request = system.request
    for sample, result in predictions(runtime, map(system.sample, frames), atomic):
        types = sample.frame.types
        if kind_of(request.outputs) in TENSOR_NAMES:
            types = types[_selected(sample, request)]
        yield Comparison(_columns(sample, result, request), types)


def _columns(sample: Sample, result: Result, request: Request) -> Columns:
    kind = kind_of(request.outputs)
    columns: Columns = {}
    if kind == "energy":
        columns = _energy_columns(sample, result)
    elif kind in USUAL_OUTPUTS:
        columns = _tensor_columns(sample, result, request)
    for output in request.outputs:
        if output.label and output not in USUAL_OUTPUTS.get(kind, ()):
            columns[output.name] = _beside(sample, output.label, getattr(result, output.name).reshape(-1, output.width))
    return columns


def _beside(sample: Sample, name: str, prediction: Floats) -> tuple[Floats, Floats]:
    return sample.labels.get(name, np.full(prediction.shape, np.nan)).reshape(prediction.shape), prediction


def _energy_columns(sample: Sample, result: Result) -> Columns:
    n = len(sample.frame.types)
    columns = {
        "e": _beside(sample, "energy", result.energy.reshape(1, 1)),
        "f": _beside(sample, "force", result.forces),
    }
    if result.stress is not None:
        columns["v"] = label, prediction = _beside(sample, "virial", result.virial.reshape(1, 9))
        columns["s"] = -label / sample.frame.volume, -prediction / sample.frame.volume
    for key in columns.keys() & {"e", "v"}:
        columns[f"{key}_peratom"] = columns[key][0] / n, columns[key][1] / n
    if result.atom_energy is not None:
        columns["ae"] = _beside(sample, "atom_ener", result.atom_energy[:, None])
    return columns


def _selected(sample: Sample, request: Request) -> NDArray[np.bool_]:
    """The atoms that have a tensor."""
    return (sample.frame.types >= 0) & ~np.isin(sample.frame.types, list(request.unlabelled_types))


def _tensor_columns(sample: Sample, result: Result, request: Request) -> Columns:
    rows, total = request.outputs[:2]
    selected = _selected(sample, request)
    n = max(int(selected.sum()), 1)
    label, prediction = _beside(sample, str(total.label), result.atom_tensor[selected].sum(0, keepdims=True))
    atomic = _beside(sample, str(rows.label), result.atom_tensor)
    return {
        "global": (label, prediction),
        "global/sqrtN": (label / math.sqrt(n), prediction / math.sqrt(n)),
        "global/N": (label / n, prediction / n),
        "atomic": (atomic[0][selected], atomic[1][selected]),
    }


def report_lines(errors: dict[str, Errors], output: str) -> list[str]:
    """A line for each figure whose label exists."""
    figures = []
    present = {key: value for key, value in errors.items() if value.count}
    for key, (name, suffix, unit) in ENERGY_LINES.items():
        if key in present:
            figures += [
                (f"{name} MAE{suffix}", present[key].mae, unit),
                (f"{name} RMSE{suffix}", present[key].rmse, unit),
            ]
    for key in TENSOR_KEYS:
        if key in present and key != "atomic":
            figures.append((f"{TENSOR_NAMES[output]} RMSE{key.removeprefix('global')}", present[key].rmse, ""))
    if "atomic" in present:
        figures.append(
            (f"{TENSOR_NAMES[output]} RMSE{' (atomic)' * ('global' in present)}", present["atomic"].rmse, "")
        )
    for key in sorted(present.keys() - {*ENERGY_LINES, *TENSOR_KEYS}):  # the model's own outputs
        figures += [(f"{key} MAE", present[key].mae, ""), (f"{key} RMSE", present[key].rmse, "")]
    return [f"{label:<19}: {value:e} {unit}".rstrip() for label, value, unit in figures]


def note_on_units(errors: dict[str, Errors]) -> list[str]:
    """A line, if there are figures whose unit only the data's maker knows."""
    has_unknown = any(value.count for key, value in errors.items() if key not in ENERGY_LINES)
    return ["# figures without a unit are in the unit of their labels"] if has_unknown else []


def detail_header(key: str, width: int) -> str:
    axes = {1: [""], 3: list("xyz"), 9: [a + b for a in "xyz" for b in "xyz"]}[width]
    stem = "" if key in ("global", "atomic") else key.removesuffix("_peratom")
    return " ".join(f"{side}_{stem}{axis}" for side in ("data", "pred") for axis in axes)
