"""DeePMD-kit's LMDB data sets: one file with a MessagePack record for each frame."""

from .database import Database, is_lmdb
from .system import LmdbSystem

__all__ = ["Database", "LmdbSystem", "is_lmdb"]
