"""A model's results beside the labels of data, and their errors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...runtime import Result, Runtime
from ...runtime.declarations import HESSIAN, USUAL_OUTPUTS, kind_of
from ...runtime.frames import Floats
from ..data import Request, Sample, System
from ..potential_config import PotentialConfig
from .predictions import predictions

PER_ATOM_KEYS = ("f", "fr", "ae", "atomic")
TENSORS = ("dipole", "polar")
INVARIANTS = ("property", "dos")

Columns = dict[str, tuple[Floats, Floats]]  # key -> label and prediction, [rows, width]; NaN where no label is


class Comparison(NamedTuple):
    """Of one frame."""

    columns: Columns
    types: NDArray[np.int32]  # of the rows of the columns in PER_ATOM_KEYS; -1 for padding


def labels_to_score(config: PotentialConfig, atomic: bool) -> list[str]:
    """The atomic one comes last. For an energy, a property or a DOS it is scored only with `atomic`."""
    optional = "atom_energy", *(f"atom_{kind}" for kind in INVARIANTS)
    outputs = [output for output in config.outputs if atomic or output.name not in optional]
    outputs += [HESSIAN] if config.hessian_mode else []
    outputs.sort(key=lambda output: output.name in (*optional, "atom_tensor"))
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
    for sample, result in predictions(runtime, map(system.sample, frames), atomic, HESSIAN.name in system.labels):
        types = sample.frame.types
        if kind_of(request.outputs) in TENSORS:
            types = types[_selected(sample, request)]
        yield Comparison(_columns(sample, result, request), types)


def _columns(sample: Sample, result: Result, request: Request) -> Columns:
    kind = kind_of(request.outputs)
    if kind in INVARIANTS:
        return _invariant_columns(sample, result, request)
    columns: Columns = {}
    if kind == "energy":
        columns = _energy_columns(sample, result)
    elif kind in USUAL_OUTPUTS:
        columns = _tensor_columns(sample, result, request)
    for output in request.outputs:
        if output.name == "force_mag":
            label, prediction = _beside(sample, "force_mag", result.force_mag)
            magnetic = np.isin(sample.frame.types, list(output.types or ()))
            columns["fr"], columns["fm"] = columns.pop("f"), (label[magnetic], prediction[magnetic])
        elif output.label and output not in USUAL_OUTPUTS.get(kind, ()):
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
    if result.hessian is not None:
        real = np.repeat(sample.frame.types >= 0, 3)
        label, prediction = (each[real][:, real].reshape(-1, 1) for each in _beside(sample, "hessian", result.hessian))
        columns["h"] = label, prediction
    return columns


def _invariant_columns(sample: Sample, result: Result, request: Request) -> Columns:
    rows, total = request.outputs
    real = sample.frame.types >= 0
    label, prediction = _beside(sample, str(total.label), getattr(result, total.name)[None])
    columns = {total.name: (label, prediction)}
    if total.name == "dos":
        columns["dos/N"] = label / len(real), prediction / len(real)  # padding counts, as for an energy
    if rows.label in request.labels:
        label, prediction = _beside(sample, str(rows.label), getattr(result, rows.name).reshape(-1, rows.width))
        columns[f"a{total.name}"] = label[real], prediction[real]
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
