"""`dp lmp` and `dp lammps-plugin`."""

from argparse import ArgumentParser, Namespace

from ...lammps_interface.plugin import build_plugin, run_lammps, write_cmake_file


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(run=run)


def add_plugin_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--include", action="append", default=[], metavar="DIR", help="headers of your own LAMMPS, and of its MPI")
    add("--cmake", action="store_true", help="print a file with which LAMMPS's build compiles the styles in")
    parser.set_defaults(run=print_path)


def run(arguments: Namespace) -> None:
    run_lammps(arguments.unparsed)


def print_path(arguments: Namespace) -> None:
    print(write_cmake_file() if arguments.cmake else build_plugin(arguments.include))
