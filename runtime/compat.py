"""DeePMD-kit's Python interface: `from dpaot.runtime.compat import DeepPot, calc_model_devi, DP`."""

from .integrations.deepmd_calculator import DP
from .integrations.evaluators import DeepDipole, DeepEval, DeepGlobalPolar, DeepPolar, DeepPot, DeepPotential
from .integrations.model_devi import calc_model_devi

__all__ = [
    "DP",
    "DeepDipole",
    "DeepEval",
    "DeepGlobalPolar",
    "DeepPolar",
    "DeepPot",
    "DeepPotential",
    "calc_model_devi",
]
