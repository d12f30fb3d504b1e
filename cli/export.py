"""`dp-export`."""

from argparse import Namespace

from ..export import export
from ..runtime.artefact import Artefact
from .show import program_lines


def run(arguments: Namespace) -> None:
    path = export(**vars(arguments), report=print)
    print(f"wrote {path}", *program_lines(Artefact(path)), sep="\n")
