"""The ASE calculator."""

from dpaot.runtime.integrations.deepmd_calculator import DP

__all__ = ["DP"]
