"""The artefact: an uncompressed zip with a JSON manifest. docs/artefact.md describes the format."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..host.files import PathLike
from ..info import ModelInfo

FORMAT = "dpaot"
VERSION = 1
MANIFEST = "manifest.json"
CONFIG = "model/config.json"
WEIGHTS = "model/weights.safetensors"
KINDS = ("fused", "aoti", "torchscript", "onnx")  # fastest first
MAX_BYTES = 2**31 - 1  # past this a zip needs extensions that the engine does not read
_ROLES = {
    ("fused", "cpu"): {"tables"},
    **{key: {"package", "prepare"} for key in (("fused", "cuda"), ("aoti", "cuda"), ("aoti", "cpu"))},
    ("torchscript", "any"): {"module"},
    ("onnx", "any"): {"graph"},
}
_NEEDS = {"machine": str, "cpu_flags": list, "torch": str, "capability": int}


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

    def __post_init__(self) -> None:
        roles = _ROLES.get((self.kind, self.device), set())
        if missing := roles - self.members.keys():
            raise ValueError(f"a program lacks its {min(missing)}")
        flags = self.requires.get("cpu_flags", [])
        kinds_fit = all(isinstance(value, _NEEDS.get(name, object)) for name, value in self.requires.items())
        if not kinds_fit or not all(isinstance(flag, str) for flag in flags):
            raise ValueError("what a program requires is not readable")

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.kind, self.device, self.target, self.precision


def is_artefact(path: PathLike) -> bool:
    """By content. Damage is reported when the file is opened."""
    with open(path, "rb") as file:
        start = file.read(30 + len(MANIFEST))
    if start.startswith(b"PK\3\4") and start.endswith(MANIFEST.encode()):
        return True
    return MANIFEST in _zip_names(path)


def _zip_names(path: PathLike) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return []


def check_expansion(archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    if sum(each.file_size for each in members) > 2**28 + 20 * sum(each.compress_size for each in members):
        raise zipfile.BadZipFile("it would unpack to far more than its size")


@dataclass(frozen=True)
class _Manifest:
    versions: dict[str, str]
    model: ModelInfo
    programs: list[ProgramEntry]
    sha256: dict[str, str]


@cache
def _manifest_reader() -> TypeAdapter[_Manifest]:
    return TypeAdapter(_Manifest)


def _parsed(text: bytes) -> _Manifest:
    try:
        return _manifest_reader().validate_json(text, strict=True)
    except ValidationError as failure:
        error = failure.errors()[0]
        raise ValueError(f"{'.'.join(map(str, error['loc']))} in its manifest: {error['msg']}") from None


class Artefact:
    """An artefact's manifest, with checked access to its members."""

    def __init__(self, path: PathLike, source: PathLike | None = None) -> None:
        """`source`: the file that it was converted from, which messages then name."""
        self.path = Path(path)
        self.source = Path(source or path)
        foreign = ValueError(f"{path} is not a dpaot artefact; dp-export makes one from a model file")
        if not is_artefact(path):
            raise foreign
        with self._reading() as archive:
            self.manifest: dict[str, Any] = json.loads(text := archive.read(MANIFEST))
            ours = isinstance(self.manifest, dict) and self.manifest.get("format") == FORMAT
            newer = ours and self.manifest["version"] > VERSION
            if ours and not newer:
                parsed = _parsed(text)
                self.info, self.programs = parsed.model, parsed.programs
        if not ours:
            raise foreign
        if newer:
            raise ValueError(
                f"{path} has format version {self.manifest['version']}, newer than this dpaot reads; upgrade dpaot"
            )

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
        with self.path.open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    check_expansion(archive)
                    yield archive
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
    path: PathLike, info: ModelInfo, programs: list[ProgramEntry], members: dict[str, bytes], versions: dict[str, str]
) -> None:
    if sum(map(len, members.values())) > MAX_BYTES - 2**20:
        raise ValueError("the artefact would exceed 2 GB; keep fewer elements (--elements) or programs (--programs)")
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "versions": versions,
        "units": {"length": "Angstrom", "energy": "eV"},
        "model": asdict(info),
        "programs": [asdict(program) for program in programs],
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in members.items()},
    }
    encoded = json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED, allowZip64=False) as archive:
        for name, data in {MANIFEST: encoded, **members}.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, data)
