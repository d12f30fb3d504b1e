"""`dp lmp` and `dp lammps-plugin`."""

from argparse import Namespace

from ..lammps_interface.plugin import build_plugin, run_lammps


def run(arguments: Namespace) -> None:
    run_lammps(arguments.arguments)


def print_folder(arguments: Namespace) -> None:
    print(build_plugin())
