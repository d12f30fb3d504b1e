"""`dp freeze`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...model import load
from ..backends import EXPORTABLE, PYTORCH
from ..files.frozen import frozen_names, write_frozen
from ..files.inputs import newest_checkpoint
from ..files.overwrites import Files, attempt
from ..options import NO_EFFECT, add_export_options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-c", "--checkpoint", "--checkpoint-folder", default=".", help="a checkpoint or its folder (default: .)")
    add("-o", "--output", default="frozen_model", help="default: frozen_model.pth, and frozen_model.pb as a link")
    add_export_options(parser)
    add("-n", "--node-names", help=NO_EFFECT)
    add("--lower-kind", choices=("nlist", "graph"), help="with --pt-expt, graph gives a bare name .pt2")
    add("-w", "--nvnmd-weight", help="refused")
    add("--hessian", action="store_true", help="have DeepPot.eval and dp test give Hessians too")
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    source = attempt(newest_checkpoint, arguments.checkpoint)
    suffixes = (arguments.backend or PYTORCH).suffixes  # which of them may depend on the model
    outputs = [name for suffix in suffixes for name in frozen_names(arguments, suffix)]
    return Files([Path(arguments.checkpoint, "checkpoint")], [arguments.data], outputs, others=[source])


def run(arguments: Namespace) -> None:
    if arguments.nvnmd_weight:
        raise ValueError("dpaot writes no weights for NVNMD hardware; leave -w out, or use DeePMD-kit")
    source = newest_checkpoint(arguments.checkpoint)
    write_frozen(source, arguments, _suffix(source, arguments), arguments.hessian)


def _suffix(source: Path, arguments: Namespace) -> str:
    """The one that DeePMD-kit would give to a bare name."""
    backend = arguments.backend or PYTORCH
    if backend == EXPORTABLE and arguments.lower_kind == "graph":
        return ".pt2"
    if backend in (PYTORCH, EXPORTABLE) and (suffix := load(source, arguments.head).config.FROZEN_SUFFIX):
        return suffix
    return backend.suffixes[0]
