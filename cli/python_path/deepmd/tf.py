"""`deepmd.tf.infer` is a second name of `deepmd.infer`."""

import sys

from . import __version__, infer
from .infer import DeepEval, DeepPotential

__all__ = ["DeepEval", "DeepPotential", "__version__", "infer"]
__path__: list[str] = []  # as a package, its missing modules get the message of `_missing`

sys.modules[f"{__name__}.infer"] = infer
for _name in ("deep_dipole", "deep_eval", "deep_polar", "deep_pot", "deep_tensor", "model_devi"):
    sys.modules[f"{__name__}.infer.{_name}"] = getattr(infer, _name)
