"""The DPA-2 descriptor (Zhang et al., npj Comput. Mater. 2024)."""

from .descriptor import DPA2

__all__ = ["DPA2"]
