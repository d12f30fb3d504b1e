"""Arguments that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

MODEL_HELP = (
    "a published model's name, a dpaot checkpoint or artefact, "
    "or a DeePMD-kit .pb, .pbtxt, .pt, .pth, .dp or .yaml file"
)
DATA_HELP = "a folder of systems, an HDF5 file or group, an LMDB data set, or a structure file"
DATAFILE_HELP = "a file that lists the data paths, one on each line"
HEAD_HELP = "the head of a multi-task model"
NO_EFFECT = "accepted, with no effect"

EXPORT_OPTIONS = (
    "programs",
    "device",
    "precision",
    "head",
    "tolerance",
    "data",
    "elements",
    "type_map",
    "zbl",
    "refit_grade",
)


def add_export_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--programs", type=_names, metavar="A,B", help="some of fused, native, aoti, torchscript and onnx")
    add("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    add("--precision", choices=("float32", "float64"), help="default: the model's")
    add("--head", "--model-branch", help=HEAD_HELP)
    add("--tolerance", type=float, help="largest force error of fused in eV/A (default: 1e-6; 1e-4 in float32)")
    uses = "to measure that error on, to take the distances for --zbl from, and to fit a missing extrapolation grade to"
    add("--data", help=f"frames {uses}: {DATA_HELP}")
    add("--refit-grade", action="store_true", default=None, help="fit the grade to --data even if the model has one")
    add("--elements", type=_names, metavar="A,B", help="keep only these elements, in this order")
    add("--type-map", type=_names, metavar="A,B", help="names for the types of a file that has none")
    add(
        "--zbl",
        type=_radii,
        nargs="?",
        const=True,
        metavar="RADII",
        help="add a repulsive core, below the shortest training distance of each pair of elements; "
        "or below 1.2, or below Cu-Cu=2.0,Cu-Ag=2.1 (in Angstrom); off removes one",
    )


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


def finite(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"'{text}' is not a number")


def positive(text: str) -> float:
    if finite(text) <= 0:
        raise ArgumentTypeError("must be above 0")
    return float(text)


def _radii(text: str) -> bool | float | dict[str, float]:
    if text.lower() == "off":
        return False
    try:
        if "=" not in text:
            return float(text)
        radii = {pair.strip(): float(radius) for pair, radius in (entry.split("=") for entry in _names(text))}
    except ValueError:
        raise ArgumentTypeError(
            f"'{text}' is no radius; give 1.2 or Cu-Cu=2.0,Cu-Ag=2.1, or name the model before a bare --zbl"
        ) from None
    if len(radii) < len(_names(text)):
        raise ArgumentTypeError(f"'{text}' names a pair twice; keep one")
    return radii


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
