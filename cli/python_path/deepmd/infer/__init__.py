"""Evaluating models."""

from dpaot.runtime.integrations.evaluators import DeepPotential

from .deep_dipole import DeepDipole
from .deep_dos import DeepDOS
from .deep_eval import DeepEval
from .deep_polar import DeepGlobalPolar, DeepPolar
from .deep_pot import DeepPot
from .deep_property import DeepProperty
from .deep_tensor import DeepTensor
from .model_devi import calc_model_devi

__all__ = [
    "DeepDOS",
    "DeepDipole",
    "DeepEval",
    "DeepGlobalPolar",
    "DeepPolar",
    "DeepPot",
    "DeepPotential",
    "DeepProperty",
    "DeepTensor",
    "calc_model_devi",
]
