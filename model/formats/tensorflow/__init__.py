"""Reads the frozen graphs of DeePMD-kit's TensorFlow backend, 0.12 to 3.2, without TensorFlow.

A graph does not record its release, so everything goes by its content. Nothing in it is run.
"""

from .graph import FrozenGraph, is_binary_graph, is_text_graph
from .model import read_model

__all__ = ["FrozenGraph", "is_binary_graph", "is_text_graph", "read_model"]
