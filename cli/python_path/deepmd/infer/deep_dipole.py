"""Dipole models."""

from dpaot.runtime.integrations.evaluators import DeepDipole

__all__ = ["DeepDipole"]
