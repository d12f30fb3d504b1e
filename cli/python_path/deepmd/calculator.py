"""The ASE calculator."""

from dpaot.runtime.integrations.calculator import DP

__all__ = ["DP"]
