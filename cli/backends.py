"""DeePMD-kit's backend flags. They choose no code here, only the suffix of a model's bare name."""

from argparse import SUPPRESS, ArgumentParser
from typing import NamedTuple


class Backend(NamedTuple):
    names: tuple[str, ...]
    suffixes: tuple[str, ...]  # of its frozen models; a bare name gets the first


TENSORFLOW = Backend(("tf", "tensorflow"), (".pb",))
PYTORCH = Backend(("pt", "pytorch"), (".pth", ".pt2"))
EXPORTABLE = Backend(("pt-expt", "pytorch-exportable"), (".pte", ".pt2"))
BACKENDS = (
    TENSORFLOW,
    PYTORCH,
    EXPORTABLE,
    Backend(("tf2", "tensorflow2"), (".savedmodeltf",)),
    Backend(("jax",), (".hlo", ".jax", ".savedmodel")),
    Backend(("pd", "paddle"), (".json",)),
    Backend(("dp", "dpmodel", "np", "numpy"), (".dp", ".yaml", ".yml")),
)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-b",
        "--backend",
        help="sets only the suffix of a model's bare name: tf for .pb, pt for .pth; also --tf, --pt or DP_BACKEND",
    )
    for backend in BACKENDS:
        for name in backend.names:
            parser.add_argument(f"--{name}", dest="backend", action="store_const", const=name, help=SUPPRESS)


def named(name: str | None) -> Backend | None:
    if not name:
        return None
    for backend in BACKENDS:
        if name.lower() in backend.names:
            return backend
    known = ", ".join(backend.names[0] for backend in BACKENDS)
    raise ValueError(f"there is no backend '{name}'; leave -b and DP_BACKEND out, or use one of {known}")
