"""Takes a folder over for a run, and loses nothing that it holds."""

import filecmp
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ....runtime.host.files import PathLike, check_writable, is_same_file
from ..task import Say
from .earlier_run import EarlierRun
from .locks import locked
from .run_files import RunFiles
from .saving import POINTER


class RunFolder:
    def __init__(
        self, files: RunFiles, source: PathLike | None, model: Path | None, resumed: dict[str, Any] | None
    ) -> None:
        """The run reads the input `source`, and starts from the file `model`. In a restart, its state is `resumed`."""
        self.files, self._source, self._model, self._resumed = files, source, model, resumed
        self._step: int = resumed["step"] if resumed else 0

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Checks that the run can write all its files, and keeps other runs from them."""
        files = self.files
        files.refuse_clashes(self._source, self._model)
        made = {os.path.realpath(folder) for folder in files.folders()}
        for path in files.by_purpose().values():
            if path.parent.exists() or os.path.realpath(path.parent) not in made:
                check_writable(path)
        for folder in files.folders():
            folder.mkdir(parents=True, exist_ok=True)
        with locked(files.exclusive()):
            files.series.prepare()
            files.averaged_series.prepare()
            yield

    def has_own_start(self) -> bool:
        """Whether this is a restart from one of the folder's numbered checkpoints, under any name."""
        return self._restarts_from(self.files.series.file(self._step))

    def _restarts_from(self, checkpoint: Path) -> bool:
        if not (self._resumed and self._model and checkpoint.is_file()):
            return False
        return is_same_file(self._model, checkpoint) or filecmp.cmp(self._model, checkpoint, shallow=False)

    def goes_straight_on(self) -> bool:
        """Whether this is a restart from the folder's newest checkpoint, which replaces nothing."""
        series = self.files.series
        if not self.has_own_start() or max(series.numbered()) > self._step:
            return False
        if os.path.lexists(series.link) and series.linked_step() is None:
            return self._restarts_from(series.link)
        return True

    def point_to_start(self) -> None:
        self.files.series.point_to(self._step, with_pointer=True)
        if self.files.averaged_series.file(self._step).exists():
            self.files.averaged_series.point_to(self._step)

    def mend_links(self) -> None:
        """For a finished run that was killed just after it wrote its last checkpoint."""
        series = self.files.series
        if not self.goes_straight_on():
            return
        pointed = POINTER.read_text(errors="replace") if POINTER.is_file() else ""
        if not self._restarts_from(series.link) or series.step_of(Path(pointed)) not in (None, self._step):
            with self.claimed():
                self.point_to_start()

    def earlier_run(self) -> EarlierRun | None:
        """What has to be kept elsewhere before this run writes anything."""
        if self.goes_straight_on():
            return None
        earlier = EarlierRun(self.files)
        is_only_input = all(self._source and is_same_file(path, self._source) for path in earlier.paths)
        return None if is_only_input else earlier

    @contextmanager
    def replacing(self, earlier: EarlierRun | None, say: Say) -> Iterator[None]:
        """The block puts the first checkpoint of this run in place."""
        if earlier is None:
            yield
            return
        inherited = self._inherited(earlier)
        kept = earlier.keep()
        what = "the earlier run" if earlier.checkpoints else ", ".join(map(str, earlier.paths))
        say(f"{'copied' if inherited else 'moved'} {what} to {kept}")
        yield
        earlier.remove(staying=[*inherited, *self._inputs(earlier)])

    def _inputs(self, earlier: EarlierRun) -> list[Path]:
        return [path for path in earlier.paths if self._source and is_same_file(path, self._source)]

    def _inherited(self, earlier: EarlierRun) -> list[Path]:
        """The files that a restart goes on with."""
        if not self._resumed:
            return []
        if any(map(self._restarts_from, earlier.checkpoints)):
            both = self.files.series, self.files.averaged_series
            so_far = [path for series in both for step, path in series.numbered().items() if step <= self._step]
            return [*so_far, *earlier.history]
        is_same_run = "run" in self._resumed and self._resumed["run"] == earlier.state.get("run")
        if not earlier.checkpoints or (is_same_run and self._step <= earlier.state["step"]):
            return earlier.history
        return []
