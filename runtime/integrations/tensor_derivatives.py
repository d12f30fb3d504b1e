"""Forces and virials of the components of a dipole or polarizability, by autograd on the eager model."""

import numpy as np
import torch

from .. import forces
from ..backends.on_weights import OnWeights
from ..frames import Floats, Frame


class TensorDerivatives(OnWeights):
    def compute(self, frames: list[Frame]) -> tuple[Floats, Floats, Floats]:
        """The atoms' tensors [F, N, D], forces [F, D, N, 3] and virials [F, D, N, 9]."""
        if not frames:
            raise ValueError("coords holds no frames")
        tensors, atom_forces, atom_virials = map(np.stack, zip(*self._for_each(frames, self._of_frame), strict=True))
        return tensors, atom_forces.swapaxes(1, 2).copy(), atom_virials.swapaxes(1, 2).copy()

    def _of_frame(self, frame: Frame) -> list[Floats]:
        """[N, D], [N, D, 3] and [N, D, 9], with zeros for padding."""
        shape = len(frame.types), self._model.info.width_of("tensor")
        padded = [np.zeros(shape), np.zeros((*shape, 3)), np.zeros((*shape, 9))]
        real = frame.types >= 0
        if real.any():
            for rows, found in zip(padded, self._of_real_atoms(frame), strict=True):
                rows[real] = found
        return padded

    @torch.enable_grad()
    def _of_real_atoms(self, frame: Frame) -> list[Floats]:
        inputs = self._prepared(frame)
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
