"""dpaot under DeePMD-kit's import names, for scripts that were written for DeePMD-kit."""

import sys

from . import _missing, infer
from .infer import DeepDipole, DeepEval, DeepGlobalPolar, DeepPolar, DeepPot, DeepPotential

__all__ = ["DeepDipole", "DeepEval", "DeepGlobalPolar", "DeepPolar", "DeepPot", "DeepPotential"]
__version__ = "3.2.0"  # the release whose interface this is; scripts choose their calls by it

# In DeePMD-kit 1.x each of these names is a class and also a module that holds it:
# `import deepmd.DeepPot as DP` gives the class, and `from deepmd.DeepPot import DeepPot` works too.
for _name in ("DeepDipole", "DeepEval", "DeepPolar", "DeepPot"):
    sys.modules[f"{__name__}.{_name}"] = infer

sys.meta_path.append(_missing.Finder())
