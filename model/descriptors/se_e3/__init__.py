"""The descriptors se_e3 and se_e3_tebd, which know angles (Wang et al., Nucl. Fusion 2022)."""

from .descriptor import SeE3
from .typed import SeE3Tebd

__all__ = ["SeE3", "SeE3Tebd"]
