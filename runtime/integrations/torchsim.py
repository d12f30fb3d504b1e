"""A model for TorchSim."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from ase import Atoms

from ..frames import Frame
from ..host.files import PathLike
from ..info import ModelInfo
from ..runtime import Runtime
from .atoms_inputs import frame_of, watched_keys
from .opening import open_energy_model

try:
    from torch_sim import SimState
    from torch_sim.models.interface import ModelInterface
except ModuleNotFoundError as error:
    raise ImportError(f"{error}; install dpaot's extra `torchsim`, which needs Python 3.12 or newer") from None

if TYPE_CHECKING:
    from ..backends.torch_backend import EagerModel


class TorchSimModel(ModelInterface):
    """Takes what `Runtime` takes, or a `Runtime`. `head` chooses from a multi-task file.

    `dtype` is that of TorchSim's states; the model computes in its own precision.
    The inputs of a model, such as `charge_spin` and `fparam`, are the state's extras of those names.
    """

    def __init__(
        self,
        model: "PathLike | EagerModel | Runtime",
        device: str | torch.device = "auto",
        backend: str = "auto",
        threads: int | None = None,
        *,
        head: str | None = None,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        super().__init__()
        self.runtime = open_energy_model(model, str(device), backend, threads, head)
        self._device = torch.device(self.runtime.device)
        self._dtype = dtype
        self._compute_forces = True
        self._compute_stress = True

    def forward(self, state: SimState, **kwargs: Any) -> dict[str, torch.Tensor]:
        """energy [systems] in eV, forces [atoms, 3] in eV/A, and stress [systems, 3, 3] in eV/A^3."""
        if kwargs:
            raise TypeError(f"unexpected keyword argument '{next(iter(kwargs))}'; put a model's inputs in the state")
        results = self.runtime._compute(list(self._frames(state)), False)
        # TorchSim wants a stress of zero for a system without a cell.
        stresses = [np.zeros((3, 3)) if each.stress is None else each.stress for each in results]
        outputs = {
            "energy": np.array([each.energy for each in results]),
            "forces": np.concatenate([each.forces for each in results]),
            "stress": np.array(stresses),
        }
        return {name: torch.as_tensor(array, dtype=self.dtype, device=self.device) for name, array in outputs.items()}

    def _frames(self, state: SimState) -> Iterator[Frame]:
        info = self.runtime._info
        of_systems, of_atoms = _extras(state, info)
        positions, numbers = _on_host(state.positions), _on_host(state.atomic_numbers)
        cells, pbc = _on_host(state.row_vector_cell), _on_host(state.pbc)
        ends = np.cumsum(_on_host(state.n_atoms_per_system))
        for k, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            atoms = Atoms(numbers[start:end], positions[start:end], cell=cells[k], pbc=pbc[k])
            atoms.info = {key: values[k] for key, values in of_systems.items()}
            atoms.arrays |= {key: values[start:end] for key, values in of_atoms.items()}
            try:
                yield frame_of(atoms, info)
            except ValueError as error:
                raise ValueError(f"system {k}: {error}") from None


def _extras(state: SimState, info: ModelInfo) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that concern the model: with a row for each system, and for each atom."""
    keys = watched_keys(info)
    of_systems = {key: _on_host(value) for key, value in state.system_extras.items() if key in keys}
    of_atoms = {key: _on_host(value) for key, value in state.atom_extras.items() if key in keys}
    if state.n_atoms == state.n_systems:  # TorchSim then cannot tell the two kinds apart
        of_systems |= of_atoms
    defaults = {declared.name: declared.default for declared in info.inputs if declared.default is not None}
    if defaults and not of_systems:
        message = (
            f"the state has no extras for the model, so every system gets its defaults {defaults}. "
            "TorchSim drops atoms.info, unless atoms_to_state is given a system_extras_map"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return of_systems, of_atoms


def _on_host(tensor: torch.Tensor) -> Any:
    return tensor.detach().cpu().numpy()
