"""`dp cmake-dir` and `dp python-path`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...runtime.library import LIBRARY


def add_cmake_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(run=print_cmake_folder)


def add_python_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(run=print_python_folder)


def print_cmake_folder(arguments: Namespace) -> None:
    print(LIBRARY.with_name("cmake"))


def print_python_folder(arguments: Namespace) -> None:
    print(Path(__file__).absolute().parents[1] / "python_path")
