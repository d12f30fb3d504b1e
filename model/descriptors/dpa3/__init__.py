"""The DPA-3 descriptor (Zhang et al., 2025)."""

from .descriptor import DPA3

__all__ = ["DPA3"]
