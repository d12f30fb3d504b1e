"""`dp lmp`, `dp lammps-plugin` and `dp cmake-dir`."""

from argparse import Namespace

from ..lammps_interface.plugin import build_plugin, run_lammps
from ..runtime.fused import LIBRARY


def run(arguments: Namespace) -> None:
    run_lammps(arguments.arguments)


def print_folder(arguments: Namespace) -> None:
    print(build_plugin(arguments.include))


def print_cmake_folder(arguments: Namespace) -> None:
    print(LIBRARY.with_name("cmake"))
