"""Energy models."""

from dpaot.runtime.integrations.evaluators import DeepPot

__all__ = ["DeepPot"]
