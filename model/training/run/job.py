"""What a call of `train` asks for, once the folder has been looked at."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....runtime.host.files import PathLike
from ...formats import find_model
from ..start import Start
from ..task import Say
from .locks import refuse_if_locked
from .resuming import origin_of, resumed_start
from .run_files import RunFiles, options_in


@dataclass(frozen=True)
class Job:
    source: PathLike | None = None  # the input
    output: PathLike | None = None  # gets the input with its defaults filled in
    start: Start = field(default_factory=Start)
    is_resumed: bool = False  # `start` was then found in the folder, and not asked for

    @property
    def model(self) -> Path | None:
        return None if self.start.path is None else find_model(self.start.path)

    def origins(self, known: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The files that the run was asked to start or restart from, this time included."""
        if self.start.path is None or self.is_resumed:
            return known
        origin = origin_of(self.start)
        others = [each for each in known if (each["mode"], each["name"]) != (origin["mode"], origin["name"])]
        return [*others, origin]


def plan_job(source: PathLike, start: Start, output: PathLike | None, resume: bool, say: Say) -> Job:
    """Refuses a second run now, as reading the data may take long."""
    options = options_in(source)
    if options is None:
        if resume and Path(source).exists() and not Path(source).is_file():
            raise ValueError(f"--resume reads the input twice, so {source} must be a file")
        return Job(source, output, start)
    files = RunFiles(options, output)
    refuse_if_locked(files.exclusive())
    if resume and (restart := resumed_start(files.series, start, say)):
        return Job(source, output, restart, is_resumed=True)
    return Job(source, output, start)
