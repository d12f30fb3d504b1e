"""Labelled frames: DeePMD-kit's folders, HDF5 files and LMDB data sets, and structure files."""

from .sources import open_systems
from .system import Request, Sample, System

__all__ = ["Request", "Sample", "System", "open_systems"]
