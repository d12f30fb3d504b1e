"""Names the files that people take for a model, and that dpaot cannot read."""

import re
from pathlib import Path

READABLE = "dpaot reads its own, and DeePMD-kit's .pb, .pbtxt, .pt, .pth, .dp, .yaml and pt-expt .pt2"
_CHECKPOINT = "it is part of a TensorFlow training checkpoint; make a .pb of it with DeePMD-kit's `dp freeze`"
_OTHER_BACKEND = "it is a model of DeePMD-kit's {} backend; convert it to .dp with DeePMD-kit's `dp convert-backend`"
_SAVED_MODEL = _OTHER_BACKEND.format("JAX or TensorFlow 2")

_BY_NAME = {
    r"checkpoint|.*\.(index|meta|data-\d+-of-\d+)": _CHECKPOINT,
    r"saved_model\.pb|.*\.savedmodel(tf)?": _SAVED_MODEL,
    r".*\.(hlo|jax)": _OTHER_BACKEND.format("JAX"),
    r".*\.pte": _OTHER_BACKEND.format("pt-expt"),
    r".*\.(pdiparams|pd)": _OTHER_BACKEND.format("Paddle"),
}
_BY_START = {
    rb"\Z": "it is empty, not a model; copy it again",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html)": "it is a web page; download the raw file",
    rb"(?s)\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{257}ustar": "it is an archive; unpack it first",
}


def _by_name(path: Path) -> str | None:
    return next((reason for pattern, reason in _BY_NAME.items() if re.fullmatch(pattern, path.name)), None)


def why_no_file(path: Path) -> str | None:
    """For a folder, or a name that is only the start of some files' names."""
    if (path / "saved_model.pb").is_file():
        return _SAVED_MODEL
    if Path(f"{path}.index").is_file():
        return _CHECKPOINT
    return _by_name(path) if path.is_dir() else None


def what_it_is(path: Path, start: bytes) -> str:
    by_start = next((reason for pattern, reason in _BY_START.items() if re.match(pattern, start)), None)
    is_paddle = path.with_suffix(".pdiparams").is_file()
    reason = by_start or _by_name(path.with_suffix(".pdiparams") if is_paddle else path)
    return reason or f"it is not a model file; {READABLE}"


def what_archive_is(members: list[str]) -> str:
    if any(name.endswith("/archive_format") for name in members):
        return (
            "it is a compiled PyTorch program, whose weights cannot be read; use the checkpoint that it was made from"
        )
    if models := [name for name in members if name.endswith((".pb", ".pth", ".pt", ".dp", ".dpaot"))]:
        return f"it is a zip file, but not a model; unpack {models[0]} first"
    return f"it is a zip file, but not a model; {READABLE}"
