"""Warnings for users."""

import warnings


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)
