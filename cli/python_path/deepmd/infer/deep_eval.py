"""The class that opens a model of any output."""

from dpaot.runtime.integrations.evaluators import DeepEval

__all__ = ["DeepEval"]
