"""`export`: builds the programs, checks each from the written file, and only then names the file."""

import math
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import torch

from ..model import Model, load
from ..model.checkpoint import artefact_members, find_model
from ..runtime.artefact import KINDS, Artefact, ProgramEntry, is_artefact, write_artefact
from ..runtime.files import PathLike, atomic_path, check_writable
from ..runtime.host import why_unusable
from ..runtime.runtime import Backend, open_program
from ..runtime.torch_backend import TorchBackend
from . import aoti, probes
from .check import Reference
from .fused.build import FusedBuilder, OutOfReach, why_too_large
from .fused.form import why_not_fused

TOLERANCES = {"float64": 1e-6, "float32": 1e-4}  # eV/A
ROUNDING_ALLOWANCE = 10  # how far an exact program may stray, in rounding errors of the eager model

Built = tuple[ProgramEntry, dict[str, bytes]]


def export(
    model: PathLike | Model,
    output: PathLike | None = None,
    *,
    programs: Sequence[str] | None = None,
    device: str = "cpu",
    precision: str | None = None,
    head: str | None = None,
    tolerance: float | None = None,
    data: PathLike | None = None,
    elements: Sequence[str] | None = None,
    report: Callable[[str], None] = lambda line: None,
) -> Path:
    """Writes an artefact and returns its path. The arguments are those of `dp-export`.

    `report` is called with a line of text as each stage begins.
    """
    _check_arguments(programs, device, precision, tolerance)
    source = None if isinstance(model, Model) else find_model(model)
    target = _target(source, output, changes_model=bool(precision or elements))
    original = model if isinstance(model, Model) else load(model, head)
    model = _adapted(original, precision, elements)

    built = _inherited(source) if source and is_artefact(source) and model is original else {}
    kinds = _kinds(model, programs)
    if programs is None:  # what runs here stays: fused may have been tuned with options that are not repeated
        kept = {entry.kind for entry, _ in built.values() if not why_unusable(entry)}
        kinds = [kind for kind in kinds if kind not in kept or (kind == "fused" and (tolerance or data))]
    if "aoti" in kinds:
        aoti.check_compiler()

    if "fused" in kinds:
        report("fitting the fused program")
        try:
            entry, members = _fused(model, tolerance, data)
            built[entry.key] = entry, members
        except OutOfReach as reason:
            problem = f"the fused program cannot meet the tolerance: {reason}"
            if kinds == ["fused"]:
                raise ValueError(f"{problem}. Raise --tolerance, or use the aoti program") from None
            warnings.warn(f"{problem}. It is left out; raise --tolerance to have it", RuntimeWarning, stacklevel=2)
    if "aoti" in kinds:
        report("compiling the aoti program")
        entry, members = _aoti(model)
        built[entry.key] = entry, members

    with atomic_path(target) as scratch:
        _write(scratch, model, list(built.values()))
        Artefact(scratch).verify()
    return target


def _check_arguments(
    programs: Sequence[str] | None, device: str, precision: str | None, tolerance: float | None
) -> None:
    if programs is not None and (isinstance(programs, str) or not programs or set(programs) - set(KINDS)):
        raise ValueError(f"programs must be a list of one or more of {', '.join(KINDS)}, not {programs!r}")
    if device not in ("cpu", "auto"):
        raise ValueError(f"programs can be exported for the device cpu only, not {device!r}")
    if precision not in (None, *TOLERANCES):
        raise ValueError(f"the precision must be float32 or float64, not {precision!r}")
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise ValueError(f"the tolerance must be a positive force error in eV/A, not {tolerance}")


def _target(source: Path | None, output: PathLike | None, changes_model: bool) -> Path:
    if output is not None:
        target = Path(output)
    elif source is None:
        raise ValueError("a loaded model has no file name to go by; give `output`")
    else:
        target = source if is_artefact(source) else source.with_name(f"{source.stem.removesuffix('.ckpt')}.dpaot")
    check_writable(target)
    if source and target.exists() and target.samefile(source) and (changes_model or not is_artefact(source)):
        raise ValueError(f"the output would replace {source} and lose part of it; give another name with -o")
    return target


