"""Turns the arguments of DeePMD-kit's Python interface into checked frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arguments import to_frames
from ..frames import Frame
from ..info import ModelInfo

# They steer how DeePMD-kit computes, and cannot change a result.
_IDLE = (
    "auto_batch_size",
    "default_tf_graph",
    "load_prefix",
    "neighbor_graph_method",
    "neighbor_list",
    "nlist_backend",
    "no_jit",
)


def refuse_unknown(keywords: Mapping[str, Any]) -> None:
    for name, value in keywords.items():
        if value is not None and name not in _IDLE:
            raise ValueError(f"the argument {name} is not implemented in dpaot; leave it out")


def check_atomic(atomic: Any) -> None:
    """DeePMD-kit 1.x has `fparam` where later releases have `atomic`."""
    if np.ndim(atomic) or isinstance(atomic, float):
        raise ValueError("the fourth argument of eval is `atomic`; give the parameters by name: fparam=, aparam=")


def frames_of(
    info: ModelInfo,
    coords: Any,
    cells: Any,
    types: Any,
    fparam: Any,
    aparam: Any,
    mixed_type: bool,
    charge_spin: Any = None,
    spin: Any = None,
) -> list[Frame]:
    """DeePMD-kit goes by the size of an array, whatever its shape."""
    types = np.atleast_2d(types) if mixed_type else np.ravel(types)
    n_atoms = types.shape[-1]
    coords = _by_frame("coords", coords, n_atoms, 3)
    cells = _by_frame("cells", cells, 3, 3)
    fparam = _by_frame("fparam", fparam, info.width_of("fparam"))
    if aparam is not None and np.size(aparam) == info.width_of("aparam"):
        aparam = np.ravel(aparam)  # the same for all atoms
    else:
        aparam = _by_frame("aparam", aparam, n_atoms, info.width_of("aparam"))
    charge_spin = _by_frame("charge_spin", charge_spin, info.width_of("charge_spin"))
    spin = _by_frame("spin", spin, n_atoms, info.width_of("spin"))
    inputs = {"fparam": fparam, "aparam": aparam, "charge_spin": charge_spin, "spin": spin}
    frames, _ = to_frames(info, coords, types, cells, None, inputs)
    return frames


def _by_frame(name: str, values: Any, *shape: int) -> Any:
    size = np.prod(shape)
    if values is None or not size:
        return values
    if np.size(values) % size:
        raise ValueError(f"{name} has {np.size(values)} numbers, which is no multiple of {size}")
    return np.reshape(values, (-1, *shape))
