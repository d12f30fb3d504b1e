"""The second derivatives of an energy by the positions, from autograd on the eager model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .backends.on_weights import OnWeights
from .forces import forces
from .frames import Floats, Frame
from .info import ModelInfo

MOST_ATOMS = 2000  # the matrix then takes 290 MB


def check_has_hessian(info: ModelInfo) -> None:
    if info.kind != "energy":
        raise ValueError(f"a Hessian is that of an energy, and this is a {info.kind} model")
    if info.partners:
        raise ValueError("a spin model with virtual atoms gives no Hessian; take differences of its forces")


def check_hessians(info: ModelInfo, frames: list[Frame]) -> None:
    check_has_hessian(info)
    if (most := max((len(frame.types) for frame in frames), default=0)) > MOST_ATOMS:
        raise ValueError(f"a Hessian may have {MOST_ATOMS} atoms, not {most}; take a smaller cell")


def hessian_rows(gradient: Tensor, inputs: dict[str, Tensor], place: Tensor, for_training: bool = False) -> Tensor:
    """[N, 3, 3 K] for frames of up to K atoms, from dU/dvec with its graph. `place` [N] counts within each frame.

    It is -1 in a frame that needs none. A column is one more backward pass, which all frames share.
    """
    vec, center, neighbor = inputs["vec"], inputs["center"], inputs["neighbor"]
    n_atoms, n_places = len(place), max(int(place.max()) + 1, 1)
    if not gradient.requires_grad:
        return vec.new_zeros(n_atoms, 3, 3 * n_places)
    with torch.enable_grad():
        force = forces(gradient, center, neighbor, n_atoms)
    columns = []
    for k in range(n_places):
        for axis in torch.eye(3).to(vec):
            chosen = (place == k)[:, None] * axis
            (slope,) = torch.autograd.grad(force, vec, chosen, retain_graph=True, create_graph=for_training)
            columns.append(forces(slope, center, neighbor, n_atoms))
    return torch.stack(columns, dim=2)


class Hessians(OnWeights):
    """In float64, for frames that have passed `check_hessians`."""

    def __init__(self, model: Any, device: str, threads: int) -> None:
        super().__init__(model.in_precision("float64"), device, threads)

    def of_frames(self, frames: list[Frame]) -> list[Floats]:
        """[3 N, 3 N] for each, with zeros for padding."""
        return self._for_each([frame.on_host() for frame in frames], self._of_frame)

    def _of_frame(self, frame: Frame) -> Floats:
        real = np.repeat(frame.types >= 0, 3)
        hessian = np.zeros((len(real), len(real)))
        if not real.any():
            return hessian
        inputs = self._prepared(frame, warns=False)  # the forces have warned
        inputs["vec"].requires_grad_()
        *_, gradient = self._model.program(inputs, for_training=True)  # which keeps the graph
        rows = hessian_rows(gradient, inputs, torch.arange(len(inputs["types"]), device=self._device))
        if not rows.isfinite().all():
            raise ValueError("the model's Hessian is not finite; look for atoms that are far too close")
        hessian[np.ix_(real, real)] = rows.flatten(0, 1).cpu().numpy()
        return hessian
