"""Opens any model file, by its content."""

import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch

from ...runtime import artefact
from ...runtime.artefact import published
from ...runtime.host.files import PathLike, read_text
from ...runtime.host.forks import fork_safe
from ..potential import Potential
from . import checkpoint, portable, pytorch, strangers, tensorflow
from .found import Found
from .head_names import DEFAULT, find_head, listed
from .torchscript import read_frozen

START = 4096  # bytes by which a file is recognised


class _Contents(NamedTuple):
    found: Found | None = None  # of a file that is known to hold one model
    training: dict[str, Any] | None = None
    state: dict[str, Any] | None = None  # of a DeePMD-kit checkpoint
    heads: dict[str, Found] | None = None  # of a multi-task checkpoint of ours


HOW_TO_CHOOSE = "head= or --head (for LAMMPS, in dp-export)"


class ModelFile:
    """A model file, read once however many of its heads are used."""

    def __init__(self, path: PathLike) -> None:
        self.path = find_model(path)
        self._found, self.training, self._state, own_heads = _read(self.path)
        self._own_heads = own_heads or {}
        # The `model` section of each head of a multi-task file, in the file's order. Other files have none.
        self.heads = {name: found.section for name, found in self._own_heads.items()}
        if self._state is not None:
            with _blaming(self.path):
                self.training = pytorch.progress_of(self._state)
                heads = pytorch.heads_of(self._state)
            self.heads = {} if list(heads) == [DEFAULT] else heads

    @property
    def has_own_heads(self) -> bool:
        """Whether it is a multi-task checkpoint of dpaot's."""
        return bool(self._own_heads)

    def choose(self, head: str | None) -> str:
        """The name of the head of a multi-task file that a user means."""
        name = find_head(self.heads, head or DEFAULT)
        if name is None:
            problem = f"it has no head '{head}'" if head else "it is a multi-task model"
            remedy = f"choose one of its heads with {HOW_TO_CHOOSE}: {listed(self.heads)}"
            raise ValueError(f"cannot load {self.path}: {problem}; {remedy}")
        if not head:
            _warn(f"no head was chosen, so the default one, {name}, is used; choose with {HOW_TO_CHOOSE}")
        return name

    def model(self, head: str | None = None) -> Potential:
        name = self.choose(head) if self.heads else DEFAULT
        with _blaming(self.path):
            if self._state is not None:
                model = pytorch.from_checkpoint(self._state, name).model()
            else:
                model = (self._found or self._own_heads[name]).model()
        if bad := [key for key, value in model.state_dict().items() if not value.isfinite().all()]:
            raise ValueError(
                f"cannot load {self.path}: its weights are not finite ({bad[0]}); use an earlier checkpoint"
            )
        if head and not self.heads and not find_head({DEFAULT: model.config.model_dump()}, head):
            _warn(f"{self.path} holds a single model, so the choice of the head '{head}' has no effect")
        return model


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)


def load(path: PathLike, head: str | None = None) -> Potential:
    """The model in a dpaot checkpoint or artefact, or in a .pt, .pth, .pb, .pbtxt, .dp, .yaml or .pt2 of DeePMD-kit.

    `head` chooses among the heads of a multi-task checkpoint, by name or alias, and in any letter case if need be.
    """
    return fork_safe(load_with_training)(path, head)[0]


def load_with_training(path: PathLike, head: str | None = None) -> tuple[Potential, dict[str, Any] | None]:
    """Also the state of the run, if the file is a checkpoint that has one."""
    file = ModelFile(path)
    return file.model(head), file.training


def find_model(path: PathLike) -> Path:
    """DeePMD-kit's commands name a checkpoint without its `.pt`. A published model is fetched if need be."""
    path = published.file_for(path) or path
    for candidate in (Path(path), Path(f"{path}.pt")):
        if candidate.is_file():
            return candidate
    if reason := strangers.why_no_file(Path(path)):
        raise ValueError(f"cannot load {path}: {reason}")
    cause = "it is a folder" if Path(path).is_dir() else f"no such file{published.hint_for(path)}"
    raise FileNotFoundError(f"cannot read {path}: {cause}")


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(START)


def _read(path: Path) -> _Contents:
    if artefact.is_artefact(path):
        opened = artefact.Artefact(path)
        description, weights = opened.read(artefact.CONFIG), opened.read(artefact.WEIGHTS)
        with _blaming(path):
            return _Contents(checkpoint.from_parts(json.loads(description), safetensors.torch.load(weights)))
    start = _start_of(path)
    with _blaming(path):
        if start.startswith(b"PK\3\4"):
            return _read_zip(path)
        if start.startswith(b"\x89HDF"):
            return _Contents(portable.read_hdf5(path))
        if tensorflow.is_binary_graph(start):
            return _Contents(tensorflow.read_model(tensorflow.FrozenGraph(path.read_bytes())))
        text = read_text(path, START)
        if tensorflow.is_text_graph(text):
            return _Contents(tensorflow.read_model(tensorflow.FrozenGraph(read_text(path))))
        if portable.looks_like_yaml(text):
            return _Contents(portable.read_yaml(read_text(path)))
        raise ValueError(strangers.what_it_is(path, start))


def _read_zip(path: Path) -> _Contents:
    with zipfile.ZipFile(path) as archive:
        artefact.check_expansion(archive)
        names = archive.namelist()
        if member := next((name for name in portable.PT2_MEMBERS if name in names), None):
            return _Contents(portable.read_pt2(archive, member))
        top = next((name.partition("/")[0] for name in names if re.fullmatch(r"[^/]*/data\.pkl", name)), None)
        if top is None:
            raise ValueError(strangers.what_archive_is(names))
        if damaged := archive.testzip():  # torch.load checks no checksums
            raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
        if f"{top}/constants.pkl" in names:
            modifier = f"{top}/extra/data_modifier.pth"
            if modifier in names and archive.getinfo(modifier).file_size:
                raise ValueError(
                    "it has a long-range term (a data modifier, as in DPLR), which is not implemented in dpaot"
                )
            return _Contents(pytorch.from_frozen(read_frozen(archive, top)))
    return _read_checkpoint(path)


def _read_checkpoint(path: Path) -> _Contents:
    try:
        with path.open("rb") as file:
            contents = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it holds more than weights and settings, and dpaot runs no code from a file") from None
    contents = contents if isinstance(contents, dict) else {}
    if contents.get("format") != checkpoint.FORMAT:
        return _Contents(state=pytorch.state_of(contents))
    if contents["version"] > checkpoint.MULTI_TASK_VERSION:
        raise ValueError(f"its format version {contents['version']} is too new; upgrade dpaot")
    if contents["version"] == checkpoint.MULTI_TASK_VERSION:
        stored = contents["heads"]
        heads = {name: checkpoint.from_parts(each["model"], each["weights"]) for name, each in stored.items()}
        return _Contents(training=contents["training"], heads=heads)
    return _Contents(checkpoint.from_parts(contents["model"], contents["weights"]), contents["training"])


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except Exception as error:  # damage surfaces from zipfile, pickle, h5py and torch as almost anything
        cause = str(error).partition("\n")[0][:300]
        if re.search("not a zip file|truncated file", cause):
            cause = "it is cut short"
        elif isinstance(error, KeyError):
            cause = f"it lacks the entry {cause}"
        raise ValueError(f"{path} is damaged: {cause or type(error).__name__}. Copy it again") from None