def _adapted(model: Model, precision: str | None, elements: Sequence[str] | None) -> Model:
    if precision is None and model.precisions - set(TOLERANCES):
        precision = "float32"
        warnings.warn("programs have no half precision; exporting in float32", RuntimeWarning, stacklevel=3)
    if precision is not None and model.precisions != {precision}:
        model = model.in_precision(precision)
    return model if elements is None else model.with_elements(elements)


def _kinds(model: Model, programs: Sequence[str] | None) -> list[str]:
    obstacle = why_not_fused(model)
    if not obstacle and (obstacle := why_too_large(model)) and programs is None:
        warnings.warn(f"the fused program, by far the fastest, is left out: {obstacle}", RuntimeWarning, stacklevel=3)
    if programs is None:
        return [kind for kind in KINDS if kind != "fused" or not obstacle]
    if "fused" in programs and obstacle:
        raise ValueError(f"this model can have no fused program: {obstacle}")
    return [kind for kind in KINDS if kind in programs]


def _inherited(source: Path) -> dict[tuple[str, ...], Built]:
    artefact = Artefact(source)
    return {
        entry.key: (entry, {name: artefact.read(name) for name in entry.members.values()})
        for entry in artefact.programs
    }


def _write(path: Path, model: Model, programs: list[Built]) -> None:
    members = artefact_members(model)
    for _, files in programs:
        members |= files
    versions = {name: metadata.version(name) for name in ("dpaot", "torch")}
    write_artefact(path, model.info, [entry for entry, _ in programs], members, versions)


def _reloaded(model: Model, program: Built) -> Backend:
    """The program as a user gets it: written to a file and opened by the runtime."""
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder) / "trial", model, [program])
        artefact = Artefact(Path(folder) / "trial")
        return open_program(artefact, artefact.programs[0], torch.get_num_threads())


def _fused(model: Model, tolerance: float | None, data: PathLike | None) -> Built:
    if data is None:
        reach = probes.reach_of(model)
        tuning, unseen = (probes.dense_frames(model, reach, seed) for seed in (0, 1))
    else:
        frames, reach = probes.data_frames(model, data)
        tuning, unseen = frames[::2], frames[1::2]
    extras = probes.small_frames(model, reach)
    builder = FusedBuilder(model, reach, Reference(model, tuning + extras))
    reference = Reference(model, tuning + unseen + extras)
    aim = TOLERANCES[model.info.precision] if tolerance is None else tolerance
    # Where float32 itself misses the default, a program no worse than the eager model is still worth having.
    rounding = reference.rounding()["forces"] if tolerance is None and model.info.precision == "float32" else 0.0

    for margin in (1, 4, 16):
        entry, members = builder.build(aim / margin)
        errors = reference.errors(_reloaded(model, (entry, members)))
        if max(errors.values()) <= aim:
            break
    else:
        if not max(errors.values()) <= rounding:
            raise OutOfReach(f"its force error is {errors['forces']:.1e} eV/A in {entry.precision}, above {aim:g}")
        warnings.warn(
            f"float32 rounding alone moves this model's forces by {rounding:.1e} eV/A on the test frames. The fused "
            f"program is within {errors['forces']:.1e}; for less, export with --precision float64",
            RuntimeWarning,
            stacklevel=3,
        )
    details = {**entry.details, "tolerance": aim, "measured_on": "generated frames" if data is None else "data"}
    return replace(entry, error=errors, details=details), members


def _aoti(model: Model) -> Built:
    reach = probes.reach_of(model)
    traced, *others = probes.dense_frames(model, reach, 0)
    entry, members = aoti.build_aoti(model, [traced, *probes.small_frames(model, reach)])
    backend = _reloaded(model, (entry, members))
    assert isinstance(backend, TorchBackend)
    reference = Reference(model, others[:3] + probes.small_frames(model, reach))
    errors, rounding = reference.errors(backend), reference.rounding()
    found = {**errors, "outputs with ghost atoms": reference.ghost_error(backend)}
    for name, error in found.items():
        if not error <= ROUNDING_ALLOWANCE * rounding.get(name, max(rounding.values())):
            raise RuntimeError(
                f"the compiled aoti program differs from the model by {error:.1e} in {name}, so nothing was written. "
                "Try another compiler or version of torch, or `--programs fused`"
            )
    return replace(entry, error=errors), members
