"""Opens any model file, by its content, and writes checkpoints. No file's code is ever run."""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ...runtime import artefact
from ...runtime.files import PathLike
from ..model import Model
from . import pytorch as deepmd
from .checkpoint import FORMAT, VERSION, from_parts
from .torchscript import read_frozen


def load(path: PathLike, head: str | None = None) -> Model:
    """The model in a dpaot checkpoint or artefact, or in a DeePMD-kit checkpoint (.pt) or frozen file (.pth).

    `head` chooses among the heads of a multi-task checkpoint.
    """
    return load_with_training(path, head)[0]


def load_with_training(path: PathLike, head: str | None = None) -> tuple[Model, dict[str, Any] | None]:
    """Also the state of the run, if the file is a checkpoint that has one."""
    path = find_model(path)
    training = None
    if artefact.is_artefact(path):
        opened = artefact.Artefact(path)
        description, weights = opened.read(artefact.CONFIG), opened.read(artefact.WEIGHTS)
        with _blaming(path):
            _refuse_head(head)
            model = from_parts(json.loads(description), safetensors.torch.load(weights))
    else:
        with _blaming(path):
            contents, frozen = _read(path)
            if frozen:
                _refuse_head(head)
                model = deepmd.from_frozen(contents)
            elif contents.get("format") == FORMAT:
                _refuse_head(head)
                if contents["version"] > VERSION:
                    raise ValueError(f"its format version {contents['version']} is too new; upgrade dpaot")
                model, training = from_parts(contents["model"], contents["weights"]), contents["training"]
            else:
                state = _deepmd_state(contents)
                model = deepmd.from_checkpoint(state, head)
                if "step" in (progress := state["_extra_state"].get("train_infos", {})):
                    training = {"step": int(progress["step"]) + 1}
    if bad := [name for name, value in model.state_dict().items() if not value.isfinite().all()]:
        raise ValueError(f"cannot load {path}: its weights are not finite ({bad[0]}); use an earlier checkpoint")
    return model, training


def list_heads(path: PathLike) -> list[str]:
    """The heads of a multi-task checkpoint; empty for any other model file."""
    path = find_model(path)
    if artefact.is_artefact(path):
        return []
    with _blaming(path):
        contents, frozen = _read(path)
        heads = [] if frozen or contents.get("format") == FORMAT else list(deepmd.heads_of(_deepmd_state(contents)))
    return [] if heads == ["Default"] else heads


def find_model(path: PathLike) -> Path:
    """DeePMD-kit's commands name a checkpoint without its `.pt`."""
    for candidate in (Path(path), Path(f"{path}.pt")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"cannot read {path}: {'it is a folder' if Path(path).is_dir() else 'no such file'}")


def _refuse_head(head: str | None) -> None:
    if head not in (None, "Default"):
        raise ValueError(f"it holds a single model, not a head '{head}'; leave --head out")


def _deepmd_state(contents: dict[str, Any]) -> dict[str, Any]:
    state = contents.get("model", contents)
    if not isinstance(state, dict) or "model_params" not in state.get("_extra_state", {}):
        raise ValueError("it is a PyTorch file, but not a model of dpaot or DeePMD-kit")
    return state


def _read(path: Path) -> tuple[dict[str, Any], bool]:
    """The contents of a torch archive, and whether it is a frozen one."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\3\4":
            if path.suffix in (".pb", ".dp"):
                raise ValueError(f"convert it with DeePMD-kit first: dp convert-backend {path} {path.stem}.pth")
            raise ValueError("it is not a model file; dpaot reads its own, and DeePMD-kit's .pt and .pth")
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        top = next((name.partition("/")[0] for name in names if name.partition("/")[2] == "data.pkl"), None)
        if top is None:
            raise ValueError("it is a zip file, but not a model; dpaot reads its own, and DeePMD-kit's .pt and .pth")
        artefact.check_expansion(archive)
        if damaged := archive.testzip():  # torch.load checks no checksums
            raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
        if f"{top}/constants.pkl" in names:
            modifier = f"{top}/extra/data_modifier.pth"
            if modifier in names and archive.getinfo(modifier).file_size:
                raise ValueError("it has a long-range term (a data modifier), which is not implemented in dpaot")
            return read_frozen(archive, top), True
    try:
        with path.open("rb") as file:
            contents = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it holds more than weights and settings, and dpaot runs no code from a file") from None
    return contents if isinstance(contents, dict) else {}, False


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except Exception as error:  # damage surfaces from zipfile, pickle and torch as almost anything
        cause = "it is cut short" if "not a zip file" in str(error) else str(error).partition("\n")[0]
        raise ValueError(f"{path} is damaged: {cause or type(error).__name__}. Copy it again") from None
