"""dpdata's driver. dpdata imports this module when it starts, through the entry point group `dpdata.plugins`."""

import copy
from importlib import metadata
from typing import Any

import numpy as np
from dpdata.driver import Driver

from ..host.files import PathLike
from .evaluators import DeepPot


@Driver.register("dpaot")
class DPDriver(Driver):
    """Labels systems with an energy model: a model file, or a `DeepPot`."""

    def __init__(self, dp: DeepPot | PathLike, head: str | None = None) -> None:
        self.dp = dp if isinstance(dp, DeepPot) else DeepPot(dp, head=head)

    def label(self, data: dict[str, Any]) -> dict[str, Any]:
        """A copy of a system's data, with energies, forces and virials."""
        plain = copy.copy(self.dp) if self.dp.has_hessian else self.dp
        plain.has_hessian = False  # which takes long, and has no place in the data
        energies, forces, virials, *magnetic = plain.eval(
            data["coords"],
            None if data.get("nopbc") else data["cells"],
            self._types(data),
            fparam=data.get("fparam") if self.dp.get_dim_fparam() else None,
            charge_spin=data.get("charge_spin"),
            aparam=data.get("aparam") if self.dp.get_dim_aparam() else None,
            spin=data.get("spins") if self.dp.has_spin else None,
        )
        if magnetic:
            data = {**data, "force_mags": magnetic[0]}
        return {**data, "energies": energies[:, 0], "forces": forces, "virials": virials.reshape(-1, 3, 3)}

    def _types(self, data: dict[str, Any]) -> Any:
        """Element names, or the system's own integers if the model names no elements."""
        types = np.asarray(data["atom_types"])
        if not self.dp.get_type_map():
            return types
        return np.asarray(data["atom_names"])[types]


def register_as_deepmd_kit() -> None:
    """Replaces dpdata's own driver of these names, which imports DeePMD-kit."""
    for name in ("dp", "deepmd", "deepmd-kit"):
        Driver.register(name)(DPDriver)


def _has_deepmd_kit() -> bool:
    """Not by its import name: dpdata's users often have a folder of data called `deepmd`."""
    try:
        metadata.distribution("deepmd-kit")
    except metadata.PackageNotFoundError:
        return False
    return True


if not _has_deepmd_kit():
    register_as_deepmd_kit()
