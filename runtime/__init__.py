"""Runs exported models. Nothing here needs the code that trained them."""

from .result import Result
from .runtime import Runtime

__all__ = ["Result", "Runtime"]
