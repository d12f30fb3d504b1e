"""The DPA-1 descriptors se_atten and se_atten_v2 (Zhang et al., npj Comput. Mater. 2024)."""

from .descriptor import DPA1

__all__ = ["DPA1"]
