"""Explains why an import from `deepmd` fails."""

from importlib.abc import MetaPathFinder
from pathlib import Path
from typing import Any


class Finder(MetaPathFinder):
    """The last finder, so it is asked only for what does not exist. That includes `from deepmd.infer import NAME`."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        if fullname.startswith("deepmd."):
            # The error has no `name`: with one, `from ... import` would replace it by its own.
            raise ModuleNotFoundError(
                f"dpaot stands in for DeePMD-kit here, and has no {fullname}. "
                f"To use DeePMD-kit itself, take {Path(__file__).parents[1]} out of PYTHONPATH"
            )
