"""Forces and virials of the components of a dipole or polarizability, by autograd on the eager model."""

import warnings
from typing import Any

import numpy as np
import torch

from .. import forces
from ..backends.torch_settings import own_settings
from ..frames import Floats, Frame, naming_frame
from ..host.machine import default_threads
from ..neighbors.edges import edges_of


class TensorDerivatives:
    """Takes over a model from `dpaot.model.load`."""

    def __init__(self, model: Any, device: str) -> None:
        self._device = torch.device(device)
        self._model = model.to(self._device).requires_grad_(False)
        self._info = model.info

    def compute(self, frames: list[Frame]) -> tuple[Floats, Floats, Floats]:
        """The atoms' tensors [F, N, D], forces [F, D, N, 3] and virials [F, D, N, 9]."""
        if not frames:
            raise ValueError("coords holds no frames")
        n_atoms = len(frames[0].types)
        size = self._info.width_of("tensor")
        tensors = np.zeros((len(frames), n_atoms, size))
        atom_forces = np.zeros((len(frames), n_atoms, size, 3))
        atom_virials = np.zeros((len(frames), n_atoms, size, 9))
        with own_settings(self._device, default_threads()), torch.enable_grad():
            for k, frame in enumerate(frames):
                real = frame.types >= 0
                if real.any():
                    with naming_frame(k, frames):
                        tensors[k, real], atom_forces[k, real], atom_virials[k, real] = self._of_real_atoms(frame)
        return tensors, atom_forces.swapaxes(1, 2).copy(), atom_virials.swapaxes(1, 2).copy()

    def _of_real_atoms(self, frame: Frame) -> list[Floats]:
        """[N, D], [N, D, 3] and [N, D, 9]."""
        inputs, warning = self._model.prepare(*edges_of([frame], self._info.cutoff, self._device))
        if warning:
            warnings.warn(warning, RuntimeWarning, stacklevel=5)
        vec = inputs["vec"].requires_grad_()
        (tensors,) = self._model.program(inputs, for_training=True)  # which keeps the graph

        center = inputs["center"]
        neighbor = inputs["neighbor"]
        atom_forces = []
        atom_virials = []
        for component in tensors.sum(0):
            (gradient,) = torch.autograd.grad(component, vec, retain_graph=True)
            atom_forces.append(forces.forces(gradient, center, neighbor, len(tensors)))
            atom_virials.append(forces.atom_virials(gradient, vec.detach(), neighbor, len(tensors)).flatten(1))
        rows = [tensors.detach(), torch.stack(atom_forces, 1), torch.stack(atom_virials, 1)]
        if not all(each.isfinite().all() for each in rows):
            raise ValueError("the model's result is not finite; look for atoms that are far too close")
        return [each.cpu().numpy() for each in rows]
