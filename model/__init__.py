"""Deep Potential models in plain PyTorch: their definition, their files and their training."""

from .formats import load
from .potentials.fitted.potential import Model

__all__ = ["Model", "load"]
