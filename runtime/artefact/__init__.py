"""The artefact: its file, the choice among its programs, and the cache of conversions."""

from .file import (
    CONFIG,
    KINDS,
    WEIGHTS,
    Artefact,
    PinnedArtefact,
    ProgramEntry,
    check_expansion,
    is_artefact,
    write_artefact,
)

__all__ = [
    "CONFIG",
    "KINDS",
    "WEIGHTS",
    "Artefact",
    "PinnedArtefact",
    "ProgramEntry",
    "check_expansion",
    "is_artefact",
    "write_artefact",
]
