"""DPA-4C, the compact member of the DPA-4 family: one pass over the edges, and no messages."""

from .descriptor import DPA4C

__all__ = ["DPA4C"]
