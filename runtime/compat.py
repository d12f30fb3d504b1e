"""DeePMD-kit's Python interface: `from dpaot.runtime.compat import DeepPot, calc_model_devi, DP`."""

from .integrations.deepmd_calculator import DP
from .integrations.evaluators import (
    DeepDipole,
    DeepDOS,
    DeepEval,
    DeepGlobalPolar,
    DeepPolar,
    DeepPot,
    DeepPotential,
    DeepProperty,
)
from .integrations.model_devi import calc_model_devi

__all__ = [
    "DP",
    "DeepDOS",
    "DeepDipole",
    "DeepEval",
    "DeepGlobalPolar",
    "DeepPolar",
    "DeepPot",
    "DeepPotential",
    "DeepProperty",
    "calc_model_devi",
]
