"""DeePMD-kit's functions for the deviation between M models, over F frames of N atoms."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..committee import Committee, spread
from ..deviation_file import deviation_table, deviation_text
from ..frames import Floats, Frame
from ..host.files import PathLike, append_text
from ..runtime import Runtime
from .arguments import frames_of
from .evaluators import DeepPot


def calc_model_devi(
    coord: Any,
    box: Any,
    atype: Any,
    models: Sequence[DeepPot | PathLike],
    fname: PathLike | None = None,
    frequency: int = 1,
    mixed_type: bool = False,
    fparam: Any = None,
    aparam: Any = None,
    real_data: Mapping[str, Any] | None = None,
    atomic: bool = False,
    relative: float | None = None,
    relative_v: float | None = None,
    *,
    nopbc: bool = False,
    charge_spin: Any = None,
    spin: Any = None,
) -> Floats:
    """[F, 8], or [F, 8 + N] with `atomic`: the rows of `dp model-devi`, which are also appended to `fname`.

    real_data: labels to measure from in place of the mean: "force", and "energy" and "virial" per atom.
    nopbc:     ignore `box`, as in DeePMD-kit 2.0.
    """
    potentials = [model if isinstance(model, DeepPot) else DeepPot(model) for model in models]
    committee = _committee(potentials)
    cells = None if nopbc else box
    frames = frames_of(potentials[0]._info, coord, cells, atype, fparam, aparam, mixed_type, charge_spin, spin)
    results = committee._compute(frames, False, relative, relative_v, _labels(real_data or {}, frames))
    table = deviation_table([result.deviation for result in results], frequency, atomic)
    if fname:
        write_model_devi_out(table, fname, atomic=atomic)
    return table


def _committee(potentials: list[DeepPot]) -> Committee:
    """DeePMD-kit also takes one model, or the same one twice. A committee needs two or more, all distinct."""
    if len(potentials) == 1:
        potentials = potentials * 2  # which changes no mean
    runtimes: list[Runtime] = []
    for potential in potentials:
        repeated = potential._runtime in runtimes
        runtimes.append(copy.copy(potential._runtime) if repeated else potential._runtime)
    return Committee(runtimes)


def _labels(real_data: Mapping[str, Any], frames: list[Frame]) -> list[dict[str, Floats]]:
    """As a committee takes them: for each frame, and not per atom."""
    labels: list[dict[str, Floats]] = [{} for _ in frames]
    for name in real_data.keys() & {"energy", "force", "virial"}:
        rows = np.reshape(real_data[name], (len(frames), -1))
        for label, row, frame in zip(labels, rows, frames, strict=True):
            n_atoms = np.count_nonzero(frame.types >= 0)
            label[name] = row if name == "force" else row * n_atoms
    return labels


def write_model_devi_out(devi: Floats, fname: PathLike, header: str = "", atomic: bool = False) -> Floats:
    """Appends the rows of `calc_model_devi` to a file."""
    append_text(fname, deviation_text(devi, header, atomic))
    return devi


def calc_model_devi_f(
    fs: Any, real_f: Any = None, relative: float | None = None, atomic: bool = False
) -> tuple[Floats, ...]:
    """From forces [M, F, N, 3], the largest, least and mean deviation [F]; with `atomic` also all of them, [F, N]."""
    by_atom, origin = spread(fs, real_f)
    if relative is not None:
        by_atom /= np.linalg.norm(origin, axis=-1) + relative
    figures = by_atom.max(-1), by_atom.min(-1), by_atom.mean(-1)
    return (*figures, by_atom) if atomic else figures


def calc_model_devi_v(vs: Any, real_v: Any = None, relative: float | None = None) -> tuple[Floats, ...]:
    """From virials [M, F, 9], the largest, least and root mean square deviation [F] of their components."""
    deviation, origin = spread(np.expand_dims(vs, -1), None if real_v is None else np.expand_dims(real_v, -1))
    if relative is not None:
        deviation /= np.linalg.norm(origin, axis=-2) + relative
    return deviation.max(-1), deviation.min(-1), np.sqrt(np.square(deviation).mean(-1))


def calc_model_devi_e(es: Any, real_e: Any = None) -> Floats:
    """From energies [M, F, 1], their deviation [F]."""
    deviation, _ = spread(es, real_e)
    return deviation
