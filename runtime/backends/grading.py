"""Serves a runtime's extrapolation grade, whichever backend gives its forces."""

from typing import Any

from .. import library
from ..artefact import Artefact
from ..frames import Frame
from ..host.forks import fork_safe
from ..info import ModelInfo
from .engine_backend import EngineBackend, GradeBackend


class Grading:
    """Without a backend, it has no grade to serve."""

    def __init__(self, info: ModelInfo, backend: EngineBackend | None) -> None:
        self._info = info
        self._backend = backend

    @property
    def has_grade(self) -> bool:
        return self._backend is not None

    def of_frames(self, frames: list[Frame]) -> list[Any]:
        """[N] for each. The warnings are left unfetched, as the forces give the same."""
        backend = self._backend
        if backend is None:
            raise ValueError(no_grade(self._info))
        if isinstance(backend, GradeBackend):
            (results,) = backend.compute([backend], [frame.on_host() for frame in frames], False)
        else:
            (results,) = fork_safe(backend.compute)([backend], frames, False)
        return [result.extrapolation for result in results]


def no_grade(info: ModelInfo) -> str:
    """What to tell a caller who asks for the grade of a model that has none."""
    return library.ask("no grade", model=info.to_manifest())


def grading_of_artefact(artefact: Artefact, threads: int) -> Grading:
    return Grading(artefact.info, GradeBackend(artefact.info, artefact.path, threads) if artefact.grade else None)


def grading_of_model(model: Any, device: str, threads: int) -> Grading:
    """For a model from `load`, which it takes over."""
    from .torch_programs import take_over

    return Grading(model.info, take_over(model.grader(), device, threads) if model.grade else None)
