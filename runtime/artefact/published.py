"""The published models. A name stands for a file, which is fetched once and is known by its checksum."""

import difflib
import hashlib
import os
import sys
import tempfile
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from ..host.files import PathLike
from ..host.forks import start_method_left_open
from .file import is_artefact

PUBLISHER = "deepmodelingcommunity"  # on the Hugging Face Hub
ATTRIBUTION = "CC-BY-4.0"
NON_COMMERCIAL = "CC-BY-NC-4.0 (non-commercial use only)"


@dataclass(frozen=True)
class Published:
    name: str
    sha256: str
    licence: str
    repository: str
    remote_file: str
    local_file: str  # as DeePMD-kit calls it, so that the two share their downloads

    def is_at(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


def _alone(name: str, sha256: str) -> Published:
    """A model with a repository of its own."""
    return Published(name, sha256, ATTRIBUTION, name, f"{name}.pt", f"{name}.pt")


def _of_omat24(size: str, sha256: str) -> Published:
    name = f"DPA4-{size}-OMat24-v20260805"
    return Published(name, sha256, NON_COMMERCIAL, "DPA4-OMat24", f"{name}.pt", f"{name}.pt")


# The engine must tell a name from a path without Python, so engine/host/conversion.cpp lists the names too.
MODELS = [
    Published(
        name="DPA-2.4-7M",
        sha256="904eb5560af9ff644347dedd3ebf1e9c97929d02ee37ce3cbe895de3df711198",
        licence=ATTRIBUTION,
        repository="DPA-2.4-7M",
        remote_file="DPA-2.4-7M-patched-mt.pt",
        local_file="dpa-2.4-7M.pt",
    ),
    _alone("DPA-3.1-3M", "86dd3a804d78ca5d203ebf98747e8f16dff9713ba8950097ceb760b161e19907"),
    _alone("DPA-3.2-5M", "876354744aeaae17b2639a6a690514470273784f2b4836280850f50cbb799165"),
    _alone("DPA-3.3-1M", "36fe440c111108d60cda54aa7d3fccac743794de25abef4d49564b9fb896a55b"),
    _alone("DPA3-Omol-Large", "dc4d252b31450b41eb3546cc48f640ad0831c0b5d069ce27d996e0ff58fc037a"),
    _of_omat24("Nano", "ded047546c2b44a50e2c850680d77279e2bf3e107c10f1c2fe39a5c344e693f6"),
    _of_omat24("Mini", "13edeea63448c0f8a0b38e08fd8ba196fb1e2fad5f12486b1cd23320829da268"),
    _of_omat24("Neo", "fd7f34ae28f921201e4a0328ddf56179892752084f8363e7796038201471c989"),
    _of_omat24("Air", "7ac5fb696fc057229ceebc33f31f7a96b2f3616ac5b63a512acd1848f2d41a09"),
    _of_omat24("Plus", "6820a320dc241a4002e6c257ad21983950df178b1f80271a6e6af199adb18567"),
]


def default_folder() -> Path:
    return Path.home() / ".cache" / "deepmd" / "pretrained" / "models"


def named(name: PathLike) -> Published | None:
    """In any letter case."""
    return next((model for model in MODELS if model.name.lower() == os.fspath(name).lower()), None)


def hint_for(path: PathLike) -> str:
    """To end a message with, if `path` is nearly a name. Otherwise empty."""
    word = os.fspath(path).lower()
    names = {model.name.lower(): model.name for model in MODELS}
    begun = [name for name in names if name.startswith(word)]
    close = begun if len(begun) == 1 else difflib.get_close_matches(word, names, n=1, cutoff=0.8)
    return f"; did you mean the published model {names[close[0]]}?" if close else ""


def file_for(path: PathLike) -> Path | None:
    """The file that a published model's name stands for, fetched if need be. None for any other path.

    A name wins over a file called so. `./NAME` is that file, and so is a `Path`, which drops the dot.
    """
    model = named(Path(path))
    if model is None:
        return None
    is_there = os.path.isfile(path)
    if named(path) is None or (is_there and not isinstance(path, str)):
        return Path(path).absolute()  # so that it is not taken for the name later
    if is_there:
        message = f"{path} means the published model, and not the file of that name; for the file, write ./{path}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    _state_licence_once(model)
    return download(model, default_folder())


def folder_for_outputs(source: Path) -> Path:
    """Where a file made from `source` goes by default: beside it, unless that is among the downloads."""
    is_download = any(source.name == model.local_file for model in MODELS) and source.parent == default_folder()
    return Path() if is_download else source.parent


def state_licence(model: Published) -> None:
    print(f"dpaot: {model.name} has the licence {model.licence}", file=sys.stderr)


_state_licence_once = cache(state_licence)


def download(model: Published, folder: Path) -> Path:
    """A file with the right checksum is used with no network access. Of many processes, one fetches it."""
    target = folder.absolute() / model.local_file
    if model.is_at(target):
        return target
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{model.local_file}.lock"):
            if not model.is_at(target):
                _fetch(model, target)
    except OSError as error:
        raise RuntimeError(
            f"cannot keep {model.name} in {folder}: {error.strerror or error}. "
            f"Run `dp pretrained download {model.name} --cache-dir FOLDER`, and use the path that it prints"
        ) from None
    return target


def _fetch(model: Published, target: Path) -> None:
    from huggingface_hub import hf_hub_download, hf_hub_url  # slow to import

    repository = f"{PUBLISHER}/{model.repository}"
    url = hf_hub_url(repository, model.remote_file)
    again = f", as {target} has the wrong checksum" if target.exists() else ""
    print(f"dpaot: fetching {url}{again}", file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=target.parent) as scratch:
        try:
            with start_method_left_open():
                fetched = Path(hf_hub_download(repository, model.remote_file, local_dir=scratch, cache_dir=scratch))
        except Exception as error:  # the library passes on those of its HTTP client
            cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".") or type(error).__name__
            raise RuntimeError(
                f"cannot fetch {model.name}: {cause}. Set HF_ENDPOINT to a mirror, "
                f"or fetch {url} on another machine and copy it to {target}"
            ) from None
        if not model.is_at(fetched):
            raise RuntimeError(
                f"{url} has the wrong checksum, and was not kept. Try again; if it stays wrong, "
                "the server holds another file than the published one"
            )
        fetched.replace(target)


def default_artefact_name(source: Path) -> Path:
    """Where export writes a model's artefact, unless it is told."""
    if is_artefact(source):
        return source
    return folder_for_outputs(source) / f"{source.stem.removesuffix('.ckpt')}.dpaot"
