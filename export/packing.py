"""Puts built programs into an artefact, and opens one as a user would get it."""

import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import torch

from ..model.formats import artefact_members
from ..model.potential import Potential
from ..runtime.artefact import Artefact, ProgramEntry, write_artefact
from ..runtime.backends.engine_backend import EngineBackend
from ..runtime.backends.opening import open_program
from ..runtime.host.machine import Unloadable
from .lower import CannotBuild


class Built(NamedTuple):
    entry: ProgramEntry
    members: dict[str, bytes]  # by their names in the zip


def write(path: Path, model: Potential, programs: list[Built], grade: Built | None = None) -> None:
    members = artefact_members(model)
    for program in filter(None, (*programs, grade)):
        members |= program.members
    versions = {name: metadata.version(name) for name in ("dpaot", "torch")}
    write_artefact(path, model.info, [program.entry for program in programs], members, versions, grade and grade.entry)


def reloaded(model: Potential, program: Built, device: str = "cpu") -> EngineBackend:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / "trial", model, [program])
        artefact = Artefact(Path(folder) / "trial")
        try:
            return open_program(artefact, artefact.programs[0], device, torch.get_num_threads())
        except Unloadable as error:
            raise CannotBuild(str(error)) from error
