"""Opens the fastest program of an artefact that can run here."""

import warnings
from dataclasses import replace

from ..artefact import Artefact, ProgramEntry
from ..artefact.selection import Candidate, candidates, verdict
from ..host.forks import fork_safe
from ..host.machine import Unloadable
from .engine_backend import EngineBackend, FusedBackend


def open_program(artefact: Artefact, program: ProgramEntry, device: str, threads: int) -> EngineBackend:
    if program.kind in ("fused", "native") and program.device == "cpu":
        return FusedBackend(artefact.info, artefact.path, threads, program.kind)
    from .torch_programs import open_in_torch  # torch takes seconds to import, and those do without

    return fork_safe(open_in_torch)(artefact, program, device, threads)


def open_fastest(artefact: Artefact, device: str, backend: str, threads: int) -> tuple[Candidate, EngineBackend]:
    passed: list[Candidate] = []
    for each in candidates(artefact, device, backend):
        if not each.obstacle:
            try:
                opened = open_program(artefact, each.program, each.device, threads)
            except Unloadable as error:
                each = replace(each, obstacle=str(error))
            else:
                if notice := verdict(artefact, device, backend, passed):
                    warnings.warn(notice, RuntimeWarning, stacklevel=4)
                return each, opened
        passed.append(each)
    reason = verdict(artefact, device, backend, passed)
    raise RuntimeError(reason) if passed else ValueError(reason)
