"""Deep Potential models in plain PyTorch: their definition, their files and their training."""

from .formats import load
from .potential import Potential as Model

__all__ = ["Model", "load"]
