"""The losses, by their `type` in the input."""

from .base import LossConfig, Term
from .energy import EnergyLoss, SpinLoss
from .hessian import takes_hessians
from .invariant import DosLoss, PropertyLoss
from .tensor import TensorLoss

__all__ = ["LOSSES", "EnergyLoss", "LossConfig", "Term", "takes_hessians"]

LOSSES: dict[str, type[LossConfig]] = {
    "ener": EnergyLoss,
    "ener_hess": EnergyLoss,
    "ener_spin": SpinLoss,
    "tensor": TensorLoss,
    "property": PropertyLoss,
    "dos": DosLoss,
}
