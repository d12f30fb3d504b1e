"""Runs exported models. Nothing here needs the code that trained them."""

from .committee import Committee
from .result import Deviation, Result
from .runtime import Runtime

__all__ = ["Committee", "Deviation", "Result", "Runtime"]
