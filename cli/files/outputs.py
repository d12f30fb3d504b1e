"""Tells what was written, and keeps an output from replacing an input or a model of DeePMD-kit."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from ...model.formats.checkpoint import FORMAT
from ...runtime.artefact import Artefact, is_artefact
from ...runtime.artefact.selection import obstacle
from ...runtime.host.files import check_writable, is_same_file
from ..backends import BACKENDS

FROZEN_SUFFIXES = {suffix for backend in BACKENDS for suffix in backend.suffixes}
DEEPMD_SUFFIXES = FROZEN_SUFFIXES | {".pt", ".pbtxt"}
ERROR_UNITS = {"forces": " eV/A", "atom_energy": " eV", "force_mag": " eV/uB"}


def announce(path: Path) -> Artefact:
    artefact = Artefact(path)
    print(wrote(path), *program_lines(artefact), sep="\n")
    return artefact


def program_lines(artefact: Artefact) -> list[str]:
    lines = []
    for program in artefact.programs:
        errors = ", ".join(f"{name} {value:.1e}{ERROR_UNITS.get(name, '')}" for name, value in program.error.items())
        lines.append(
            f"  {program.kind}: {program.device}, {program.target}, {program.precision}; largest error: {errors}"
        )
        if program.details:
            lines.append("    " + ", ".join(f"{key} {_brief(value)}" for key, value in program.details.items()))
        if reason := obstacle(program, program.device.replace("any", "cpu")):
            lines.append(f"    cannot run here: {reason}")
    return lines


def _brief(value: object) -> object:
    if isinstance(value, list) and value and all(isinstance(each, int) for each in value):
        return f"up to {max(value)}"
    return f"{value:.3g}" if isinstance(value, float) else value


def wrote(path: Path) -> str:
    if path.suffix in DEEPMD_SUFFIXES:
        return f"wrote {path} in dpaot's format, which DeePMD-kit cannot read"
    return f"wrote {path}"


def refuse_replacing(source: Path, target: Path) -> None:
    if source.exists() and is_same_file(source, target):
        raise ValueError(f"the output would replace {source}; give the output another name")


@contextmanager
def sparing_deepmd_model(target: Path) -> Iterator[None]:
    """Moves a model of DeePMD-kit out of the way of `target`, and back if the block fails."""
    if target.suffix not in DEEPMD_SUFFIXES or not target.is_file() or _is_ours(target):
        yield
        return
    check_writable(target)
    aside = _free_name(target)
    target.rename(aside)
    print(f"{target} is not a file of dpaot, so it is kept as {aside}")
    try:
        yield
    except BaseException:
        aside.replace(target)
        print(f"{target} is back in its place")
        raise


def _is_ours(path: Path) -> bool:
    if is_artefact(path):
        return True
    with path.open("rb") as file:
        start = file.read(1024)
    return zipfile.is_zipfile(path) and FORMAT.encode() in start  # a checkpoint's first entry, uncompressed


def _free_name(path: Path) -> Path:
    """It keeps the suffix, which DeePMD-kit goes by."""
    marks = ("deepmd" if number == 1 else f"deepmd-{number}" for number in count(1))
    names = (path.with_suffix(f".{mark}{path.suffix}") for mark in marks)
    return next(name for name in names if not os.path.lexists(name))
