"""Property models."""

from dpaot.runtime.integrations.evaluators import DeepProperty

__all__ = ["DeepProperty"]
