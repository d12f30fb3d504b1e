"""The checkpoints of a run: numbered files, and a link to the newest."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....runtime.host.files import atomic_path, check_writable, write_text
from ...formats import save
from ...potential import Potential
from ..task import for_saving

POINTER = Path("checkpoint")  # holds the name of the newest checkpoint


class Series:
    """Writes PREFIX-STEP.pt, points PREFIX.pt at it, and then deletes the oldest files of this run."""

    def __init__(self, prefix: str, folder: str | None, keep: int, steps: list[int]) -> None:
        self.link, self._keep, self.steps = Path(f"{prefix}.pt"), keep, list(steps)
        self._stem = Path(folder) / Path(prefix).name if folder else Path(prefix)

    def file(self, step: int) -> Path:
        return Path(f"{self._stem}-{step}.pt")

    def step_of(self, path: Path) -> int | None:
        """None unless `path` is one of the numbered names."""
        match = re.fullmatch(rf"{re.escape(self._stem.name)}-(0|[1-9][0-9]*)\.pt", path.name)
        return int(match[1]) if match and path.parent.resolve() == self._stem.parent.resolve() else None

    def linked_step(self) -> int | None:
        return self.step_of(self.link.parent / self.link.readlink()) if self.link.is_symlink() else None

    def numbered(self) -> dict[int, Path]:
        """The files that exist, whichever run wrote them, from the highest step down."""
        steps = {self.step_of(path) for path in self._stem.parent.glob("*.pt") if not path.is_dir()}
        return {step: self.file(step) for step in sorted((step for step in steps if step is not None), reverse=True)}

    def existing(self) -> list[Path]:
        """The link, and then the numbered files."""
        return [path for path in (self.link, *self.numbered().values()) if os.path.lexists(path)]

    def prepare(self) -> None:
        unfinished = re.compile(rf"\.{re.escape(self._stem.name)}(-[0-9]+)?\.pt\.\w+\.tmp")  # of a killed run
        for folder in (self.link.parent, self._stem.parent):
            folder.mkdir(parents=True, exist_ok=True)
            for name in filter(unfinished.fullmatch, os.listdir(folder)):
                (folder / name).unlink()
        check_writable(self.link)
        check_writable(self.file(0))

    def after(self, step: int) -> list[int]:
        """The steps that have a file once `step` is saved."""
        return [*(old for old in self.steps if old < step), step][-self._keep :]

    def write(self, step: int, models: Mapping[str, Potential], training: dict[str, Any] | None = None) -> None:
        save(self.file(step), for_saving(models), training)
        self.point_to(step, with_pointer=training is not None)
        kept = self.after(step)
        for old in self.steps:
            if old < step and old not in kept:
                self.file(old).unlink(missing_ok=True)
        self.steps = kept

    def point_to(self, step: int, with_pointer: bool = False) -> None:
        file = self.file(step)
        with atomic_path(self.link) as scratch:
            try:
                scratch.symlink_to(os.path.relpath(file.parent.resolve() / file.name, self.link.parent.resolve()))
            except OSError:  # a file system without links
                shutil.copyfile(file, scratch)
        if with_pointer:
            write_text(POINTER, str(file))


def averaged_prefix(prefix: str) -> str:
    """model.ckpt -> model_ema.ckpt"""
    path = Path(prefix)
    return str(path.with_name(f"{path.stem}_ema{path.suffix}"))
