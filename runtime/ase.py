"""The ASE calculator: `from dpaot.runtime.ase import Calculator`."""

from .integrations.calculator import Calculator

__all__ = ["Calculator"]
