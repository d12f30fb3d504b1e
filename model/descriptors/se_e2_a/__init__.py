"""The se_e2_a descriptor (Zhang et al., NeurIPS 2018)."""

from .descriptor import SeE2A

__all__ = ["SeE2A"]
