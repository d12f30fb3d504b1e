"""Polarizability models."""

from dpaot.runtime.integrations.evaluators import DeepGlobalPolar, DeepPolar

__all__ = ["DeepGlobalPolar", "DeepPolar"]
