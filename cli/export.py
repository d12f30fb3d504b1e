"""`dp-export`, and `dp freeze` and `dp compress`, which are the same under the names that DP-GEN expects."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..export import export
from ..model import load
from ..runtime.artefact import Artefact
from .show import program_lines

OPTIONS = ("programs", "device", "precision", "head", "tolerance", "data", "elements")


def run(arguments: Namespace) -> None:
    _export(arguments.model, arguments.output, arguments)


def freeze(arguments: Namespace) -> None:
    source = Path(arguments.checkpoint)
    if source.is_dir():
        pointer = source / "checkpoint"
        source /= pointer.read_text().strip() if pointer.is_file() else "model.ckpt.pt"
    if not arguments.backend_given and not Path(arguments.output).suffix:
        message = f"writing {arguments.output}.pth, not a TensorFlow .pb; in DP-GEN, set train_backend to pytorch"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    is_dpa4 = load(source, arguments.head).config.type == "dpa4"  # DeePMD-kit freezes that to another format
    _export(source, _frozen_name(arguments.output, ".pt2" if is_dpa4 else ".pth"), arguments)


def compress(arguments: Namespace) -> None:
    source = arguments.input if Path(arguments.input).is_file() else _frozen_name(arguments.input)
    written = _export(source, _frozen_name(arguments.output), arguments)
    if all(program.kind != "fused" for program in written.programs):
        warnings.warn("this model has no fused program, so nothing is tabulated", RuntimeWarning, stacklevel=1)


def _frozen_name(name: str, suffix: str = ".pth") -> str:
    if name.endswith(".pb"):
        raise ValueError(f"{name}: dpaot has no TensorFlow models; use a name that ends in .pth or .dpaot")
    return name if name.endswith((".pth", ".pt2", ".dpaot")) else name + suffix


def _export(source: Any, target: Any, arguments: Namespace) -> Artefact:
    path = export(source, target, **{name: getattr(arguments, name) for name in OPTIONS}, report=print)
    print(f"wrote {path}", *program_lines(artefact := Artefact(path)), sep="\n")
    return artefact
