"""The artefact: an uncompressed zip with a JSON manifest. docs/artefact.md describes the format."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..host.files import PathLike
from ..info import ModelInfo
from ..library import ask, path_text

FORMAT = "dpaot"
VERSION = 1
SPIN_AND_MEAN_VERSION = 2  # only for models whose results a reader of version 1 would get wrong
MANIFEST = "manifest.json"
CONFIG = "model/config.json"
WEIGHTS = "model/weights.safetensors"
GRADE = "extrapolation"  # the manifest's key for the program of the grade
KINDS = ("fused", "native", "aoti", "torchscript", "onnx")  # fastest first


@dataclass(frozen=True)
class ProgramEntry:
    kind: str
    device: str  # cpu, cuda or any
    target: str
    precision: str
    members: dict[str, str]  # role -> name in the zip
    requires: dict[str, Any] = field(default_factory=dict)
    error: dict[str, float] = field(default_factory=dict)  # measured against the eager model
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> "ProgramEntry":
        return cls(**{each.name: entry[each.name] for each in fields(cls)})

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.kind, self.device, self.target, self.precision


def is_artefact(path: PathLike) -> bool:
    """By content. Damage is reported when the file is opened."""
    with open(path, "rb"):  # which raises the usual errors
        return ask("is artefact", path=path_text(path))


def check_expansion(archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    if sum(each.file_size for each in members) > 2**28 + 20 * sum(each.compress_size for each in members):
        raise zipfile.BadZipFile("it would unpack to far more than its size")


class Artefact:
    """An artefact's manifest, with checked access to its members."""

    def __init__(self, path: PathLike, source: PathLike | None = None) -> None:
        """`source`: the file that it was converted from, which messages then name."""
        self.path = Path(path)
        self.source = Path(source or path)
        if not is_artefact(path):
            raise ValueError(f"{path} is not a dpaot artefact; dp-export makes one from a model file")
        with self._reading() as archive:
            text = archive.read(MANIFEST).decode()
        model_section = ask("manifest", text=text, path=str(path))  # the engine checks all of it
        with self._blaming():
            self.manifest: dict[str, Any] = json.loads(text)
            self.info = ModelInfo.from_manifest(model_section)
            self.programs = [ProgramEntry.from_manifest(entry) for entry in self.manifest["programs"]]
            self.grade = ProgramEntry.from_manifest(self.manifest[GRADE]) if GRADE in self.manifest else None

    def read(self, member: str) -> bytes:
        with self._reading() as archive:
            data = archive.read(member)
            if hashlib.sha256(data).hexdigest() != self.manifest["sha256"][member]:
                raise ValueError(f"the checksum of {member} is wrong")
        return data

    def verify(self) -> None:
        for member in self.manifest["sha256"]:
            self.read(member)

    @contextmanager
    def _reading(self) -> Iterator[zipfile.ZipFile]:
        with self.path.open("rb") as file, self._blaming(), zipfile.ZipFile(file) as archive:
            check_expansion(archive)
            yield archive

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # damage surfaces from zipfile, zlib and json as almost anything
            cause = "it is cut short" if "not a zip file" in str(error) else str(error).rstrip(".")
            raise ValueError(f"{self.path} is damaged: {cause}. Copy or export it again") from None


class PinnedArtefact:
    """Finds an artefact again, from any folder or process, and never another in its place."""

    def __init__(self, artefact: Artefact) -> None:
        self._path = artefact.path.resolve()
        self._source = artefact.source
        self._fingerprint = _fingerprint(artefact)

    def open(self) -> Artefact:
        try:
            artefact = Artefact(self._path, self._source)
        except FileNotFoundError:
            change = "has been removed"
        except ValueError:
            change = "has been replaced or damaged"
        else:
            if _fingerprint(artefact) == self._fingerprint:
                return artefact
            change = "has been replaced"
        raise ValueError(
            f"the model must be read again from {self._path}, which {change} since it was opened; "
            "put that file back, or open the model anew"
        )


def _fingerprint(artefact: Artefact) -> bytes:
    """The manifest has a checksum of each member."""
    return hashlib.sha256(json.dumps(artefact.manifest).encode()).digest()


def write_artefact(
    path: PathLike,
    info: ModelInfo,
    programs: list[ProgramEntry],
    members: dict[str, bytes],
    versions: dict[str, str],
    grade: ProgramEntry | None = None,
) -> None:
    is_newer = info.partners or any(each.is_mean for each in info.outputs)
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "version": SPIN_AND_MEAN_VERSION if is_newer else VERSION,
        "versions": versions,
        "units": {"length": "Angstrom", "energy": "eV"},
        "model": info.to_manifest(),
        "programs": [asdict(program) for program in programs],
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in members.items()},
    }
    if grade:
        manifest[GRADE] = asdict(grade)
    encoded = json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED) as archive:
        for name, data in {MANIFEST: encoded, **members}.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, data)
