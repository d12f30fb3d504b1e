"""Model files: ours, and DeePMD-kit's. A reader gives a config and named arrays, and no file's code is ever run."""

from .checkpoint import artefact_members, save
from .opening import ModelFile, find_model, load, load_with_training

__all__ = ["ModelFile", "artefact_members", "find_model", "load", "load_with_training", "save"]
