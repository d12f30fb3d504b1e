"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

MODEL_HELP = "a dpaot checkpoint or artefact, or a DeePMD-kit .pb, .pbtxt, .pt, .pth, .dp or .yaml file"
DATA_HELP = "a folder of systems, an HDF5 file or group, or a structure file"
DATAFILE_HELP = "a file that lists the data paths, one on each line"
HEAD_HELP = "the head of a multi-task model"
NO_EFFECT = "accepted, with no effect"

EXPORT_OPTIONS = ("programs", "device", "precision", "head", "tolerance", "data", "elements", "type_map")


def add_export_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--programs", type=_names, metavar="A,B", help="some of fused, native, aoti, torchscript and onnx")
    add("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    add("--precision", choices=("float32", "float64"), help="default: the model's")
    add("--head", "--model-branch", help=HEAD_HELP)
    add("--tolerance", type=float, help="largest force error of fused in eV/A (default: 1e-6; 1e-4 in float32)")
    add("--data", help=f"frames to measure that error on: {DATA_HELP}")
    add("--elements", type=_names, metavar="A,B", help="keep only these elements, in this order")
    add("--type-map", type=_names, metavar="A,B", help="names for the types of a file that has none")


def export_options(arguments: Namespace) -> dict[str, Any]:
    """Those that were given, as keywords of `export`."""
    values = {name: getattr(arguments, name) for name in EXPORT_OPTIONS}
    return {name: value for name, value in values.items() if value is not None}


def at_least(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < lowest:
            raise ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return integer


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
