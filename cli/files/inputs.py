"""Finds the models and the data that a command line names."""

import filecmp
import warnings
from argparse import Namespace
from pathlib import Path

from ...model.formats import find_model
from ...runtime.artefact import published
from ...runtime.host.files import read_text
from ..backends import Backend

MODEL_SUFFIXES = (".pth", ".pb", ".dpaot", ".pt2", ".pte", ".dp", ".pt")


def model_named(name: str, backend: Backend | None, usual: tuple[str, ...] = (".pt",)) -> Path:
    """The file `name`, or the model that has it as a prefix. Among several the backend decides, or else `usual`."""
    name = str(published.file_for(name) or name)
    if Path(name).is_file():
        return Path(name)
    if backend and (preferred := _existing(name, backend.suffixes)):
        return preferred[0]
    found = _existing(name, MODEL_SUFFIXES)
    if not found:
        refuse_tensorflow_checkpoint(name)
        return find_model(name)  # which says why there is none
    if all(filecmp.cmp(found[0], other, shallow=False) for other in found[1:]):
        return found[0]
    doubt = f"{name} could be {' or '.join(map(str, found))}"
    if not (preferred := _existing(name, usual)):
        raise ValueError(f"{doubt}; give the whole name")
    warnings.warn(f"{doubt}; taking {preferred[0]}", RuntimeWarning, stacklevel=2)
    return preferred[0]


def _existing(prefix: str, suffixes: tuple[str, ...]) -> list[Path]:
    return [path for suffix in suffixes if (path := Path(prefix + suffix)).is_file()]


def newest_checkpoint(place: str) -> Path:
    """`place` is a checkpoint, its prefix, or the folder of a run."""
    path = Path(place)
    if path.is_dir():
        pointer = path / "checkpoint"
        name = read_text(pointer).strip() if pointer.is_file() else "model.ckpt"
        if name.startswith("model_checkpoint_path:"):
            raise _needs_freezing(f"{pointer} names")
        path /= name
    refuse_tensorflow_checkpoint(str(path))
    return find_model(path)


def refuse_tensorflow_checkpoint(prefix: str) -> None:
    if _existing(prefix, (".index",)) and not _existing(prefix, ("", ".pt")):
        raise _needs_freezing(f"{prefix} is")


def _needs_freezing(subject: str) -> ValueError:
    return ValueError(
        f"{subject} a TensorFlow training checkpoint, which dpaot cannot read; "
        "run DeePMD-kit's own `dp freeze` first, and use the .pb that it writes"
    )


def data_paths(arguments: Namespace) -> list[str]:
    """From -s or -f."""
    if not arguments.datafile:
        return [arguments.system]
    if paths := [line.strip() for line in read_text(Path(arguments.datafile)).splitlines() if line.strip()]:
        return paths
    raise ValueError(f"{arguments.datafile} lists no data paths")
