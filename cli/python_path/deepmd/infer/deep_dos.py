"""Models of the density of states."""

from dpaot.runtime.integrations.evaluators import DeepDOS

__all__ = ["DeepDOS"]
