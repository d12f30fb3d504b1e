"""`dp lmp` and `dp lammps-plugin`."""

from argparse import ArgumentParser, Namespace

from ...lammps_interface.plugin import build_plugin, run_lammps


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(run=run)


def add_plugin_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--include", action="append", default=[], metavar="DIR", help="headers of your own LAMMPS, and of its MPI")
    parser.set_defaults(run=print_plugin_folder)


def run(arguments: Namespace) -> None:
    run_lammps(arguments.unparsed)


def print_plugin_folder(arguments: Namespace) -> None:
    print(build_plugin(arguments.include))
