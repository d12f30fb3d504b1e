"""Turns a model into an artefact: lower, compile, verify, write."""

from .pipeline import export

__all__ = ["export"]
