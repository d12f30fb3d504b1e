"""`dp compress`."""

import warnings
from argparse import SUPPRESS, ArgumentParser, Namespace

from ..backends import PYTORCH
from ..files.frozen import frozen_names, write_frozen
from ..files.inputs import model_named
from ..files.overwrites import Files, attempt
from ..options import MODEL_HELP, NO_EFFECT, add_export_options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--input", default="frozen_model", help=f"{MODEL_HELP}, or its prefix (default: frozen_model)")
    add("-o", "--output", default="frozen_model_compressed", help="default: frozen_model_compressed.pth, and .pb")
    add_export_options(parser)
    add("-s", "--step", help=f"{NO_EFFECT}; see --tolerance")
    add("-e", "--extrapolate", help=NO_EFFECT)
    add("-f", "--frequency", help=NO_EFFECT)
    add("-c", "--checkpoint-folder", help=NO_EFFECT)
    add("-t", "--training-script", help=NO_EFFECT)
    add("-m", "--mpi-log", help=SUPPRESS)
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    source = attempt(model_named, arguments.input, arguments.backend, (".pth",))
    outputs = frozen_names(arguments, (arguments.backend or PYTORCH).suffixes[0])
    return Files(data=[arguments.data], outputs=outputs, others=[source])


def run(arguments: Namespace) -> None:
    source = model_named(arguments.input, arguments.backend, (".pth",))
    backend = arguments.backend or PYTORCH
    written = write_frozen(source, arguments, backend.suffixes[0])
    if all(program.kind != "fused" for program in written.programs):
        warnings.warn("this model has no fused program, so nothing is tabulated", RuntimeWarning, stacklevel=1)
