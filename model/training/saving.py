"""The checkpoints of a run: numbered files, and a link to the newest."""

import glob
import itertools
import os
import shutil
from pathlib import Path
from typing import Any

from ...runtime.files import atomic_path, check_writable, write_text
from ..formats import save
from ..model import Model


class Series:
    """Writes PREFIX-STEP.pt, points PREFIX.pt at it, and then deletes the oldest files of this run."""

    def __init__(self, prefix: str, folder: str | None, keep: int, steps: list[int]) -> None:
        self.link, self._keep, self.steps = Path(f"{prefix}.pt"), keep, list(steps)
        self._stem = Path(folder) / Path(prefix).name if folder else Path(prefix)

    def file(self, step: int) -> Path:
        return Path(f"{self._stem}-{step}.pt")

    def prepare(self) -> None:
        for path in (self.link, self._stem):
            path.parent.mkdir(parents=True, exist_ok=True)
            for leftover in path.parent.glob(f".{glob.escape(self._stem.name)}*.pt.*.tmp"):  # of a killed run
                leftover.unlink()
        check_writable(self.link)
        check_writable(self.file(0))

    def set_aside(self) -> Path | None:
        """Renames a file that stands in the link's place, as no numbered one may hold its weights."""
        if self.link.is_symlink() or not self.link.exists():
            return None
        names = (self.link.with_suffix(f".old-{k}.pt") for k in itertools.count(1))
        return self.link.rename(next(name for name in names if not name.exists()))

    def after(self, step: int) -> list[int]:
        """The steps that have a file once `step` is saved."""
        return [*(old for old in self.steps if old < step), step][-self._keep :]

    def write(self, step: int, model: Model, training: dict[str, Any] | None = None) -> None:
        save(self.file(step), model, training)
        with atomic_path(self.link) as scratch:
            try:
                scratch.symlink_to(os.path.relpath(self.file(step).resolve(), self.link.parent.resolve()))
            except OSError:  # a file system without links
                shutil.copyfile(self.file(step), scratch)
        if training is not None:
            write_text("checkpoint", str(self.file(step)))
        kept = self.after(step)
        for old in self.steps:
            if old < step and old not in kept:
                self.file(old).unlink(missing_ok=True)
        self.steps = kept


def averaged_prefix(prefix: str) -> str:
    """model.ckpt -> model_ema.ckpt"""
    path = Path(prefix)
    return str(path.with_name(f"{path.stem}_ema{path.suffix}"))
