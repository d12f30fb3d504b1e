"""Moves the run that a folder holds to old-run-N, before another takes its names.

The whole run is first linked or copied there, and the folder gets its name in one step. The originals go only once
the new run has a checkpoint. So wherever a kill falls, one of the two places has the earlier run whole.
"""

import json
import os
import re
import shutil
import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....runtime.host.files import PathLike, is_same_file, write_text
from ...formats import ModelFile
from ..inputs.multitask import parse_options
from .run_files import RunFiles
from .saving import POINTER

PREFIX = "old-run-"
OWN_INPUT = "input.json"


def state_in(checkpoint: Path) -> dict[str, Any] | None:
    """The state of the run, or None for a model alone. A damaged file raises ValueError or FileNotFoundError."""
    with warnings.catch_warnings(action="ignore"):
        file = ModelFile(checkpoint)
        file.model(next(iter(file.heads), None))  # a file may be whole, and its weights no use
    return file.training


class EarlierRun:
    """The files that stand in the way of `new`, and the others of their run."""

    def __init__(self, new: RunFiles) -> None:
        self._new = new
        self.state = self._newest_state()
        self._own = self._own_files()
        self.checkpoints, self.history = new.checkpoints(), new.history()
        paths = [*self.checkpoints, *self.history, *new.plots(), *new.records]
        if self._own:
            others = [*self._own.checkpoints(), *self._own.history(), *self._own.plots(), *self._own.records]
            paths += filter(_is_here, others)  # a copied folder may still name the files of its original
        distinct = {_place(path): path for path in reversed(paths) if path.is_file() or path.is_symlink()}
        self._versions = {path: _version(path) for path in reversed(distinct.values())}

    @property
    def paths(self) -> list[Path]:
        return list(self._versions)

    def _newest_state(self) -> dict[str, Any]:
        for path in self._new.series.existing():
            with suppress(ValueError, OSError):
                return state_in(path) or {}
        return {}

    def _own_files(self) -> RunFiles | None:
        """Its input may have given other names than the new one does."""
        if "input" not in self.state:
            return None
        try:
            options = parse_options(json.loads(self.state["input"]), "its input")
        except ValueError:  # of a later release
            return None
        own = RunFiles(options, self.state["output"])
        is_saved_here = _place(own.series.link) == _place(self._new.series.link)
        return own if is_saved_here else None  # else the user put the checkpoint of another run here

    def keep(self) -> Path:
        """Makes the copy, and returns its folder."""
        scratch = Path(f".{PREFIX}{self._new.series.link.name}.tmp")
        shutil.rmtree(scratch, ignore_errors=True)  # of a run that was killed here
        try:
            for path in self.paths:
                self._copy(path, scratch)
            self._make_usable(scratch)
            return _with_free_name(scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _copy(self, path: Path, folder: Path) -> None:
        copy = folder / _inside(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            target = Path(os.path.realpath(path))
            twin = next((other for other in self.paths if _place(other) == target), None)
            copy.symlink_to(os.path.relpath(folder / _inside(twin), copy.parent) if twin else target)
            return
        if path.suffix == ".pt":  # a checkpoint is never changed in place, so a hard link is as good as a copy
            with suppress(OSError):
                copy.hardlink_to(path)
                return
        shutil.copy2(path, copy)

    def _make_usable(self, folder: Path) -> None:
        """Adds what `dp freeze` and `dp train --resume` need there."""
        link = folder / _inside(self._new.series.link)
        if link.exists():
            newest = link.resolve()
            name = newest.relative_to(folder.resolve()) if newest.is_relative_to(folder.resolve()) else newest
            write_text(folder / POINTER, str(name))
        if self._own and not (folder / OWN_INPUT).exists():
            write_text(folder / OWN_INPUT, json.dumps(_input_one_folder_down(self.state["input"]), indent=2) + "\n")

    def remove(self, staying: Collection[PathLike]) -> None:
        """Removes the originals, but for those that the new run has replaced already."""
        spared = {_place(Path(path)) for path in staying}
        for path, version in self._versions.items():
            with suppress(FileNotFoundError):
                if _place(path) not in spared and _version(path) == version:
                    path.unlink()


def _input_one_folder_down(text: str) -> dict[str, Any]:
    """It finds the same data, and writes nothing outside its folder."""
    document = json.loads(text)
    training = document["training"]
    for data in training["data_dict"].values() if "data_dict" in training else [training]:
        for section in filter(None, [data["training_data"], data["validation_data"]]):
            paths = section["systems"]
            section["systems"] = [path if path.startswith("~") else os.path.join("..", path) for path in paths]
    for key in ("save_ckpt", "disp_file"):
        training[key] = str(_inside(Path(training[key])))
    for key in ("save_dir", "tensorboard_log_dir"):
        training[key] = training[key] and str(_folder_inside(Path(training[key])))
    return document


def _with_free_name(scratch: Path) -> Path:
    matches = [re.fullmatch(rf"{PREFIX}([0-9]+)", name) for name in os.listdir()]
    number = max((int(match[1]) for match in matches if match), default=0)
    while True:
        number += 1
        folder = Path(f"{PREFIX}{number}")
        try:
            return scratch.rename(folder)
        except OSError:
            if not folder.exists():  # else a run with other names has just taken it
                raise


def _place(path: Path) -> Path:
    """The entry itself, however its folder is spelled. A link is not followed."""
    return path.parent.resolve() / path.name


def _version(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns


def _is_here(path: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(Path.cwd())


def _inside(path: Path) -> Path:
    """Where the file lies in old-run-N."""
    return _folder_inside(path.parent) / path.name


def _folder_inside(folder: Path) -> Path:
    if is_same_file(folder, "."):
        return Path()
    return Path(os.path.relpath(folder)) if _is_here(folder) else Path(folder.resolve().name)
