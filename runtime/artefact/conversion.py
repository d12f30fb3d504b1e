"""Lets any model file run: it is converted to an artefact once, in a process of its own, and kept in the cache."""

import hashlib
import json
import os
import secrets
import shlex
import subprocess
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ..host import gpu
from ..host.compiler import cache_folder
from ..host.files import PathLike, atomic_path, write_text
from ..host.machine import native_requirements
from . import published
from .file import Artefact, is_artefact
from .selection import candidates

WORKER = "dpaot.export.worker"  # run as a program, since the runtime does not import export
BY_HAND = "<dp-export>"  # in a note, it stands for the command with the name that the file has now


class Converted(NamedTuple):
    path: Path
    warnings: list[str]  # they hold for every use of it, not only for the first


@dataclass(frozen=True)
class _Order:
    source: Path
    backend: str
    device: str
    head: str | None

    def key(self) -> str:
        """All that the result depends on."""
        with self.source.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        place = self.device.partition(":")[0]
        parts: list[object] = [content, _version(), self.backend, self.head, place == "cuda"]
        parts.append(place != "cpu" and bool(gpu.capabilities()))
        if self.backend == "aoti" or (self.backend == "fused" and place != "cpu" and gpu.capabilities()):
            parts += [native_requirements(), [] if place == "cpu" else gpu.capabilities()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def by_hand(self) -> str:
        words = ["dp-export", str(self.source)]
        if not is_artefact(self.source):
            words += ["-o", f"{self.source.stem}.dpaot"]
        if self.backend != "auto":
            words += ["--programs", self.backend]
        if self.head:
            words += ["--head", self.head]
        return shlex.join(words)


def artefact_for(path: PathLike, backend: str = "auto", device: str = "auto", head: str | None = None) -> Path:
    """The file itself if it is an artefact with that backend, and else its conversion."""
    converted = convert(path, backend, device, head)
    for message in converted.warnings:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return converted.path


def convert(path: PathLike, backend: str, device: str, head: str | None = None) -> Converted:
    source = published.file_for(path) or Path(path)
    if not source.exists() and (hint := published.hint_for(path)):
        raise FileNotFoundError(f"cannot read {path}: no such file{hint}")
    if (source / "saved_model.pb").is_file():  # so that it is refused by name
        source /= "saved_model.pb"
    if is_artefact(source):
        if head not in (None, "Default"):
            raise ValueError(f"{path} holds a single model, not a head '{head}'; choose the head in dp-export")
        if backend == "auto" or next(candidates(Artefact(source), device, backend), None):
            return Converted(source, [])

    order = _Order(source, backend, device, head)
    key = order.key()
    try:
        target = cache_folder() / "models" / f"{key}.dpaot"
        notes = _kept_notes(target)
        if notes is None:
            notes = _convert_in_turn(order, key, target)
    except OSError as error:
        raise RuntimeError(
            f"{path} must be converted, and the result cannot be cached ({error}). "
            f"Set DPAOT_CACHE to a writable folder, or convert it with: {order.by_hand()}"
        ) from None
    return Converted(target, [f"{path}: {note.replace(BY_HAND, order.by_hand())}" for note in notes])


@cache
def _version() -> str:
    """With the code that converts, so that no correction is hidden by what an earlier commit left in the cache."""
    digest = hashlib.sha256(metadata.version("dpaot").encode())
    for package in ("dpaot.model", "dpaot.export", "dpaot.runtime"):
        spec = find_spec(package)  # this imports none of them
        folder = Path(spec.origin).parent if spec and spec.origin else None
        for file in sorted(folder.rglob("*.py")) if folder else ():
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _kept_notes(target: Path) -> list[str] | None:
    """None unless the cache holds the artefact, whole."""
    with suppress(OSError, ValueError):
        Artefact(target).verify()
        return json.loads(target.with_suffix(".notes").read_bytes())
    return None


def _convert_in_turn(order: _Order, key: str, target: Path) -> list[str]:
    """One process converts. Those that waited for it take its result, or its error."""
    failure = target.with_suffix(".failed")

    def last_failure() -> str:
        return failure.read_text(encoding="utf-8") if failure.exists() else ""

    target.parent.mkdir(parents=True, exist_ok=True)
    before = last_failure()
    with FileLock(target.with_suffix(".lock")):
        if (notes := _kept_notes(target)) is not None:
            return notes
        if last_failure() != before:
            raise ValueError(json.loads(last_failure())["message"])
        try:
            with atomic_path(target) as scratch:
                notes = _run_worker(order, scratch)
                if order.key() != key:
                    raise ValueError(f"{order.source} changed while it was being converted; start again")
                write_text(target.with_suffix(".notes"), json.dumps(notes))
        except ValueError as error:
            write_text(failure, json.dumps({"message": str(error), "attempt": secrets.token_hex(8)}))
            raise
        return notes


def _run_worker(order: _Order, output: Path) -> list[str]:
    """The worker prints lines of JSON. In a process of its own, torch takes none of the caller's memory or state."""
    arguments = [os.fspath(order.source), os.fspath(output), order.backend, order.device, order.head or ""]
    command = [sys.executable or "python3", "-P", "-m", WORKER, *arguments]
    notes, last_line = [], ""
    try:
        worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise ValueError(f"{order.source} must be converted, and {error}. Convert it with: {order.by_hand()}") from None
    with worker:
        assert worker.stdout
        for line in worker.stdout:
            if not line.startswith(b'["dpaot",'):
                last_line = line.decode(errors="replace").strip() or last_line
                continue
            _, event, text = json.loads(line)
            if event == "error":
                raise ValueError(text)
            if event == "no room":
                raise OSError(text)
            if event == "note":
                notes.append(text)
            if event == "begin":
                print(f"dpaot: converting {order.source}, once; the result is kept in {output.parent}", file=sys.stderr)
    if worker.returncode:
        cause = f"signal {-worker.returncode}, as when memory runs out" if worker.returncode < 0 else last_line
        raise ValueError(f"converting {order.source} failed ({cause}). Convert it with: {order.by_hand()}")
    return notes
