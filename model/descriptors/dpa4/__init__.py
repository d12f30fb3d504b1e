"""The DPA-4 (SeZM) descriptor: SO(3)-equivariant message passing, with SO(2) convolutions in the frame of each edge."""

from .descriptor import DPA4

__all__ = ["DPA4"]
