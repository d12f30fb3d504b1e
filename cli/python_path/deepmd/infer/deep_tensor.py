"""The base of dipole and polarizability models."""

from dpaot.runtime.integrations.evaluators import DeepTensor

__all__ = ["DeepTensor"]
